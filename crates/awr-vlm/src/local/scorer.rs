//! A local model as a [`Scorer`].

use anyhow::Result;
use awr_core::{Compute, Precision};
use awr_data::Image;

use super::{clip::LocalClip, follow::Follower, model::Model};
use crate::{
    backbones,
    decoder::KvCache,
    pixels::Pixels,
    scorer::{Answers, Clip, Frame, LogP, PromptSegment, Scorer, Turn, bare_task},
    sequence::{Mark, Sequence, Token},
    source::Source,
};

pub struct LocalScorer(Model);

impl LocalScorer {
    /// `side` is the size that frames are stretched to, if not the model's usual one.
    pub fn load(source: Source, side: Option<usize>, compute: Compute) -> Result<Self> {
        Model::load(source, side, compute).map(Self)
    }

    /// The memory that scoring will take, in bytes, by precision. Only the model's config is fetched.
    pub fn memory(source: Source) -> Result<impl Fn(Precision) -> u64> {
        let spec = backbones::spec(source, None)?;
        Ok(move |precision: Precision| {
            spec.decoder.bytes(precision) + (spec.tower_parameters * precision.bytes()) as u64
        })
    }

    pub fn follow(&self, task: &str, max_frames: usize) -> Result<Follower<'_>> {
        Follower::new(&self.0, task, max_frames)
    }

    /// A frame as the model sees it, for comparison with other implementations.
    pub fn pixels(&self, image: &Image) -> Pixels {
        self.0.backbone.prepare(image)
    }

    /// Likewise the prompt of each prefix.
    pub fn prompts(
        &self,
        images: &[Image],
        video: &[Frame],
        prefixes: &[usize],
        task: &str,
    ) -> Result<Vec<Vec<Token>>> {
        let mut clip = LocalClip::new(&self.0, images.iter().map(|image| self.pixels(image)).collect());
        Ok(clip.sequence(&mut vec![], video, prefixes, &self.0.question(task)?, 1)?.prompts())
    }
}

impl Scorer for LocalScorer {
    fn default_max_frames(&self) -> usize {
        self.0.backbone.default_max_frames()
    }

    fn turn(&self) -> Turn {
        Turn::Open
    }

    fn clip(&self, images: &mut dyn Iterator<Item = Result<Image>>) -> Result<Box<dyn Clip + '_>> {
        let images = images.map(|image| Ok(self.pixels(&image?))).collect::<Result<_>>()?;
        Ok(Box::new(LocalClip::new(&self.0, images)))
    }
}

impl Clip for LocalClip<'_> {
    fn answers(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Answers> {
        let model = self.model;
        let answers =
            self.log_probs(video, prefixes, model.question(task)?, 1, |_, log_p| model.answer(log_p))?;
        Ok(answers.iter().map(|answer| [answer.log_p_true, answer.log_p_false].map(LogP::Exactly)).collect())
    }

    fn true_in_chat(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<LogP>> {
        let (template, tokenizer) = (self.model.backbone.chat_template(), &self.model.tokenizer);
        let ending = [self.model.question(task)?, template.generation_prompt(tokenizer)?].concat();
        let answer = template.reply(tokenizer, "True")?;
        Ok(self.likelihood(video, prefixes, &ending, &answer)?.into_iter().map(LogP::Exactly).collect())
    }

    fn task_likelihood(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<LogP>> {
        let Model { backbone, tokenizer, .. } = self.model;
        self.model.check_task(task)?;
        let tokens = tokenizer.encode(&format!(" {}", bare_task(task)))?;
        let log_p =
            self.likelihood(video, prefixes, &backbone.ending(tokenizer, backbone.lead_in())?, &tokens)?;
        Ok(log_p.iter().map(|sum| LogP::Exactly(sum / tokens.len() as f32)).collect())
    }

    fn likeliest_answers(&mut self, video: &[Frame], task: &str, count: usize) -> Result<Vec<(String, f32)>> {
        let top = |_, log_p: &[f32]| {
            let mut tokens: Vec<(u32, f32)> = (0..).zip(log_p.iter().copied()).collect();
            tokens.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            tokens.truncate(count);
            tokens
        };
        let tokens = self.log_probs(video, &[video.len()], self.model.question(task)?, 1, top)?.concat();
        tokens.into_iter().map(|(id, log_p)| Ok((self.model.tokenizer.decode(&[id])?, log_p))).collect()
    }

    fn yes_or_no(&mut self, images: &[usize], question: &str) -> Result<Vec<f32>> {
        let Model { backbone, decoder, tokenizer, .. } = self.model;
        self.model.check_task(question)?;
        let [yes, no] = ["Yes", "No"].map(|word| backbone.chat_template().reply(tokenizer, word));
        let (yes, no) = (yes?[0] as usize, no?[0] as usize);
        rayon::scope(|_| {
            let mut sequence = Sequence::default();
            for &image in images {
                let prompt = [PromptSegment::Image(image), PromptSegment::Text(question.into())];
                sequence.add_tail(Mark::default(), &self.chat(&prompt)?, 1);
            }
            decoder.log_probs(&sequence, None, |_, log_p| log_p[yes] - log_p[no])
        })
    }

    fn replies(&mut self, prompts: &[Vec<PromptSegment>], max_tokens: usize) -> Result<Vec<String>> {
        // Entering the thread pool once costs less than entering it for every layer.
        rayon::scope(|_| prompts.iter().map(|prompt| generate(self, prompt, max_tokens)).collect())
    }
}

/// Ends where the model ends its turn, or after `max_tokens`.
fn generate(clip: &mut LocalClip, prompt: &[PromptSegment], max_tokens: usize) -> Result<String> {
    let Model { backbone, decoder, tokenizer, .. } = clip.model;
    let template = backbone.chat_template();
    let mut segments = clip.chat(prompt)?;

    let (mut cache, mut end, mut reply) = (KvCache::default(), Mark::default(), vec![]);
    while reply.len() < max_tokens {
        let mut sequence = Sequence::after(end);
        end = sequence.add_tail(end, &segments, 1);
        let next = decoder.log_probs(&sequence, Some(&mut cache), |_, log_p| argmax(log_p))?[0];
        if next == tokenizer.special(template.end_of_turn)? {
            break;
        }
        reply.push(next);
        segments = vec![PromptSegment::Text(vec![next])];
    }
    tokenizer.decode(&reply)
}

/// The first of equals, as PyTorch's.
fn argmax(log_p: &[f32]) -> u32 {
    (0..log_p.len()).fold(0, |best, id| if log_p[id] > log_p[best] { id } else { best }) as u32
}
