//! What every policy's network does: map an observation, a noisy action chunk and a flow time to a velocity.

use anyhow::Result;
use awr_core::Array2;
use burn::tensor::Tensor;

use crate::{ops::Backend, parameters::ForwardContext};

/// A batch of observations in the network's units, a row each. What a policy does not use has width 0.
#[derive(Default)]
pub struct Observations {
    pub state: Array2,
    pub environment: Array2,
    pub features: Array2,
    pub tasks: Vec<Vec<u32>>,
    /// In training, what each sample's noise and dropout are drawn from.
    pub seeds: Vec<u64>,
    /// In training, whether each camera moves with the arm.
    pub on_arm: Vec<bool>,
}

/// Observations as a network lays them out, ready to be sent to its device.
#[derive(Clone, Default)]
pub struct Inputs {
    /// Each sample's tokens, end to end.
    pub tokens: Array2,
    pub lengths: Vec<usize>,
    pub state: Array2,
    /// Whatever the network has drawn from the seeds, and has yet to apply.
    pub perturbations: Array2,
}

/// `v(x_t, t)` for a batch: chunks are [samples, steps x action width], with one time per sample. With several
/// noise draws, all the samples come once for each; and all that once for each weighting of a stack.
pub type Velocity<'a> = Box<dyn Fn(Tensor<2>, &[f32]) -> Tensor<2> + 'a>;

/// Gives a weighting's velocity field. It holds the work that no weighting's parameters affect.
pub type Conditioning<'a> = Box<dyn Fn(ForwardContext) -> Velocity<'a> + Send + Sync + 'a>;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// The image features of one frame.
    pub features: usize,
    /// With padding.
    pub action_width: usize,
    /// About how many values a training pass holds for each sample.
    pub floats_per_sample: usize,
    pub backward_through_frozen: bool,
}

pub trait Network: Send + Sync {
    fn sizes(&self) -> Sizes;

    /// This needs no device, so it can be done while the last batch is still in training.
    fn lay_out(&self, observations: Observations) -> Result<Inputs>;

    fn observe(&self, backend: &Backend, inputs: Inputs) -> Conditioning<'_>;
}
