//! What the model answered, as it is saved.

use awr_reward::linspace_indices;
use serde::{Deserialize, Serialize};

use super::summary::{Conversation, Reading};

/// What one experiment got from the model about one episode.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traces {
    /// All the frames that the model saw.
    pub sampled: Vec<usize>,
    pub frame_index: Vec<usize>,
    /// For each of [`Control::ALL`].
    pub curves: [Option<Vec<f32>>; 4],
    /// For each, the points that are only upper bounds.
    pub bounds: [Vec<usize>; 4],
    pub chat_template: bool,
    pub conversation: Option<Conversation>,
    /// The likeliest answers after the whole video, with their log-probabilities.
    pub answers: Vec<(String, f32)>,
}

impl Traces {
    pub fn reading(&self) -> Reading {
        Reading {
            conversation: self.conversation.clone(),
            bounds: self.bounds.iter().any(|points| !points.is_empty()).then(|| self.bounds.clone().into()),
            ..Reading::new(self.frame_index.clone(), self.curves.clone())
        }
    }

    /// The same frames, as `count` prefixes.
    pub fn thinned(&self, count: usize) -> Self {
        let frames: Vec<_> =
            prefixes(self.sampled.len(), count).iter().map(|held| self.sampled[held - 1]).collect();
        let kept: Vec<_> =
            frames.iter().filter_map(|frame| self.frame_index.binary_search(frame).ok()).collect();
        Self {
            frame_index: frames,
            curves: self
                .curves
                .each_ref()
                .map(|curve| kept.iter().map(|&k| curve.as_ref()?.get(k).copied()).collect()),
            bounds: self
                .bounds
                .each_ref()
                .map(|all| all.iter().filter_map(|k| kept.binary_search(k).ok()).collect()),
            ..Self::default()
        }
    }
}

pub fn prefixes(frames: usize, count: usize) -> Vec<usize> {
    linspace_indices(1, frames, count.min(frames))
}
