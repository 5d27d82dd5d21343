//! The frames of an episode that are worth keeping, for a learner that takes no weights.

use std::ops::Range;

use awr_stats::{mean, quantile};

use crate::evidence::{Demonstration, Evidence, Kind};
use crate::motion::{Motion, motions, usual_step};
use crate::series::runs;

/// A pause is cut from this many seconds.
const LONG: f64 = 0.3;
/// Pauses are compared between episodes within this much progress, of 1.
const NEAR: f32 = 0.06;
const LEVELS: usize = 50;
/// A wait belongs to the task if all but this share of the episodes make it. People hesitate at the same places,
/// so most is not enough.
const EXCEPTIONS: f32 = 0.1;

/// A detour ends within this many usual steps of where it began, so cutting it jolts no more than a dropped frame.
const SEAM: f32 = 2.0;
/// It gains at most this much progress, and has at most this share of its episode's mean weight.
const DETOUR_GAIN: f32 = 0.03;
const DETOUR_WEIGHT: f32 = 0.7;
/// In seconds.
const LONGEST_DETOUR: f64 = 15.0;

/// Stretches of frames that follow on from each other once the pauses and detours between them are cut.
pub type Take = Vec<Range<usize>>;

/// What calibration makes of an episode's frames.
pub struct Assessed<'a> {
    pub progress: &'a [f32],
    pub weights: &'a [f32],
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    Cut,
    /// In a wait that belongs to the task.
    Needed,
}

/// By episode. An attempt is one take, and each time that a person took over from a policy is one. `can_skip` gives,
/// for an episode's position, whether its videos can leave out exactly some frames.
pub fn trim<F: Fn(Range<usize>) -> bool>(
    evidence: &Evidence,
    assessed: &[Assessed],
    can_skip: impl Fn(usize) -> F,
) -> Vec<Vec<Take>> {
    let (mut takes, fps) = (vec![vec![]; evidence.episodes.len()], evidence.fps);
    for ((_, kind), positions) in evidence.tasks() {
        let episodes: Vec<Demonstration> = positions.iter().map(|&at| evidence.episodes[at]).collect();
        let (motions, step) = (motions(&episodes, fps), usual_step(&episodes, fps));
        let longest =
            positions.iter().zip(&motions).map(|(&at, motion)| longest_pauses(motion, assessed[at].progress));
        let longest = Vec::from_iter(longest);
        let shared =
            |level| quantile(&Vec::from_iter(longest.iter().map(|own| own[level] as f32)), EXCEPTIONS);
        let shared = Vec::from_iter((0..=LEVELS).map(shared));
        for (((at, episode), motion), longest) in
            positions.into_iter().zip(episodes).zip(&motions).zip(&longest)
        {
            let mut fates = vec![Fate::Kept; episode.length];
            if kind != Kind::Correction {
                let needed = |pause: &Range<usize>| {
                    let here = level(assessed[at].progress[pause.start]);
                    if pause.len() == longest[here] { pause.len().min(shared[here] as usize) } else { 0 }
                };
                let frames = 0..motion.settled(fps) + 1;
                cut_pauses(&mut fates, frames.clone(), motion, needed, fps);
                if let Some(step) = &step {
                    cut_detours(
                        &mut fates[..motion.stop()],
                        episode.state,
                        step,
                        &assessed[at],
                        can_skip(at),
                        fps,
                    );
                }
                takes[at].push(what_stays(&fates, frames));
                continue;
            }
            for frames in runs(episode.interventions.iter().copied()) {
                cut_pauses(&mut fates, frames.clone(), motion, |_| 0, fps);
                takes[at].push(what_stays(&fates, frames));
            }
        }
    }
    takes
}

fn what_stays(fates: &[Fate], frames: Range<usize>) -> Take {
    let kept = runs(fates[frames.clone()].iter().map(|&fate| fate != Fate::Cut));
    kept.into_iter().map(|run| frames.start + run.start..frames.start + run.end).collect()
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
fn cut_pauses(
    fates: &mut [Fate],
    frames: Range<usize>,
    motion: &Motion,
    needed: impl Fn(&Range<usize>) -> usize,
    fps: f64,
) {
    for pause in motion.pauses.iter().filter(|pause| pause.end > frames.start && pause.end < frames.end) {
        let is_lead_in = pause.start <= frames.start;
        let spare = pause.start + if is_lead_in { 0 } else { needed(pause) }..pause.end;
        fates[pause.start..spare.start].fill(Fate::Needed);
        if spare.len() as f64 >= LONG * fps && (is_lead_in || pause.end < motion.stop()) {
            fates[spare].fill(Fate::Cut);
        }
    }
}

/// A detour brings the arm back to where it was with nothing gained, as dithering or a missed grasp does.
fn cut_detours(
    fates: &mut [Fate],
    state: &[f32],
    step: &[f32],
    &Assessed { progress, weights }: &Assessed,
    can_skip: impl Fn(Range<usize>) -> bool,
    fps: f64,
) {
    let [shortest, longest] =
        [LONG, LONGEST_DETOUR].map(|seconds| (seconds * fps).ceil().min(1000.0) as usize);
    let pose = |frame: usize| &state[frame * step.len()..][..step.len()];
    let low = DETOUR_WEIGHT * mean(weights);
    // The best end, and its worth: a step of real motion adds less to the length than it costs in the seam.
    let best_from = |fates: &[Fate], start: usize| {
        let (mut weight, mut best) = (0.0, None::<(usize, f32)>);
        for end in (start + 1..fates.len()).take(longest).take_while(|end| fates[end - 1] != Fate::Needed) {
            weight += weights[end - 1] - low;
            if end - start < shortest || weight >= 0.0 || progress[end] - progress[start] > DETOUR_GAIN {
                continue;
            }
            let gaps =
                pose(start).iter().zip(pose(end)).zip(step).map(|((from, to), step)| (to - from) / step);
            let seam = gaps.map(|gap| gap * gap).sum::<f32>().sqrt();
            let worth = (end - start) as f32 - 2.0 * seam;
            if seam <= SEAM && best.is_none_or(|best| worth > best.1) && can_skip(start..end) {
                best = Some((end, worth));
            }
        }
        best
    };
    let mut start = 0;
    while start < fates.len() {
        if let Some((end, worth)) = best_from(fates, start)
            && best_from(fates, start + 1).is_none_or(|later| later.1 <= worth)
        {
            fates[start..end].fill(Fate::Cut);
            start = end;
        }
        start += 1;
    }
}
