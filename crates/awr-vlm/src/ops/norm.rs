//! Layer and RMS normalisation.

use anyhow::Result;
use candle_core::Tensor;

use super::host::{read, rows};
use crate::weights::Weights;

pub(crate) struct Norm {
    pub(super) weight: Tensor,
    bias: Option<Tensor>,
    pub(super) eps: f32,
    fused: bool,
}

impl Norm {
    pub fn rms(weights: &Weights, width: usize, eps: f32) -> Result<Self> {
        let weight = weights.backend.place(&weights.get("weight", &[width])?)?;
        Ok(Self { weight, bias: None, eps, fused: weights.backend.is_fused() })
    }

    pub fn layer(weights: &Weights, width: usize, eps: f32) -> Result<Self> {
        let bias = Some(weights.backend.place(&weights.get("bias", &[width])?)?);
        Ok(Self { bias, ..Self::rms(weights, width, eps)? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if !self.fused {
            return Ok(match &self.bias {
                Some(bias) => candle_nn::ops::layer_norm(&x.contiguous()?, &self.weight, bias, self.eps)?,
                None => candle_nn::ops::rms_norm(&x.contiguous()?, &self.weight, self.eps)?,
            });
        }
        let weight = self.weight.to_vec1()?;
        let normed = read(x, |x| match &self.bias {
            Some(bias) => Ok(awr_kernels::layer_norm(x, &weight, &bias.to_vec1()?, self.eps)),
            None => Ok(awr_kernels::rms_norm(x, &weight, self.eps)),
        })?;
        rows(normed, weight.len())
    }
}
