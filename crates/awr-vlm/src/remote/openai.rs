//! OpenAI's chat completions, which most other servers speak too.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    address::Provider,
    api::{Api, Prompt, TopLogProbs, Video, as_stills, size},
    http::Client,
};
use crate::scorer::{PromptSegment, Turn};

/// Of a reply that is asked for only to learn the prompt's length. Reasoning models may refuse fewer.
const FEW_TOKENS: usize = 16;

pub(super) struct OpenAi {
    pub client: Client,
    pub model: String,
    /// Reasoning models take no temperature, and their thoughts count against a limit on the reply.
    refuses_temperature: AtomicBool,
    thinks_at_length: AtomicBool,
    /// The sizes of the prompts that were seen to arrive whole.
    fitting: Mutex<Vec<(usize, usize)>>,
}

#[derive(Deserialize)]
struct Completion {
    choices: [Choice; 1],
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
    #[serde(default)]
    logprobs: Value,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
    /// As vLLM and Ollama name the model's thoughts, and then as llama.cpp does.
    reasoning: Option<String>,
    reasoning_content: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    /// Null stands for minus infinity, which JSON lacks.
    logprob: Option<f32>,
}

impl Completion {
    fn text(&self) -> &str {
        self.choices[0].message.content.as_deref().unwrap_or_default()
    }

    /// A model that rambles on to the limit without thinking has given its answer, such as it is.
    fn is_cut_short_by_thinking(&self) -> bool {
        let [Choice { message, finish_reason, .. }] = &self.choices;
        let has_thought = self.usage["completion_tokens_details"]["reasoning_tokens"].as_u64() > Some(0)
            || message.reasoning.iter().chain(&message.reasoning_content).any(|text| !text.is_empty())
            || self.text().trim().is_empty()
            || self.text().contains("<think>");
        has_thought && finish_reason.as_deref() == Some("length")
    }
}

impl OpenAi {
    pub fn new(client: Client) -> Result<Self> {
        let mut model = client.address.model.clone();
        if model.is_empty() {
            let models: Value = client.call("models", None)?;
            let ids = Vec::from_iter(
                models["data"].as_array().into_iter().flatten().filter_map(|model| model["id"].as_str()),
            );
            let [only] = ids[..] else {
                let some = client.redact(&format!("{:?}", &ids[..ids.len().min(10)]));
                bail!("{} has the models {some}; name one after a #, as in /v1#NAME", client.origin());
            };
            model = only.into();
        }
        Ok(Self {
            client,
            model,
            refuses_temperature: false.into(),
            thinks_at_length: false.into(),
            fitting: Mutex::default(),
        })
    }

    pub fn request(&self, prompt: &Prompt) -> Value {
        let part = |part: &PromptSegment<&[u8]>| match part {
            PromptSegment::Text(text) => json!({"type": "text", "text": text}),
            PromptSegment::Image(bytes) => {
                let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(bytes));
                json!({"type": "image_url", "image_url": {"url": url}})
            }
        };
        let content: Vec<_> = prompt.iter().map(part).collect();
        json!({"model": self.model, "messages": [{"role": "user", "content": content}]})
    }

    fn complete(&self, request: &Value, max_tokens: Option<usize>) -> Result<Completion> {
        let (mut body, is_greedy) = (request.clone(), !self.refuses_temperature.load(Relaxed));
        if let Some(max_tokens) = max_tokens {
            let is_openai = self.client.address.provider == Provider::OpenAi;
            body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = max_tokens.into();
        }
        if is_greedy {
            body["temperature"] = 0.into();
        }
        match self.client.retry::<Completion>("chat/completions", Some(&body))? {
            Ok(completion) => {
                let is_filtered = completion.choices[0].finish_reason.as_deref() == Some("content_filter");
                ensure!(!is_filtered, "the content filter of {} withheld the reply", self.client.origin());
                Ok(completion)
            }
            Err((status, message)) if is_greedy && status == 400 && message.contains("temperature") => {
                self.refuses_temperature.store(true, Relaxed);
                self.complete(request, max_tokens)
            }
            Err((status, message)) => Err(self.client.refusal(status, &message)),
        }
    }

    pub fn top_log_probs(&self, mut request: Value, count: usize) -> Result<TopLogProbs> {
        request["logprobs"] = true.into();
        request["top_logprobs"] = count.into();
        let [choice] = self.complete(&request, Some(1))?.choices;
        let first = Vec::deserialize(&choice.logprobs["content"][0]["top_logprobs"]).ok().context(
            "the reply has no log-probabilities; LM Studio gives none, but llama.cpp's llama-server \
             runs the same files",
        )?;
        let known = |Token { token, logprob }| Some((self.client.redact(&token), logprob?));
        TopLogProbs::new(first.into_iter().filter_map(known).collect())
    }

    /// `None` if the server does not say.
    fn prompt_tokens(&self, prompt: &Prompt) -> Result<Option<u64>> {
        let usage = self.complete(&self.request(prompt), Some(FEW_TOKENS))?.usage;
        Ok(usage["prompt_tokens"].as_u64().filter(|&tokens| tokens > 0))
    }
}

impl Api for OpenAi {
    /// Ollama drops the first parts of a prompt until the rest fits. Whatever an image costs, a prompt has
    /// arrived whole only if it counts more tokens with its first part than without.
    fn check_fits(&self, prompt: &Prompt) -> Result<()> {
        let ((images, bytes), mut fitting) = (size(prompt), self.fitting.lock().unwrap());
        if prompt.len() < 2 || fitting.iter().any(|fits| images <= fits.0 && bytes <= fits.1) {
            return Ok(());
        }
        if let Some(tokens) = self.prompt_tokens(prompt)? {
            ensure!(
                self.prompt_tokens(&prompt[1..])? < Some(tokens),
                "{} reads only {tokens} tokens of a prompt with {images} frames, and drops the rest; give it \
                 a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH={}), or lower --max-frames and --prefixes",
                self.client.origin(),
                (1024 * (images + 1)).next_power_of_two()
            );
        }
        fitting.push((images, bytes));
        Ok(())
    }

    fn next_token(&self, video: &Video, text: &str, _: Turn, count: usize) -> Result<TopLogProbs> {
        self.top_log_probs(self.request(&as_stills(video, text)), count)
    }

    fn reply(&self, prompt: &Prompt, max_tokens: usize) -> Result<String> {
        let limit = (!self.thinks_at_length.load(Relaxed)).then_some(max_tokens);
        let completion = self.complete(&self.request(prompt), limit)?;
        if !completion.is_cut_short_by_thinking() {
            return Ok(self.client.redact(completion.text()));
        }
        ensure!(
            limit.is_some(),
            "{} ran out of tokens while the model was thinking; give it a longer context, or choose \
             another model",
            self.client.origin()
        );
        self.thinks_at_length.store(true, Relaxed);
        self.reply(prompt, max_tokens)
    }
}
