//! Each weighting's parameters and optimiser state.

use std::sync::Arc;

use burn::tensor::Tensor;

use crate::{
    data::Weighting,
    flow::{self, Targets},
    network::Conditioning,
    ops::{AdamStep, Backend},
    parameters::{ForwardContext, Layout},
};

/// Of one weighting, or of a stack of them.
#[derive(Clone, Default)]
pub struct State {
    pub parameters: Vec<Tensor<2>>,
    /// Adam's first and second moment of each parameter, once it has had a gradient.
    pub moments: Vec<Option<[Tensor<2>; 2]>>,
}

#[derive(Clone)]
pub struct Learner {
    pub weighting: Arc<Weighting>,
    pub steps_done: usize,
    /// Shared with the others that made its last step in the same stack.
    state: State,
    /// Its place in that stack, and the stack's size.
    place: (usize, usize),
}

/// A stack's losses and gradient, summed over the passes of one batch.
#[derive(Default)]
pub struct Gradient {
    pub loss: Option<Tensor<2>>,
    /// `None` for a parameter that is held or that the loss does not depend on.
    pub parts: Vec<Option<Tensor<2>>>,
}

impl Gradient {
    /// For the samples at `rows`.
    pub fn new(
        stack: &[Learner],
        backend: &Backend,
        layout: &Layout,
        conditioning: &Conditioning,
        targets: &Targets,
        rows: &[usize],
    ) -> Self {
        let tracked = State::of(stack).parameters.into_iter().zip(&layout.parameters);
        let tracked =
            tracked.map(|(value, it)| if it.trained { value.autodiff().require_grad() } else { value });
        let ctx = ForwardContext { backend: backend.clone(), parameters: tracked.collect() };
        let rows = rows.iter().cycle().take(targets.times.len() / stack.len());
        let weights =
            stack.iter().flat_map(|learner| rows.clone().map(|&row| learner.weighting.weights[row]));
        let loss = flow::loss(backend, &conditioning(ctx.clone()), targets, weights.collect());
        let mut gradients = loss.backward();
        let parts = ctx.parameters.iter().map(|value| value.grad_remove(&mut gradients)).collect();
        Self { loss: Some(loss.without_autodiff()), parts }
    }

    pub fn tensors(&mut self) -> impl Iterator<Item = &mut Option<Tensor<2>>> {
        self.parts.iter_mut().chain([&mut self.loss])
    }

    pub fn add(&mut self, mut other: Self) {
        self.parts.resize(other.parts.len(), None);
        for (sum, part) in self.tensors().zip(other.tensors()) {
            *sum = sum.take().into_iter().chain(part.take()).reduce(|sum, part| sum + part);
        }
    }

    /// A row for each weighting: its gradient's norm, and its loss.
    pub fn norm_and_loss(&self, backend: &Backend) -> Tensor<2> {
        let norm = backend.global_norm(self.parts.iter().flatten());
        Tensor::cat([norm].into_iter().chain(self.loss.clone()).collect(), 1)
    }
}

impl State {
    /// It copies nothing if these learners made their last step together.
    fn of(stack: &[Learner]) -> Self {
        if stack.iter().enumerate().all(|(i, learner)| learner.place == (i, stack.len())) {
            return stack[0].state.clone();
        }
        let states = Vec::from_iter(stack.iter().map(Learner::state));
        let parameter = |i: usize| Tensor::cat(states.iter().map(|it| it.parameters[i].clone()).collect(), 0);
        let moments = |i: usize| {
            let all: Vec<_> = states.iter().map(|it| it.moments[i].as_ref()).collect::<Option<_>>()?;
            Some([0, 1].map(|which| Tensor::cat(all.iter().map(|pair| pair[which].clone()).collect(), 0)))
        };
        let slots = 0..states[0].parameters.len();
        Self { parameters: slots.clone().map(parameter).collect(), moments: slots.map(moments).collect() }
    }
}

impl Learner {
    pub fn new(weighting: Weighting, parameters: Vec<Tensor<2>>) -> Self {
        let state = State { moments: vec![None; parameters.len()], parameters };
        Self { weighting: Arc::new(weighting), steps_done: 0, state, place: (0, 1) }
    }

    fn own(&self, stacked: &Tensor<2>) -> Tensor<2> {
        let ((place, stack), [rows, _]) = (self.place, stacked.dims());
        if stack == 1 {
            stacked.clone()
        } else {
            stacked.clone().narrow(0, place * rows / stack, rows / stack)
        }
    }

    pub fn parameters(&self) -> Vec<Tensor<2>> {
        self.state.parameters.iter().map(|stacked| self.own(stacked)).collect()
    }

    pub fn state(&self) -> State {
        let moments =
            self.state.moments.iter().map(|pair| Some(pair.as_ref()?.each_ref().map(|it| self.own(it))));
        State { parameters: self.parameters(), moments: moments.collect() }
    }

    pub fn set_state(&mut self, state: State) {
        (self.state, self.place) = (state, (0, 1));
    }

    pub fn context(&self, backend: &Backend) -> ForwardContext {
        ForwardContext { backend: backend.clone(), parameters: self.parameters().into() }
    }

    /// `clips` multiply each one's gradient.
    pub fn update(
        stack: &mut [&mut Self],
        backend: &Backend,
        gradient: Gradient,
        clips: &[f32],
        step: AdamStep,
    ) {
        // Each tensor is moved out and back, so that it has one owner and changes in place.
        let taken =
            |learner: &mut &mut Self| Self { state: std::mem::take(&mut learner.state), ..learner.clone() };
        let State { parameters, mut moments } = State::of(&Vec::from_iter(stack.iter_mut().map(taken)));
        let clips = backend.tensor(clips.into(), 1);
        let updated =
            parameters.into_iter().zip(&mut moments).zip(gradient.parts).map(|((value, moments), part)| {
                let Some(part) = part else { return value };
                let [first, second] =
                    moments.take().unwrap_or_else(|| [value.zeros_like(), value.zeros_like()]);
                let [value, first, second] = backend.adamw([value, first, second], part, &clips, step);
                *moments = Some([first, second]);
                value
            });
        let (state, size) = (State { parameters: updated.collect(), moments }, stack.len());
        for (place, learner) in stack.iter_mut().enumerate() {
            (learner.state, learner.place) = (state.clone(), (place, size));
            learner.steps_done += 1;
        }
    }
}
