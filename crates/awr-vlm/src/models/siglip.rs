//! A SigLIP tower, and the projection of its patches into a language model's tokens.

use anyhow::Result;
use awr_kernels::Activation;
use candle_core::{Device, Tensor};
use serde::Deserialize;

use crate::{
    Compute, Pixels, Role,
    checkpoint::Weights,
    encoder::{EncoderConfig, EncoderLayer, EncoderNames},
    ops::{Linear, Mask, Norm, values},
    pixels::{patches, windows},
};

/// SmolVLM2's published files leave out what equals transformers' defaults.
#[derive(Deserialize)]
#[serde(default)]
pub struct SiglipConfig {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub image_size: usize,
    pub patch_size: usize,
    pub layer_norm_eps: f32,
}

impl Default for SiglipConfig {
    fn default() -> Self {
        Self {
            hidden_size: 1152,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 16,
            image_size: 224,
            patch_size: 32,
            layer_norm_eps: 1e-6,
        }
    }
}

const NAMES: EncoderNames = EncoderNames {
    norms: ["layer_norm1", "layer_norm2"],
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    out: "self_attn.out_proj",
    mlp: ["mlp.fc1", "mlp.fc2"],
    layer_scales: None,
};

impl SiglipConfig {
    pub(crate) fn encoder(&self) -> EncoderConfig {
        EncoderConfig {
            layers: self.num_hidden_layers,
            width: self.hidden_size,
            inner: self.intermediate_size,
            heads: self.num_attention_heads,
            eps: self.layer_norm_eps,
            activation: Activation::GeluTanh,
            names: NAMES,
        }
    }
}

/// How a model holds the tower, and makes tokens of its patches.
pub(crate) struct Mount {
    pub tower: &'static str,
    pub projection: &'static str,
    /// A square of patches this wide becomes one token.
    pub window: usize,
    pub token_width: usize,
}

pub(crate) struct Siglip {
    patch_embedding: Linear,
    /// [cells, width].
    position_embedding: Tensor,
    layers: Vec<EncoderLayer>,
    post_layernorm: Norm,
    projection: Linear,
    cells: Vec<(usize, usize)>,
    patch: usize,
    pub side: usize,
    /// Tokens per image, and values per token.
    pub shape: [usize; 2],
    compute: Compute,
}

impl Siglip {
    pub fn new(root: &Weights, config: &SiglipConfig, mount: Mount, side: usize) -> Result<Self> {
        let (width, patch, window) = (config.hidden_size, config.patch_size, mount.window);
        let (weights, compute) = (root.at(mount.tower), &root.compute);
        let (grid, trained_grid) = (side / patch, config.image_size / patch);
        let cells = windows(grid, window);
        // A smaller image uses the embeddings of the cells that its own cells start in.
        let nearest = |i: usize| match grid == trained_grid {
            true => i as u32,
            false => (i as f32 * (1. / grid as f32) * trained_grid as f32) as u32,
        };
        let used = cells.iter().map(|&(row, column)| nearest(row) * trained_grid as u32 + nearest(column));
        let positions = weights.get("embeddings.position_embedding.weight", &[trained_grid.pow(2), width])?;
        let ends = root.in_role(Role::TowerEnds);
        Ok(Self {
            patch_embedding: Linear::patch_embedding(
                &ends.at(mount.tower).at("embeddings.patch_embedding"),
                &[width, 3, patch, patch],
            )?,
            position_embedding: compute
                .place(&positions.index_select(&Tensor::from_iter(used, &Device::Cpu)?, 0)?)?,
            layers: config.encoder().load(&weights.at("encoder.layers"))?,
            post_layernorm: Norm::layer(&weights.at("post_layernorm"), width, config.layer_norm_eps)?,
            projection: Linear::load(
                &ends,
                width * window * window,
                &[(mount.projection, mount.token_width)],
            )?,
            cells,
            patch,
            side,
            shape: [(grid / window).pow(2), mount.token_width],
            compute: compute.clone(),
        })
    }

    /// [images * tokens, width].
    fn forward(&self, images: &[Vec<&Pixels>]) -> Result<Tensor> {
        let patches = patches(images, &self.cells, self.patch, &self.compute)?;
        let mut x =
            self.patch_embedding.add_to(&self.position_embedding.repeat((images.len(), 1))?, &patches)?;
        let mask = Mask::images(images.len(), self.cells.len());
        for layer in &self.layers {
            x = layer.forward(&x, None, &mask)?;
        }
        // The cells are in window order, which makes a pixel shuffle a reshape.
        let merged = self.post_layernorm.forward(&x)?.reshape((images.len() * self.shape[0], ()))?;
        self.projection.forward(&merged)
    }

    /// Hands `read` the tokens and the number of each few images, and joins what it gives.
    pub fn encode<T>(
        &self,
        images: &[Vec<&Pixels>],
        read: impl Fn(Tensor, usize) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        self.compute.in_passes(images, self.cells.len(), |images| read(self.forward(images)?, images.len()))
    }

    pub fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        let images: Vec<_> = images.iter().map(|image| vec![image]).collect();
        self.encode(&images, |tokens, _| values(&tokens))
    }
}
