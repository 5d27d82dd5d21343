//! `annotations.json`: how a folder's episodes are scored, and which of them are.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use awr_core::files::write_json;
use awr_data::Digest;
use serde::{Deserialize, Serialize};

use super::files::read_versioned;
use crate::{datasets::RunEpisode, ids::EpisodeId, scoring::ScorerSettings};

/// Of this file, the scores beside it and the tables made from them.
pub const FORMAT_VERSION: u64 = 2;

pub const FILE: &str = "annotations.json";

/// The frames of a cheap curve, and their side in pixels.
const CHEAP_FRAMES: usize = 8;
const CHEAP_SIZE: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub format_version: u64,
    pub scoring: Scoring,
    /// What takes the place of `scoring`, once every episode is scored with it.
    pub pending: Option<Scoring>,
    /// Those that are annotated, by their identity, with the numbers that they last had.
    pub episodes: BTreeMap<Digest, EpisodeId>,
    /// The episodes whose controls format 1 scored. The signal check keeps to them while they are there.
    pub probes: Vec<Digest>,
    /// Whether the curves are scored cheaply, because the signal check failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cheap_curves: bool,
}

/// Everything that a score depends on, besides its episode.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scoring {
    pub camera: String,
    pub task: Option<String>,
    #[serde(flatten)]
    pub model: ScorerSettings,
    #[serde(default = "first_version")]
    pub prompt_version: u32,
}

fn first_version() -> u32 {
    1
}

impl Scoring {
    pub fn task_of<'a>(&'a self, episode: &'a RunEpisode) -> &'a str {
        self.task.as_ref().unwrap_or(&episode.recorded_task)
    }
}

impl Record {
    pub fn new(scoring: Scoring) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            scoring,
            pending: None,
            episodes: BTreeMap::new(),
            probes: vec![],
            cheap_curves: false,
        }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        read_versioned(&folder.join(FILE), FORMAT_VERSION)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        write_json(&folder.join(FILE), self)
    }

    /// How the episodes' curves are scored. The signal check and the endings always go by `scoring`.
    pub fn curves(&self) -> Scoring {
        let mut scoring = self.scoring.clone();
        if self.cheap_curves {
            (scoring.model.max_frames, scoring.model.image_size) = (Some(CHEAP_FRAMES), Some(CHEAP_SIZE));
        }
        scoring
    }

    /// The last that was asked for.
    pub fn latest(&self) -> &Scoring {
        self.pending.as_ref().unwrap_or(&self.scoring)
    }
}
