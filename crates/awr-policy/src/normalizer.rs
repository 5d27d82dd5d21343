//! From the robot's units to the network's and back. Each map has its inverse beside it.

use awr_core::Array2;
use awr_stats::Welford;
use serde::{Deserialize, Serialize};

use crate::{
    appearance::Appearance,
    architecture::Widths,
    chunk::Chunking,
    data::{Frame, TrainingSet},
    limits::{Limits, Ranges, ranges_of},
    network::Observations,
};

/// What LeRobot adds to a standard deviation before dividing by it.
pub const EPS: f64 = 1e-8;
/// No deviation is taken to be less than this share of its vector's median. Without a floor, one encoder
/// tick in a joint that never moved would be a huge input. Joint units vary, so the floor is relative.
const FLOOR: f32 = 0.01;
/// Where no range was stored, it is taken to reach this many deviations from the mean.
const DEVIATIONS: f32 = 4.;

/// A mean and deviation per column, which repeat along whatever they are applied to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Statistics {
    fn measure(width: usize, rows: impl Iterator<Item = impl AsRef<[f32]>>) -> Self {
        let Welford { mean, std } = Welford::of(width, rows);
        Self { mean, std }
    }

    fn floor(&self) -> f32 {
        let mut moving: Vec<f32> = self.std.iter().copied().filter(|&std| std > 0.).collect();
        moving.sort_by(f32::total_cmp);
        moving.get(moving.len() / 2).map_or(1., |median| FLOOR * median)
    }

    fn floored(self) -> Self {
        let floor = self.floor();
        Self { std: self.std.iter().map(|std| std.max(floor)).collect(), ..self }
    }

    fn of_rows(table: &Array2, rows: &[usize]) -> Self {
        Self::measure(table.width, rows.iter().map(|&row| table.row(row)))
    }

    pub fn fit(table: &Array2, rows: &[usize]) -> Self {
        Self::of_rows(table, rows).floored()
    }

    pub fn normalize(&self, values: &mut [f32]) {
        for row in values.chunks_mut(self.mean.len().max(1)) {
            for ((value, mean), std) in row.iter_mut().zip(&self.mean).zip(&self.std) {
                *value = (*value - mean) / (std + EPS as f32);
            }
        }
    }

    fn unnormalize(&self, values: &mut [f32]) {
        for (value, (mean, std)) in values.iter_mut().zip(self.mean.iter().zip(&self.std).cycle()) {
            *value = *value * std + mean;
        }
    }

    /// Where each column's values are likely to lie.
    pub fn likely_ranges(&self) -> Ranges {
        self.mean
            .iter()
            .zip(&self.std)
            .map(|(mean, std)| [-1., 1.].map(|side| mean + side * DEVIATIONS * std))
            .collect()
    }

    /// Whether this has `width` usable columns.
    fn fits(&self, width: usize) -> bool {
        let finite = self.mean.iter().chain(&self.std).all(|value| value.is_finite());
        finite && self.mean.len() == width && self.std.len() == width
    }
}

/// Empty statistics change nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Normalizer {
    pub state: Statistics,
    pub environment: Statistics,
    pub features: Statistics,
    /// Per joint, or per step and joint.
    pub action: Statistics,
    /// The joints whose actions are measured from the current state.
    pub relative: Vec<usize>,
    /// The first release stored none.
    pub limits: Option<Limits>,
    #[serde(default)]
    pub appearance: Appearance,
}

impl Normalizer {
    /// As LeRobot has it: the state and the actions, joint by joint.
    pub fn per_joint(data: &TrainingSet, frames: &[Frame]) -> Self {
        let (rows, tables) = (Frame::rows(frames), [&data.state, &data.action]);
        let environment = data.environment_state.as_ref().map(|it| ranges_of(it, &rows)).unwrap_or_default();
        let [state, action] = tables.map(|table| ranges_of(table, &rows));
        let limits = Some(Limits { state, environment, action });
        let [state, action] = tables.map(|table| Statistics::fit(table, &rows));
        Self { state, action, limits, ..Self::default() }
    }

    /// Also the environment's state, and each of a chunk's steps apart. Image features are left to the caller.
    pub fn per_step(data: &TrainingSet, frames: &[Frame], chunking: Chunking) -> Self {
        let (rows, mut normalizer) = (Frame::rows(frames), Self::per_joint(data, frames));
        if let Some(environment) = &data.environment_state {
            normalizer.environment = Statistics::fit(environment, &rows);
        }
        normalizer.relative = joints_that_follow_the_state(data, &rows);
        let chunks = frames.iter().map(|&frame| normalizer.relative_chunk(data, frame, chunking));
        normalizer.action = Statistics::measure(chunking.knots() * data.action.width, chunks).floored();
        normalizer
    }

