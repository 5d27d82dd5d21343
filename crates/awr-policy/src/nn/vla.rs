//! What SmolVLA and pi0 have in common: the prefix of images and task, and the action expert.

use std::{
    collections::{BTreeMap, btree_map::Entry::Vacant},
    f64::consts::TAU,
};

use anyhow::{Context, Result, ensure};
use awr_core::{
    Array2,
    safetensors::LazyTensor,
    siglip::{self, SiglipConfig},
};
use burn::tensor::Tensor;

use super::{
    decoder::{Decoder, KvCache},
    layers::{Linear, NormLayer, Tuning},
};
use crate::{
    architecture::Widths,
    network::{Inputs, Observations, Velocity},
    ops::{Activation, Backend, Mask, Rows},
    parameters::{Builder, ForwardContext, Init},
};

/// The tower runs elsewhere, once per frame. Here its tensors are checked and passed on to the export.
pub fn keep_tower(builder: &mut Builder, name: &str, config: SiglipConfig) -> Result<()> {
    let SiglipConfig { hidden_size: width, intermediate_size: mlp_width, patch_size: patch, .. } = config;
    let patches = (config.image_size / patch).pow(2);
    builder.keep(&format!("{name}.{}", siglip::POSITION_EMBEDDING), &[patches, width])?;
    let mut with_bias = |part: &str, shape: &[usize]| {
        builder.keep(&format!("{name}.{part}.weight"), shape)?;
        builder.keep(&format!("{name}.{part}.bias"), &shape[..1]).map(drop)
    };
    with_bias(siglip::PATCH_EMBEDDING, &[width, 3, patch, patch])?;
    for i in 0..config.num_hidden_layers {
        let mut in_layer =
            |part, shape: &[usize]| with_bias(&format!("{}.{i}.{part}", siglip::LAYERS), shape);
        siglip::QKV.into_iter().chain([siglip::OUT]).try_for_each(|part| in_layer(part, &[width, width]))?;
        siglip::NORMS.into_iter().try_for_each(|part| in_layer(part, &[width]))?;
        in_layer(siglip::MLP[0], &[mlp_width, width])?;
        in_layer(siglip::MLP[1], &[width, mlp_width])?;
    }
    with_bias(siglip::POST_LAYERNORM, &[width])
}

/// Lays out each sample's image features and task embeddings.
pub struct Prefix {
    pub embed_tokens: LazyTensor,
    pub width: usize,
    /// Multiplies the image features. Task embeddings are always multiplied by the root of the width.
    pub image_scale: f32,
    pub max_task_tokens: usize,
    pub max_state_dim: usize,
}

impl Prefix {
    pub fn lay_out(&self, observations: &Observations) -> Result<Inputs> {
        let (mut embeddings, task_scale) = (BTreeMap::new(), (self.width as f32).sqrt());
        for token in observations.tasks.iter().flatten().map(|&token| token as usize) {
            let row = self.embed_tokens.rows(token..token + 1).ok().with_context(|| {
                format!("token {token} is not in the model's vocabulary; use the model's own tokenizer")
            })?;
            if let Vacant(entry) = embeddings.entry(token as u32) {
                entry.insert(row.values()?);
            }
        }
        let (features, limit) = (&observations.features, self.max_task_tokens);
        let lengths: Vec<_> =
            observations.tasks.iter().map(|task| features.width / self.width + task.len()).collect();
        let mut x = Vec::with_capacity(lengths.iter().sum::<usize>() * self.width);
        for (sample, task) in observations.tasks.iter().enumerate() {
            ensure!(
                task.len() <= limit,
                "a task has {} tokens, but tokenizer_max_length is {limit}",
                task.len()
            );
            x.extend(features.row(sample).iter().map(|feature| feature * self.image_scale));
            x.extend(task.iter().flat_map(|token| &embeddings[token]).map(|value| value * task_scale));
        }
        let state = observations.state.padded(self.max_state_dim);
        Ok(Inputs { tokens: Array2 { width: self.width, values: x }, lengths, state })
    }
}

