//! How far sampled chunks lie from the demonstrations, beside two policies that have learned nothing.

use anyhow::Result;
use awr_stats::quantile;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    examples::Images,
    sampler::{Purpose, rng},
    trainer::Trainer,
};
use crate::{
    data::Frame,
    flow,
    normalizer::{Statistics, joints_that_follow_the_state},
    ops::to_vec,
};

/// A policy that has learned has at most this share of each baseline's error.
const LEARNED: f32 = 0.8;
/// The most frames that errors are measured on.
const FRAMES: usize = 128;

/// Mean absolute errors over the valid steps of a chunk, in standard deviations of each joint.
///
/// They show whether training works. They do not rank weightings: held-out episodes have flaws too, and a
/// policy that has learned to avoid those is further from them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub frames: usize,
    /// No episode was held out, so the errors flatter.
    pub on_training_episodes: bool,
    /// Of always predicting the training frames' mean action.
    pub mean_action_error: f32,
    /// Of commanding the robot to stay as it is.
    pub holding_still_error: f32,
    /// Per weighting.
    pub errors: Vec<f32>,
    /// Per weighting, on the half of the frames with most motion: its error as a share of the better baseline's.
    pub shares_in_motion: Vec<f32>,
}

impl Evaluation {
    /// Whether the error is at least a fifth below both baselines', on all frames or on those with most motion. No
    /// policy can know when a demonstrator will pause, and in a pause nothing beats holding still.
    pub fn has_learned(&self, weighting: usize) -> bool {
        self.errors[weighting] <= LEARNED * self.mean_action_error.min(self.holding_still_error)
            || self.shares_in_motion[weighting] <= LEARNED
    }
}

impl Trainer {
    /// On evenly spaced frames, with the same noise for every weighting and every call.
    pub fn evaluate(&self) -> Result<Evaluation> {
        let (examples, data, settings) = (&self.examples, &self.examples.data, &self.settings);
        let held_out = data.starts(&data.held_out);
        let all = if held_out.is_empty() { &examples.frames } else { &held_out };
        let count = all.len().min(FRAMES);
        let frames: Vec<_> = (0..count).map(|i| all[i * all.len() / count]).collect();
        let (trained, width) = (Frame::rows(&examples.frames), data.action.width);
        let joints = Statistics::fit(&data.action, &trained);
        let valid = |frame: &Frame| examples.chunking.size.min(frame.end - frame.row) * width;
        let values = frames.iter().map(valid).sum::<usize>() as f32;
        // A single action stands for a chunk of its like.
        let distance = |frame: &Frame, predicted: &[f32]| {
            let truth = &data.action.values[frame.row * width..][..valid(frame)];
            let errors = truth.iter().zip(predicted.iter().cycle()).zip(joints.std.iter().cycle());
            errors.map(|((truth, predicted), std)| (truth - predicted).abs() / std).sum::<f32>()
        };

        let (mut errors, mut rng) =
            (vec![vec![]; self.learners().len()], rng(settings.seed, Purpose::HeldOut, 0));
        let len = examples.chunk_len();
        for frames in frames.chunks(settings.micro_batch_size) {
            let noise = flow::draw_noise(
                &mut rng,
                frames.len() * len,
                self.config.settings.architecture.temperature(),
            );
            for (errors, chunks) in errors.iter_mut().zip(self.sample(&Frame::rows(frames), noise)?) {
                for (frame, chunk) in frames.iter().zip(chunks.chunks(len)) {
                    let state = data.state.row(frame.row);
                    let actions = examples.joints.actions(chunk, examples.padded_width, width, state);
                    errors.push(distance(frame, &examples.chunking.interpolate(actions).values));
                }
            }
        }

        let targets = joints_that_follow_the_state(data, &trained);
        let holding_still = |frame: &Frame| {
            let action = |joint| match joint {
                _ if targets.contains(&joint) => data.state.row(frame.row)[joint],
                // Values about zero are moves or velocities.
                _ if joints.mean[joint].abs() < joints.std[joint] => 0.,
                // A target in another space than the state's stays at the last one.
                _ => data.action.row(frame.previous())[joint],
            };
            distance(frame, &Vec::from_iter((0..width).map(action)))
        };
        let mean_action = Vec::from_iter(frames.iter().map(|frame| distance(frame, &joints.mean)));
        let still = Vec::from_iter(frames.iter().map(holding_still));
        let usual_motion = quantile(&still, 0.5);
        let in_motion = |errors: &Vec<f32>| {
            errors.iter().zip(&still).filter(|(_, still)| **still >= usual_motion).map(|it| it.0).sum::<f32>()
        };
        let baseline = in_motion(&mean_action).min(in_motion(&still)).max(f32::EPSILON);
        let overall = |errors: &Vec<f32>| errors.iter().sum::<f32>() / values;
        Ok(Evaluation {
            frames: count,
            on_training_episodes: held_out.is_empty(),
            mean_action_error: overall(&mean_action),
            holding_still_error: overall(&still),
            errors: errors.iter().map(overall).collect(),
            shares_in_motion: errors.iter().map(|errors| in_motion(errors) / baseline).collect(),
        })
    }

    /// Each weighting's chunks for the frames at `rows`, in the network's units.
    pub(super) fn sample(&self, rows: &[usize], noise: Vec<f32>) -> Result<Vec<Vec<f32>>> {
        let (backend, inputs) = (&self.backends[0], self.inputs(rows, &[], Images::Real)?);
        let steps = self.config.settings.sampler_steps();
        Ok(backend.run(|| {
            let conditioning = self.networks[0].observe(backend, inputs);
            let noise = backend.tensor(noise, self.examples.chunk_len());
            let weightings = self.learners().par_iter().with_min_len(self.settings.weightings_per_job());
            weightings
                .map(|weighting| {
                    to_vec(&flow::sample(&conditioning(weighting.context(backend)), noise.clone(), steps))
                })
                .collect()
        }))
    }
}
