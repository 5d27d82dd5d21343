//! How well each episode ends, by two witnesses.
//!
//! The first is a fit to the image features, to which any rare ending looks unfinished, good or bad. So it
//! is believed only if the second, a model or the user's labels, finds that the endings it doubts are bad.

use awr_stats::{mean, quantile, std_dev};

use super::keyframes::Keyframes;
use super::regression::Regression;
use super::verdict::{Judgement, Verdict};
use crate::{evidence::Demonstration, series::ramp};

/// Over these stages a good episode comes to look done.
const FINISHING: [f32; 2] = [0.55, 0.8];
/// The share of a usual episode's keyframes that make up an ending.
const ENDING: f32 = 0.11;
/// How much more done a good ending must look than a start for the camera to judge at all, and fully.
/// In a task that leaves the scene as it found it, it cannot, and every ending passes.
const CONTRAST: [f32; 2] = [0.2, 0.45];
/// The quantile of endings that stands for a good one, so most episodes may have failed.
pub const GOOD_ENDING: f32 = 0.75;
/// Outcomes below these are bad, doubtful, and short of good.
pub const BAD: f32 = 0.6;
pub const DOUBTFUL: f32 = 0.7;
const GOOD: f32 = 0.8;
/// The model's share of an outcome.
const MODEL_SHARE: f32 = 0.4;
/// How often the fit is repeated without the endings that both witnesses doubt.
const REFITS: usize = 3;
/// The second witness confirms failures if it is this many standard errors below `BAD`.
const STANDARD_ERRORS: f32 = 2.5;
/// The least standard deviation taken for it, since a few labels have none.
const LEAST_NOISE: f32 = 0.2;

/// A fit to each camera's image features.
pub struct Cameras<'a> {
    pub scored: &'a Regression,
    pub others: &'a [Regression],
    pub episodes: &'a [Demonstration<'a>],
}

impl Cameras<'_> {
    /// Each ending through the camera whose fit errs least, of those that work in that episode. On a cluttered
    /// table that is often the wrist's.
    fn looks_done(&self, keyframes: &Keyframes, stages: &[f32], done: &[f32]) -> Vec<f32> {
        let [scored, others] = [std::slice::from_ref(self.scored), self.others]
            .map(|fits| Vec::from_iter(fits.iter().map(|fit| looks_done(fit, keyframes, stages, done))));
        let ending = |(at, episode): (usize, &Demonstration)| {
            let working = others.iter().zip(episode.other_views).filter(|(_, view)| !view.camera_fails);
            working.fold(&scored[0], |best, (fit, _)| if fit.error < best.error { fit } else { best }).endings
                [at]
        };
        self.episodes.iter().enumerate().map(ending).collect()
    }
}

struct DoneFit {
    /// By episode. A good one has 1.
    endings: Vec<f32>,
    /// Over all keyframes, each predicted from the other episodes.
    error: f32,
}

