//! The `[remote]` table of the config.

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The most requests at once.
    pub concurrency: usize,
    /// For one attempt at one request.
    pub timeout_seconds: f64,
    pub retries: u32,
    /// The first wait before a retry. Each further one is twice as long.
    pub backoff_seconds: f64,
    /// How many of the likeliest tokens to ask for.
    pub top_logprobs: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { concurrency: 4, timeout_seconds: 120., retries: 6, backoff_seconds: 1., top_logprobs: 20 }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        for (name, value, least, most) in [
            ("concurrency", self.concurrency as f64, 1., 64.),
            ("timeout_seconds", self.timeout_seconds, 0.1, 3600.),
            ("retries", self.retries.into(), 0., 20.),
            ("backoff_seconds", self.backoff_seconds, 0., 60.),
            ("top_logprobs", self.top_logprobs as f64, 2., 1000.),
        ] {
            ensure!(
                (least..=most).contains(&value),
                "[remote] {name} is {value}; choose from {least} to {most}"
            );
        }
        Ok(())
    }
}
