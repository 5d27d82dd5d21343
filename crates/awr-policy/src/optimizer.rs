//! AdamW with gradient clipping, warm-up and cosine decay, as LeRobot has them.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::ops::AdamStep;

/// Every policy has these settings, under LeRobot's names.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Optimizer {
    pub optimizer_lr: f64,
    pub optimizer_betas: [f64; 2],
    pub optimizer_eps: f64,
    pub optimizer_weight_decay: f64,
    pub optimizer_grad_clip_norm: f64,
    pub scheduler_warmup_steps: usize,
    pub scheduler_decay_steps: usize,
    pub scheduler_decay_lr: f64,
}

impl Optimizer {
    /// SmolVLA's defaults, from which the other policies' differ a little.
    pub const DEFAULT: Self = Self {
        optimizer_lr: 1e-4,
        optimizer_betas: [0.9, 0.95],
        optimizer_eps: 1e-8,
        optimizer_weight_decay: 1e-10,
        optimizer_grad_clip_norm: 10.,
        scheduler_warmup_steps: 1000,
        scheduler_decay_steps: 30_000,
        scheduler_decay_lr: 2.5e-6,
    };

    pub fn check(&self) -> Result<()> {
        let Self { optimizer_lr: lr, optimizer_betas: betas, optimizer_eps: eps, .. } = *self;
        ensure!(lr > 0. && eps > 0., "optimizer_lr ({lr}) and optimizer_eps ({eps}) must be positive");
        ensure!(
            betas.iter().all(|it| (0. ..1.).contains(it)),
            "optimizer_betas are {betas:?}, not in [0, 1)"
        );
        ensure!(self.optimizer_weight_decay >= 0., "optimizer_weight_decay must not be negative");
        ensure!(self.scheduler_decay_lr >= 0., "scheduler_decay_lr must not be negative");
        ensure!(self.scheduler_decay_steps > 0, "scheduler_decay_steps must be positive");
        Ok(())
    }

    /// A schedule that is longer than the run shrinks to fit it.
    pub fn for_run_of(mut self, steps: usize) -> Self {
        if steps < self.scheduler_decay_steps {
            let share = steps as f64 / self.scheduler_decay_steps as f64;
            self.scheduler_warmup_steps = (self.scheduler_warmup_steps as f64 * share) as usize;
            self.scheduler_decay_steps = steps;
        }
        self
    }

    /// Steps count from 0.
    pub fn learning_rate(&self, step: usize) -> f64 {
        let (peak, last) = (self.optimizer_lr, self.scheduler_decay_lr);
        let (warmup, decay) = (self.scheduler_warmup_steps, self.scheduler_decay_steps);
        if step < warmup {
            return peak * (step + 1) as f64 / (warmup as f64 + 1.);
        }
        last + (peak - last) * 0.5 * (1. + (PI * step.min(decay) as f64 / decay as f64).cos())
    }

    /// What a gradient is multiplied by. A clipping norm of zero or less turns clipping off.
    pub fn clip(&self, gradient_norm: f32) -> f32 {
        let limit = self.optimizer_grad_clip_norm as f32;
        if limit > 0. { (limit / (gradient_norm + 1e-6)).min(1.) } else { 1. }
    }

    pub fn step(&self, step: usize) -> AdamStep {
        let rate = self.learning_rate(step);
        let [first, second] = self.optimizer_betas.map(|beta| 1. - beta.powf((step + 1) as f64));
        AdamStep {
            betas: self.optimizer_betas.map(|beta| beta as f32),
            rates: self.optimizer_betas.map(|beta| (1. - beta) as f32),
            eps: self.optimizer_eps as f32,
            keep: (1. - rate * self.optimizer_weight_decay) as f32,
            size: (rate / first) as f32,
            root_correction: second.sqrt().recip() as f32,
        }
    }
}
