//! Stand-ins for remote models on loopback, written from the providers' references.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Response};

#[derive(Clone)]
pub struct Request {
    /// From 0, in order of arrival.
    pub number: usize,
    pub path: String,
    pub headers: String,
    pub body: Value,
}

impl Request {
    /// In either provider's form.
    pub fn parts(&self) -> impl Iterator<Item = &Value> {
        let parts =
            self.body["messages"][0]["content"].as_array().or(self.body["contents"][0]["parts"].as_array());
        parts.into_iter().flatten()
    }

    pub fn images(&self) -> Vec<&str> {
        self.parts()
            .filter_map(|part| part["image_url"]["url"].as_str().or(part["inlineData"]["data"].as_str()))
            .collect()
    }

    pub fn text(&self) -> String {
        self.parts().filter_map(|part| part["text"].as_str()).collect()
    }
}

pub struct Reply {
    pub status: u16,
    pub header: &'static str,
    pub body: String,
}

pub fn reply(status: u16, body: impl ToString) -> Reply {
    Reply { status, header: "content-type: application/json", body: body.to_string() }
}

/// A chat completion, as OpenAI's reference gives it. With no `top`, it has no log-probabilities.
pub fn completion(text: &str, top: &[(&str, f32)]) -> Reply {
    let token = |&(token, logprob): &(&str, f32)| json!({"token": token, "logprob": logprob, "bytes": token.as_bytes()});
    let logprobs = top.first().map(|first| {
        let mut step = token(first);
        step["top_logprobs"] = top.iter().map(token).collect();
        json!({"content": [step], "refusal": null})
    });
    let message = json!({"role": "assistant", "content": text, "refusal": null});
    let choice = json!({"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "length"});
    reply(200, json!({"id": "chatcmpl-1", "object": "chat.completion", "model": "mock", "choices": [choice]}))
}

/// The same from Gemini, which leaves out a value of 0.
pub fn generation(text: &str, top: &[(&str, f32)]) -> Reply {
    let token = |&(token, log_p): &(&str, f32)| match log_p {
        0. => json!({"token": token, "tokenId": 1}),
        _ => json!({"token": token, "tokenId": 1, "logProbability": log_p}),
    };
    let parts = json!([{"text": "Frame 1: 999%", "thought": true}, {"text": text}]);
    let mut candidate = json!({"content": {"role": "model", "parts": parts}, "finishReason": "STOP"});
    if let Some(first) = top.first() {
        let steps = json!([{"candidates": top.iter().map(token).collect::<Value>()}]);
        candidate["logprobsResult"] = json!({"topCandidates": steps, "chosenCandidates": [token(first)]});
    }
    reply(200, json!({"candidates": [candidate], "modelVersion": "mock"}))
}

/// log p(True) is -1 after four images, and 1 less for each that is missing.
pub fn rising(request: &Request) -> [(&'static str, f32); 2] {
    [("True", request.images().len() as f32 - 5.), ("False", -0.5)]
}

pub struct Mock {
    pub address: String,
    server: Arc<tiny_http::Server>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let mock =
            Self { address: format!("http://{}", server.server_addr()), server, requests: Arc::default() };
        let (server, requests, answer) = (mock.server.clone(), mock.requests.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for mut incoming in server.incoming_requests() {
                let body = serde_json::from_reader(incoming.as_reader()).unwrap_or_default();
                let headers =
                    incoming.headers().iter().map(|header| format!("{header}\n").to_lowercase()).collect();
                let mut all = requests.lock().unwrap();
                let request = Request { number: all.len(), path: incoming.url().into(), headers, body };
                all.push(request.clone());
                let answer = answer.clone();
                std::thread::spawn(move || {
                    let Reply { status, header, body } = answer(&request);
                    let response = Response::from_string(body).with_header(header.parse::<Header>().unwrap());
                    // A client that has timed out is no longer there.
                    incoming.respond(response.with_status_code(status)).ok();
                });
            }
        });
        mock
    }

    /// A server that has chat completions and nothing else.
    pub fn chat(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(move |request| match request.path.as_str() {
            "/v1/chat/completions" => answer(request),
            _ => reply(404, json!({"detail": "Not Found"})),
        })
    }

    pub fn model(&self) -> String {
        format!("{}/v1#mock", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn requests_with_frames(&self) -> usize {
        self.requests().iter().filter(|request| !request.images().is_empty()).count()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
