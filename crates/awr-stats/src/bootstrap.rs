//! 95% percentile bootstrap intervals, by resampling episodes.

use rand::{SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde::Serialize;

use crate::{
    ranks::roc_auc,
    summary::{mean, quantile},
};

const RESAMPLES: usize = 2000;

#[derive(Clone, Copy, Serialize)]
pub struct Estimate {
    pub value: f32,
    /// `None` where one episode, or one of a kind, is all there is to resample.
    pub low: Option<f32>,
    pub high: Option<f32>,
    pub episodes: usize,
}

impl Estimate {
    pub fn mean(values: &[f32], seed: u64) -> Option<Self> {
        Self::new([values], seed, |[values]| mean(values))
    }

    /// How well `scores` put the successes above the failures. Unlabelled episodes are left out.
    pub fn roc_auc(
        scores: impl Iterator<Item = Option<f32>>,
        failed: &[Option<bool>],
        seed: u64,
    ) -> Option<Self> {
        let mut kinds = [vec![], vec![]];
        for (score, failed) in scores.zip(failed).filter_map(|(score, failed)| score.zip(*failed)) {
            kinds[usize::from(failed)].push(score);
        }
        let succeeded = [vec![true; kinds[0].len()], vec![false; kinds[1].len()]].concat();
        let auc = |kinds: [&[f32]; 2]| roc_auc(&kinds.concat(), &succeeded).unwrap_or(f64::NAN) as f32;
        Self::new([&kinds[0], &kinds[1]], seed, auc)
    }

    /// Each group is resampled within itself, so that none is ever empty.
    fn new<const N: usize>(
        groups: [&[f32]; N],
        seed: u64,
        statistic: impl Fn([&[f32]; N]) -> f32,
    ) -> Option<Self> {
        let smallest = groups.iter().map(|group| group.len()).min().filter(|&smallest| smallest > 0)?;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let resample = |_| {
            let drawn = groups.map(|group| -> Vec<f32> {
                group.iter().filter_map(|_| group.choose(&mut random)).copied().collect()
            });
            statistic(drawn.each_ref().map(Vec::as_slice))
        };
        let resampled: Option<Vec<f32>> = (smallest > 1).then(|| (0..RESAMPLES).map(resample).collect());
        let [low, high] =
            [0.025, 0.975].map(|share| resampled.as_ref().map(|resampled| quantile(resampled, share)));
        Some(Self {
            value: statistic(groups),
            low,
            high,
            episodes: groups.iter().map(|group| group.len()).sum(),
        })
    }
}
