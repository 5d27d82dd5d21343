//! A toy robot, scripted move by move: a gripper on a plane, and one block.

#![allow(dead_code, reason = "each test file uses a part")]

use std::ops::Range;

use awr_reward::{
    Answer, Curve, Demonstration, Evidence, RewardSettings, View, WeightSettings, feature_frames, weights,
};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

pub const SETTINGS: WeightSettings = WeightSettings {
    reward: RewardSettings { tau: 2.0, delta_max: 2.0 },
    chunk_size: 8,
    seed: 0,
    progress: None,
    calibration: None,
};
pub const HOME: [f32; 2] = [0.0, 1.0];
pub const GOAL: f32 = 1.0;

#[derive(Clone, Copy)]
pub struct Rig {
    pub fps: f64,
    /// The camera rides on the gripper, and sees things only relative to it.
    pub wrist_camera: bool,
}

pub const RIG: Rig = Rig { fps: 10.0, wrist_camera: false };

pub struct Take {
    number: usize,
    rig: Rig,
    random: ChaCha8Rng,
    /// Across and up.
    hand: [f32; 2],
    jaw: f32,
    pub block: [f32; 2],
    state: Vec<f32>,
    scenes: Vec<[f32; 5]>,
    /// The frames of the stretch that a test is about.
    pub marked: Range<usize>,
    pub task: &'static str,
    pub failed: Option<bool>,
    pub curve: Option<Curve>,
    pub features: Vec<f32>,
    pub other_views: Vec<View>,
    pub answers: Vec<Answer>,
    pub interventions: Vec<bool>,
}

impl Take {
    pub fn len(&self) -> usize {
        self.scenes.len()
    }

    pub fn wait(&mut self, seconds: f32) {
        self.glide(self.hand, self.jaw, seconds);
    }

    pub fn go(&mut self, to: [f32; 2]) {
        let seconds =
            (to[0] - self.hand[0]).hypot(to[1] - self.hand[1]) * self.random.random_range(0.85..1.15);
        self.glide(to, self.jaw, seconds);
    }

    pub fn jaw(&mut self, to: f32) {
        self.glide(self.hand, to, 0.4);
    }

    /// Goes down at `across`, moves the jaw, and comes up.
    pub fn dip(&mut self, across: f32, jaw: f32) {
        self.go([across, 0.6]);
        self.go([across, 0.0]);
        self.jaw(jaw);
        self.go([across, 0.6]);
    }

    pub fn pick(&mut self) {
        self.dip(self.block[0], 0.0);
    }

    pub fn place(&mut self) {
        self.dip(GOAL, 1.0);
    }

    pub fn mark(&mut self, stretch: impl FnOnce(&mut Self)) {
        let start = self.len();
        stretch(self);
        self.marked = start..self.len();
    }

    /// Gives it a curve that runs straight from the first score to the second.
    pub fn score(&mut self, first: f32, last: f32) {
        self.curve = Some(Curve::new(vec![0, self.len() - 1], vec![first, last]).unwrap());
    }

    /// Gives it the answers of a noisy model, which sees the task `done` or not.
    pub fn ask(&mut self, done: bool) {
        let [start, end] =
            [false, done].map(|done| 2.0 * f32::from(done) + self.random.random_range(-0.5..0.5));
        self.answers = vec![Answer { camera: "front".into(), start, end }];
    }

    pub fn glide(&mut self, hand: [f32; 2], jaw: f32, seconds: f32) {
        let frames = (f64::from(seconds) * self.rig.fps).round() as usize;
        for left in (1..=frames).rev() {
            let holding = self.jaw < 0.01 && (self.hand[0] - self.block[0]).abs() < 0.05;
            self.hand = [0, 1].map(|axis| self.hand[axis] + (hand[axis] - self.hand[axis]) / left as f32);
            self.jaw += (jaw - self.jaw) / left as f32;
            if holding {
                self.block = self.hand;
            }
            let ([x, y], [a, b]) = (self.hand, self.block);
            self.state
                .extend([x, y, self.jaw, 0.0].map(|joint| joint + self.random.random_range(-0.001..0.001)));
            self.scenes.push(match self.rig.wrist_camera {
                true => [GOAL - x, -y, a - x, b - y, self.jaw],
                false => [x, y, a, b, self.jaw],
            });
        }
    }

    /// Features are noisy waves over the scene, the same waves for every take.
    fn film(&mut self) {
        for frame in feature_frames(self.len(), self.rig.fps) {
            let mut waves = ChaCha8Rng::seed_from_u64(99);
            for _ in 0..24 {
                let angle: f32 = self.scenes[frame].iter().map(|x| x * waves.random_range(-1.5..1.5)).sum();
                self.features
                    .push((angle + waves.random_range(0.0..6.0)).sin() + self.random.random_range(-0.1..0.1));
            }
        }
    }

    pub fn demonstration(&self) -> Demonstration<'_> {
        let Self { task, failed, state, features, .. } = self;
        Demonstration {
            name: &self.number,
            camera_fails: false,
            other_views: &self.other_views,
            task,
            length: self.len(),
            state,
            action: state,
            curve: self.curve.as_ref(),
            features,
            answers: &self.answers,
            interventions: &self.interventions,
            failed: *failed,
        }
    }
}

/// Plays `script` for each of `count` takes. Their curves are clocks.
pub fn record(rig: Rig, count: usize, script: impl Fn(usize, &mut Take)) -> Vec<Take> {
    let play = |number: usize| {
        let mut random = ChaCha8Rng::seed_from_u64(number as u64);
        let mut take = Take {
            number,
            rig,
            block: [random.random_range(-0.7..-0.3), 0.0],
            random,
            hand: HOME,
            jaw: 1.0,
            state: Vec::new(),
            scenes: Vec::new(),
            marked: 0..0,
            task: "move the block",
            failed: None,
            curve: None,
            features: Vec::new(),
            other_views: Vec::new(),
            answers: Vec::new(),
            interventions: Vec::new(),
        };
        script(number, &mut take);
        take.film();
        if take.len() > 1 {
            take.score(-9.0, -1.0);
        }
        take
    };
    (0..count).map(play).collect()
}

pub fn with_evidence<T>(takes: &[Take], sees_task: bool, then: impl FnOnce(&Evidence) -> T) -> T {
    let episodes: Vec<_> = takes.iter().map(Take::demonstration).collect();
    then(&Evidence { episodes: &episodes, fps: takes[0].rig.fps, sees_task })
}

/// One weighting's weights, per take and frame.
pub fn weigh_with(
    takes: &[Take],
    weighting: &str,
    sees_task: bool,
    settings: &WeightSettings,
) -> Vec<Vec<f32>> {
    let all = with_evidence(takes, sees_task, |evidence| {
        weights(&[weighting.parse().unwrap()], evidence, settings).unwrap()
    });
    let mut frames = all.columns[0].iter().copied();
    takes.iter().map(|take| frames.by_ref().take(take.len()).collect()).collect()
}

pub fn weigh(takes: &[Take], weighting: &str) -> Vec<Vec<f32>> {
    weigh_with(takes, weighting, false, &SETTINGS)
}

pub use awr_stats::mean;

/// The mean of `values` over the marked frames.
pub fn marked_mean(takes: &[Take], values: &[Vec<f32>]) -> f32 {
    mean(
        &takes
            .iter()
            .zip(values)
            .flat_map(|(take, values)| values[take.marked.clone()].to_vec())
            .collect::<Vec<_>>(),
    )
}
