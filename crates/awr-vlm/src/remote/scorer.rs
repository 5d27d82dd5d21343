//! A remote model as a [`Scorer`]. Every prefix is a request that holds all its frames.

use anyhow::{Context, Result, bail, ensure};
use awr_data::Image;
use rayon::prelude::*;

use super::{
    address::{Address, Provider},
    api::{Api, TopLogProbs, as_stills, probe_text, size},
    gemini::Gemini,
    http::Client,
    openai::OpenAi,
    settings::Settings,
    vllm::Vllm,
};
use crate::scorer::{ANSWERS, Answers, Clip, Frame, LogP, PromptSegment, Scorer, Turn, statement};

/// Of a frame, as for Qwen3-VL here.
const USUAL_SIDE: usize = 256;
const MAX_FRAMES: usize = 15;
const JPEG_QUALITY: u8 = 90;
/// A remote model may think aloud before it replies.
const REPLY_TOKENS: usize = 1024;

/// What a command will ask of the model.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    LogProbabilities,
    Text,
}

pub struct RemoteScorer {
    api: Box<dyn Api>,
    origin: String,
    /// Every request runs on one of its threads, which limits how many run at once.
    pool: rayon::ThreadPool,
    top_logprobs: usize,
    side: usize,
}

impl RemoteScorer {
    /// `name` is `openai:MODEL`, `gemini:MODEL`, or a server's address with `#MODEL` if it has several.
    ///
    /// It checks that the model meets the `need`, before any frame is sent.
    pub fn connect(name: &str, side: Option<usize>, need: Need, settings: &Settings) -> Result<Self> {
        settings.check()?;
        let (side, top_logprobs) = (side.unwrap_or(USUAL_SIDE), settings.top_logprobs);
        ensure!((16..=2048).contains(&side), "--image-size is {side}; choose from 16 to 2048");
        let client = Client::new(Address::resolve(name)?, settings)?;
        let origin = client.origin();
        let api: Box<dyn Api> = match client.address.provider {
            Provider::Gemini => Box::new(Gemini(client)),
            Provider::OpenAi => Box::new(OpenAi::new(client)?),
            Provider::Compatible => Vllm::detect(OpenAi::new(client)?)?,
        };
        if need == Need::LogProbabilities {
            api.next_token(&[], &probe_text(), api.turn(), top_logprobs).with_context(|| {
                format!(
                    "cannot get log-probabilities from {name}, which TOPReward needs \
                     (a model that has none can still run `awr eval --experiments gvl`)"
                )
            })?;
        }
        let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.concurrency).build()?;
        Ok(Self { api, origin, pool, top_logprobs, side })
    }

    /// The scheme, host and port that requests go to.
    pub fn origin(&self) -> String {
        self.origin.clone()
    }
}

impl Scorer for RemoteScorer {
    fn default_max_frames(&self) -> usize {
        MAX_FRAMES
    }

    fn turn(&self) -> Turn {
        self.api.turn()
    }

    fn clip(&self, images: &mut dyn Iterator<Item = Result<Image>>) -> Result<Box<dyn Clip + '_>> {
        let jpegs = images.map(|image| image?.bicubic(self.side, self.side).jpeg(JPEG_QUALITY));
        Ok(Box::new(RemoteClip { scorer: self, jpegs: jpegs.collect::<Result<_>>()? }))
    }
}

struct RemoteClip<'a> {
    scorer: &'a RemoteScorer,
    jpegs: Vec<Vec<u8>>,
}

impl RemoteClip<'_> {
    fn next_tokens(
        &self,
        video: &[Frame],
        prefixes: &[usize],
        task: &str,
        turn: Turn,
    ) -> Result<Vec<TopLogProbs>> {
        let RemoteScorer { api, pool, top_logprobs, .. } = self.scorer;
        let video = Vec::from_iter(video.iter().map(|frame| (&self.jpegs[frame.image][..], frame.seconds)));
        let (text, longest) = (statement(task), prefixes.iter().copied().max().unwrap_or(0));
        api.check_fits(&as_stills(&video[..longest], &text))?;
        let ask = |&frames: &usize| api.next_token(&video[..frames], &text, turn, *top_logprobs);
        pool.install(|| prefixes.par_iter().with_max_len(1).map(ask).collect())
    }

    fn answers_in(&self, turn: Turn, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Answers> {
        let listed = self.next_tokens(video, prefixes, task, turn)?;
        Ok(listed.iter().map(|tokens| ANSWERS.map(|word| tokens.log_p(word, turn))).collect())
    }
}

impl Clip for RemoteClip<'_> {
    fn answers(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Answers> {
        self.answers_in(self.scorer.turn(), video, prefixes, task)
    }

    fn true_in_chat(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<LogP>> {
        Ok(self.answers_in(Turn::Closed, video, prefixes, task)?.log_p_true)
    }

    fn task_likelihood(&mut self, _: &[Frame], _: &[usize], _: &str) -> Result<Vec<LogP>> {
        bail!("the likelihood of the instruction needs a local model")
    }

    fn likeliest_answers(&mut self, video: &[Frame], task: &str, _: usize) -> Result<Vec<(String, f32)>> {
        Ok(self.next_tokens(video, &[video.len()], task, self.scorer.turn())?.remove(0).into_tokens())
    }

    fn yes_or_no(&mut self, images: &[usize], question: &str) -> Result<Vec<f32>> {
        let RemoteScorer { api, pool, top_logprobs, .. } = self.scorer;
        let ask = |&image: &usize| {
            let listed =
                api.next_token(&[(&self.jpegs[image], 0.)], question, Turn::Closed, *top_logprobs)?;
            let [yes, no] = [" Yes", " No"].map(|word| listed.log_p(word, Turn::Closed).value());
            Ok(yes - no)
        };
        pool.install(|| images.par_iter().with_max_len(1).map(ask).collect())
    }

    fn replies(&mut self, prompts: &[Vec<PromptSegment>], max_tokens: usize) -> Result<Vec<String>> {
        let RemoteScorer { api, pool, .. } = self.scorer;
        let with_jpegs = |segment: &PromptSegment| segment.map_image(|image| &self.jpegs[image][..]);
        let prompts: Vec<Vec<_>> =
            prompts.iter().map(|prompt| prompt.iter().map(with_jpegs).collect()).collect();
        prompts.iter().max_by_key(|prompt| size(prompt)).map_or(Ok(()), |longest| api.check_fits(longest))?;
        let ask = |prompt: &Vec<_>| api.reply(prompt, max_tokens.max(REPLY_TOKENS));
        pool.install(|| prompts.par_iter().with_max_len(1).map(ask).collect())
    }
}
