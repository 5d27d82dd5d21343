//! How far the arm moves, as a share of what it does in a usual episode.

use awr_stats::quantile;

use crate::dataset::episode::Episode;
use crate::dataset::{Dataset, glitches};

pub(super) struct Motion {
    /// What counts as a whole movement, for each number of the state.
    pub scales: Vec<f32>,
    /// The joints of each arm.
    arms: Vec<Vec<usize>>,
}

/// The range of a joint's values.
pub(super) fn span(values: impl Iterator<Item = f32> + Clone) -> f32 {
    values.clone().fold(f32::MIN, f32::max) - values.fold(f32::MAX, f32::min)
}

impl Motion {
    pub fn new(dataset: &Dataset) -> Self {
        let (names, joints) = (dataset.state_names(), 0..dataset.state_names().len());
        let usual_span = |joint| {
            let spans = dataset.episodes().iter().map(|episode| span(episode.state.column(joint)));
            quantile(&Vec::from_iter(spans.filter(|span| span.is_finite())), 0.5)
        };
        let side = |word| Vec::from_iter(joints.clone().filter(|&j| names[j].to_lowercase().contains(word)));
        let sides = vec![side("left"), side("right")];
        let arms =
            if sides.iter().all(|side| side.len() > 2) { sides } else { vec![joints.clone().collect()] };
        Self { scales: glitches::scales(&Vec::from_iter(joints.map(usual_span))), arms }
    }

    /// How far every arm has moved between two frames, by its second-busiest joint: a camera need not see a
    /// gripper close, or the other arm move.
    pub fn between(&self, episode: &Episode, a: usize, b: usize) -> f32 {
        let state = &episode.state;
        let moved = |&j: &usize| (state.row(a)[j] - state.row(b)[j]).abs() / self.scales[j].max(f32::EPSILON);
        let second = |arm: &Vec<usize>| {
            let top_two = |(first, second): (f32, f32), x: f32| (first.max(x), second.max(first.min(x)));
            arm.iter().map(moved).fold((0.0, 0.0), top_two).1
        };
        self.arms.iter().map(second).fold(f32::MAX, f32::min)
    }
}
