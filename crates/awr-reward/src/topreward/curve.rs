//! From log p(" True") per prefix to progress, reward and success.

use anyhow::{Result, ensure};
use awr_stats::{mean, spearman};
use serde::{Deserialize, Serialize};

use crate::series::{linspace_indices, per_frame};

const EPSILON: f32 = 1e-8;
const FRAMES_A_SECOND: f64 = 2.0;

/// The two constants of the paper's reward. They set the calibrated weights too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RewardSettings {
    pub tau: f64,
    pub delta_max: f64,
}

impl Default for RewardSettings {
    fn default() -> Self {
        Self { tau: 2.0, delta_max: 2.0 }
    }
}

impl RewardSettings {
    pub fn check(&self) -> Result<()> {
        for (name, value) in [("tau", self.tau), ("delta_max", self.delta_max)] {
            ensure!(
                (1e-6..=1e6).contains(&value),
                "{name} is {value}; give a number from 1e-6 to 1e6, such as 2"
            );
        }
        Ok(())
    }
}

/// Which frames of an episode the model sees, and where its prefixes end.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    pub frames: Vec<usize>,
    /// How many of `frames` each prefix holds.
    pub prefixes: Vec<usize>,
}

impl Sampling {
    pub fn new(length: usize, fps: f64, prefixes: usize, max_frames: usize) -> Result<Self> {
        ensure!(length > 0, "the video has no frames");
        ensure!(fps.is_finite() && fps > 0.0, "the video's frame rate is {fps}; it must be above 0");
        ensure!(
            prefixes >= 2 && max_frames >= 2,
            "prefixes is {prefixes} and max_frames is {max_frames}; a curve needs at least 2 of each"
        );
        let at_rate = (FRAMES_A_SECOND * length as f64 / fps).ceil() as usize;
        let count = length.min(max_frames).min(prefixes.max(at_rate));
        Ok(Self {
            frames: linspace_indices(0, length - 1, count),
            prefixes: linspace_indices(1, count, prefixes.min(count)),
        })
    }

    /// The frame of the episode at which each prefix ends.
    pub fn last_frames(&self) -> Vec<usize> {
        self.prefixes.iter().map(|held| self.frames[held - 1]).collect()
    }
}

/// One episode's r_k = log p(" True"), a value per prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    last_frames: Vec<usize>,
    log_p_true: Vec<f32>,
}

impl Curve {
    pub fn new(last_frames: Vec<usize>, log_p_true: Vec<f32>) -> Result<Self> {
        let (prefixes, scores) = (last_frames.len(), log_p_true.len());
        ensure!(prefixes == scores && scores > 0, "a curve has {scores} scores for {prefixes} prefixes");
        ensure!(last_frames.is_sorted_by(|a, b| a < b), "a curve's prefixes do not grow: {last_frames:?}");
        ensure!(log_p_true.iter().all(|r| r.is_finite()), "a curve's scores are not finite: {log_p_true:?}");
        Ok(Self { last_frames, log_p_true })
    }

    /// s_k = (r_k - min r) / (max r - min r + eps)
    pub fn progress(&self) -> Vec<f32> {
        let min = self.log_p_true.iter().copied().fold(f32::INFINITY, f32::min);
        let max = self.log_p_true.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        self.log_p_true.iter().map(|r| (r - min) / (max - min + EPSILON)).collect()
    }

    /// clip(tau * exp(s_k - s_(k-1)), 0, delta_max), for the frames from prefix k-1 up to prefix k.
    /// The episode's last frame shares the last reward.
    pub fn rewards(&self, length: usize, RewardSettings { tau, delta_max }: RewardSettings) -> Vec<f32> {
        self.by_gain(&self.progress(), length, |gain| (tau * gain.exp()).clamp(0.0, delta_max))
    }

    /// min(exp(0.2 * (r_k - r_(k-1))), 2), for the same frames.
    pub fn raw_rewards(&self, length: usize) -> Vec<f32> {
        self.by_gain(&self.log_p_true, length, |gain| (0.2 * gain).exp().min(2.0))
    }

    fn by_gain(&self, s: &[f32], length: usize, reward: impl Fn(f64) -> f64) -> Vec<f32> {
        let reward = |frame: usize| {
            let k = self.last_frames.partition_point(|&last| last <= frame).max(1).min(s.len() - 1);
            reward(f64::from(s[k] - s[k.saturating_sub(1)])) as f32
        };
        (0..length).map(reward).collect()
    }

