//! A SigLIP tower, and the projection of its patches into a language model's tokens.

use std::path::Path;

use anyhow::Result;
use awr_core::{
    Compute, Role,
    siglip::{self, SiglipConfig},
};
use awr_data::Image;
use awr_kernels::Activation;
use candle_core::{Device, Tensor};

use crate::{
    backend::Backend,
    encoder::{EncoderConfig, EncoderLayer, EncoderNames, ImageEncoder},
    ops::{Linear, Norm, to_host},
    patches::PatchEmbedding,
    pixels::Pixels,
    weights::Weights,
};

pub(crate) fn encoder(config: &SiglipConfig) -> EncoderConfig {
    EncoderConfig {
        layers: config.num_hidden_layers,
        width: config.hidden_size,
        inner: config.intermediate_size,
        heads: config.num_attention_heads,
        eps: config.layer_norm_eps,
        activation: Activation::GeluTanh,
        names: EncoderNames {
            norms: siglip::NORMS,
            qkv: &siglip::QKV,
            out: siglip::OUT,
            mlp: siglip::MLP,
            layer_scales: None,
        },
    }
}

/// How a model holds the tower, and makes tokens of its patches.
pub(crate) struct Mount<'a> {
    pub tower: &'a str,
    pub projection: &'a str,
    /// A square of patches this wide becomes one token.
    pub window: usize,
    pub token_width: usize,
    /// Of a camera frame's spare rows or columns, how many come before it.
    pub padding: fn(usize) -> usize,
}

pub struct SiglipTower {
    pub(crate) embeddings: PatchEmbedding,
    layers: Vec<EncoderLayer>,
    post_layernorm: Norm,
    projection: Linear,
    shape: [usize; 2],
    padding: fn(usize) -> usize,
}

impl SiglipTower {
    /// As pi0 sees a camera. `file` holds the tower's tensors under one prefix, and the projector's `weight`
    /// and `bias` under another.
    pub fn load_paligemma(
        file: &Path,
        [tower, projection]: [&str; 2],
        config: &SiglipConfig,
        token_width: usize,
        compute: Compute,
    ) -> Result<Self> {
        let weights = Weights::open(&[file], Backend::new(compute, Role::Pi0Tower)?)?;
        let mount = Mount { tower, projection, window: 1, token_width, padding: |spare| spare / 2 };
        Self::new(&weights, config, mount, config.image_size)
    }

    pub(crate) fn new(root: &Weights, config: &SiglipConfig, mount: Mount, side: usize) -> Result<Self> {
        let (width, patch, window) = (config.hidden_size, config.patch_size, mount.window);
        let weights = root.at(mount.tower);
        let (grid, trained_grid) = (side / patch, config.image_size / patch);
        // A smaller image uses the embeddings of the cells that its own cells start in.
        let nearest = |i: usize| match grid == trained_grid {
            true => i as u32,
            false => (i as f32 * (1. / grid as f32) * trained_grid as f32) as u32,
        };
        let used = (0..grid * grid).map(|i| nearest(i / grid) * trained_grid as u32 + nearest(i % grid));
        let positions = weights.get(siglip::POSITION_EMBEDDING, &[trained_grid.pow(2), width])?;
        let positions = positions.index_select(&Tensor::from_iter(used, &Device::Cpu)?, 0)?;
        let patch_embedding = weights.in_role(Role::SiglipPatchEmbedding).at(siglip::PATCH_EMBEDDING);
        let patch_embedding = Linear::patch_embedding(&patch_embedding, &[width, 3, patch, patch])?;
        Ok(Self {
            embeddings: PatchEmbedding::new(patch_embedding, &positions, patch, window, &root.backend)?,
            layers: encoder(config).load(&weights.at(siglip::LAYERS))?,
            post_layernorm: Norm::layer(&weights.at(siglip::POST_LAYERNORM), width, config.layer_norm_eps)?,
            projection: Linear::load(
                &root.in_role(Role::SiglipProjection),
                width * window * window,
                &[(mount.projection, mount.token_width)],
            )?,
            shape: [(grid / window).pow(2), mount.token_width],
            padding: mount.padding,
        })
    }

    /// [images * tokens, width].
    pub(crate) fn forward(&self, images: &[Vec<&Pixels>]) -> Result<Tensor> {
        let (mut x, mask) = self.embeddings.forward(images)?;
        for layer in &self.layers {
            x = layer.forward(&x, None, &mask)?;
        }
        // The cells are in window order, which makes a pixel shuffle a reshape.
        let merged = self.post_layernorm.forward(&x)?.reshape((images.len() * self.shape[0], ()))?;
        self.projection.forward(&merged)
    }
}

impl ImageEncoder for SiglipTower {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::fitted(image, self.embeddings.side, self.padding)
    }

    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        let images: Vec<_> = images.iter().map(|image| vec![image]).collect();
        self.embeddings.in_batches(&images, |images| to_host(&self.forward(images)?))
    }
}
