//! Notes on states and actions: glitches, joints that wrap, and actions that do not drive the joints.

use std::collections::BTreeMap;
use std::f32::consts::TAU;

use awr_core::Array2;
use awr_stats::{quantile, spearman};
use rayon::prelude::*;

use super::motion::{Motion, span};
use crate::dataset::Dataset;
use crate::dataset::episode::Episode;
use crate::dataset::problems::{Problems, name_episodes};

/// A whole turn in radians, in LeRobot's -100 to 100, in degrees and in a servo's ticks.
const TURNS: [f32; 4] = [TAU, 200.0, 360.0, 4096.0];
/// A movement, as a share of the joint's usual one, that must show in both the action and the state.
const MOVED: f32 = 0.5;
/// How long a joint may lag its action.
const LAG_S: f64 = 0.3;
const LEAVE_OUT: &str = "Choose the other episodes with --episodes";

pub(super) fn notes(dataset: &Dataset, episodes: &[&Episode], motion: &Motion) -> Vec<String> {
    let mut glitches = Problems::default();
    episodes.iter().for_each(|episode| add_glitches(dataset, episode, &mut glitches));

    let pairs = position_pairs(dataset);
    let of = |episode: &&Episode| drive_faults(dataset, episode, &pairs, motion);
    let mut undriven = Problems::default();
    for (episode, faults) in episodes.iter().zip(episodes.par_iter().map(of).collect::<Vec<_>>()) {
        faults.into_iter().for_each(|fault| undriven.add(episode.id, fault));
    }
    [glitches.lines(), wrap_notes(dataset, episodes), undriven.lines()].concat()
}

/// One line for each joint, however often it fails, and whether in the state, the action or both.
fn add_glitches(dataset: &Dataset, episode: &Episode, problems: &mut Problems) {
    let mut by_joint = BTreeMap::<_, Vec<_>>::new();
    for (glitches, names) in episode.glitches.iter().zip([dataset.state_names(), dataset.action_names()]) {
        glitches.iter().for_each(|glitch| by_joint.entry(&names[glitch.joint]).or_default().push(glitch));
    }
    for (joint, mut glitches) in by_joint {
        glitches.sort_by_key(|glitch| glitch.frames.start);
        glitches.dedup_by_key(|glitch| glitch.frames.start);
        let (value, place) =
            ((f64::from(glitches[0].value) * 10.0).round() / 10.0, episode.name_frames(&glitches[0].frames));
        let again = match glitches.len() {
            1 => String::new(),
            times => format!(", the first of {times} such jumps"),
        };
        let remedy =
            "that is left out of training. If it keeps happening, check that motor's cable and power";
        problems.add(episode.id, format!("{joint} jumps to {value} in {place}{again}; {remedy}"));
    }
}

fn wrap_notes(dataset: &Dataset, episodes: &[&Episode]) -> Vec<String> {
    let mut by_joint = BTreeMap::<_, BTreeMap<_, _>>::new();
    for episode in episodes {
        for (array, names) in
            [(&episode.state, dataset.state_names()), (&episode.action, dataset.action_names())]
        {
            let largest = array.values.iter().fold(0.0, |largest, value| value.abs().max(largest));
            for (joint, name) in names.iter().enumerate().filter(|(_, name)| !name.contains("vel")) {
                if let Some(frame) = first_wrap(array, joint, largest) {
                    let (from, to) = (array.row(frame - 1)[joint], array.row(frame)[joint]);
                    let wrap = (episode.frame_index[frame], from, to);
                    by_joint.entry(name).or_default().entry(episode.id).or_insert(wrap);
                }
            }
        }
    }
    let note = |(joint, wraps): (_, BTreeMap<usize, _>)| {
        let (id, (frame, from, to)) = wraps.first_key_value()?;
        Some(format!(
            "{}: {joint} jumps by a whole turn, first from {from:.1} to {to:.1} in frame {frame} of episode {id}. \
             A policy that copies this will spin the joint. Run lerobot-calibrate with the joint in the middle \
             of the range that you use, and record again",
            name_episodes(wraps.keys().copied())
        ))
    };
    by_joint.into_iter().filter_map(note).collect()
}

/// The frame in which a joint that otherwise moves smoothly first crosses its encoder's seam. The `largest`
/// value of any joint rules out the smaller units.
fn first_wrap(array: &Array2, joint: usize, largest: f32) -> Option<usize> {
    let range = span(array.column(joint));
    let turn =
        TURNS.into_iter().find(|turn| (0.88..1.25).contains(&(range / turn)) && largest < 2.0 * turn)?;
    let values = Vec::from_iter(array.column(joint));
    let steps = Vec::from_iter(values.array_windows().map(|[a, b]| (b - a).abs() / turn));
    let count = |least: f32, most: f32| steps.iter().filter(|&&step| step > least && step <= most).count();
    let is_smooth = count(0.0, 0.12) >= 5 && count(0.25, 0.88) == 0;
    steps.iter().position(|step| (0.88..1.01).contains(step)).filter(|_| is_smooth).map(|step| step + 1)
}

