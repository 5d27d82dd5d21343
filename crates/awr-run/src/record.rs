//! `annotations.json`: what a folder's annotations were made from, so that stale ones are refused.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use awr_core::files::{read_json, write_json};
use awr_reward::RewardSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scoring::ScorerSettings;

/// Of this file, the scores beside it and the tables made from them.
pub const FORMAT_VERSION: u64 = 1;

pub const FILE: &str = "annotations.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format_version: u64,
    pub scoring: Scoring,
    /// What the tables hold; empty until they are written.
    pub episodes: Vec<usize>,
    pub weights: RewardSettings,
    pub failed: Option<Vec<usize>>,
    /// The unlabelled episodes that look failed, worst first.
    #[serde(default)]
    pub suspects: Vec<usize>,
}

/// Everything that a score depends on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scoring {
    pub dataset_fingerprint: String,
    pub camera: String,
    pub task: Option<String>,
    #[serde(flatten)]
    pub model: ScorerSettings,
}

impl Record {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        let json: Value = read_json(&path)?;
        let version = json["format_version"].as_u64().unwrap_or(0);
        ensure!(
            version <= FORMAT_VERSION,
            "{} has format {version}, from a newer awr; upgrade awr",
            path.display()
        );
        let damaged = || format!("{} is damaged; delete it and annotate again", path.display());
        serde_json::from_value(json).with_context(damaged)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        write_json(&folder.join(FILE), self)
    }
}
