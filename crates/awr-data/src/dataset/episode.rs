//! One demonstration, without its images.

use std::collections::HashMap;
use std::sync::Arc;

use awr_core::Array2;

/// A row's `index`, which counts through the whole dataset. A frame within an episode is a plain `usize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GlobalIndex(pub i64);

#[derive(Clone, Debug)]
pub struct Episode {
    /// Its `episode_index`. Ids can have gaps.
    pub id: usize,
    pub index: Vec<GlobalIndex>,
    pub state: Array2,
    pub action: Array2,
    pub environment_state: Option<Array2>,
    /// Whether any row of the dataset's success column is true.
    pub success: Option<bool>,
    pub(super) tasks: Tasks,
    /// Seconds from the start of its video.
    pub(super) timestamps: Vec<f64>,
    /// The file that holds its rows, and each frame's row in that file.
    pub(super) data_file: String,
    pub(super) file_rows: Vec<u32>,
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
