//! Linear layers and norms, frozen or trained, under their checkpoint names.

use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Tensor;

use crate::{
    ops::{FrozenMatrix, Matrix, Norm},
    parameters::{Adapter, Builder, ForwardContext, Init, Slot},
};

/// How the weights of a stack of layers are treated.
#[derive(Clone, Copy)]
pub enum Tuning {
    Frozen,
    Lora {
        rank: usize,
        scale: f32,
    },
    /// Fresh matrices start from this.
    Full(Init),
}

enum Weight {
    Frozen(Arc<FrozenMatrix>, Option<Adapter>),
    Trained(Slot),
}

pub struct Linear {
    weight: Weight,
    bias: Option<Slot>,
    /// Joint values pass through the layer, and `bf16` would round them to a degree or so.
    exact: bool,
}

impl Linear {
    /// With no bias. `shape` is inputs, outputs.
    pub fn new(builder: &mut Builder, name: &str, shape: [usize; 2], tuning: Tuning) -> Result<Self> {
        let ([inputs, outputs], weight) = (shape, format!("{name}.weight"));
        let weight = match if builder.trains() { tuning } else { Tuning::Frozen } {
            Tuning::Full(init) => Weight::Trained(builder.parameter(&weight, &[outputs, inputs], init)?),
            Tuning::Frozen => Weight::Frozen(builder.frozen_matrix(&weight, inputs, outputs)?, None),
            Tuning::Lora { rank, scale } => {
                let frozen = builder.frozen_matrix(&weight, inputs, outputs)?;
                Weight::Frozen(frozen, Some(builder.adapter(name, shape, rank, scale)))
            }
        };
        Ok(Self { weight, bias: None, exact: false })
    }

    /// Trained, and started as PyTorch starts it.
    pub fn biased(builder: &mut Builder, name: &str, shape: [usize; 2]) -> Result<Self> {
        let init = Init::FanIn(shape[0]);
        let unbiased = Self::new(builder, name, shape, Tuning::Full(init))?;
        Ok(Self { bias: Some(builder.parameter(&format!("{name}.bias"), &shape[1..], init)?), ..unbiased })
    }

    /// Runs in `f32` whatever the precision.
    pub fn exact(self) -> Self {
        Self { exact: true, ..self }
    }

    pub fn forward(&self, ctx: &ForwardContext, x: &Tensor<2>) -> Tensor<2> {
        self.onto(ctx, x, None)
    }

    /// The layer's output, added to `residual`.
    pub fn onto(&self, ctx: &ForwardContext, x: &Tensor<2>, residual: Option<&Tensor<2>>) -> Tensor<2> {
        let backend = if self.exact { ctx.backend.exact() } else { ctx.backend.clone() };
        let trained = |slot| Matrix::Trained(&ctx[slot]);
        let bias = self.bias.map(|bias| &ctx[bias]);
        match &self.weight {
            Weight::Trained(weight) => backend.linear(x, trained(*weight), bias, residual),
            Weight::Frozen(weight, adapter) => {
                let y = backend.linear(x, Matrix::Frozen(weight), bias, residual);
                let Some(Adapter { a, b, scale }) = *adapter else { return y };
                backend.linear(
                    &(backend.linear(x, trained(a), None, None) * scale),
                    trained(b),
                    None,
                    Some(&y),
                )
            }
        }
    }
}

enum Gain {
    Frozen(Box<Tensor<2>>),
    Trained(Slot),
}

pub struct NormLayer {
    gain: Gain,
    bias: Option<Slot>,
    norm: Norm,
}

impl NormLayer {
    pub fn rms(builder: &mut Builder, name: &str, width: usize, norm: Norm, tuning: Tuning) -> Result<Self> {
        let name = format!("{name}.weight");
        let gain = match tuning {
            Tuning::Full(_) => {
                Gain::Trained(builder.parameter(&name, &[width], Init::Constant(1. - norm.offset))?)
            }
            _ => Gain::Frozen(builder.frozen_vector(&name, width)?.into()),
        };
        Ok(Self { gain, bias: None, norm })
    }

    pub fn layer(builder: &mut Builder, name: &str, width: usize) -> Result<Self> {
        let gain = builder.parameter(&format!("{name}.weight"), &[width], Init::Constant(1.))?;
        let bias = builder.parameter(&format!("{name}.bias"), &[width], Init::Constant(0.))?;
        Ok(Self { gain: Gain::Trained(gain), bias: Some(bias), norm: Norm { eps: 1e-5, offset: 0. } })
    }

    pub fn forward(&self, ctx: &ForwardContext, x: &Tensor<2>) -> Tensor<2> {
        let gain = match &self.gain {
            Gain::Frozen(gain) => gain,
            Gain::Trained(slot) => &ctx[*slot],
        };
        ctx.backend.norm(x, gain, self.bias.map(|bias| &ctx[bias]), self.norm)
    }
}
