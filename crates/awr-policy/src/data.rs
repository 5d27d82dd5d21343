//! What training takes: frames as rows of plain arrays, and a weight per frame for each weighting.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use awr_core::Array2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{chunk::Chunking, config::Recording};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Camera {
    /// Such as `observation.images.front`.
    pub name: String,
    pub height: usize,
    pub width: usize,
}

type Fill = dyn Fn(usize, Option<u64>, &mut [f32]) -> Result<()> + Send + Sync;

/// The output of a frozen vision model.
pub struct ImageFeatures {
    pub cameras: Vec<Camera>,
    /// Per camera.
    pub tokens: usize,
    pub width: usize,
    /// Whether each camera moves with the arm.
    pub on_arm: Vec<bool>,
    /// Only every so many frames of an episode have features, from its first.
    pub stride: usize,
    pub augmented: bool,
    /// A digest of the videos. A run whose videos have changed does not resume.
    pub source: String,
    /// Fills one frame's [cameras, tokens, width]. When `augmented`, a training sample comes with the seed
    /// that its [`crate::Transform`]s are to be drawn from; a held-out frame never does.
    pub fill: Box<Fill>,
}

impl ImageFeatures {
    pub(crate) fn per_frame(&self) -> usize {
        self.cameras.len() * self.tokens * self.width
    }

    /// `seeds` has one for each row, or none.
    pub(crate) fn select(&self, rows: &[usize], seeds: &[u64]) -> Result<Array2> {
        let (width, seed) = (self.per_frame(), |i| seeds.get(i).copied().filter(|_| self.augmented));
        let mut values = vec![0.; rows.len() * width];
        values
            .par_chunks_mut(width)
            .enumerate()
            .try_for_each(|(i, out)| (self.fill)(rows[i], seed(i), out))?;
        Ok(Array2 { width, values })
    }
}

/// A row per frame, with episodes end to end.
pub struct TrainingSet {
    pub state: Array2,
    pub action: Array2,
    pub environment_state: Option<Array2>,
    /// For notes; may be empty.
    pub state_names: Vec<String>,
    pub recording: Recording,
    /// The rows of each episode that is trained on.
    pub episodes: Vec<Range<usize>>,
    pub held_out: Vec<Range<usize>>,
    /// Rows that cannot be true, and may not even be numbers. They are never sampled, no chunk runs across
    /// one, and they are in no statistic.
    pub left_out: Vec<usize>,
    /// The tokens of each distinct task, unpadded.
    pub tasks: Vec<Vec<u32>>,
    pub task_of_frame: Vec<usize>,
    pub images: Option<ImageFeatures>,
}

/// A frame, in a stretch of rows that ends with its episode or at a row that is left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Frame {
    pub row: usize,
    pub start: usize,
    pub end: usize,
}

impl Frame {
    /// `left_out` is sorted.
    pub fn all(episodes: &[Range<usize>], left_out: &[usize]) -> Vec<Self> {
        let mut frames = Vec::new();
        for episode in episodes {
            let [first, last] =
                [episode.start, episode.end].map(|end| left_out.partition_point(|&row| row < end));
            let mut start = episode.start;
            for &end in left_out[first..last].iter().chain([&episode.end]) {
                frames.extend((start..end).map(|row| Self { row, start, end }));
                start = end + 1;
            }
        }
        frames
    }

    pub fn rows(frames: &[Self]) -> Vec<usize> {
        frames.iter().map(|frame| frame.row).collect()
    }

    /// The rows of the chunk that starts here. Past the stretch's end its last action repeats.
    pub fn chunk(self, chunking: Chunking) -> impl Iterator<Item = usize> {
        chunking.steps().map(move |step| (self.row + step).min(self.end - 1))
    }

    /// The row before, or this one if it is the first.
    pub fn previous(self) -> usize {
        self.row.saturating_sub(1).max(self.start)
    }

