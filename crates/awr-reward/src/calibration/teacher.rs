//! The curves of a model that passed the signal check, on one scale for a whole task.

use awr_stats::{mean, quantile};

use super::keyframes::Keyframes;
use super::outcome::GOOD_ENDING;
use crate::evidence::Demonstration;
use crate::series::{bell, interpolate, weighted_mean};
use crate::topreward::Curve;

/// Per episode and frame: 0 at a usual start and 1 at a good end. Unlike the paper's progress, which
/// takes every episode to 1, this leaves a failure low.
pub struct Teacher {
    pub progress: Vec<Vec<f32>>,
}

impl Teacher {
    /// `None` if an episode has no curve, or if this task's curves do not rise.
    pub fn new(episodes: &[Demonstration]) -> Option<Self> {
        let curves: Vec<&Curve> = episodes.iter().map(|episode| episode.curve).collect::<Option<_>>()?;
        let scores = curves.iter().zip(episodes).map(|(curve, episode)| curve.frame_scores(episode.length));
        Self::from_scores(scores.collect())
    }

    /// From any measure that rises with progress, per episode and frame.
    pub fn from_scores(mut progress: Vec<Vec<f32>>) -> Option<Self> {
        let start = quantile(&progress.iter().map(|scores| scores[0]).collect::<Vec<_>>(), 0.5);
        let rise = quantile(&endings(&progress), GOOD_ENDING) - start;
        progress.iter_mut().flatten().for_each(|score| *score = ((*score - start) / rise).clamp(-0.25, 1.25));
        (rise > 1e-6).then_some(Self { progress })
    }

    pub fn outcomes(&self) -> Vec<f32> {
        endings(&self.progress)
    }

    pub fn at(&self, keyframes: &Keyframes) -> Vec<f32> {
        keyframes
            .owners()
            .zip(&keyframes.frames)
            .map(|(episode, &frame)| self.progress[episode][frame])
            .collect()
    }
}

/// The mean over each episode's last tenth.
fn endings(progress: &[Vec<f32>]) -> Vec<f32> {
    progress.iter().map(|values| mean(&values[values.len() * 9 / 10..])).collect()
}

/// For each keyframe, the mean of `values` over all keyframes at its stage, counted by `weights`.
pub fn mean_by_stage(stages: &[f32], values: &[f32], weights: &[f32]) -> Vec<f32> {
    const KNOTS: usize = 40;
    let knots: Vec<f32> = (0..=KNOTS).map(|knot| knot as f32 / KNOTS as f32).collect();
    let near = |&knot: &f32| {
        let closeness = |(stage, weight): (&f32, &f32)| (weight + 1e-3) * (bell(stage - knot, 0.03) + 1e-12);
        weighted_mean(values, stages.iter().zip(weights).map(closeness))
    };
    let means: Vec<f32> = knots.iter().map(near).collect();
    stages.iter().map(|&stage| interpolate(&knots, &means, stage)).collect()
}
