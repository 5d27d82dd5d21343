//! JSON requests that are retried while there is hope. The key goes to one origin, and into no message.

use std::{
    hash::{BuildHasher, RandomState},
    io::Read,
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow, bail, ensure};
use reqwest::{StatusCode, Url, blocking, header::HeaderMap, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    address::{Address, Provider},
    settings::Settings,
};

const REPLY_BYTES: u64 = 16 << 20;
/// The longest wait between attempts, in seconds, whatever a server asks for.
const LONGEST_WAIT: f64 = 120.;
/// Of a server's own message, in characters.
const QUOTED: usize = 300;

pub(super) struct Client {
    http: blocking::Client,
    pub address: Address,
    settings: Settings,
    has_answered: AtomicBool,
}

enum Failure {
    /// Asking again would change nothing.
    Refused(StatusCode, String),
    /// With the seconds to wait, if the server named them.
    Transient(String, Option<f64>),
    /// It has never answered, so the address is more likely wrong than the server busy.
    Unreachable(String),
}

impl Client {
    pub fn new(address: Address, settings: &Settings) -> Result<Self> {
        let mut builder = blocking::Client::builder()
            .user_agent(concat!("awr/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none());
        let host = address.base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        // Frames meant for this machine must not leave it by way of a proxy.
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback()) {
            builder = builder.no_proxy();
        }
        Ok(Self { http: builder.build()?, address, settings: settings.clone(), has_answered: false.into() })
    }

    pub fn origin(&self) -> String {
        self.address.base.origin().ascii_serialization()
    }

    /// Posts `body` to a path under the base, or without one gets it.
    pub fn call<T: DeserializeOwned>(&self, path: &str, body: Option<&Value>) -> Result<T> {
        self.retry(path, body)?.map_err(|(status, message)| self.refusal(status, &message))
    }

    pub fn refusal(&self, status: StatusCode, message: &str) -> Error {
        let remedy = match status.as_u16() {
            401 | 403 => format!("; check {}", self.address.provider.key_variable()),
            300..=399 | 404 => "; check the address and the model's name".into(),
            _ => String::new(),
        };
        anyhow!("{} answered {status}: {message}{remedy}", self.origin())
    }

    /// Tries until there is a reply, or a refusal with its status and message.
    pub fn retry<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Result<T, (StatusCode, String)>> {
        let url = Url::parse(&format!("{}/{path}", self.address.base.as_str().trim_end_matches('/')))?;
        let (body, mut attempts) = (body.map(Value::to_string), 0);
        loop {
            attempts += 1;
            let (cause, asked) = match self.attempt(&url, body.as_deref()) {
                Ok(reply) => return Ok(Ok(reply)),
                Err(Failure::Refused(status, message)) => return Ok(Err((status, self.quote(&message)))),
                Err(Failure::Transient(cause, asked)) => (cause, asked),
                Err(Failure::Unreachable(cause)) => {
                    bail!("cannot reach {} ({cause}); check the address, and that it is up", self.origin())
                }
            };
            if attempts > self.settings.retries {
                bail!(
                    "{} {}, at attempt {attempts}; what is finished is kept, and the same command resumes",
                    self.origin(),
                    self.quote(&cause)
                );
            }
            // Requests that failed together should not return together.
            let jitter = 1. + (RandomState::new().hash_one(attempts) % 250) as f64 / 1000.;
            let backoff = self.settings.backoff_seconds * 2_f64.powi(attempts as i32 - 1) * jitter;
            std::thread::sleep(Duration::from_secs_f64(backoff.max(asked.unwrap_or(0.)).min(LONGEST_WAIT)));
        }
    }

    fn send(
        &self,
        url: &Url,
        body: Option<&str>,
        timeout: Duration,
    ) -> Result<(StatusCode, HeaderMap, Vec<u8>)> {
        let request = match body {
            Some(body) => {
                self.http.post(url.clone()).header("content-type", "application/json").body(body.to_owned())
            }
            None => self.http.get(url.clone()),
        };
        let request = match (&self.address.key, self.address.provider) {
            (Some(key), Provider::Gemini) => request.header("x-goog-api-key", key),
            (Some(key), _) => request.bearer_auth(key),
            (None, _) => request,
        };
        let (mut response, mut bytes) = (request.timeout(timeout).send()?, vec![]);
        response.by_ref().take(REPLY_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= REPLY_BYTES, "its reply is over {} MB", REPLY_BYTES >> 20);
        Ok((response.status(), response.headers().clone(), bytes))
    }

    fn attempt<T: DeserializeOwned>(&self, url: &Url, body: Option<&str>) -> Result<T, Failure> {
        let (start, timeout) = (Instant::now(), Duration::from_secs_f64(self.settings.timeout_seconds));
        let (status, headers, bytes) =
            self.send(url, body, timeout).map_err(|error| match error.root_cause() {
                _ if start.elapsed() >= timeout => {
                    Failure::Transient(format!("timed out after {timeout:?}"), None)
                }
                cause if !self.has_answered.load(Ordering::Relaxed) => {
                    Failure::Unreachable(self.quote(&cause.to_string()))
                }
                cause => Failure::Transient(format!("cannot be reached or read ({cause})"), None),
            })?;
        self.has_answered.store(true, Ordering::Relaxed);
        if status.is_success() {
            let malformed = |error| Failure::Transient(format!("sent a malformed reply ({error})"), None);
            return serde_json::from_slice(&bytes).map_err(malformed);
        }

        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = json["error"]["message"].as_str().or(json["message"].as_str());
        let message = message.map_or_else(|| String::from_utf8_lossy(&bytes).into(), String::from);
        if !matches!(status.as_u16(), 408 | 409 | 429 | 500 | 502..) {
            return Err(Failure::Refused(status, message));
        }
        let by_header = headers.get("retry-after").and_then(|value| value.to_str().ok());
        let details = json["error"]["details"].as_array().into_iter().flatten();
        let by_body = details.filter_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s')).next();
        let wait = by_header.or(by_body).and_then(|seconds| seconds.parse().ok());
        Err(Failure::Transient(format!("answered {status}: {message}"), wait))
    }

    /// Servers repeat a wrong key in their message, so nothing they say is passed on as it is.
    pub fn redact(&self, text: &str) -> String {
        self.address.key.as_ref().map_or(text.into(), |key| text.replace(key, "[key]"))
    }

    fn quote(&self, text: &str) -> String {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        self.redact(text).trim().chars().take(QUOTED).map(printable).collect()
    }
}
