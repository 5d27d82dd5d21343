//! Calibrated progress: per frame, comparable between episodes, and blind to how long one has run.

mod alignment;
mod credit;
mod fit;
mod keyframes;
mod outcome;
pub(crate) mod outside;
mod regression;
mod teacher;
mod verdict;
mod witness;

use anyhow::{Result, ensure};
use awr_stats::std_dev;

use self::alignment::align;
use self::credit::credit;
use self::keyframes::Keyframes;
use self::outcome::{Cameras, DOUBTFUL};
use self::regression::Regression;
use self::teacher::{Teacher, mean_by_stage};
pub use self::verdict::{CORRECTION, Judgement, Verdict};
use self::witness::Witness;
pub(crate) use self::{fit::EpisodeFit, verdict::FAILED};
use crate::evidence::{Demonstration, Evidence, Kind};
use crate::motion::motions;
use crate::series::{bell, per_frame, ramp, steps, weighted_mean};

/// A task with fewer episodes is not fitted.
pub const LEAST_EPISODES: usize = 8;
/// A failed episode loses this share of its progress, over these stages.
const FAILURE_LOSS: (f32, [f32; 2]) = (0.6, [0.75, 1.0]);
/// The fit to the image features is smoothed over this many keyframes.
const SMOOTHING: f32 = 1.5;
/// That fit is ignored up to the first share of variance explained, and counts fully from the second.
const FEATURES_EXPLAIN: [f32; 2] = [0.3, 0.7];

#[derive(Default)]
pub struct Calibration {
    /// Per episode and frame, from 0 to 1.
    pub progress: Vec<Vec<f32>>,
    /// Per episode. A correction has none, unless it is labelled as failed.
    pub judgements: Vec<Option<Judgement>>,
    /// The positions of the unlabelled episodes that are `failed` or `unsure`, worst first.
    pub listed: Vec<usize>,
    pub notes: Vec<String>,
    pub(crate) fits: Vec<EpisodeFit>,
}

/// Fits each task's episodes, and predicts each episode from the others.
pub fn calibrate(evidence: &Evidence) -> Result<Calibration> {
    evidence.check()?;
    let (fits, notes) = fit_tasks(evidence)?;
    Ok(Calibration {
        listed: listed(evidence, &fits),
        judgements: fits.iter().map(|fit| fit.judgement).collect(),
        progress: fits.iter().map(|fit| fit.progress.clone()).collect(),
        notes,
        fits,
    })
}

/// A fit per episode, and notes for the user.
pub(crate) fn fit_tasks(evidence: &Evidence) -> Result<(Vec<EpisodeFit>, Vec<String>)> {
    let mut fits = vec![EpisodeFit::default(); evidence.episodes.len()];
    let (mut small, mut notes) = (Vec::new(), Vec::new());
    for ((task, kind), positions) in evidence.tasks() {
        let episodes: Vec<Demonstration> = positions.iter().map(|&at| evidence.episodes[at]).collect();
        let found = match kind {
            Kind::Correction => {
                notes.push(format!(
                    "{} episodes of {task:?} are corrections. They get no verdict, and the person's frames count in full.",
                    episodes.len()
                ));
                unfitted(&episodes, false, None)?
            }
            Kind::Unseen => unfitted(&episodes, false, Some("not judged: its camera fails"))?,
            Kind::Attempt if episodes.len() < LEAST_EPISODES => {
                small.push((task, episodes.len()));
                unfitted(&episodes, evidence.sees_task, Some("too few episodes to compare it with"))?
            }
            Kind::Attempt => {
                let teacher = Teacher::new(&episodes).filter(|_| evidence.sees_task);
                if evidence.sees_task && teacher.is_none() {
                    notes.push(format!(
                        "The scores of {task:?} do not rise, so its calibration fits elapsed time."
                    ));
                }
                let witness = Witness::new(&episodes, teacher.as_ref());
                if episodes.iter().any(|episode| episode.failed.is_none()) {
                    notes.push(witness.note(task));
                }
                fit_task(&episodes, evidence.fps, teacher.as_ref(), &witness.opinions)?
            }
        };
        positions.into_iter().zip(found).for_each(|(at, fit)| fits[at] = fit);
    }
    apply_labels(evidence, &mut fits);
    if let Some((task, count)) = small.first() {
        let others =
            if small.len() > 1 { format!(" (and {} more tasks)", small.len() - 1) } else { String::new() };
        let instead = match evidence.sees_task {
            true => "Their progress is the TOPReward curve.",
            false => {
                "No TOPReward curve passed the signal check, so their progress is elapsed time, and `calibrated` \
                 weights their frames equally, as `bc` does, apart from episodes labelled as failed."
            }
        };
        notes.push(format!(
            "Too few episodes to calibrate {task:?}{others}: it has {count} and needs {LEAST_EPISODES}. {instead}"
        ));
    }
    Ok((fits, notes))
}

fn apply_labels(evidence: &Evidence, fits: &mut [EpisodeFit]) {
    for (episode, fit) in evidence.episodes.iter().zip(fits) {
        // `--failed` says that all the other episodes succeeded, which means nothing of a correction.
        let label = episode.failed.filter(|&failed| failed || fit.judgement.is_some());
        fit.judgement = label.map(Judgement::labelled).or(fit.judgement);
    }
}

