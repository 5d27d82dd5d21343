//! A SigLIP tower, and the projection of its patches into a language model's tokens.

use anyhow::Result;
use awr_core::{
    Role,
    siglip::{self, SiglipConfig},
};
use awr_kernels::Activation;
use candle_core::{Device, Tensor};

use crate::{
    backend::Backend,
    encoder::{EncoderConfig, EncoderLayer, EncoderNames},
    ops::{Linear, Mask, Norm, to_host},
    pixels::{Pixels, patches, windows},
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
    backend: Backend,
}

impl Siglip {
    pub fn new(root: &Weights, config: &SiglipConfig, mount: Mount, side: usize) -> Result<Self> {
        let (width, patch, window) = (config.hidden_size, config.patch_size, mount.window);
        let (weights, backend) = (root.at(mount.tower), &root.backend);
        let (grid, trained_grid) = (side / patch, config.image_size / patch);
        let cells = windows(grid, window);
        // A smaller image uses the embeddings of the cells that its own cells start in.
        let nearest = |i: usize| match grid == trained_grid {
            true => i as u32,
            false => (i as f32 * (1. / grid as f32) * trained_grid as f32) as u32,
        };
        let used = cells.iter().map(|&(row, column)| nearest(row) * trained_grid as u32 + nearest(column));
        let positions = weights.get(siglip::POSITION_EMBEDDING, &[trained_grid.pow(2), width])?;
        Ok(Self {
            patch_embedding: Linear::patch_embedding(
                &weights.in_role(Role::SiglipPatchEmbedding).at(siglip::PATCH_EMBEDDING),
                &[width, 3, patch, patch],
            )?,
            position_embedding: backend
                .place(&positions.index_select(&Tensor::from_iter(used, &Device::Cpu)?, 0)?)?,
            layers: encoder(config).load(&weights.at(siglip::LAYERS))?,
            post_layernorm: Norm::layer(&weights.at(siglip::POST_LAYERNORM), width, config.layer_norm_eps)?,
            projection: Linear::load(
                &root.in_role(Role::SiglipProjection),
                width * window * window,
                &[(mount.projection, mount.token_width)],
            )?,
            cells,
            patch,
            side,
            shape: [(grid / window).pow(2), mount.token_width],
            backend: backend.clone(),
        })
    }

    /// [images * tokens, width].
    fn forward(&self, images: &[Vec<&Pixels>]) -> Result<Tensor> {
        let patches = patches(images, &self.cells, self.patch, &self.backend)?;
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
        self.backend.in_batches(images, self.cells.len(), |images| read(self.forward(images)?, images.len()))
    }

    pub fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        let images: Vec<_> = images.iter().map(|image| vec![image]).collect();
        self.encode(&images, |tokens, _| to_host(&tokens))
    }
}