    pub fn valid_steps(self, chunking: Chunking) -> usize {
        chunking.steps().take_while(|step| self.row + step < self.end).count()
    }
}

impl TrainingSet {
    /// The frames of these episodes that a chunk can start from.
    pub(crate) fn starts(&self, episodes: &[Range<usize>]) -> Vec<Frame> {
        let stride = self.images.as_ref().map_or(1, |images| images.stride);
        let of_episode = |rows: &Range<usize>| {
            let mut frames = Frame::all(std::slice::from_ref(rows), &self.left_out);
            frames.retain(|frame| (frame.row - rows.start).is_multiple_of(stride));
            frames
        };
        episodes.iter().flat_map(of_episode).collect()
    }

    /// Checks the data, and gives the frames to train on.
    pub(crate) fn frames(&mut self) -> Result<Vec<Frame>> {
        self.left_out.sort_unstable();
        self.left_out.dedup();
        let frames = self.task_of_frame.len();
        let environment = self.environment_state.iter().map(|table| ("environment state", table));
        for (name, table) in [("state", &self.state), ("action", &self.action)].into_iter().chain(environment)
        {
            let (width, count) = (table.width, table.values.len());
            ensure!(width > 0, "the dataset's {name} is empty");
            ensure!(
                count == frames * width,
                "the {name} has {count} values, not {width} for each of {frames} frames"
            );
            let is_kept = |row| self.left_out.binary_search(&row).is_err();
            let is_broken = |&at: &usize| !table.values[at].is_finite() && is_kept(at / width);
            if let Some(at) = (0..count).find(is_broken) {
                bail!("the {name} of frame {} is {}; leave its episode out", at / width, table.values[at]);
            }
        }
        for rows in self.episodes.iter().chain(&self.held_out) {
            ensure!(
                rows.start <= rows.end && rows.end <= frames,
                "an episode has rows {rows:?} of only {frames}"
            );
        }
        let trained = self.starts(&self.episodes);
        ensure!(
            !trained.is_empty(),
            "there are no frames to train on, as all those of the chosen episodes are left out; choose other episodes"
        );
        ensure!(
            self.task_of_frame.iter().all(|&task| task < self.tasks.len()),
            "a frame's task is not listed"
        );
        ensure!(
            self.images.as_ref().is_none_or(|images| images.per_frame() > 0),
            "the images have no features"
        );
        Ok(trained)
    }
}

/// A weight for every frame. Each weighting gets a policy of its own.
#[derive(Clone, Debug, Deserialize)]
pub struct Weighting {
    pub name: String,
    /// One per row, multiplying its loss.
    pub weights: Vec<f32>,
    /// Stands for all that the weights were computed from; empty if that is unknown. While it stays the same,
    /// a run resumes with its stored weights, however another device would round them.
    #[serde(default)]
    pub source: String,
}

impl Weighting {
    pub(crate) fn check(weightings: &[Self], data: &TrainingSet, trained: &[Frame]) -> Result<()> {
        ensure!(!weightings.is_empty(), "there is no weighting to train");
        for (i, Self { name, weights, .. }) in weightings.iter().enumerate() {
            let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
            ensure!(
                plain,
                "the weighting {name:?} names a folder, so it may have only letters, digits, - and _"
            );
            ensure!(
                weightings[..i].iter().all(|other| other.name != *name),
                "the weighting {name} is listed twice"
            );
            let frames = data.task_of_frame.len();
            ensure!(weights.len() == frames, "{name} has {} weights for {frames} frames", weights.len());
            let mut rows = trained.iter().map(|frame| frame.row);
            if let Some(row) = rows.clone().find(|&row| !(weights[row] >= 0. && weights[row].is_finite())) {
                bail!(
                    "{name} gives frame {row} the weight {}; weights must be finite and not negative",
                    weights[row]
                );
            }
            ensure!(rows.any(|row| weights[row] > 0.), "{name} gives every training frame the weight 0");
        }
        Ok(())
    }
}