    /// The mean of the last three r_k.
    pub fn success_score(&self) -> f32 {
        mean(&self.log_p_true[self.log_p_true.len().saturating_sub(3)..])
    }

    /// Value-order correlation: Spearman's, of r_k with time; 0 for a level curve. A model that only
    /// counts frames scores 1, so read it beside the controls of a [`SignalCheck`](crate::SignalCheck).
    pub fn voc(&self) -> f32 {
        let time: Vec<f32> = self.last_frames.iter().map(|&frame| frame as f32).collect();
        spearman(&self.log_p_true, &time).unwrap_or(0.0) as f32
    }

    /// s_k, interpolated to every frame.
    pub fn frame_progress(&self, length: usize) -> Vec<f32> {
        per_frame(&self.last_frames, &self.progress(), length)
    }

    /// r_k, interpolated to every frame.
    pub(crate) fn frame_scores(&self, length: usize) -> Vec<f32> {
        per_frame(&self.last_frames, &self.log_p_true, length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(found: &[f32], expected: &[f32]) {
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?} != {expected:?}");
    }

    fn curve() -> Curve {
        Curve::new(vec![0, 2, 4, 6], vec![-9.0, -5.0, -7.0, -1.0]).unwrap()
    }

    #[test]
    fn progress_success_and_voc_equal_the_arithmetic() {
        assert_close(&curve().progress(), &[0.0, 0.5, 0.25, 1.0]);
        assert_close(&curve().frame_progress(7), &[0.0, 0.25, 0.5, 0.375, 0.25, 0.625, 1.0]);
        assert_close(&[curve().success_score(), curve().voc()], &[-13.0 / 3.0, 0.8]);
    }

    #[test]
    fn rewards_equal_the_arithmetic() {
        // Gains of 0.5, -0.25 and 0.75, whose exponentials are 1.648721, 0.778801 and 2.117000.
        assert_close(
            &curve().rewards(7, RewardSettings::default()),
            &[2., 2., 1.557602, 1.557602, 2., 2., 2.],
        );
        let unclipped = curve().rewards(7, RewardSettings { tau: 1.0, delta_max: 5.0 });
        assert_close(&unclipped, &[1.648721, 1.648721, 0.778801, 0.778801, 2.117, 2.117, 2.117]);
    }

    #[test]
    fn a_single_frame_has_no_gain() {
        let sampling = Sampling::new(1, 30.0, 15, 15).unwrap();
        let curve = Curve::new(sampling.last_frames(), vec![-3.0]).unwrap();
        assert_eq!(curve.rewards(1, RewardSettings { tau: 1.5, delta_max: 2.0 }), [1.5]);
        assert_eq!((curve.frame_progress(1), curve.voc(), curve.success_score()), (vec![0.0], 0.0, -3.0));
    }

    #[test]
    fn sampling_takes_two_frames_a_second_within_its_limits() {
        // 3.1 s asks for 7 frames; prefix lengths 1, 2.5, 4, 5.5 and 7 round to the even side.
        let sampling = Sampling::new(31, 10.0, 5, 128).unwrap();
        assert_eq!(sampling.frames, [0, 5, 10, 15, 20, 25, 30]);
        assert_eq!(sampling.prefixes, [1, 2, 4, 6, 7]);
        assert_eq!(sampling.last_frames(), [0, 5, 15, 25, 30]);
        let count = |length, max_frames| Sampling::new(length, 30.0, 15, max_frames).unwrap().frames.len();
        assert_eq!([count(9, 128), count(60, 128), count(900, 128), count(900, 15)], [9, 15, 60, 15]);
    }

    #[test]
    fn bad_input_is_refused() {
        assert!(Sampling::new(0, 30.0, 15, 15).is_err());
        assert!(Sampling::new(9, 30.0, 1, 15).is_err());
        assert!(Curve::new(vec![0, 1], vec![-1.0, f32::NAN]).is_err());
        assert!(Curve::new(vec![1, 1], vec![-1.0, -2.0]).is_err());
        assert!(RewardSettings { tau: f64::NAN, delta_max: 2.0 }.check().is_err());
        assert!(RewardSettings { tau: 2.0, delta_max: 0.0 }.check().is_err());
    }
}
