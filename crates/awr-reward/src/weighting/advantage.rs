//! Advantage weights: w = min(exp(tau * A), delta_max), lowered in episodes that end badly.

use std::collections::HashMap;

use awr_stats::{mean, std_dev};

use super::{correction, method::WeightSettings};
use crate::calibration::EpisodeFit;
use crate::evidence::{Demonstration, Evidence, Kind};
use crate::motion::{Motion, motions};
use crate::topreward::RewardSettings;

/// Gains are standardised by at least this share of their mean. Where all frames gain alike, the small
/// differences between them are noise, and must not become large weights.
const LEAST_SPREAD: f32 = 0.4;

/// Per episode and frame.
pub fn weigh(evidence: &Evidence, fits: &[EpisodeFit], settings: &WeightSettings) -> Vec<Vec<f32>> {
    let (mut weights, mut full, fps) = (vec![Vec::new(); fits.len()], HashMap::new(), evidence.fps);
    // A task's attempts come before its corrections.
    for ((task, kind), positions) in evidence.tasks() {
        let episodes: Vec<Demonstration> = positions.iter().map(|&at| evidence.episodes[at]).collect();
        let (motions, full) = (motions(&episodes, fps), full.entry(task).or_insert(1.0_f32));
        let own = if kind == Kind::Correction {
            let weigh = |(episode, motion): (&Demonstration, &Motion)| {
                let shares =
                    correction::weigh(episode.interventions, &motion.moving, settings.chunk_size, fps);
                shares.iter().map(|share| share * *full).collect()
            };
            episodes.iter().zip(&motions).map(weigh).collect()
        } else {
            let gains: Vec<&[f32]> = positions.iter().map(|&at| &fits[at].gains[..]).collect();
            let mut own = exponentiate(&gains_ahead(&gains, &motions, settings.chunk_size), settings.reward);
            // Each task keeps its share of the samples, until outcomes say otherwise.
            scale_to_mean_one(&mut own);
            *full = own.iter().flatten().copied().fold(*full, f32::max);
            own
        };
        for (at, frames) in positions.into_iter().zip(own) {
            let kept = fits[at].judgement.map_or(1.0, |judgement| judgement.kept);
            weights[at] = frames.iter().map(|weight| weight * kept).collect();
        }
    }
    scale_to_mean_one(&mut weights);
    weights
}

pub fn scale_to_mean_one(weights: &mut [Vec<f32>]) {
    let scale = mean(&weights.concat()).max(f32::MIN_POSITIVE);
    weights.iter_mut().flatten().for_each(|weight| *weight /= scale);
}

/// Each frame's mean gain over the chunk that starts there. Once the arm has stopped for good, every frame gains the
/// task's mean: stopping is learned, and a window cut short by the episode's end loses nothing.
fn gains_ahead(gains: &[&[f32]], motions: &[Motion], chunk_size: usize) -> Vec<Vec<f32>> {
    let horizon = chunk_size.clamp(1, 10_000);
    let moving: Vec<&[f32]> =
        gains.iter().zip(motions).map(|(gains, motion)| &gains[..motion.stop()]).collect();
    let usual = mean(&moving.concat());
    let episode = |(moving, Motion { clock, .. }): (&&[f32], &Motion)| {
        let mut padded = moving.to_vec();
        padded.resize(clock.len() + horizon - 1, usual);
        padded.windows(horizon).map(mean).collect()
    };
    moving.iter().zip(motions).map(episode).collect()
}

fn exponentiate(gains: &[Vec<f32>], RewardSettings { tau, delta_max }: RewardSettings) -> Vec<Vec<f32>> {
    let all = gains.concat();
    let centre = mean(&all);
    let spread = std_dev(&all).max(LEAST_SPREAD * centre.abs()).max(1e-12);
    let weight = |gain: &f32| (tau * f64::from((gain - centre) / spread)).exp().min(delta_max) as f32;
    gains.iter().map(|gains| gains.iter().map(weight).collect()).collect()
}
