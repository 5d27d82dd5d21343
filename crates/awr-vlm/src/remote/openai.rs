//! OpenAI's chat completions, with vLLM's additions where a server shows that it has them.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    address::Provider,
    api::{Api, Prompt, TopLogProbs, probe_prompt},
    http::Client,
};
use crate::scorer::{ANSWERS, LogP, PromptSegment, Turn};

pub(super) struct OpenAi {
    client: Client,
    model: String,
    /// Of the two answers, which are wanted whatever their rank, if the server honours such a list.
    token_ids: Option<Vec<u32>>,
}

#[derive(Deserialize)]
struct Completion {
    choices: [Choice; 1],
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
    #[serde(default)]
    logprobs: Value,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    /// Null stands for minus infinity, which JSON lacks.
    logprob: Option<f32>,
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
        Ok(Self { client, model, token_ids: None })
    }

    fn request(&self, prompt: &Prompt, turn: Turn) -> Value {
        let part = |part: &PromptSegment<&[u8]>| match part {
            PromptSegment::Text(text) => json!({"type": "text", "text": text}),
            PromptSegment::Image(bytes) => {
                let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(bytes));
                json!({"type": "image_url", "image_url": {"url": url}})
            }
        };
        let content: Vec<_> = prompt.iter().map(part).collect();
        let mut request = json!({"model": self.model, "messages": [{"role": "user", "content": content}]});
        if turn == Turn::Open {
            request["add_generation_prompt"] = false.into();
            request["continue_final_message"] = true.into();
        }
        request
    }

    fn complete(&self, mut request: Value, max_tokens: usize) -> Result<Choice> {
        let limit = if self.client.address.provider == Provider::OpenAi {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        request[limit] = max_tokens.into();
        request["temperature"] = 0.into();
        let Completion { choices: [choice] } = self.client.call("chat/completions", Some(&request))?;
        Ok(choice)
    }

    /// By vLLM's `/tokenize`, which lies beside `/v1`. Empty if the server has no such thing.
    fn tokenize(&self, request: &Value) -> Result<Vec<u32>> {
        let reply = self.client.retry::<Value>("../tokenize", Some(request))?.unwrap_or_default();
        Ok(Vec::deserialize(&reply["tokens"]).unwrap_or_default())
    }
}

impl Api for OpenAi {
    /// Servers ignore fields that they do not know, so neither addition is used until it is seen to work.
    fn probe(&mut self) -> Result<Turn> {
        if self.client.address.provider == Provider::OpenAi {
            return Ok(Turn::Closed);
        }
        let plain = |text: &str| {
            self.tokenize(&json!({"model": self.model, "prompt": text, "add_special_tokens": false}))
        };
        let (prompt, ending) = (probe_prompt(), plain(" The answer is:")?);
        if ending.is_empty() || !self.tokenize(&self.request(&prompt, Turn::Open))?.ends_with(&ending) {
            return Ok(Turn::Closed);
        }
        let ids = ANSWERS.iter().map(|word| plain(word)).collect::<Result<Vec<_>>>()?;
        if ids.iter().all(|ids| ids.len() == 1) {
            self.token_ids = Some(ids.concat());
            // Asked for one token alone, only a server that honours the list can name every word.
            let has_all = |tokens: TopLogProbs| {
                ANSWERS.iter().all(|word| matches!(tokens.log_p(word, Turn::Open), LogP::Exactly(_)))
            };
            if !self.next_token(&prompt, Turn::Open, 1).is_ok_and(has_all) {
                self.token_ids = None;
            }
        }
        Ok(Turn::Open)
    }

    fn next_token(&self, prompt: &Prompt, turn: Turn, count: usize) -> Result<TopLogProbs> {
        let mut request = self.request(prompt, turn);
        request["logprobs"] = true.into();
        request["top_logprobs"] = count.into();
        if let Some(ids) = self.token_ids.as_ref().filter(|_| turn == Turn::Open) {
            request["logprob_token_ids"] = json!(ids);
        }
        let logprobs = self.complete(request, 1)?.logprobs;
        let first = Vec::deserialize(&logprobs["content"][0]["top_logprobs"]).unwrap_or_default();
        let known = |Token { token, logprob }| Some((self.client.redact(&token), logprob?));
        TopLogProbs::new(first.into_iter().filter_map(known).collect())
    }

    fn reply(&self, prompt: &Prompt, max_tokens: usize) -> Result<String> {
        let choice = self.complete(self.request(prompt, Turn::Closed), max_tokens)?;
        Ok(self.client.redact(&choice.message.content.unwrap_or_default()))
    }
}