    /// The stored ranges, or else those that the statistics suggest.
    pub fn limits(&self, action_width: usize) -> Limits {
        self.limits.clone().unwrap_or_else(|| {
            let [state, environment, mut action] =
                [&self.state, &self.environment, &self.action].map(Statistics::likely_ranges);
            action.truncate(action_width);
            self.relative.iter().for_each(|&joint| action[joint] = state[joint]);
            Limits { state, environment, action }
        })
    }

    /// Whether this is for such data, with action statistics for so many `steps`.
    pub fn fits(&self, widths: Widths, steps: usize) -> bool {
        self.state.fits(widths.state)
            && self.action.fits(steps * widths.action)
            && self.environment.fits(widths.environment)
            && self.features.fits(widths.features)
            && self.relative.iter().all(|&joint| joint < widths.state.min(widths.action))
            && self.limits(widths.action).fit([widths.state, widths.environment, widths.action])
    }

    pub fn observations(&self, mut raw: Observations) -> Observations {
        self.state.normalize(&mut raw.state.values);
        self.environment.normalize(&mut raw.environment.values);
        if !self.features.mean.is_empty() {
            self.features.normalize(&mut raw.features.values);
        }
        raw
    }

    fn shift(&self, chunk: &mut [f32], joints: usize, state: &[f32], sign: f32) {
        for action in chunk.chunks_mut(joints) {
            self.relative.iter().for_each(|&joint| action[joint] += sign * state[joint]);
        }
    }

    fn relative_chunk(&self, data: &TrainingSet, frame: Frame, chunking: Chunking) -> Vec<f32> {
        let mut chunk = Vec::with_capacity(chunking.knots() * data.action.width);
        frame.chunk(chunking).for_each(|row| chunk.extend_from_slice(data.action.row(row)));
        self.shift(&mut chunk, data.action.width, data.state.row(frame.row), -1.);
        chunk
    }

    /// The chunk that starts at a frame, as the network is to produce it: [steps, joints].
    pub fn chunk(&self, data: &TrainingSet, frame: Frame, chunking: Chunking) -> Vec<f32> {
        let mut chunk = self.relative_chunk(data, frame, chunking);
        self.action.normalize(&mut chunk);
        chunk
    }

    /// The robot's actions from the network's chunk, whose rows are padded to `padded_width`.
    pub fn actions(&self, chunk: &[f32], padded_width: usize, joints: usize, state: &[f32]) -> Array2 {
        let mut values: Vec<f32> =
            chunk.chunks(padded_width).flat_map(|action| &action[..joints]).copied().collect();
        self.action.unnormalize(&mut values);
        self.shift(&mut values, joints, state, 1.);
        Array2 { width: joints, values }
    }
}

/// An action may be a velocity or lie in another space, and measuring that from the state only adds spread.
pub fn joints_that_follow_the_state(data: &TrainingSet, rows: &[usize]) -> Vec<usize> {
    let shared = data.action.width.min(data.state.width);
    let lead = |&row: &usize| {
        data.action.row(row).iter().zip(data.state.row(row)).map(|(a, s)| a - s).collect::<Vec<_>>()
    };
    let (relative, absolute) =
        (Statistics::measure(shared, rows.iter().map(lead)), Statistics::of_rows(&data.action, rows));
    (0..shared).filter(|&joint| relative.std[joint] < absolute.std[joint]).collect()
}

/// Names the joints that hardly move.
pub fn notes(data: &TrainingSet, frames: &[Frame]) -> Vec<String> {
    let (rows, mut notes) = (Frame::rows(frames), Vec::new());
    for (kind, table, names) in [
        ("state", &data.state, &data.state_names),
        ("action", &data.action, &data.recording.action_feature_names),
    ] {
        let measured = Statistics::of_rows(table, &rows);
        for joint in (0..table.width).filter(|&joint| measured.std[joint] < measured.floor()) {
            let name = names.get(joint).cloned().unwrap_or_else(|| joint.to_string());
            notes.push(format!(
                "{kind} {name} hardly moves in the recording, so the policy learns little about it"
            ));
        }
    }
    notes
}
