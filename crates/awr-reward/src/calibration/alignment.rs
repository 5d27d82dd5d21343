//! Aligns every episode to the course of a brisk one.
//!
//! The task is a chain of stages. A regression says which stages a keyframe looks like, and a hidden
//! Markov model, which mostly steps forward and seldom falls back, picks among them. So the way down is
//! told from the way up by what came before, and a second try at a grasp shows as a fall to an earlier
//! stage. The stages found then become the regression's targets, and the two steps repeat.

use std::ops::Range;

use awr_stats::quantile;
use nalgebra::{DMatrix, DVector};

use super::{keyframes::Keyframes, regression::Regression};
use crate::series::bell;

const ROUNDS: usize = 6;
/// Stages per keyframe of a brisk episode: a slower one advances by fewer.
const STRIDE: f32 = 2.0;
/// How much the advance varies, as a deviation of its logarithm.
const STRIDE_SPREAD: f32 = 0.45;
const STALL_CHANCE: f64 = 0.01;
const FALL_CHANCE: f64 = 0.03;
/// The price of a step past the last stage. Were it free, episodes would hurry there and their last
/// motions would gain nothing.
const LINGER: f64 = 0.1;
/// The first targets come from the episodes between these quantiles of travel. Longer ones hold retries,
/// which would become stages of their own, and the very shortest may have been cut off.
const BRISK: [f32; 2] = [0.05, 0.25];
/// The belief spread over all stages whatever a keyframe looks like, beside the regression's 1.
const DOUBT: f64 = 0.4;
const SHARPNESS: f64 = 1.5;

/// Each keyframe's stage, from 0 to 1. `failed` episodes set no example.
pub fn align(regression: &Regression, keyframes: &Keyframes, failed: &[bool]) -> Vec<f32> {
    let (episodes, brisk) = (&keyframes.spans, brisk_episodes(keyframes, failed));
    let lengths: Vec<f32> = brisk.iter().map(|rows| rows.len() as f32).collect();
    let chain = Chain::new((STRIDE * quantile(&lengths, 0.5)) as usize);
    let stages = chain.transitions.nrows();

    // `[stages, keyframes]`. At first a brisk episode passes through the stages evenly.
    let mut belief = DMatrix::zeros(stages, episodes.last().map_or(0, |rows| rows.end));
    for rows in brisk {
        for (step, keyframe) in rows.clone().enumerate() {
            belief[(step * (stages - 1) / (rows.len() - 1).max(1), keyframe)] = 1.0;
        }
    }
    let blur =
        columns_to_one(DMatrix::from_fn(stages, stages, |a, b| bell(a as f32 - b as f32, STRIDE).into()));
    for _ in 0..ROUNDS {
        let likelihood = likelihood(regression, &(&blur * &belief));
        for rows in episodes {
            let found = chain.posterior(likelihood.columns_range(rows.clone()).into_owned());
            belief.columns_range_mut(rows.clone()).copy_from(&found);
        }
    }
    let positions = DVector::from_fn(stages, |stage, _| stage as f64 / (stages - 1) as f64);
    belief.tr_mul(&positions).iter().map(|&stage| stage as f32).collect()
}

fn brisk_episodes<'a>(keyframes: &'a Keyframes, failed: &[bool]) -> Vec<&'a Range<usize>> {
    let (too_few_left, travel) = (failed.iter().filter(|&&failed| !failed).count() < 3, keyframes.travel());
    let mut usable = Vec::from_iter((0..failed.len()).filter(|&episode| too_few_left || !failed[episode]));
    // Where no joint moves, the quickest serve.
    usable.sort_by_key(|&episode| keyframes.spans[episode].len());
    usable.sort_by(|&a, &b| travel[a].total_cmp(&travel[b]));
    let [first, end] = BRISK.map(|share| (share * usable.len() as f32).ceil() as usize);
    usable
        .into_iter()
        .skip(first)
        .take((end - first).max(3))
        .map(|episode| &keyframes.spans[episode])
        .collect()
}

/// How well each stage explains each keyframe, by Bayes' rule from the regression's predictions.
fn likelihood(regression: &Regression, targets: &DMatrix<f64>) -> DMatrix<f64> {
    let prior = targets.column_mean();
    let odds =
        regression.predict(targets).map_with_location(|stage, _, p| p.max(0.0) / prior[stage].max(1e-9));
    columns_to_one(odds).map(|share| (share + DOUBT / prior.len() as f64).powf(SHARPNESS))
}

fn columns_to_one(mut matrix: DMatrix<f64>) -> DMatrix<f64> {
    for mut column in matrix.column_iter_mut() {
        column /= column.sum().max(f64::MIN_POSITIVE);
    }
    matrix
}

struct Chain {
    /// `[to, from]`
    transitions: DMatrix<f64>,
}

impl Chain {
    fn new(stages: usize) -> Self {
        let advance = |by: usize| f64::from(bell((by as f32 / STRIDE).ln(), STRIDE_SPREAD)) / by as f64;
        let total: f64 = (1..stages).map(advance).sum();
        let mut forward = DMatrix::identity(stages, stages) * STALL_CHANCE;
        for (from, by) in (0..stages).flat_map(|from| (1..stages).map(move |by| (from, by))) {
            let share = if from + by < stages { 1.0 } else { LINGER };
            forward[((from + by).min(stages - 1), from)] +=
                share * (1.0 - STALL_CHANCE) * advance(by) / total;
        }
        let fall = |to: usize, from: usize| match to < from {
            true => (-4.0 * (from - to) as f64 / stages as f64).exp(),
            false => 0.0,
        };
        let falls = columns_to_one(DMatrix::from_fn(stages, stages, fall));
        // No jump is impossible, or an episode of three keyframes would have no path.
        Self { transitions: (forward * (1.0 - FALL_CHANCE) + falls * FALL_CHANCE).add_scalar(1e-9) }
    }

    /// The forward-backward algorithm, for one episode that runs from the first stages to the last.
    /// Whether it did the task on the way is for the outcome to judge.
    fn posterior(&self, likelihood: DMatrix<f64>) -> DMatrix<f64> {
        let stages = self.transitions.nrows();
        let near = |stage: usize| {
            DVector::from_fn(stages, |s, _| (-(s.abs_diff(stage) as f64) / f64::from(STRIDE)).exp())
        };
        let mut posterior = likelihood.clone();
        let mut before = near(0);
        for mut column in posterior.column_iter_mut() {
            column.component_mul_assign(&before);
            column /= column.sum();
            before = &self.transitions * column;
        }
        let mut after = near(stages - 1);
        for keyframe in (0..posterior.ncols()).rev() {
            posterior.column_mut(keyframe).component_mul_assign(&after);
            after = self.transitions.tr_mul(&after.component_mul(&likelihood.column(keyframe)));
            after /= after.sum();
        }
        columns_to_one(posterior)
    }
}
