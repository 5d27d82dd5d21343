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
    network::{Inputs, Network},
    ops::{AdamStep, Backend, to_vec},
    optimizer::Optimizer,
    parameters::Layout,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub learning_rate: f64,
    pub weightings: Vec<WeightingStep>,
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

/// A value for each GPU and weighting. The CPU counts as one GPU. GPUs hold copies that stay equal.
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
    pub(super) steps_done: usize,
    /// The next step's batch, loaded during the last.
    pub(super) loaded: Option<LoadedBatch>,
    pub(super) start: Start,
    /// Of the starting parameters.
    pub(super) start_checksum: u32,
    pub(super) notes: Vec<String>,
}

impl Trainer {
    /// One update of every weighting. After an error, nothing has changed.
    pub fn step(&mut self) -> Result<Step> {
        let step = self.steps_done;
        let loaded = self.loaded.take().map_or_else(|| self.load_next(), Ok)?;
        let next = self.sampler.at(step + 1, self.settings.batch_size);
        let (gradients, next) =
            rayon::join(|| self.gradients(&self.learners, loaded), || self.load(next, Images::Real));

        let weightings = self.measure(&gradients);
        for (learner, weighting) in self.learners().iter().zip(&weightings) {
            let (name, finite) =
                (&learner.weighting.name, weighting.loss.is_finite() && weighting.gradient_norm.is_finite());
            ensure!(
                finite,
                "{name}'s loss or gradient is not finite at step {}; lower optimizer_lr",
                step + 1
            );
        }
        let updates: Vec<_> =
            weightings.iter().map(|weighting| self.optimizer.step(step, weighting.gradient_norm)).collect();
        update(&self.backends, &mut self.learners, gradients, &updates);
        // A batch that failed to load is tried again, and reported, at its own step.
        (self.steps_done, self.loaded) = (step + 1, next.ok());
        Ok(Step { learning_rate: self.optimizer.learning_rate(step), weightings })
    }

    /// Each learner's gradient for the whole batch.
    pub(super) fn gradients(
        &self,
        learners: &[Vec<Learner>],
        LoadedBatch { batch, shares }: LoadedBatch,
    ) -> ByGpu<Gradient> {
        let gpus = self.networks.iter().zip(learners).zip(shares);
        let mut gradients =
            Backend::run_each(&self.backends, gpus, |backend, ((network, learners), share)| {
                let mut sums: Vec<_> = learners.iter().map(|_| Gradient::default()).collect();
                for (samples, inputs) in share {
                    let (conditioning, rows) =
                        (network.observe(backend, inputs), &batch.rows[samples.clone()]);
                    let targets = self.examples.targets(backend, &batch, samples);
                    let weightings = (&mut sums, learners)
                        .into_par_iter()
                        .with_min_len(self.settings.weightings_per_job());
                    weightings.for_each(|(sum, learner)| {
                        sum.add(learner.gradient(backend, &self.layout, &conditioning, &targets, rows))
                    });
                }
                sums
            });
        let parts = gradients
            .iter_mut()
            .map(|weightings| weightings.iter_mut().flat_map(|weighting| &mut weighting.parts).collect());
        Backend::sum_across(&self.backends, parts.collect());
        gradients
    }

    pub(super) fn measure(&self, gradients: &ByGpu<Gradient>) -> Vec<WeightingStep> {
        let backend = &self.backends[0];
        let measure = |(weighting, gradient): (usize, &Gradient)| WeightingStep {
            loss: gradients.iter().map(|weightings| weightings[weighting].loss).sum(),
            gradient_norm: gradient.norm(backend),
        };
        backend.run(|| gradients[0].par_iter().enumerate().map(measure).collect())
    }

    /// Shares a batch evenly among the GPUs, and reads its observations.
    pub(super) fn load(&self, batch: Batch, images: Images) -> Result<LoadedBatch> {
        let (samples, gpus, micro) = (batch.rows.len(), self.backends.len(), self.settings.micro_batch_size);
        let share = |gpu: usize| {
            let (start, end) = (gpu * samples / gpus, (gpu + 1) * samples / gpus);
            let parts = (start..end).step_by(micro).map(|first| first..end.min(first + micro));
            parts
                .map(|part| {
                    Ok((part.clone(), self.inputs(&batch.rows[part.clone()], &batch.seeds[part], images)?))
                })
                .collect()
        };
        Ok(LoadedBatch { shares: (0..gpus).map(share).collect::<Result<_>>()?, batch })
    }

    pub(super) fn inputs(&self, rows: &[usize], seeds: &[u64], images: Images) -> Result<Inputs> {
        self.networks[0].lay_out(&self.examples.observations(rows, seeds, images)?)
    }

    fn load_next(&mut self) -> Result<LoadedBatch> {
        let batch = self.next_batch();
        self.load(batch, Images::Real)
    }

    /// The first GPU's copy of each weighting.
    pub(super) fn learners(&self) -> &[Learner] {
        &self.learners[0]
    }

    /// Copies of the first weightings that share their tensors.
    pub(super) fn first_learners(&self, count: usize) -> ByGpu<Learner> {
        self.learners.iter().map(|weightings| weightings[..count].to_vec()).collect()
    }

    /// What the next step will learn from.
    pub fn next_batch(&mut self) -> Batch {
        self.sampler.at(self.steps_done, self.settings.batch_size)
    }

    /// The gradient that the next step will give the first weighting, by tensor name.
    pub fn next_gradient(&mut self) -> Result<Vec<(String, Vec<f32>)>> {
        let loaded = self.load_next()?;
        let parts = self.gradients(&self.first_learners(1), loaded).remove(0).remove(0).parts;
        let named = self.layout.parameters.iter().zip(parts);
        Ok(named.filter_map(|(parameter, part)| Some((parameter.name.clone(), to_vec(&part?)))).collect())
    }

    pub fn steps(&self) -> usize {
        self.settings.steps
    }

    pub fn steps_done(&self) -> usize {
        self.steps_done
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

/// With one of `steps` for each weighting.
pub fn update(
    backends: &[Backend],
    learners: &mut ByGpu<Learner>,
    gradients: ByGpu<Gradient>,
    steps: &[AdamStep],
) {
    Backend::run_each(backends, learners.iter_mut().zip(gradients), |backend, (learners, gradients)| {
        let weightings = (learners, gradients, steps).into_par_iter();
        weightings.for_each(|(learner, gradient, step)| learner.update(backend, gradient, *step));
    });
}
