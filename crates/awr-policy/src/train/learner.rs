//! One weighting's parameters and optimiser state.

use std::sync::Arc;

use burn::tensor::Tensor;

use crate::{
    data::Weighting,
    flow::{self, Targets},
    network::Conditioning,
    ops::{AdamStep, Backend},
    parameters::{ForwardContext, Layout},
};

#[derive(Clone)]
pub struct Learner {
    pub weighting: Arc<Weighting>,
    pub steps_done: usize,
    pub parameters: Vec<Tensor<2>>,
    /// Adam's first and second moment of each parameter, once it has had a gradient.
    pub moments: Vec<Option<[Tensor<2>; 2]>>,
}

/// A loss and its gradient, summed over the passes of one batch.
#[derive(Default)]
pub struct Gradient {
    pub loss: f32,
    /// `None` for a parameter that is held or that the loss does not depend on.
    pub parts: Vec<Option<Tensor<2>>>,
}

impl Gradient {
    pub fn add(&mut self, other: Self) {
        self.loss += other.loss;
        self.parts.resize(other.parts.len(), None);
        for (sum, part) in self.parts.iter_mut().zip(other.parts) {
            *sum = sum.take().into_iter().chain(part).reduce(|sum, part| sum + part);
        }
    }

    pub fn norm(&self, backend: &Backend) -> f32 {
        backend.global_norm(self.parts.iter().flatten())
    }
}

impl Learner {
    pub fn new(weighting: Weighting, parameters: Vec<Tensor<2>>) -> Self {
        Self {
            weighting: Arc::new(weighting),
            steps_done: 0,
            moments: vec![None; parameters.len()],
            parameters,
        }
    }

    pub fn context(&self, backend: &Backend) -> ForwardContext {
        ForwardContext { backend: backend.clone(), parameters: self.parameters.as_slice().into() }
    }

    /// For the samples at `rows`.
    pub fn gradient(
        &self,
        backend: &Backend,
        layout: &Layout,
        conditioning: &Conditioning,
        targets: &Targets,
        rows: &[usize],
    ) -> Gradient {
        let tracked = self.parameters.iter().cloned().zip(&layout.parameters);
        let tracked =
            tracked.map(|(value, it)| if it.trained { value.autodiff().require_grad() } else { value });
        let ctx = ForwardContext { backend: backend.clone(), parameters: tracked.collect() };
        let weights =
            rows.iter().cycle().take(targets.times.len()).map(|&row| self.weighting.weights[row]).collect();
        let loss = flow::loss(backend, &conditioning(ctx.clone()), targets, weights);
        let mut gradients = loss.backward();
        let parts = ctx.parameters.iter().map(|value| value.grad_remove(&mut gradients)).collect();
        Gradient { loss: loss.into_scalar(), parts }
    }

    pub fn update(&mut self, backend: &Backend, gradient: Gradient, step: AdamStep) {
        // Each tensor is moved out and back, so that it has one owner and changes in place.
        let states = std::mem::take(&mut self.parameters).into_iter().zip(&mut self.moments);
        let updated = states.zip(gradient.parts).map(|((value, moments), part)| {
            let Some(part) = part else { return value };
            let [first, second] = moments.take().unwrap_or_else(|| [value.zeros_like(), value.zeros_like()]);
            let [value, first, second] = backend.adamw([value, first, second], part, step);
            *moments = Some([first, second]);
            value
        });
        self.parameters = updated.collect();
        self.steps_done += 1;
    }
}
