//! How far sampled chunks lie from the demonstrations in episodes that were not trained on.

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    examples::Images,
    sampler::{Purpose, rng},
    trainer::Trainer,
};
use crate::{data::Frame, flow, normalizer::Statistics, ops::to_vec};

/// Mean absolute errors over the valid steps of a chunk, in standard deviations of each joint.
///
/// They show whether training works. They do not rank weightings: held-out episodes have flaws too, and a weighting
/// that has learned to avoid those is further from them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeldOut {
    pub frames: usize,
    /// Of always predicting the training frames' mean action.
    pub mean_action_error: f32,
    /// Per weighting.
    pub errors: Vec<f32>,
}

impl Trainer {
    /// On evenly spaced frames, with the same noise for every weighting and every call.
    pub fn evaluate(&self) -> Result<Option<HeldOut>> {
        let (examples, data, settings) = (&self.examples, &self.examples.data, &self.settings);
        let all = Frame::all(&data.held_out);
        let count = all.len().min(settings.held_out_frames);
        if count == 0 {
            return Ok(None);
        }
        let frames: Vec<_> = (0..count).map(|i| all[i * all.len() / count]).collect();
        let joints = Statistics::fit(&data.action, &Frame::rows(&examples.frames));
        let width = data.action.width;
        let valid = |frame: &Frame| frame.valid_steps(examples.chunk_size) * width;
        let distance = |frame: &Frame, predicted: &[f32]| {
            let truth = &data.action.values[frame.row * width..][..valid(frame)];
            let errors = truth.iter().zip(predicted.iter().cycle()).zip(joints.std.iter().cycle());
            errors.map(|((truth, predicted), std)| (truth - predicted).abs() / std).sum::<f32>()
        };

        let (mut totals, mut rng) =
            (vec![0.; self.learners().len()], rng(settings.seed, Purpose::HeldOut, 0));
        let len = examples.chunk_len();
        for frames in frames.chunks(settings.micro_batch_size) {
            let noise = flow::draw_noise(&mut rng, frames.len() * len);
            for (total, chunks) in totals.iter_mut().zip(self.sample(&Frame::rows(frames), noise)?) {
                for (frame, chunk) in frames.iter().zip(chunks.chunks(len)) {
                    let actions = examples.joints.actions(
                        chunk,
                        examples.padded_width,
                        width,
                        data.state.row(frame.row),
                    );
                    *total += distance(frame, &actions.values);
                }
            }
        }
        let values = frames.iter().map(valid).sum::<usize>() as f32;
        Ok(Some(HeldOut {
            frames: count,
            mean_action_error: frames.iter().map(|frame| distance(frame, &joints.mean)).sum::<f32>() / values,
            errors: totals.iter().map(|total| total / values).collect(),
        }))
    }

    /// Each weighting's chunks for the frames at `rows`, in the network's units.
    pub(super) fn sample(&self, rows: &[usize], noise: Vec<f32>) -> Result<Vec<Vec<f32>>> {
        let (backend, inputs) = (&self.backends[0], self.inputs(rows, &[], Images::Real)?);
        let steps = self.config.settings.architecture.chunking().sampler_steps;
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
