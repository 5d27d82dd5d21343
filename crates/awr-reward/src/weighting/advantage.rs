//! Advantage weights: w = min(exp(tau * A), delta_max), lowered in episodes that end badly.

use awr_stats::{mean, std_dev};

use crate::calibration::{EpisodeFit, completion};
use crate::evidence::{Demonstration, Evidence};
use crate::motion::{clocks, last_motion};
use crate::topreward::RewardSettings;

/// A frame's advantage is its gain over the next so many seconds, whatever the policy's chunk.
const HORIZON: f64 = 0.8;
/// Gains are standardised by at least this share of their mean. Where all frames gain alike, the small
/// differences between them are noise, and must not become large weights.
const LEAST_SPREAD: f32 = 0.4;
/// What is left of a failed episode's weights.
const FAILED: f32 = 0.01;

/// Per episode and frame.
pub fn weigh(evidence: &Evidence, fits: &[EpisodeFit], settings: RewardSettings) -> Vec<Vec<f32>> {
    let mut weights = vec![Vec::new(); fits.len()];
    for positions in evidence.tasks().into_values() {
        let episodes: Vec<Demonstration> = positions.iter().map(|&at| evidence.episodes[at]).collect();
        let gains: Vec<&[f32]> = positions.iter().map(|&at| &fits[at].gains[..]).collect();
        let mut task =
            exponentiate(&gains_ahead(&gains, &clocks(&episodes, evidence.fps), evidence.fps), settings);
        // Each task keeps its share of the samples, until outcomes say otherwise.
        scale_to_mean_one(&mut task);
        for (at, frames) in positions.into_iter().zip(task) {
            let EpisodeFit { outcome, trust, .. } = fits[at];
            let trust = if evidence.episodes[at].failed.is_some() { 1.0 } else { trust };
            let factor = 1.0 - trust * (1.0 - completion(outcome).powi(2).max(FAILED));
            weights[at] = frames.iter().map(|weight| weight * factor).collect();
        }
    }
    scale_to_mean_one(&mut weights);
    weights
}

pub fn scale_to_mean_one(weights: &mut [Vec<f32>]) {
    let scale = mean(&weights.concat()).max(f32::MIN_POSITIVE);
    weights.iter_mut().flatten().for_each(|weight| *weight /= scale);
}

/// Each frame's mean gain over the horizon. Once the arm has stopped for good, every frame gains the
/// task's mean: stopping is learned, and a window cut short by the episode's end loses nothing.
fn gains_ahead(gains: &[&[f32]], clocks: &[Vec<f32>], fps: f64) -> Vec<Vec<f32>> {
    let horizon = (HORIZON * fps).round().clamp(1.0, 1e4) as usize;
    let moving: Vec<&[f32]> =
        gains.iter().zip(clocks).map(|(gains, clock)| &gains[..last_motion(clock)]).collect();
    let usual = mean(&moving.concat());
    let episode = |(moving, clock): (&&[f32], &Vec<f32>)| {
        let mut padded = moving.to_vec();
        padded.resize(clock.len() + horizon - 1, usual);
        padded.windows(horizon).map(mean).collect()
    };
    moving.iter().zip(clocks).map(episode).collect()
}

fn exponentiate(gains: &[Vec<f32>], RewardSettings { tau, delta_max }: RewardSettings) -> Vec<Vec<f32>> {
    let all = gains.concat();
    let centre = mean(&all);
    let spread = std_dev(&all).max(LEAST_SPREAD * centre.abs()).max(1e-12);
    let weight = |gain: &f32| (tau * f64::from((gain - centre) / spread)).exp().min(delta_max) as f32;
    gains.iter().map(|gains| gains.iter().map(weight).collect()).collect()
}
