//! What each camera usually sees, by which two that have changed places can be told.

use awr_core::Array2;
use serde::{Deserialize, Serialize};

/// A feature map is averaged over this many squares each way, so that a nudged camera looks much the same.
const SQUARES: usize = 4;
/// The share of recorded frames that may look swapped. With more, the cameras are too alike to check.
const FALSE_ALARMS: f32 = 0.01;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Appearance {
    channels: usize,
    /// Per camera; none if they cannot be told apart.
    means: Vec<Vec<f32>>,
}

impl Appearance {
    /// Each of `frames` is [cameras, tokens, channels].
    pub fn fit(frames: &Array2, cameras: usize, channels: usize) -> Self {
        let mut usual = Self { channels, means: vec![vec![0.; SQUARES * SQUARES * channels]; cameras] };
        let (count, rows) = (frames.rows() as f32, frames.values.chunks(frames.width));
        for views in Vec::from_iter(rows.clone().map(|frame| usual.views(frame))) {
            let pairs = usual.means.iter_mut().flatten().zip(views.iter().flatten());
            pairs.for_each(|(mean, value)| *mean += value / count);
        }
        let alarms = rows.filter(|frame| usual.swapped(frame).is_some()).count();
        if cameras > 1 && alarms as f32 <= FALSE_ALARMS * count { usual } else { Self::default() }
    }

    pub fn fits(&self, cameras: usize, features: usize) -> bool {
        let is_whole = |mean: &Vec<f32>| mean.len() / SQUARES.pow(2) == self.channels;
        self.means.is_empty()
            || self.means.len() == cameras
                && self.means.iter().all(is_whole)
                && (1..=features / cameras).contains(&self.channels)
    }

    fn views(&self, frame: &[f32]) -> Vec<Vec<f32>> {
        let pool = |map: &[f32]| {
            let side = (map.len() / self.channels).isqrt();
            let mut pooled = vec![0.; SQUARES * SQUARES * self.channels];
            for (cell, token) in map.chunks(self.channels).take(side * side).enumerate() {
                let square = cell / side * SQUARES / side * SQUARES + cell % side * SQUARES / side;
                pooled[square * self.channels..].iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
            }
            pooled
        };
        frame.chunks(frame.len() / self.means.len()).map(pool).collect()
    }

    /// Two cameras whose views would be nearer the usual ones the other way round. A change of light that both see
    /// drops out of the comparison.
    pub fn swapped(&self, frame: &[f32]) -> Option<[usize; 2]> {
        let (means, cameras) = (&self.means, self.means.len());
        let views = (cameras > 1).then(|| self.views(frame))?;
        let agreement = |a: usize, b: usize| {
            let [now, usual] = [&views, means].map(|all| all[a].iter().zip(&all[b]).map(|(a, b)| a - b));
            now.zip(usual).map(|(now, usual)| now * usual).sum::<f32>()
        };
        (0..cameras).flat_map(|b| (0..b).map(move |a| [a, b])).find(|&[a, b]| agreement(a, b) < 0.)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn cameras_are_told_apart_only_if_they_differ() {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        // Each camera has 16 tokens of 2 channels, and is brighter at a place of its own.
        let mut frame = |places: [usize; 3], light: f32| {
            Vec::from_iter(
                (0..96).map(|at| light + rng.random::<f32>() + 3. * f32::from(at % 32 == places[at / 32])),
            )
        };
        let mut fit = |places| {
            let frames = Array2 { width: 96, values: (0..200).flat_map(|_| frame(places, 0.)).collect() };
            Appearance::fit(&frames, 3, 2)
        };
        let (distinct, twins) = (fit([0, 9, 20]), fit([0, 9, 9]));
        assert_eq!(distinct.swapped(&frame([0, 9, 20], 5.)), None);
        assert_eq!(distinct.swapped(&frame([20, 9, 0], 5.)), Some([0, 2]));
        assert_eq!(twins, Appearance::default());
    }
}