/// The rank correlation of a joint with its action, at once or after the lag.
fn agreement(episode: &Episode, (action, state): (usize, usize), fps: f64) -> Option<f32> {
    let (action, state) =
        (Vec::from_iter(episode.action.column(action)), Vec::from_iter(episode.state.column(state)));
    let after = |lag: usize| spearman(&action[..action.len() - lag], &state[lag..]).map(|r| r as f32);
    [0, ((LAG_S * fps) as usize).min(episode.len() / 2)].into_iter().filter_map(after).reduce(f32::max)
}

/// The share of a joint's travel that is towards its action. A gripper that an object holds open keeps it high.
fn obedience(episode: &Episode, (action, state): (usize, usize)) -> f32 {
    let (mut towards, mut all) = (0.0, 0.0);
    for frame in 1..episode.len() {
        let (from, to) = (episode.state.row(frame - 1)[state], episode.state.row(frame)[state]);
        all += (to - from).abs();
        if (to - from) * (episode.action.row(frame - 1)[action] - from) > 0.0 {
            towards += (to - from).abs();
        }
    }
    towards / all
}

/// The numbers of the action that are targets for numbers of the state. LeRobot's names say so; otherwise
/// the joints must mostly follow, since an action may as well be a velocity or a move of the hand.
fn position_pairs(dataset: &Dataset) -> Vec<(usize, usize)> {
    let (actions, states) = (dataset.action_names(), dataset.state_names());
    let named = |(a, name): (usize, &String)| Some((a, states.iter().position(|state| state == name)?));
    let mut pairs = Vec::from_iter(actions.iter().enumerate().filter_map(named));
    if pairs.is_empty() && actions.len() == states.len() {
        pairs.extend((0..actions.len()).map(|joint| (joint, joint)));
    }
    let sample = dataset.episodes().iter().step_by(dataset.episodes().len().div_ceil(16).max(1));
    pairs.retain(|&pair| {
        let agreements = sample.clone().filter_map(|episode| agreement(episode, pair, dataset.fps()));
        actions[pair.0].ends_with(".pos") || quantile(&Vec::from_iter(agreements), 0.5) > 0.8
    });
    pairs
}

fn drive_faults(
    dataset: &Dataset,
    episode: &Episode,
    pairs: &[(usize, usize)],
    motion: &Motion,
) -> Vec<String> {
    let Episode { state, action, .. } = episode;
    // The arm may begin by going to where the leader is.
    let settled = dataset.fps().ceil() as usize;
    if episode.len() < 2 * settled {
        return Vec::new();
    }
    let spans = |array: &Array2, end: usize| {
        Vec::from_iter((0..array.width).map(|j| span(array.column(j).take(end).skip(settled))))
    };
    let (asked, done) = (spans(action, episode.len()), spans(state, episode.len()));
    // No joint can have followed the last actions yet.
    let asked_in_time = spans(action, episode.len() - (LAG_S * dataset.fps()) as usize);
    let moves = |range: f32, joint: usize| range > 0.0 && range >= MOVED * motion.scales[joint];
    let arm_moves = (0..state.width).any(|joint| moves(done[joint], joint));
    if arm_moves && action == state {
        return vec![
            "the actions are copies of the joints' readings, so a policy would learn to hold still. Record the \
             leader's positions as the action, or use each next frame's readings"
                .into(),
        ];
    }
    if arm_moves && asked.iter().all(|&range| range == 0.0) {
        return vec![format!(
            "the arm moves, but the action never changes; was the leader connected? {LEAVE_OUT}"
        )];
    }
    if state.width > 0
        && done.iter().all(|&range| range == 0.0)
        && asked_in_time.iter().any(|&range| range > 0.0)
    {
        return vec![format!("the actions change, but no joint moves; did the arm have power? {LEAVE_OUT}")];
    }
    let fault = |&(a, s): &(usize, usize)| {
        let (what, cause) = match (moves(asked[a], s), moves(done[s], s)) {
            (true, false) if moves(asked_in_time[a], s) && done[s] < 0.02 * asked[a] => {
                ("stays still while its action moves", "that motor")
            }
            (false, true) if asked[a] == 0.0 => {
                ("moves while its action never changes", "the leader's motor")
            }
            (true, true)
                if obedience(episode, (a, s)) < 0.8 && agreement(episode, (a, s), dataset.fps())? < 0.2 =>
            {
                ("does not follow its action", "that both arms have the same calibration and motor order")
            }
            _ => return None,
        };
        Some(format!("{} {what}. {LEAVE_OUT}, and check {cause}", dataset.state_names()[s]))
    };
    pairs.iter().filter_map(fault).collect()
}
