//! The frames of an episode that are worth keeping, for a learner that takes no weights.

use std::ops::Range;

use crate::calibration::shared_waits;
use crate::evidence::{Demonstration, Evidence, Kind};
use crate::motion::{Motion, motions};

/// A pause is cut from this many seconds.
const LONG: f64 = 0.3;

/// Stretches of frames that follow on from each other once the pauses between them are cut.
pub type Take = Vec<Range<usize>>;

/// By episode. An attempt is one take, and each time that a person took over from a policy is one.
pub fn trim(evidence: &Evidence, progress: &[&[f32]]) -> Vec<Vec<Take>> {
    let (mut takes, fps) = (vec![vec![]; evidence.episodes.len()], evidence.fps);
    for ((_, kind), positions) in evidence.tasks() {
        let episodes: Vec<Demonstration> = positions.iter().map(|&at| evidence.episodes[at]).collect();
        let (motions, stages) = (motions(&episodes, fps), positions.iter().map(|&at| progress[at].to_vec()));
        let waits = shared_waits(&Vec::from_iter(stages), &motions);
        for (((at, episode), motion), waits) in positions.into_iter().zip(episodes).zip(&motions).zip(waits) {
            if kind != Kind::Correction {
                takes[at].push(without_pauses(0..motion.settled(fps) + 1, motion, &waits, fps));
                continue;
            }
            let mut end = 0;
            for run in episode.interventions.chunk_by(|a, b| a == b) {
                end += run.len();
                takes[at].extend(run[0].then(|| without_pauses(end - run.len()..end, motion, &[], fps)));
            }
        }
    }
    takes
}

/// A pause at the end stays, since stopping has to be learned. So does the share of one that belongs to the task.
fn without_pauses(frames: Range<usize>, motion: &Motion, shared: &[f32], fps: f64) -> Take {
    let (mut take, mut start) = (vec![], frames.start);
    for pause in motion.pauses().filter(|pause| pause.end > frames.start && pause.end < frames.end) {
        let needed =
            shared.get(pause.clone()).map_or(0, |shares| shares.iter().sum::<f32>().round() as usize);
        if pause.start <= frames.start {
            start = pause.end;
        } else if (pause.len() - needed) as f64 >= LONG * fps && pause.end < motion.stop() {
            take.push(start..pause.start + needed);
            start = pause.end;
        }
    }
    take.push(start..frames.end);
    take
}
