//! One demonstration, without its images.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use awr_core::Array2;

use super::glitches::Glitch;
use crate::digest::Digest;

/// A row's `index`, which counts through the whole dataset. A frame within an episode is a plain `usize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GlobalIndex(pub i64);

#[derive(Clone, Debug)]
pub struct Episode {
    /// Its `episode_index`. Ids can have gaps.
    pub id: usize,
    /// Stays the same when episodes are added, deleted, renumbered, merged or converted, and whatever the
    /// task, the chosen columns or the repairs. Equal recordings in one dataset are told apart by their order.
    pub key: Digest,
    pub index: Vec<GlobalIndex>,
    /// What the dataset calls each frame, which is its position unless rows were trimmed.
    pub frame_index: Vec<i64>,
    pub state: Array2,
    pub action: Array2,
    pub environment_state: Option<Array2>,
    /// Whether any row of the dataset's success column is true, unless no episode's is.
    pub success: Option<bool>,
    /// By frame, whether a person had taken over from a policy. Empty if that never happens in it.
    pub interventions: Vec<bool>,
    /// The frames, ascending, whose state or action had a glitch and is now interpolated.
    pub repaired: Vec<usize>,
    /// Of the state, and of the action.
    pub(super) glitches: [Vec<Glitch>; 2],
    /// Of its states and actions as recorded, which equal recordings share.
    pub(super) recording: Digest,
    pub(super) tasks: Tasks,
    /// Seconds from the start of its video.
    pub(super) timestamps: Vec<f64>,
    pub(super) locations: Vec<Location>,
}

/// Where a frame's row is stored.
#[derive(Clone, Debug)]
pub(super) struct Location {
    pub file: Arc<str>,
    pub row: u32,
}

#[expect(clippy::len_without_is_empty, reason = "an episode has at least one frame")]
impl Episode {
    /// The number of frames.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// The task that most of its frames have.
    pub fn task(&self) -> &str {
        &self.tasks.main
    }

    pub fn task_at(&self, frame: usize) -> &str {
        let runs = &self.tasks.runs;
        &runs[runs.partition_point(|(first, _)| *first <= frame) - 1].1
    }

    /// `frame 30` or `frames 30-34`, as the dataset numbers them.
    pub(super) fn name_frames(&self, frames: &Range<usize>) -> String {
        match self.frame_index[frames.clone()] {
            [first, .., last] => format!("frames {first}-{last}"),
            _ => format!("frame {}", self.frame_index[frames.start]),
        }
    }
}

/// The task can change within an episode.
#[derive(Clone, Debug)]
pub(super) struct Tasks {
    main: Arc<str>,
    /// Each task with the frame at which it begins.
    pub runs: Vec<(usize, Arc<str>)>,
}

impl Tasks {
    pub fn single(task: Arc<str>) -> Self {
        Self { main: task.clone(), runs: vec![(0, task)] }
    }

    /// From the `task_index` of each frame.
    pub fn from_indices(indices: &[i64], text: impl Fn(i64) -> Arc<str>) -> Self {
        let (mut runs, mut counts, mut frame) = (Vec::new(), HashMap::new(), 0);
        for run in indices.chunk_by(|a, b| a == b) {
            runs.push((frame, text(run[0])));
            *counts.entry(run[0]).or_insert(0) += run.len();
            frame += run.len();
        }
        // Of equals, the last of the reversed runs, which is the first.
        let main = runs.iter().rev().max_by_key(|(first, _)| counts[&indices[*first]]);
        Self { main: main.map(|(_, task)| task.clone()).unwrap_or_default(), runs }
    }
}
