//! Gemini's `generateContent`.

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::{Api, Prompt, TopLogProbs, Video, as_stills},
    http::Client,
};
use crate::scorer::{PromptSegment, Turn};

const MOST_LOGPROBS: usize = 20;

pub(super) struct Gemini(pub Client);

/// Gemini leaves out every field that is empty or zero.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    candidates: Vec<Value>,
    prompt_feedback: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Token {
    token: String,
    log_probability: f32,
}

impl Gemini {
    /// No limit is set on the reply, because the model's thoughts would count against it.
    fn generate(&self, prompt: &Prompt, config: Value) -> Result<Value> {
        let part = |part: &PromptSegment<&[u8]>| match part {
            PromptSegment::Text(text) => json!({"text": text}),
            PromptSegment::Image(bytes) => {
                json!({"inlineData": {"mimeType": "image/jpeg", "data": BASE64_STANDARD.encode(bytes)}})
            }
        };
        let parts: Vec<_> = prompt.iter().map(part).collect();
        let request = json!({"contents": [{"role": "user", "parts": parts}], "generationConfig": config});
        let path = format!("v1beta/models/{}:generateContent", self.0.address.model);
        let response: Response = self.0.call(&path, Some(&request))?;
        if let Some(reason) = response.prompt_feedback["blockReason"].as_str() {
            bail!("Gemini blocked the prompt ({:?})", self.0.redact(reason));
        }
        let first = response
            .candidates
            .into_iter()
            .next()
            .context("Gemini sent a malformed reply, with no candidates")?;
        match first["finishReason"].as_str() {
            None | Some("STOP") => Ok(first),
            Some(reason) => bail!("Gemini did not finish its reply ({:?})", self.0.redact(reason)),
        }
    }
}

impl Api for Gemini {
    fn next_token(&self, video: &Video, text: &str, _: Turn, count: usize) -> Result<TopLogProbs> {
        let config =
            json!({"temperature": 0, "responseLogprobs": true, "logprobs": count.min(MOST_LOGPROBS)});
        let candidate = self.generate(&as_stills(video, text), config)?;
        let first = Vec::<Token>::deserialize(&candidate["logprobsResult"]["topCandidates"][0]["candidates"]);
        let redacted = |token: Token| (self.0.redact(&token.token), token.log_probability);
        TopLogProbs::new(first.unwrap_or_default().into_iter().map(redacted).collect())
    }

    fn reply(&self, prompt: &Prompt, _: usize) -> Result<String> {
        let candidate = self.generate(prompt, json!({"temperature": 0}))?;
        let parts = candidate["content"]["parts"].as_array().into_iter().flatten();
        let text = parts.filter(|part| part["thought"] != true).filter_map(|part| part["text"].as_str());
        Ok(self.0.redact(&String::from_iter(text)))
    }
}
