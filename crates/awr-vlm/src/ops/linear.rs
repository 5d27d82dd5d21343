//! Linear layers, with their activation and the residual sum.

use anyhow::Result;
use awr_kernels::{Activation, Epilogue, Matrix, Packed, Precision};
use candle_core::{DType, Tensor};

use super::host::{read, rows};
use crate::{
    backend::{Backend, matmul},
    weights::Weights,
};

pub(crate) struct Linear {
    weight: Weight,
    activation: Activation,
}

enum Weight {
    Packed { weight: Packed, bias: Option<Vec<f32>> },
    Plain { weight: Plain, bias: Option<Tensor> },
    PlainGated { gate: Plain, up: Plain },
}

/// [out, in].
enum Plain {
    Float(Tensor),
    /// Each row is `(byte - 128) * scale`.
    Bytes {
        bytes: Tensor,
        scales: Tensor,
    },
}

impl Plain {
    fn new(weight: &Tensor, backend: &Backend) -> Result<Self> {
        if backend.precision != Precision::Int8 {
            return Ok(Self::Float(backend.place(weight)?));
        }
        let weight = weight.to_device(&backend.device)?;
        let scales = (weight.abs()?.max_keepdim(1)?.maximum(1e-20)? / 127.)?;
        let bytes = (weight.broadcast_div(&scales)?.round()? + 128.)?.to_dtype(DType::U8)?;
        Ok(Self::Bytes { bytes, scales: backend.place(&scales.t()?.contiguous()?)? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.contiguous()?;
        Ok(match self {
            Self::Float(weight) => matmul(&x, &weight.t()?)?,
            Self::Bytes { bytes, scales } => {
                matmul(&x, &(bytes.to_dtype(x.dtype())? - 128.)?.t()?)?.broadcast_mul(scales)?
            }
        })
    }
}

/// Lends a kernel the transpose of an [out, in] weight.
fn transposed<R>(weight: &Tensor, kernel: impl FnOnce(Matrix) -> Result<R>) -> Result<R> {
    let (outputs, inputs) = weight.dims2()?;
    read(weight, |values| kernel(Matrix::new(values, outputs, inputs).t()))
}

impl Linear {
    /// `weight` is [out, in]. Both tensors are `f32` on the CPU.
    pub fn new(weight: &Tensor, bias: Option<&Tensor>, backend: &Backend) -> Result<Self> {
        let weight = if backend.is_fused() {
            let weight = transposed(weight, |weight| Ok(Packed::new(weight, backend.precision)))?;
            Weight::Packed { weight, bias: bias.map(Tensor::to_vec1).transpose()? }
        } else {
            let bias = bias.map(|bias| backend.place(bias)).transpose()?;
            Weight::Plain { weight: Plain::new(weight, backend)?, bias }
        };
        Ok(Self { weight, activation: Activation::Identity })
    }

    /// `silu(x gate') * (x up')`.
    pub fn gated(gate: &Tensor, up: &Tensor, backend: &Backend) -> Result<Self> {
        let weight = if backend.is_fused() {
            let pack = |gate: Matrix| transposed(up, |up| Ok(Packed::gated(gate, up, backend.precision)));
            Weight::Packed { weight: transposed(gate, pack)?, bias: None }
        } else {
            Weight::PlainGated { gate: Plain::new(gate, backend)?, up: Plain::new(up, backend)? }
        };
        Ok(Self { weight, activation: Activation::Silu })
    }

    /// The named layers, given with their output widths, as one whose outputs lie side by side.
    pub fn load(weights: &Weights, inputs: usize, layers: &[(&str, usize)]) -> Result<Self> {
        let (mut matrices, mut biases) = (vec![], vec![]);
        let biased = weights.at(layers[0].0).has("bias");
        for &(name, outputs) in layers {
            matrices.push(weights.at(name).get("weight", &[outputs, inputs])?);
            if biased {
                biases.push(weights.at(name).get("bias", &[outputs])?);
            }
        }
        let bias = biased.then(|| Tensor::cat(&biases, 0)).transpose()?;
        Self::new(&Tensor::cat(&matrices, 0)?, bias.as_ref(), &weights.backend)
    }

    /// A convolution over whole patches, of shape [out, 3, ...], as a layer on patches with their channels last.
    pub fn patch_embedding(weights: &Weights, shape: &[usize]) -> Result<Self> {
        let channels_last =
            weights.get("weight", shape)?.flatten_from(2)?.transpose(1, 2)?.flatten_from(1)?;
        let bias = weights.get("bias", &shape[..1])?;
        Self::new(&channels_last, Some(&bias), &weights.backend)
    }

    pub fn then(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, None)
    }

    /// `residual + forward(x)`.
    pub fn add_to(&self, residual: &Tensor, x: &Tensor) -> Result<Tensor> {
        self.apply(x, Some(residual))
    }

    fn apply(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let activate = |y: Tensor| match self.activation {
            Activation::Identity => Ok(y),
            Activation::GeluTanh => y.gelu(),
            Activation::GeluErf => y.gelu_erf(),
            Activation::Silu => y.silu(),
        };
        let y = match &self.weight {
            Weight::Packed { weight, bias } => {
                let (tokens, width) = x.dims2()?;
                let fused = |residual: Option<&[f32]>| {
                    let epilogue = Epilogue { bias: bias.as_deref(), activation: self.activation, residual };
                    read(x, |x| {
                        rows(
                            awr_kernels::matmul(Matrix::new(x, tokens, width), weight, epilogue),
                            weight.cols(),
                        )
                    })
                };
                return match residual {
                    Some(residual) => read(residual, |residual| fused(Some(residual))),
                    None => fused(None),
                };
            }
            Weight::Plain { weight, bias: None } => activate(weight.forward(x)?)?,
            Weight::Plain { weight, bias: Some(bias) } => activate(weight.forward(x)?.broadcast_add(bias)?)?,
            Weight::PlainGated { gate, up } => (activate(gate.forward(x)?)? * up.forward(x)?)?,
        };
        Ok(match residual {
            Some(residual) => (residual + y)?,
            None => y,
        })
    }
}

pub(crate) struct Mlp {
    pub up: Linear,
    pub down: Linear,
}

impl Mlp {
    /// `names` are the gate's, the up projection's and the down projection's.
    pub fn gated(weights: &Weights, names: [&str; 3], [inputs, inner, outputs]: [usize; 3]) -> Result<Self> {
        let half = |name| weights.at(name).get("weight", &[inner, inputs]);
        Ok(Self {
            up: Linear::gated(&half(names[0])?, &half(names[1])?, &weights.backend)?,
            down: Linear::load(weights, inner, &[(names[2], outputs)])?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down.forward(&self.up.forward(x)?)
    }

    pub fn add_to(&self, residual: &Tensor, x: &Tensor) -> Result<Tensor> {
        self.down.add_to(residual, &self.up.forward(x)?)
    }
}
