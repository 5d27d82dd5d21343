//! What a run will take, known before its first step.

use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use super::{
    examples::Images,
    trainer::{Trainer, update},
};

/// What the trial's pass may hold on a CPU. That bounds its time too.
const TRIAL_BYTES: usize = 1 << 28;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    /// For all the weightings that have steps to make.
    pub seconds_per_step: f64,
    /// With GPUs, of each.
    pub memory_bytes: u64,
    /// The exports, and the checkpoint twice over, as it is while being replaced.
    pub disk_bytes: u64,
    /// Of one exported policy.
    pub policy_bytes: u64,
}

impl Trainer {
    /// The time comes from a short trial, which changes nothing. The trial needs up to
    /// [`Trainer::memory_bytes`], so see first that there is that much.
    pub fn estimate(&self) -> Result<Estimate> {
        let export = self.layout.file_bytes(&self.learners()[0].parameters())?;
        let start = if self.start.init.is_some() { export } else { 0 };
        let disk_bytes = (start + self.learners().len() * (export + 2 * 3 * self.parameter_bytes())) as u64;
        let (seconds_per_step, memory_bytes) = (self.time_a_step()?, self.memory_bytes());
        Ok(Estimate { seconds_per_step, memory_bytes, disk_bytes, policy_bytes: export as u64 })
    }

    /// With GPUs, of each. Files that are mapped into memory do not count.
    pub fn memory_bytes(&self) -> u64 {
        let (weightings, settings, backend) = (self.learners().len(), &self.settings, &self.backends[0]);
        let (parameters, sizes) = (self.parameter_bytes(), self.networks[0].sizes());
        let frozen = self.layout.frozen * backend.bytes_per_frozen_weight(sizes.backward_through_frozen);
        let passes = if settings.side_by_side { weightings } else { 1 };
        let accumulates = settings.micro_batch_size * self.backends.len() < settings.batch_size;
        let pass =
            settings.micro_batch_size * self.bytes_per_sample() + usize::from(accumulates) * parameters;
        // This step's features and noise, and the next's.
        let per_sample = 2 * 4 * (sizes.features + self.examples.chunk_len());
        let batches = if backend.is_gpu() { 0 } else { settings.batch_size * per_sample };
        // A weighting has its parameters, their gradient and two moments.
        (frozen + weightings * 4 * parameters + passes * pass + batches) as u64
    }

    fn parameter_bytes(&self) -> usize {
        4 * self.layout.parameters.iter().map(|it| it.shape.iter().product::<usize>()).sum::<usize>()
    }

    fn bytes_per_sample(&self) -> usize {
        self.backends[0].bytes_per_activation() * self.networks[0].sizes().floats_per_sample
    }

    fn time_a_step(&self) -> Result<f64> {
        let settings = &self.settings;
        let weightings = self.learners().iter().filter(|it| it.steps_done < settings.steps).count().max(1);
        // A GPU's time does not grow in step with its batch, so it gets a whole micro-batch.
        let most = if self.backends[0].is_gpu() { usize::MAX } else { TRIAL_BYTES / self.bytes_per_sample() };
        let samples = most.clamp(1, settings.micro_batch_size) * self.backends.len();
        // Augmented images go through the vision model at every step, which is then part of its time.
        if self.examples.is_augmented() {
            self.examples.normalizer()?;
        }
        let (batch, began) = (self.sampler.clone().at(0, samples), Instant::now());
        let batch =
            self.load(batch, if self.examples.is_augmented() { Images::Real } else { Images::Blank })?;
        let loading = if self.examples.is_augmented() { began.elapsed().as_secs_f64() } else { 0. };
        let tried = if settings.side_by_side { weightings } else { 1 };
        let (mut learners, more) = (self.copies(&vec![0; tried]), weightings as f64 / tried as f64);
        let mut fastest = f64::INFINITY;
        // The first rounds also pack weights, compile kernels and take fresh memory from the system.
        let (mut rounds, began) = (0, Instant::now());
        while rounds < 3 || began.elapsed().as_secs_f64() < 0.1 {
            let mut clock = Instant::now();
            let mut lap = || {
                self.wait()?;
                anyhow::Ok(std::mem::replace(&mut clock, Instant::now()).elapsed().as_secs_f64())
            };
            self.gradients(&self.copies(&[]), batch.clone());
            let shared = lap()?;
            let gradients = self.gradients(&learners, batch.clone());
            let own = (lap()? - shared).max(0.);
            let measured = self.measure(&gradients, tried);
            update(&self.backends, &mut learners, gradients, &measured, &self.optimizer);
            let passes = (loading + shared + own * more) * settings.batch_size as f64 / samples as f64;
            fastest = fastest.min(passes + lap()? * more);
            rounds += 1;
        }
        Ok(fastest)
    }
}
