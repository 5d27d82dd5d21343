//! From chunks to one target a step: computed ahead, joined smoothly, and within a speed limit.

use std::{
    collections::VecDeque,
    panic::resume_unwind,
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Result, ensure};
use awr_core::Array2;

use super::{Inference, Noise, RawObservation};

/// Drives one attempt. Call [`Controller::step`] once a frame.
pub struct Controller {
    policy: Arc<Inference>,
    /// The furthest that a joint's target moves in a step.
    reach: f32,
    /// Steps from one observation to the next.
    period: usize,
    /// Steps since the last observation.
    age: usize,
    seed: u64,
    /// Whether any chunk has arrived.
    has_started: bool,
    pending: Option<JoinHandle<Result<Array2>>>,
    /// The steps to come, of the newest chunk that has arrived.
    queue: VecDeque<Vec<f32>>,
    /// The last step's; empty before the first.
    target: Vec<f32>,
}

impl Controller {
    /// `max_speed` is in the robot's units a second. An observation is taken every `n_action_steps`, or sooner if
    /// that would leave the next chunk no time.
    pub fn new(
        policy: Arc<Inference>,
        n_action_steps: usize,
        fps: f32,
        max_speed: f32,
        seed: u64,
    ) -> Result<Self> {
        let chunk = policy.config().settings.chunk_size();
        for (name, value) in [("fps", fps), ("max_speed", max_speed)] {
            ensure!(value > 0., "{name} is {value}; give a number above 0");
        }
        ensure!(
            (1..=chunk).contains(&n_action_steps),
            "n_action_steps is {n_action_steps}; choose from 1 to {chunk}"
        );
        let (period, reach) = (n_action_steps.min(chunk - chunk / 4), max_speed / fps);
        Ok(Self {
            policy,
            reach,
            period,
            age: 0,
            seed,
            has_started: false,
            pending: None,
            queue: [].into(),
            target: vec![],
        })
    }

    /// Forgets the steps to come, as when the task changes.
    pub fn replan(&mut self) {
        (self.pending, self.queue) = (None, [].into());
    }

    /// `observe` is called only when a chunk is due. This waits for a chunk only once the last has run out.
    pub fn step(&mut self, observe: impl FnOnce() -> Result<RawObservation>) -> Result<Vec<f32>> {
        let is_needed = self.queue.is_empty();
        if self.pending.as_ref().is_some_and(|pending| is_needed || pending.is_finished()) {
            self.receive()?;
        }
        if self.pending.is_none() && (self.queue.is_empty() || self.age >= self.period) {
            self.request(observe()?);
        }
        if self.queue.is_empty() {
            self.receive()?;
        }
        let goal = self.queue.pop_front().expect("a chunk has a step");
        self.age += 1;
        Ok(self.limit(goal))
    }

    /// A whole chunk from where the arm is, for a caller that does its own scheduling.
    pub fn chunk(&mut self, observation: RawObservation) -> Result<Vec<Vec<f32>>> {
        let state = observation.state.clone();
        self.replan();
        self.request(observation);
        self.receive()?;
        self.target = state;
        Ok(std::mem::take(&mut self.queue).into_iter().map(|goal| self.limit(goal)).collect())
    }

    fn request(&mut self, observation: RawObservation) {
        if !self.has_started {
            self.target.clone_from(&observation.state);
        }
        let is_start = !self.has_started;
        let (policy, noise) = (self.policy.clone(), Noise::Seed(self.seed));
        (self.age, self.seed) = (0, self.seed.wrapping_add(1));
        self.pending = Some(thread::spawn(move || policy.act_in_attempt(&observation, noise, is_start)));
    }

    fn receive(&mut self) -> Result<()> {
        let pending = self.pending.take().expect("a chunk was asked for");
        let chunk = pending.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        (self.queue, self.has_started) = (join(&self.queue, &chunk, self.age), true);
        Ok(())
    }

    /// The limit counts from the last target. Counted from the measured pose, it would also cap the gap that gives
    /// the motors their force, and the gripper would drop what it holds.
    fn limit(&mut self, mut goal: Vec<f32>) -> Vec<f32> {
        for (goal, last) in goal.iter_mut().zip(&self.target) {
            *goal = goal.clamp(last - self.reach, last + self.reach);
        }
        self.target.clone_from(&goal);
        goal
    }
}

/// The steps of `chunk` after those that have `passed`. Over a quarter of its length, they fade in from `old`.
fn join(old: &VecDeque<Vec<f32>>, chunk: &Array2, passed: usize) -> VecDeque<Vec<f32>> {
    let mut steps = VecDeque::from_iter(chunk.values.chunks(chunk.width).skip(passed).map(Vec::from));
    let fade = old.len().min(chunk.rows() / 4);
    for (at, (new, old)) in steps.iter_mut().zip(old).take(fade).enumerate() {
        let share = (at + 1) as f32 / (fade + 1) as f32;
        new.iter_mut().zip(old).for_each(|(new, old)| *new = old + share * (*new - old));
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_chunk_skips_what_has_passed_and_fades_in() {
        let chunk = Array2 { width: 1, values: vec![-1., -1., 8., 8., 8., 8., 8., 8., 8., 8., 8., 8.] };
        let joined =
            |old: usize| Vec::from_iter(join(&vec![vec![0.]; old].into(), &chunk, 2).into_iter().flatten());
        assert_eq!(joined(6), [2., 4., 6., 8., 8., 8., 8., 8., 8., 8.]);
        assert_eq!(joined(1)[..2], [4., 8.]);
        assert_eq!(joined(0), [8.; 10]);
    }
}