pub(crate) fn listed(evidence: &Evidence, fits: &[EpisodeFit]) -> Vec<usize> {
    let mut low = Vec::from_iter(fits.iter().enumerate().filter_map(|(at, fit)| Some((at, fit.judgement?))));
    low.retain(|(at, it)| evidence.episodes[*at].failed.is_none() && it.verdict != Verdict::Succeeded);
    low.sort_by(|(_, a), (_, b)| {
        (a.verdict as u8).cmp(&(b.verdict as u8)).then(a.outcome.total_cmp(&b.outcome))
    });
    low.iter().map(|(at, _)| *at).collect()
}

fn fit_task(
    episodes: &[Demonstration],
    fps: f64,
    teacher: Option<&Teacher>,
    opinions: &[Option<f32>],
) -> Result<Vec<EpisodeFit>> {
    ensure!(!episodes[0].features.is_empty(), "there are no image features; run `awr annotate` first");
    let motions = motions(episodes, fps);
    let keyframes = Keyframes::new(episodes, &motions, fps);
    let labels: Vec<Option<bool>> = episodes.iter().map(|episode| episode.failed).collect();

    // The joints say where in the motion the arm is. Only the image features say whether it worked.
    let (both, joints) = keyframes.joints_and_features();
    let failed: Vec<bool> = labels.iter().map(|&label| label == Some(true)).collect();
    let stages = align(&Regression::new(both.as_view(), &keyframes.spans)?, &keyframes, &failed);
    let by_image = Regression::new(both.columns_range(joints..), &keyframes.spans)?;
    let other = |view| Regression::new(keyframes.other_features(view).as_view(), &keyframes.spans);
    let others = (0..episodes[0].other_views.len()).map(other).collect::<Result<Vec<_>>>()?;
    let cameras = Cameras { scored: &by_image, others: &others, episodes };
    let judgements = outcome::judge(&cameras, &keyframes, &stages, &labels, opinions);

    let progress = progress(&by_image, &keyframes, &stages, &judgements, teacher);
    let mut gains = credit(&keyframes.to_frames(&stages), &motions, fps);
    // A step that the teacher sees no gain in earns half.
    for taught in teacher.map(|teacher| credit(&teacher.progress, &motions, fps)).iter() {
        gains
            .iter_mut()
            .flatten()
            .zip(taught.concat())
            .for_each(|(gain, taught)| *gain *= (1.0 + taught) / 2.0);
    }
    let fit = |((progress, gains), judgement)| EpisodeFit { progress, gains, judgement: Some(judgement) };
    Ok(keyframes.to_frames(&progress).into_iter().zip(gains).zip(judgements).map(fit).collect())
}

/// Per keyframe, a mean of what its stage is worth, which never confuses two frames that look alike; a fit
/// to its image features, which know better how the objects lie; and the teacher's own curve, if there is one.
fn progress(
    by_image: &Regression,
    keyframes: &Keyframes,
    stages: &[f32],
    judgements: &[Judgement],
    teacher: Option<&Teacher>,
) -> Vec<f32> {
    let done: Vec<f32> = keyframes.owners().map(|episode| judgements[episode].kept).collect();
    let taught = teacher.map(|teacher| teacher.at(keyframes));
    let mut by_stage = taught.as_ref().map_or(stages.to_vec(), |taught| mean_by_stage(stages, taught, &done));
    let (loss, late) = FAILURE_LOSS;
    for ((worth, &stage), done) in by_stage.iter_mut().zip(stages).zip(done) {
        *worth *= 1.0 - loss * (1.0 - done) * ramp(stage, late);
    }
    let targets = taught.as_ref().unwrap_or(&by_stage);
    let seen = by_image.predict_one(targets);
    let errors: Vec<f32> = seen.iter().zip(targets).map(|(seen, target)| seen - target).collect();
    let explained = 1.0 - (std_dev(&errors) / std_dev(targets).max(1e-6)).powi(2);
    let shares = [1.0, ramp(explained, FEATURES_EXPLAIN), if taught.is_some() { 1.0 } else { 0.0 }];
    let blend = |(keyframe, episode): (usize, usize)| {
        let span = keyframes.spans[episode].clone();
        let closeness = span.clone().map(|other| bell(other as f32 - keyframe as f32, SMOOTHING));
        let estimates = [by_stage[keyframe], weighted_mean(&seen[span], closeness), targets[keyframe]];
        weighted_mean(&estimates, shares.into_iter()).clamp(0.0, 1.0)
    };
    keyframes.owners().enumerate().map(blend).collect()
}

/// `reason` is why an attempt is taken for a success. Corrections have none.
fn unfitted(
    episodes: &[Demonstration],
    sees_task: bool,
    reason: Option<&'static str>,
) -> Result<Vec<EpisodeFit>> {
    let taught = Teacher::new(episodes).filter(|_| sees_task).map(|teacher| teacher.outcomes());
    let fit = |(position, episode): (usize, &Demonstration)| {
        let length = episode.length;
        let (progress, gains) = if sees_task {
            let progress = episode.annotated_curve()?.frame_progress(length);
            let gains = steps(&progress);
            (progress, gains)
        } else {
            (per_frame(&[0, length - 1], &[0.0, 1.0], length), vec![0.0; length])
        };
        let judgement = reason.map(|reason| match taught.as_ref().map_or(1.0, |taught| taught[position]) {
            low @ ..DOUBTFUL => Judgement::new(low, Verdict::Unsure, "the model's progress ends low"),
            outcome => Judgement::new(outcome, Verdict::Succeeded, reason),
        });
        Ok(EpisodeFit { progress, gains, judgement })
    };
    episodes.iter().enumerate().map(fit).collect()
}