/// `model` is the vision-language model's opinion of each ending, where it has one.
pub fn judge(
    cameras: &Cameras,
    keyframes: &Keyframes,
    stages: &[f32],
    labels: &[Option<bool>],
    model: &[Option<f32>],
) -> Vec<Judgement> {
    let labelled = Vec::from_iter(labels.iter().map(|failed| failed.map(|failed| f32::from(!failed))));
    let combine = |episode: usize, seen: f32| {
        let both = model[episode].map_or(seen, |model| seen + MODEL_SHARE * (model.clamp(0.0, 1.1) - seen));
        labelled[episode].unwrap_or(both)
    };
    let done = Vec::from_iter(labelled.iter().map(|label| label.unwrap_or(1.0)));
    let mut seen = cameras.looks_done(keyframes, stages, &done);
    let second = Vec::from_iter(labelled.iter().zip(model).map(|(label, model)| label.or(*model)));
    let has_failures = corroborated(&seen, &second);
    if has_failures && model.iter().any(Option::is_some) {
        // Each round stops calling the low endings done, which sharpens the next. Left to itself, the fit
        // would so drag down a whole kind of good ending, one after the other.
        for _ in 0..REFITS {
            let done = |(episode, &seen): (usize, &f32)| match second[episode] {
                Some(GOOD..) => 1.0,
                _ => ramp(combine(episode, seen), [BAD, DOUBTFUL]),
            };
            seen = cameras.looks_done(keyframes, stages, &Vec::from_iter(seen.iter().enumerate().map(done)));
        }
    }
    let judgement = |(episode, &seen): (usize, &f32)| {
        let (outcome, model) = (combine(episode, seen), model[episode].map(|model| model < GOOD));
        if outcome >= if has_failures { GOOD } else { DOUBTFUL } {
            return Judgement::new(outcome, Verdict::Succeeded, "it ends as good episodes do");
        }
        let has_failed = has_failures && outcome < BAD;
        let (verdict, reason) = match (seen < GOOD, model) {
            (true, Some(true)) if has_failed => {
                (Verdict::Failed, "its ending looks unfinished, and the model does not see the task done")
            }
            (true, None) if has_failed => {
                (Verdict::Failed, "its ending looks unfinished, as labelled failures do")
            }
            (true, Some(true)) => (Verdict::Unsure, "its ending looks a little unfinished"),
            (true, Some(false)) => {
                (Verdict::Unsure, "its ending is unusual, but the model sees the task done")
            }
            (true, None) => (Verdict::Unsure, "its ending is unusual, and no model confirms that it failed"),
            (false, _) => {
                (Verdict::Unsure, "it ends as the others do, but the model does not see the task done")
            }
        };
        let judgement = Judgement::new(outcome, verdict, reason);
        // A model that finds no failures among the unusual endings clears them all.
        if model.is_some() && !has_failures { Judgement { kept: 1.0, ..judgement } } else { judgement }
    };
    seen.iter().enumerate().map(judgement).collect()
}

/// Fits "the task is done" to the image features, and reads the fit at each episode's end, where a
/// failed one resembles the unfinished frames of other episodes, so it scores lower.
fn looks_done(by_image: &Regression, keyframes: &Keyframes, stages: &[f32], done: &[f32]) -> DoneFit {
    let lengths: Vec<f32> = keyframes.spans.iter().map(|span| span.len() as f32).collect();
    let ending = (ENDING * quantile(&lengths, 0.5)).round().max(1.0) as usize;
    let target = |(episode, &stage): (usize, &f32)| ramp(stage, FINISHING) * done[episode];
    let targets = Vec::from_iter(keyframes.owners().zip(stages).map(target));
    let fit = by_image.predict_one(&targets);
    let (starts, ends): (Vec<f32>, Vec<f32>) = (keyframes.spans.iter())
        .map(|span| (&fit[span.clone()], ending.min(span.len())))
        .map(|(fit, count)| (mean(&fit[..count]), mean(&fit[fit.len() - count..])))
        .unzip();
    let good = quantile(&ends, GOOD_ENDING);
    let visible = ramp(good - quantile(&starts, 0.5), CONTRAST);
    DoneFit {
        endings: ends.iter().map(|end| 1.0 + visible * (end / good.max(1e-3) - 1.0)).collect(),
        error: fit.iter().zip(&targets).map(|(fit, target)| (fit - target).powi(2)).sum(),
    }
}

/// Whether the second witness finds the lowest few of the `seen` endings bad on average, beyond its noise.
fn corroborated(seen: &[f32], second: &[Option<f32>]) -> bool {
    let mut pairs =
        Vec::from_iter(seen.iter().zip(second).filter_map(|(&seen, &second)| Some((seen, second?))));
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (doubted, others) = pairs.split_at(pairs.partition_point(|pair| pair.0 < GOOD));
    let noise = std_dev(&Vec::from_iter(others.iter().map(|pair| pair.1))).max(LEAST_NOISE);
    let mut sum = 0.0;
    doubted.iter().zip(1..).any(|((_, second), count)| {
        sum += second;
        (sum + STANDARD_ERRORS * noise * (count as f32).sqrt()) / (count as f32) < BAD
    })
}
