//! The frames of an episode that are worth keeping, for a learner that takes no weights.

use std::ops::Range;

use awr_stats::quantile;

use crate::evidence::{Demonstration, Evidence, Kind};
use crate::motion::{Motion, motions};

/// A pause is cut from this many seconds.
const LONG: f64 = 0.3;
/// Pauses are compared between episodes within this much progress, of 1.
const NEAR: f32 = 0.06;
const LEVELS: usize = 50;
/// A wait belongs to the task if all but this share of the episodes make it. People hesitate at the same places,
/// so most is not enough.
const EXCEPTIONS: f32 = 0.1;

/// Stretches of frames that follow on from each other once the pauses between them are cut.
pub type Take = Vec<Range<usize>>;

/// By episode. An attempt is one take, and each time that a person took over from a policy is one.
pub fn trim(evidence: &Evidence, progress: &[&[f32]]) -> Vec<Vec<Take>> {
    let (mut takes, fps) = (vec![vec![]; evidence.episodes.len()], evidence.fps);
    for ((_, kind), positions) in evidence.tasks() {
        let episodes: Vec<Demonstration> = positions.iter().map(|&at| evidence.episodes[at]).collect();
        let motions = motions(&episodes, fps);
        let longest =
            positions.iter().zip(&motions).map(|(&at, motion)| longest_pauses(motion, progress[at]));
        let longest = Vec::from_iter(longest);
        let shared =
            |level| quantile(&Vec::from_iter(longest.iter().map(|own| own[level] as f32)), EXCEPTIONS);
        let shared = Vec::from_iter((0..=LEVELS).map(shared));
        for (((at, episode), motion), longest) in
            positions.into_iter().zip(episodes).zip(&motions).zip(&longest)
        {
            if kind != Kind::Correction {
                let needed = |pause: &Range<usize>| {
                    let here = level(progress[at][pause.start]);
                    if pause.len() == longest[here] { pause.len().min(shared[here] as usize) } else { 0 }
                };
                takes[at].push(without_pauses(0..motion.settled(fps) + 1, motion, needed, fps));
                continue;
            }
            let mut end = 0;
            for run in episode.interventions.chunk_by(|a, b| a == b) {
                end += run.len();
                takes[at].extend(run[0].then(|| without_pauses(end - run.len()..end, motion, |_| 0, fps)));
            }
        }
    }
    takes
}

fn level(progress: f32) -> usize {
    ((progress * LEVELS as f32).round() as usize).min(LEVELS)
}

/// By level of progress, the frames of the longest pause near it, between the first move and the last.
fn longest_pauses(motion: &Motion, progress: &[f32]) -> [usize; LEVELS + 1] {
    let mut longest = [0; LEVELS + 1];
    for pause in motion.pauses.iter().filter(|pause| pause.start > 0 && pause.end < motion.stop()) {
        let here = progress[pause.start];
        longest[level(here - NEAR)..=level(here + NEAR)].iter_mut().for_each(|it| *it = pause.len().max(*it));
    }
    longest
}

/// A pause at the end stays, since stopping has to be learned. So do the frames of one that are `needed`, as for a
/// cup to fill.
fn without_pauses(
    frames: Range<usize>,
    motion: &Motion,
    needed: impl Fn(&Range<usize>) -> usize,
    fps: f64,
) -> Take {
    let (mut take, mut start) = (vec![], frames.start);
    for pause in motion.pauses.iter().filter(|pause| pause.end > frames.start && pause.end < frames.end) {
        let needed = needed(pause);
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
