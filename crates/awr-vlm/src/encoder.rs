//! Image encoders. Each is a stack of the same vision transformer layer, under its own tensor names.

use anyhow::{Result, ensure};
use awr_data::Image;
use awr_kernels::{Activation, Heads};
use candle_core::Tensor;

use crate::{
    ops::{Attention, Linear, Mask, Mlp, Norm, Rotary},
    pixels::Pixels,
    weights::Weights,
};

/// A frozen network from one image to a fixed number of tokens.
pub trait ImageEncoder: Send + Sync {
    /// Tokens per image, and values per token.
    fn shape(&self) -> [usize; 2];

    /// Resizes and normalises a camera frame as this network expects.
    fn prepare(&self, image: &Image) -> Pixels;

    /// [images, tokens, width].
    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>>;
}

pub(crate) struct EncoderNames {
    pub norms: [&'static str; 2],
    /// Three layers, or one that holds all three.
    pub qkv: &'static [&'static str],
    pub out: &'static str,
    pub mlp: [&'static str; 2],
    /// Vectors that scale what the attention and the MLP add.
    pub layer_scales: Option<[&'static str; 2]>,
}

pub(crate) struct EncoderConfig {
    pub layers: usize,
    pub width: usize,
    pub inner: usize,
    pub heads: usize,
    pub eps: f32,
    pub activation: Activation,
    pub names: EncoderNames,
}

pub(crate) struct EncoderLayer {
    norms: [Norm; 2],
    qkv: Linear,
    attention: Attention,
    out: Linear,
    mlp: Mlp,
}

impl EncoderConfig {
    pub fn parameters(&self) -> usize {
        self.layers * self.width * (4 * self.width + 2 * self.inner)
    }

    /// `weights` holds the layers by number.
    pub fn load(&self, weights: &Weights) -> Result<Vec<EncoderLayer>> {
        let (width, heads) = (self.width, self.heads);
        ensure!(heads > 0 && width.is_multiple_of(heads), "config.json: {heads} heads do not divide {width}");
        (0..self.layers).map(|i| self.load_layer(&weights.at(i))).collect()
    }

    fn load_layer(&self, weights: &Weights) -> Result<EncoderLayer> {
        let Self { width, inner, heads, eps, ref names, .. } = *self;
        // A layer scale is folded into the layer before it.
        let output = |name: &str, inputs: usize, scale: usize| {
            let Some(scales) = names.layer_scales else {
                return Linear::load(weights, inputs, &[(name, width)]);
            };
            let scale = weights.get(scales[scale], &[width])?;
            let weight =
                weights.at(name).get("weight", &[width, inputs])?.broadcast_mul(&scale.unsqueeze(1)?)?;
            Linear::new(&weight, Some(&(weights.at(name).get("bias", &[width])? * scale)?), &weights.backend)
        };
        let norm = |i: usize| Norm::layer(&weights.at(names.norms[i]), width, eps);
        let qkv: Vec<_> = names.qkv.iter().map(|&name| (name, 3 * width / names.qkv.len())).collect();
        let heads = Heads { query: heads, key_value: heads, dim: width / heads };
        Ok(EncoderLayer {
            norms: [norm(0)?, norm(1)?],
            qkv: Linear::load(weights, width, &qkv)?,
            attention: Attention { heads, norms: None, backend: weights.backend.clone() },
            out: output(names.out, width, 0)?,
            mlp: Mlp {
                up: Linear::load(weights, width, &[(names.mlp[0], inner)])?.then(self.activation),
                down: output(names.mlp[1], inner, 1)?,
            },
        })
    }
}

impl EncoderLayer {
    pub fn forward(&self, x: &Tensor, rotary: Option<&Rotary>, mask: &Mask) -> Result<Tensor> {
        let qkv = self.qkv.forward(&self.norms[0].forward(x)?)?;
        let x = self.out.add_to(x, &self.attention.forward(qkv, rotary, mask, None)?)?;
        self.mlp.add_to(&x, &self.norms[1].forward(&x)?)
    }
}
