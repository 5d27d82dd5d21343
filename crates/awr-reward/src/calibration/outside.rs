//! Progress from another reward model, such as LeRobot's SARM or Robometer.

use anyhow::{Result, ensure};

use super::fit::EpisodeFit;
use super::outcome::{BAD, DOUBTFUL};
use super::teacher::Teacher;
use super::verdict::{Judgement, Verdict};
use crate::evidence::{Evidence, Kind};
use crate::series::{per_frame, steps};

/// Takes the curves as they are, with a straight line across any NaN.
pub fn fits(evidence: &Evidence, progress: &[Vec<f32>]) -> Result<Vec<EpisodeFit>> {
    let (curves, episodes) = (progress.len(), evidence.episodes.len());
    ensure!(curves == episodes, "the progress file has {curves} episodes, and the dataset {episodes}");
    let mut fits = Vec::new();
    for (episode, values) in evidence.episodes.iter().zip(progress) {
        let (id, length) = (episode.name, episode.length);
        ensure!(
            values.len() == length,
            "the progress file has {} frames of episode {id}, not {length}",
            values.len()
        );
        let (frames, known): (Vec<usize>, Vec<f32>) =
            values.iter().copied().enumerate().filter(|(_, value)| value.is_finite()).unzip();
        ensure!(
            !known.is_empty(),
            "the progress file has no value for episode {id}; leave it out with --episodes"
        );
        ensure!(
            known.iter().all(|v| v.abs() < 1e6),
            "episode {id}'s progress passes 1e6; it should run from 0 to 1"
        );
        let progress = per_frame(&frames, &known, length);
        fits.push(EpisodeFit { gains: steps(&progress), progress, judgement: None });
    }
    for (_, positions) in evidence.tasks().into_iter().filter(|((_, kind), _)| *kind != Kind::Correction) {
        let teacher = Teacher::from_scores(positions.iter().map(|&at| fits[at].progress.clone()).collect());
        let outcomes = teacher.map_or(vec![1.0; positions.len()], |teacher| teacher.outcomes());
        for (at, outcome) in positions.into_iter().zip(outcomes) {
            // The user chose this model, so its word is enough.
            let verdict = match outcome {
                ..BAD => Verdict::Failed,
                BAD..DOUBTFUL => Verdict::Unsure,
                _ => Verdict::Succeeded,
            };
            fits[at].judgement = Some(Judgement::new(outcome, verdict, "by where the progress file ends"));
        }
    }
    super::apply_labels(evidence, &mut fits);
    Ok(fits)
}