pub fn check_widths(widths: Widths, max_state_dim: usize, max_action_dim: usize) -> Result<()> {
    let Widths { state: state_width, action: action_width, .. } = widths;
    ensure!(
        state_width <= max_state_dim,
        "the state has {state_width} values, but max_state_dim is {max_state_dim}"
    );
    ensure!(
        action_width <= max_action_dim,
        "an action has {action_width} values, but max_action_dim is {max_action_dim}"
    );
    ensure!(widths.cameras > 0, "this policy needs a camera; compact does not");
    Ok(())
}

pub struct ExpertConfig {
    pub chunk_size: usize,
    pub max_action_dim: usize,
    /// The shortest and longest period of the flow time's embedding.
    pub periods: [f64; 2],
    /// How the actions of a chunk see each other.
    pub mask: Mask,
}

/// Predicts the velocity of a noisy chunk from the keys of all that was observed.
pub struct Expert {
    config: ExpertConfig,
    frequencies: Vec<f64>,
    action_in_proj: Linear,
    action_time_mlp_in: Linear,
    action_time_mlp_out: Linear,
    pub decoder: Decoder,
    norm: NormLayer,
    action_out_proj: Linear,
}

impl Expert {
    /// `name` is the decoder's.
    pub fn new(builder: &mut Builder, name: &str, decoder: Decoder, config: ExpertConfig) -> Result<Self> {
        let (width, [shortest, longest]) = (decoder.config.width, config.periods);
        ensure!(
            width >= 4 && width.is_multiple_of(2),
            "the expert's width must be even and over 2, not {width}"
        );
        ensure!(
            shortest > 0. && longest > 0.,
            "min_period ({shortest}) and max_period ({longest}) must be positive"
        );
        let period = |i| shortest * (longest / shortest).powf(i as f64 / (width / 2 - 1) as f64);
        let trained = Tuning::Full(Init::Constant(0.));
        Ok(Self {
            frequencies: (0..width / 2).map(|i| TAU / period(i)).collect(),
            action_in_proj: Linear::biased(builder, "model.action_in_proj", [config.max_action_dim, width])?
                .exact(),
            action_time_mlp_in: Linear::biased(builder, "model.action_time_mlp_in", [2 * width, width])?,
            action_time_mlp_out: Linear::biased(builder, "model.action_time_mlp_out", [width, width])?,
            norm: NormLayer::rms(builder, &format!("{name}.norm"), width, decoder.config.norm, trained)?,
            action_out_proj: Linear::biased(
                builder,
                "model.action_out_proj",
                [width, config.max_action_dim],
            )?
            .exact(),
            decoder,
            config,
        })
    }

    /// One row per action: the sines, then the cosines, of its sample's flow time.
    fn embed_time(&self, backend: &Backend, times: &[f32]) -> Tensor<2> {
        let rows = times.iter().map(|&time| {
            let angles = self.frequencies.iter().map(|frequency| (frequency * f64::from(time)).sin_cos());
            let (sin, cos): (Vec<_>, Vec<_>) = angles.map(|(sin, cos)| (sin as f32, cos as f32)).unzip();
            [sin, cos].concat()
        });
        let (steps, width) = (self.config.chunk_size, self.decoder.config.width);
        let per_sample = backend.tensor(rows.collect::<Vec<_>>().concat(), width);
        per_sample.repeat_dim(1, steps).reshape([times.len() * steps, width])
    }

    pub fn velocity(&self, ctx: ForwardContext, cache: KvCache) -> Velocity<'_> {
        let cache = self.decoder.project(&ctx, cache);
        let ExpertConfig { chunk_size, max_action_dim, mask, .. } = self.config;
        Box::new(move |x_t, times| {
            let (shape, rows) = (x_t.dims(), Rows::uniform(times.len(), chunk_size));
            let x =
                self.action_in_proj.forward(&ctx, &x_t.reshape([times.len() * chunk_size, max_action_dim]));
            let x = Tensor::cat(vec![x, self.embed_time(&ctx.backend, times)], 1);
            let x = ctx.backend.activate(&self.action_time_mlp_in.forward(&ctx, &x), None, Activation::SILU);
            let x =
                self.decoder.forward(&ctx, &cache, self.action_time_mlp_out.forward(&ctx, &x), &rows, mask);
            self.action_out_proj.forward(&ctx, &self.norm.forward(&ctx, &x)).reshape(shape)
        })
    }
}
