//! DINOv2, whose features are cheap enough to take from every few frames.

use anyhow::Result;
use awr_core::{Compute, Role};
use awr_data::Image;
use awr_kernels::Activation;
use candle_core::Tensor;
use serde::Deserialize;

use crate::{
    backend::Backend,
    encoder::{EncoderConfig, EncoderLayer, EncoderNames, ImageEncoder},
    ops::{Linear, Mask, to_host},
    patches::{PatchEmbedding, check_side, resample},
    pixels::{IMAGENET, Pixels},
    source::Source,
};

#[derive(Deserialize)]
struct Config {
    hidden_size: usize,
    mlp_ratio: usize,
    num_attention_heads: usize,
    image_size: usize,
    patch_size: usize,
    layer_norm_eps: f32,
}

const NAMES: EncoderNames = EncoderNames {
    norms: ["norm1", "norm2"],
    qkv: &["attention.attention.query", "attention.attention.key", "attention.attention.value"],
    out: "attention.output.dense",
    mlp: ["mlp.fc1", "mlp.fc2"],
    layer_scales: Some(["layer_scale1.lambda1", "layer_scale2.lambda1"]),
};

/// Gives the hidden states after some of its layers: for each, the class token, then the patches row by row.
pub struct Dinov2 {
    /// With its position embedding: [1, 1, width].
    cls_token: Tensor,
    patch_embeddings: PatchEmbedding,
    layers: Vec<EncoderLayer>,
    /// Counts of layers, ascending.
    taps: Vec<usize>,
    width: usize,
}

/// PyTorch's bicubic kernel.
fn cubic(distance: f32) -> f32 {
    const A: f32 = -0.75;
    match distance.abs() {
        x if x <= 1. => ((A + 2.) * x - (A + 3.)) * x * x + 1.,
        x => ((A * x - 5. * A) * x + 8. * A) * x - 4. * A,
    }
}

impl Dinov2 {
    pub fn load(source: Source, side: usize, taps: &[usize], compute: Compute) -> Result<Self> {
        let config: Config = source.config()?;
        let (width, patch, most) = (config.hidden_size, config.patch_size, config.image_size);
        check_side(side, patch, most)?;
        let backend = Backend::new(compute, Role::Dinov2)?;
        let weights = source.weights(backend.clone())?;
        let (embeddings, grid, trained) = (weights.at("embeddings"), side / patch, most / patch);
        let positions = embeddings.get("position_embeddings", &[1, 1 + trained * trained, width])?;
        let centres: Vec<_> =
            (0..grid).map(|i| (i as f32 + 0.5) * (trained as f32 / grid as f32) - 0.5).collect();
        let resized = resample(&positions.narrow(1, 1, trained * trained)?.squeeze(0)?, &centres, cubic)?;
        let projection = Linear::patch_embedding(
            &embeddings.at("patch_embeddings.projection"),
            &[width, 3, patch, patch],
        )?;
        let encoder = EncoderConfig {
            layers: taps.last().copied().unwrap_or(0),
            width,
            inner: width * config.mlp_ratio,
            heads: config.num_attention_heads,
            eps: config.layer_norm_eps,
            activation: Activation::GeluErf,
            names: NAMES,
        };
        Ok(Self {
            cls_token: backend
                .place(&(embeddings.get("cls_token", &[1, 1, width])? + positions.narrow(1, 0, 1)?)?)?,
            patch_embeddings: PatchEmbedding::new(projection, &resized, patch, 1, &backend)?,
            layers: encoder.load(&weights.at("encoder.layer"))?,
            taps: taps.to_vec(),
            width,
        })
    }
}

impl ImageEncoder for Dinov2 {
    fn shape(&self) -> [usize; 2] {
        [self.taps.len() * (1 + self.patch_embeddings.cells.len()), self.width]
    }

    fn prepare(&self, image: &Image) -> Pixels {
        let side = self.patch_embeddings.side;
        Pixels::normalised(&image.bilinear(side, side), IMAGENET)
    }

    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        let (tokens, width) = (1 + self.patch_embeddings.cells.len(), self.width);
        self.patch_embeddings.in_batches(images, |images| {
            let (count, groups) = (images.len(), images.iter().map(|image| vec![image]).collect::<Vec<_>>());
            let (x, _) = self.patch_embeddings.forward(&groups)?;
            let x = Tensor::cat(&[self.cls_token.repeat((count, 1, 1))?, x.reshape((count, (), width))?], 1)?;
            let (mut x, mask) = (x.reshape(((), width))?, Mask::images(count, tokens));
            let mut tapped = vec![];
            for (done, layer) in (1..).zip(&self.layers) {
                x = layer.forward(&x, None, &mask)?;
                if self.taps.contains(&done) {
                    tapped.push(x.reshape((count, ()))?);
                }
            }
            to_host(&Tensor::cat(&tapped, 1)?)
        })
    }
}
