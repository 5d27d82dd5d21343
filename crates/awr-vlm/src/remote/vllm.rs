//! vLLM's additions to chat completions: an open turn, tokens of any rank, and video.
//!
//! Servers ignore fields that they do not know, so none is used until it is seen to work.

use anyhow::{Result, ensure};
use awr_data::Image;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::{Api, Prompt, TopLogProbs, Video, as_stills, probe_text},
    openai::OpenAi,
};
use crate::scorer::{ANSWERS, LogP, PromptSegment, Turn};

/// A video's times are given as frame numbers, at this rate.
const FPS: f64 = 1000.;

pub(super) struct Vllm {
    chat: OpenAi,
    turn: Turn,
    /// Of the two answers, which are then listed whatever their rank.
    token_ids: Option<Vec<u32>>,
    /// Whether the model reads a video, with our times.
    takes_video: bool,
    /// For a chat template that takes a string, vLLM puts every image ahead of the text.
    moves_images: bool,
}

/// `/tokenize` lies beside `/v1`. Empty if the server has no such thing, or refuses the request.
fn tokenize(chat: &OpenAi, request: &Value) -> Result<Vec<u32>> {
    let reply = chat.client.retry::<Value>("../tokenize", Some(request))?.unwrap_or_default();
    Ok(Vec::deserialize(&reply["tokens"]).unwrap_or_default())
}

fn in_turn(mut request: Value, turn: Turn) -> Value {
    if turn == Turn::Open {
        request["add_generation_prompt"] = false.into();
        request["continue_final_message"] = true.into();
    }
    request
}

fn video_request(chat: &OpenAi, video: &Video, text: &str) -> Value {
    // Qwen3-VL's processor refuses a single frame, where it would repeat the last of three or five.
    let video = video.repeat(if video.len() == 1 { 2 } else { 1 });
    let (jpegs, indices): (Vec<_>, Vec<_>) = video
        .iter()
        .map(|(jpeg, seconds)| (BASE64_STANDARD.encode(jpeg), (seconds * FPS).round() as usize))
        .unzip();
    let url = format!("data:video/jpeg;base64,{}", jpegs.join(","));
    let mut request = chat.request(&[]);
    request["messages"][0]["content"] =
        json!([{"type": "video_url", "video_url": {"url": url}}, {"type": "text", "text": text}]);
    let total = video.len().max(indices[video.len() - 1] + 1);
    // Unless `num_frames` is -1, it drops every frame after the 32nd.
    request["media_io_kwargs"] = json!({"video": {
        "fps": FPS, "frames_indices": indices, "total_num_frames": total, "num_frames": -1, "do_sample_frames": false,
    }});
    request
}

impl Vllm {
    /// `chat` as it is, unless its server can tokenize. It is shown text and a blank image.
    pub fn detect(chat: OpenAi) -> Result<Box<dyn Api>> {
        let plain = |text| {
            tokenize(&chat, &json!({"model": chat.model, "prompt": text, "add_special_tokens": false}))
        };
        let ending = plain(" The answer is:")?;
        if ending.is_empty() {
            return Ok(Box::new(chat));
        }
        let (text, blank) =
            (probe_text(), Image { width: 64, height: 64, rgb: vec![128; 64 * 64 * 3] }.jpeg(90)?);
        let (words, image) = (PromptSegment::Text(text.clone()), PromptSegment::Image(&blank[..]));
        let open = tokenize(&chat, &in_turn(chat.request(&as_stills(&[], &text)), Turn::Open))?;
        let turn = if open.ends_with(&ending) { Turn::Open } else { Turn::Closed };

        let video = |end| {
            tokenize(&chat, &in_turn(video_request(&chat, &[(&blank, 0.), (&blank, end)], &text), turn))
        };
        let (short, long) = (video(1.)?, video(8.)?);
        let takes_video = short != long && (turn == Turn::Closed || long.ends_with(&ending));

        let image_first = tokenize(&chat, &chat.request(&[image.clone(), words.clone()]))?;
        let moves_images =
            !image_first.is_empty() && image_first == tokenize(&chat, &chat.request(&[words, image]))?;

        let ids = [plain(ANSWERS[0])?, plain(ANSWERS[1])?];
        let token_ids = ids.iter().all(|ids| ids.len() == 1).then(|| ids.concat());
        let mut vllm = Self { chat, turn, token_ids, takes_video, moves_images };
        // Asked for one token alone, only a server that honours the list can name both answers.
        let has_both = |tokens: TopLogProbs| {
            ANSWERS.iter().all(|word| matches!(tokens.log_p(word, turn), LogP::Exactly(_)))
        };
        if !vllm.next_token(&[], &text, turn, 1).is_ok_and(has_both) {
            vllm.token_ids = None;
        }
        Ok(Box::new(vllm))
    }

    fn check_order(&self) -> Result<()> {
        ensure!(
            !self.moves_images,
            "{} puts all images ahead of the text, which parts each frame from its time or number; start vLLM \
             with --interleave-mm-strings, or choose another model",
            self.chat.client.origin()
        );
        Ok(())
    }
}

impl Api for Vllm {
    fn turn(&self) -> Turn {
        self.turn
    }

    /// A server that takes video is vLLM itself, which refuses a prompt that is too long.
    fn check_fits(&self, prompt: &Prompt) -> Result<()> {
        if self.takes_video { Ok(()) } else { self.check_order().and_then(|()| self.chat.check_fits(prompt)) }
    }

    fn next_token(&self, video: &Video, text: &str, turn: Turn, count: usize) -> Result<TopLogProbs> {
        let mut request = match self.takes_video && !video.is_empty() {
            true => in_turn(video_request(&self.chat, video, text), turn),
            false => in_turn(self.chat.request(&as_stills(video, text)), turn),
        };
        if let (Some(ids), Turn::Open) = (&self.token_ids, turn) {
            request["logprob_token_ids"] = json!(ids);
        }
        self.chat.top_log_probs(request, count)
    }

    fn reply(&self, prompt: &Prompt, max_tokens: usize) -> Result<String> {
        self.check_order()?;
        self.chat.reply(prompt, max_tokens)
    }
}
