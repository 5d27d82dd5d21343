//! How well each episode ends: 1 is the end of a good episode, and 0 looks like the task's first half.

use awr_stats::{mean, quantile};

use super::keyframes::Keyframes;
use super::regression::Regression;
use crate::series::ramp;

const ROUNDS: usize = 5;
/// Over these stages a good episode comes to look done.
const FINISHING: [f32; 2] = [0.55, 0.8];
/// The share of a usual episode's keyframes that make up an ending.
const ENDING: f32 = 0.11;
/// Up to the first outcome an episode has failed, and from the second it has succeeded.
const FAILED_TO_DONE: [f32; 2] = [0.6, 0.9];
/// How much more done a good ending must look than a start for the camera to judge at all, and fully.
/// In a task that leaves the scene as it found it, it cannot, and every ending passes.
const CONTRAST: [f32; 2] = [0.2, 0.45];
/// An episode that ends this far short of 1 is worth the user's look.
pub const SUSPECT: f32 = 0.3;
/// The quantile of endings that stands for a good one, so most episodes may have failed.
pub const GOOD_ENDING: f32 = 0.75;

/// From 0 for a failure to 1 for a success.
pub fn completion(outcome: f32) -> f32 {
    ramp(outcome, FAILED_TO_DONE)
}

/// The outcome that a label stands for.
pub fn labelled(failed: Option<bool>) -> Option<f32> {
    failed.map(|failed| if failed { 0.0 } else { 1.0 })
}

/// Fits "the task is done" to the image features, and reads the fit at each episode's end.
///
/// A failed ending resembles the unfinished frames of other episodes, so it scores lower. Each round
/// then stops calling the low endings done, which sharpens the next. The rounds are averaged because the
/// late ones drift toward any difference between endings. `taught` is a trusted model's opinion.
pub fn estimate(
    by_image: &Regression,
    keyframes: &Keyframes,
    stages: &[f32],
    labels: &[Option<bool>],
    taught: Option<&[f32]>,
) -> Vec<f32> {
    let lengths: Vec<f32> = keyframes.spans.iter().map(|span| span.len() as f32).collect();
    let ending = (ENDING * quantile(&lengths, 0.5)).round().max(1.0) as usize;
    let combine = |episode: usize, seen: f32| {
        labelled(labels[episode]).unwrap_or(taught.map_or(seen, |taught| (seen + taught[episode]) / 2.0))
    };
    let mut outcomes: Vec<f32> = (0..labels.len()).map(|episode| combine(episode, 1.0)).collect();
    let mut sums = vec![0.0; labels.len()];
    for round in 1..=ROUNDS {
        let done = |(episode, &stage): (usize, &f32)| ramp(stage, FINISHING) * completion(outcomes[episode]);
        let fit = by_image.predict_one(&keyframes.owners().zip(stages).map(done).collect::<Vec<_>>());
        let (starts, ends): (Vec<f32>, Vec<f32>) = (keyframes.spans.iter())
            .map(|span| (&fit[span.clone()], ending.min(span.len())))
            .map(|(fit, count)| (mean(&fit[..count]), mean(&fit[fit.len() - count..])))
            .unzip();
        let good = quantile(&ends, GOOD_ENDING);
        let visible = ramp(good - quantile(&starts, 0.5), CONTRAST);
        for (episode, end) in ends.into_iter().enumerate() {
            sums[episode] += 1.0 + visible * (end / good.max(1e-3) - 1.0);
            outcomes[episode] = combine(episode, sums[episode] / round as f32);
        }
    }
    outcomes
}
