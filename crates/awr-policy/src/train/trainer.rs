//! The training step.

use std::ops::Range;

use anyhow::{Result, ensure};
use awr_stats::effective_sample_size;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    examples::{Examples, Images},
    learner::{Gradient, Learner},
    sampler::{Batch, BatchSampler},
    settings::{RunSettings, Start},
};
use crate::{
    config::PolicyConfig,
    data::Weighting,
    network::{Inputs, Network},
    ops::{Backend, to_vec},
    optimizer::Optimizer,
    parameters::Layout,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub learning_rate: f64,
    /// `None` for a weighting that is ahead, and sat this step out.
    pub weightings: Vec<Option<WeightingStep>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WeightingStep {
    /// Weighted, so it does not compare weightings.
    pub loss: f32,
    /// Before clipping.
    pub gradient_norm: f32,
}

/// A batch, and for each GPU the micro-batches that it takes: their samples and inputs.
#[derive(Clone)]
pub struct LoadedBatch {
    batch: Batch,
    shares: Vec<Vec<(Range<usize>, Inputs)>>,
}

/// For each GPU, a value for each weighting or stack. The CPU counts as one GPU. GPUs hold copies that stay equal.
pub type ByGpu<T> = Vec<Vec<T>>;

pub struct Trainer {
    /// Per GPU, as are the networks.
    pub(super) backends: Vec<Backend>,
    pub(super) networks: Vec<Box<dyn Network>>,
    pub(super) learners: ByGpu<Learner>,
    pub(super) config: PolicyConfig,
    pub(super) layout: Layout,
    pub(super) examples: Examples,
    pub(super) settings: RunSettings,
    pub(super) sampler: BatchSampler,
    pub(super) optimizer: Optimizer,
    /// The next step's batch, loaded during the last.
    pub(super) loaded: Option<LoadedBatch>,
    pub(super) start: Start,
    /// Of the starting parameters, and of the frozen ones.
    pub(super) start_checksum: u32,
    pub(super) frozen_checksum: u32,
    pub(super) notes: Vec<String>,
}

impl Trainer {
    /// One update of the weightings that are furthest behind. After an error, nothing has changed.
    pub fn step(&mut self) -> Result<Step> {
        let step = self.steps_done();
        let due: Vec<_> = (0..self.learners().len()).filter(|&i| self.steps_done_by(i) == step).collect();
        let loaded = self.loaded.take().map_or_else(|| self.load_next(), Ok)?;
        let next = self.sampler.at(step + 1, self.settings.batch_size);
        let (gradients, next) =
            rayon::join(|| self.gradients(&self.copies(&due), loaded), || self.load(next, Images::Real));

        let (mut weightings, measured) =
            (vec![None; self.learners().len()], self.measure(&gradients, due.len()));
        for (&i, &measured) in due.iter().zip(&measured) {
            ensure!(
                measured.loss.is_finite() && measured.gradient_norm.is_finite(),
                "{}'s loss or gradient is not finite at step {}; lower optimizer_lr",
                self.learners()[i].weighting.name,
                step + 1
            );
            weightings[i] = Some(measured);
        }
        update(&self.backends, &mut self.learners, gradients, &measured, &self.optimizer);
        // A batch that failed to load is tried again, and reported, at its own step.
        self.loaded = next.ok();
        Ok(Step { learning_rate: self.optimizer.learning_rate(step), weightings })
    }

    /// Each stack's gradient for the whole batch.
    pub(super) fn gradients(&self, learners: &[Vec<Learner>], loaded: LoadedBatch) -> ByGpu<Gradient> {
        let (batch, per_job) = (&loaded.batch, self.settings.weightings_per_job());
        let gpus = self.networks.iter().zip(learners).zip(loaded.shares);
        let mut gradients = Backend::run_each(&self.backends, gpus, |backend, ((network, own), share)| {
            let backend = &backend.stacking(own.len());
            let mut sums: Vec<_> = own.chunks(backend.stack).map(|_| Gradient::default()).collect();
            for (samples, inputs) in share {
                let (conditioning, rows) = (network.observe(backend, inputs), &batch.rows[samples.clone()]);
                let targets = self.examples.targets(backend, batch, samples);
                let stacks = (&mut sums, own.par_chunks(backend.stack)).into_par_iter().with_min_len(per_job);
                stacks.for_each(|(sum, stack)| {
                    sum.add(Gradient::new(stack, backend, &self.layout, &conditioning, &targets, rows))
                });
            }
            sums
        });
        let parts = gradients.iter_mut().map(|own| own.iter_mut().flat_map(Gradient::tensors).collect());
        Backend::sum_across(&self.backends, parts.collect());
        gradients
    }

    /// The one time in a step that a GPU is waited for.
    pub(super) fn measure(&self, gradients: &ByGpu<Gradient>, weightings: usize) -> Vec<WeightingStep> {
        let backend = &self.backends[0].stacking(weightings);
        let rows: Vec<f32> = backend
            .run(|| gradients[0].par_iter().flat_map_iter(|it| to_vec(&it.norm_and_loss(backend))).collect());
        rows.as_chunks()
            .0
            .iter()
            .map(|&[gradient_norm, loss]| WeightingStep { loss, gradient_norm })
            .collect()
    }

    /// Shares a batch evenly among the GPUs, and reads its observations.
    pub(super) fn load(&self, batch: Batch, images: Images) -> Result<LoadedBatch> {
        let (samples, gpus, micro) = (batch.rows.len(), self.backends.len(), self.settings.micro_batch_size);
        let share = |gpu: usize| {
            let (start, end) = (gpu * samples / gpus, (gpu + 1) * samples / gpus);
            let load = |first: usize| {
                let part = first..end.min(first + micro);
                Ok((part.clone(), self.inputs(&batch.rows[part.clone()], &batch.seeds[part], images)?))
            };
            (start..end).step_by(micro).map(load).collect()
        };
        Ok(LoadedBatch { shares: (0..gpus).map(share).collect::<Result<_>>()?, batch })
    }

    pub(super) fn inputs(&self, rows: &[usize], seeds: &[u64], images: Images) -> Result<Inputs> {
        self.networks[0].lay_out(self.examples.observations(rows, seeds, images)?)
    }

    fn load_next(&mut self) -> Result<LoadedBatch> {
        let batch = self.next_batch();
        self.load(batch, Images::Real)
    }

    /// The first GPU's copy of each weighting.
    pub(super) fn learners(&self) -> &[Learner] {
        &self.learners[0]
    }

    /// Of these weightings' learners. They share their tensors.
    pub(super) fn copies(&self, weightings: &[usize]) -> ByGpu<Learner> {
        self.learners.iter().map(|own| weightings.iter().map(|&i| own[i].clone()).collect()).collect()
    }

    /// What the next step will learn from.
    pub fn next_batch(&mut self) -> Batch {
        self.sampler.at(self.steps_done(), self.settings.batch_size)
    }

    /// The gradient that the next step will give the first weighting, by tensor name.
    pub fn next_gradient(&mut self) -> Result<Vec<(String, Vec<f32>)>> {
        let loaded = self.load_next()?;
        let parts = self.gradients(&self.copies(&[0]), loaded).remove(0).remove(0).parts;
        let named = self.layout.parameters.iter().zip(parts);
        Ok(named.filter_map(|(parameter, part)| Some((parameter.name.clone(), to_vec(&part?)))).collect())
    }

    /// Waits until the device has done all that it was given.
    pub fn wait(&self) -> Result<()> {
        self.backends.iter().try_for_each(Backend::wait)
    }

    pub fn steps(&self) -> usize {
        self.settings.steps
    }

    /// By the weightings that are furthest behind.
    pub fn steps_done(&self) -> usize {
        fewest_steps(self.learners())
    }

    pub fn steps_done_by(&self, weighting: usize) -> usize {
        self.learners()[weighting].steps_done
    }

    /// With the stored weights, for one that has resumed with them.
    pub fn weightings(&self) -> Vec<&Weighting> {
        self.learners().iter().map(|learner| &*learner.weighting).collect()
    }

    pub fn batch_size(&self) -> usize {
        self.settings.batch_size
    }

    /// What the user should know of the data before step 1.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Per weighting, `(Σw)² / Σw²` as a share of the training frames.
    pub fn effective_sample_sizes(&self) -> Vec<f64> {
        let weights = |learner: &Learner| {
            Vec::from_iter(self.examples.frames.iter().map(|it| learner.weighting.weights[it.row]))
        };
        self.learners().iter().map(|learner| effective_sample_size(&weights(learner))).collect()
    }
}

fn fewest_steps(learners: &[Learner]) -> usize {
    learners.iter().map(|learner| learner.steps_done).min().unwrap_or(0)
}

/// Of the learners that are furthest behind, which are those that were `measured`.
pub fn update(
    backends: &[Backend],
    learners: &mut ByGpu<Learner>,
    gradients: ByGpu<Gradient>,
    measured: &[WeightingStep],
    optimizer: &Optimizer,
) {
    let clips = Vec::from_iter(measured.iter().map(|it| optimizer.clip(it.gradient_norm)));
    Backend::run_each(backends, learners.iter_mut().zip(gradients), |backend, (learners, gradients)| {
        let (behind, backend) = (fewest_steps(learners), &backend.stacking(clips.len()));
        let mut due = Vec::from_iter(learners.iter_mut().filter(|learner| learner.steps_done == behind));
        (due.par_chunks_mut(backend.stack), gradients, clips.par_chunks(backend.stack))
            .into_par_iter()
            .for_each(|(stack, gradient, clips)| {
                Learner::update(stack, backend, gradient, clips, optimizer.step(behind))
            });
    });
}
