//! Calls into hf-hub, with what it leaves out: timeouts, the Hub's rate limits, and errors with a remedy.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, HFResult, RepoTypeAny};

use super::settings::Hub;

const RETRIES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(120);
/// The Hub counts requests over five minutes.
const MAX_WAIT_S: u64 = 300;
/// hf-hub looks for a token unless it is given one, and sends none if that cannot be a header.
const NO_TOKEN: &str = "\n";

pub(super) type Api = HFRepositorySync<RepoTypeAny>;

pub(super) struct Client {
    pub hub: Hub,
    kind: RepoTypeAny,
    id: String,
    /// With the token, and without. Neither is made until the network is needed.
    apis: [OnceLock<Api>; 2],
    token_is_refused: AtomicBool,
}

/// Passes a download's progress, in bytes done and in all, to the thread that waits for it.
pub(super) struct Monitor {
    pub size: AtomicU64,
    sender: mpsc::Sender<Option<(u64, u64)>>,
}

impl Monitor {
    /// Puts off the timeout, during work that has no progress to show.
    pub fn keep_alive(&self) {
        _ = self.sender.send(None);
    }
}

impl ProgressHandler for Monitor {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.size.store(*total_bytes, Relaxed);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                for file in files {
                    _ = self.sender.send(Some((file.bytes_completed, file.total_bytes)));
                }
            }
            _ => {}
        }
    }
}

impl Client {
    pub fn new(hub: Hub, kind: RepoTypeAny, id: &str) -> Self {
        Self { hub, kind, id: id.into(), apis: Default::default(), token_is_refused: false.into() }
    }

    pub fn call<T: Send + 'static>(
        &self,
        report: &dyn Fn(u64, u64),
        request: impl Fn(&Api, Arc<Monitor>) -> HFResult<T> + Clone + Send + 'static,
    ) -> Result<T> {
        ensure!(!self.hub.offline, "it is not in the cache, and HF_HUB_OFFLINE is set");
        let mut retries = 0..RETRIES;
        loop {
            let token = self.hub.token.as_deref().filter(|_| !self.token_is_refused.load(Relaxed));
            let (api, request) = (self.api(token)?, request.clone());
            let (sender, receiver) = mpsc::channel();
            let worker = thread::spawn(move || request(&api, Arc::new(Monitor { size: 0.into(), sender })));
            let end = loop {
                match receiver.recv_timeout(TIMEOUT) {
                    Ok(Some((done, total))) => report(done, total),
                    Ok(None) => {}
                    Err(end) => break end,
                }
            };
            let is_stalled = end == mpsc::RecvTimeoutError::Timeout && !worker.is_finished();
            ensure!(!is_stalled, "{} sent nothing for {TIMEOUT:?}; check the network", self.hub.endpoint);
            let error = match worker.join().map_err(|_| anyhow!("the Hub's client failed"))? {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            match &error {
                // The Hub refuses an expired token even for a public file.
                HFError::AuthRequired { .. } if token.is_some() => self.token_is_refused.store(true, Relaxed),
                HFError::RateLimited { retry_after, context } if retries.next().is_some() => {
                    let seconds = self.rate_limit(&context.url, token).or(retry_after.map(|t| t.as_secs()));
                    thread::sleep(Duration::from_secs(seconds.unwrap_or(0).min(MAX_WAIT_S) + 1));
                }
                // hf-hub has retried a failed connection, but not a transfer that broke off or was wrong.
                HFError::Request { source, .. } if !source.is_connect() && retries.next().is_some() => {}
                HFError::Other(_) if retries.next().is_some() => {}
                _ => return Err(self.explain(error)),
            }
        }
    }

    fn api(&self, token: Option<&str>) -> Result<Api> {
        let (slot, Hub { endpoint, cache, .. }) = (&self.apis[usize::from(token.is_none())], &self.hub);
        if let Some(api) = slot.get() {
            return Ok(api.clone());
        }
        let builder = HFClient::builder().endpoint(endpoint).cache_dir(cache).retry_max_attempts(3);
        let builder = builder.user_agent(concat!("awr/", env!("CARGO_PKG_VERSION")));
        let client = builder.token(token.unwrap_or(NO_TOKEN)).build_sync();
        let client = client.with_context(|| format!("cannot use `{endpoint}`; check HF_ENDPOINT"))?;
        let (owner, name) = hf_hub::split_id(&self.id);
        Ok(slot.get_or_init(|| client.repository(self.kind, owner, name)).clone())
    }

    /// The seconds to wait, from a header such as `RateLimit: "api";r=0;t=55`, which hf-hub drops.
    fn rate_limit(&self, url: &str, token: Option<&str>) -> Option<u64> {
        let mut request = reqwest::blocking::Client::builder().build().ok()?.head(url);
        let hub = format!("{}/", self.hub.endpoint.trim_end_matches('/'));
        if let Some(token) = token.filter(|_| url.starts_with(&hub)) {
            request = request.bearer_auth(token);
        }
        let response = request.send().ok().filter(|response| response.status() == 429)?;
        let mut fields = response.headers().get("ratelimit")?.to_str().ok()?.split([';', ',']);
        fields.find_map(|field| field.trim().strip_prefix("t=")?.parse().ok())
    }

    fn explain(&self, error: HFError) -> anyhow::Error {
        let log_in = match self.token_is_refused.load(Relaxed) {
            true => "renew HF_TOKEN or run `hf auth login`, since your token was refused",
            false => "set HF_TOKEN or run `hf auth login`",
        };
        let Self { hub: Hub { endpoint, .. }, id, .. } = self;
        let context = match &error {
            HFError::AuthRequired { context }
            | HFError::Forbidden { context }
            | HFError::RateLimited { context, .. }
            | HFError::Http { context }
            | HFError::RepoNotFound { context: Some(context), .. }
            | HFError::RevisionNotFound { context: Some(context), .. }
            | HFError::EntryNotFound { context: Some(context), .. } => context,
            HFError::Request { .. } | HFError::MalformedResponse { .. } => {
                return anyhow!(error)
                    .context(format!("cannot use {endpoint}; check the network and any proxy"));
            }
            _ => return error.into(),
        };
        let remedy = match (context.error_code.as_deref(), context.status.as_u16()) {
            (Some("GatedRepo"), _) => {
                let prefix = if self.kind == RepoTypeAny::Dataset { "datasets/" } else { "" };
                format!("it is gated, so accept the licence at {endpoint}/{prefix}{id}, and {log_in}")
            }
            (Some("RevisionNotFound"), _) => "it has no such revision".into(),
            (_, 401 | 403 | 404) => format!("check the name, and if it is private, {log_in}"),
            _ => "try again later; the files that have arrived are kept".into(),
        };
        anyhow!("the Hub answered {}; {remedy}", context.status)
    }
}
