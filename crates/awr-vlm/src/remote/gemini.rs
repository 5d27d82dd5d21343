//! Gemini's `generateContent`.

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::{Api, Prompt, TopLogProbs},
    http::Client,
};
use crate::scorer::{PromptSegment, Turn};

const MOST_LOGPROBS: usize = 20;

pub(super) struct Gemini(pub Client);

/// Gemini leaves out every field that is empty or zero.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    candidates: Vec<Candidate>,
    prompt_feedback: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    content: Content,
    logprobs_result: Steps,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    parts: Vec<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    text: String,
    thought: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Steps {
    top_candidates: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Step {
    candidates: Vec<Token>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Token {
    token: String,
    log_probability: f32,
}

impl Gemini {
    /// No limit is set on the reply, because the model's thoughts would count against it.
    fn generate(&self, prompt: &Prompt, config: Value) -> Result<Candidate> {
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
        response.candidates.into_iter().next().context("Gemini sent a malformed reply, with no candidates")
    }
}

impl Api for Gemini {
    fn next_token(&self, prompt: &Prompt, _: Turn, count: usize) -> Result<TopLogProbs> {
        let config =
            json!({"temperature": 0, "responseLogprobs": true, "logprobs": count.min(MOST_LOGPROBS)});
        let steps = self.generate(prompt, config)?.logprobs_result.top_candidates;
        let first = steps.into_iter().take(1).flat_map(|step| step.candidates);
        TopLogProbs::new(first.map(|token| (self.0.redact(&token.token), token.log_probability)).collect())
    }

    fn reply(&self, prompt: &Prompt, _: usize) -> Result<String> {
        let parts = self.generate(prompt, json!({"temperature": 0}))?.content.parts;
        Ok(self.0.redact(
            &parts.into_iter().filter(|part| !part.thought).map(|part| part.text).collect::<String>(),
        ))
    }
}
