//! Which stored scores were made with today's prompt.

use anyhow::Result;

use crate::{backbones, remote, source::Source};

/// Starts at 1, and rises whenever this model is asked differently. It reads no weights, and asks no server.
pub fn prompt_version(source: Source) -> Result<u32> {
    match remote::prompt_version(source.name) {
        Some(version) => Ok(version),
        None => Ok(backbones::family(source)?.prompt_version),
    }
}
