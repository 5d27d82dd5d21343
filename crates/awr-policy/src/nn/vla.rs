//! The network that SmolVLA and pi0 both are.

use std::{
    collections::{BTreeMap, BTreeSet},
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
    network::{Conditioning, Inputs, Network, Observations, Sizes, Velocity},
    ops::{Activation, Backend, Mask, Rows, repeat},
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

/// The sizes that both policies' settings give.
#[derive(Clone, Copy)]
pub struct VlaConfig {
    pub chunk_size: usize,
    pub max_state_dim: usize,
    pub max_action_dim: usize,
    pub max_task_tokens: usize,
    /// The shortest and longest period of the flow time's embedding.
    pub periods: [f64; 2],
    /// How the actions of a chunk see each other.
    pub mask: Mask,
}

impl VlaConfig {
    pub fn check(self, widths: Widths) -> Result<()> {
        for (name, width, most) in
            [("state", widths.state, self.max_state_dim), ("action", widths.action, self.max_action_dim)]
        {
            ensure!(width <= most, "the {name} has {width} values, but max_{name}_dim is {most}");
        }
        ensure!(widths.cameras > 0, "this policy needs a camera; `--policy compact` does not");
        let [low, high] = self.periods;
        ensure!(low > 0. && high > 0., "min_period ({low}) and max_period ({high}) must be positive");
        Ok(())
    }
}

/// A language model over the images and the task, one token for the state, and an expert over the actions.
pub struct Vla {
    pub sizes: Sizes,
    pub embed_tokens: LazyTensor,
    /// Multiplies the image features. Task embeddings are always multiplied by the root of the width.
    pub image_scale: f32,
    pub language_model: Decoder,
    /// Whether the language model is frozen, so that one pass through it serves every weighting.
    pub is_frozen: bool,
    pub state_proj: Linear,
    /// Otherwise the state goes through the language model, which passes its gradient back even if frozen.
    pub state_in_expert: bool,
    pub expert: Expert,
}

impl Network for Vla {
    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn observe(&self, backend: &Backend, inputs: Inputs) -> Conditioning<'_> {
        let (stack, copies) = (backend.stack, if self.is_frozen { 1 } else { backend.stack });
        let tokens = repeat(backend.array(inputs.tokens), copies);
        let state = repeat(backend.array(inputs.state), stack);
        let (one_each, rows) =
            (Rows::uniform(stack * inputs.lengths.len(), 1), Rows::new(inputs.lengths.repeat(copies)));
        let prefix = move |ctx: &ForwardContext| self.language_model.begin(ctx, tokens.clone(), &rows);
        let shared = self.is_frozen.then(|| prefix(&ForwardContext::frozen(backend)).stacked(backend));
        let decoder = if self.state_in_expert { &self.expert.decoder } else { &self.language_model };
        Box::new(move |ctx| {
            let prefix = shared.clone().unwrap_or_else(|| prefix(&ctx));
            let cache = decoder.extend(&ctx, prefix, self.state_proj.forward(&ctx, &state), &one_each);
            self.expert.velocity(ctx, cache)
        })
    }

    fn lay_out(&self, Observations { state, features, tasks, .. }: Observations) -> Result<Inputs> {
        let (width, VlaConfig { max_task_tokens: limit, max_state_dim, .. }) =
            (self.language_model.config.width, self.expert.config);
        let (mut embeddings, task_scale) = (BTreeMap::new(), (width as f32).sqrt());
        for &token in BTreeSet::from_iter(tasks.iter().flatten()) {
            let row = self.embed_tokens.rows(token as usize..token as usize + 1).ok();
            let unknown = || format!("token {token} is not in the model's vocabulary; use its own tokenizer");
            embeddings.insert(token, row.with_context(unknown)?.values()?);
        }
        let lengths: Vec<_> = tasks.iter().map(|task| features.width / width + task.len()).collect();
        let mut x = Vec::with_capacity(lengths.iter().sum::<usize>() * width);
        for (sample, task) in tasks.iter().enumerate() {
            ensure!(
                task.len() <= limit,
                "a task has {} tokens, but tokenizer_max_length is {limit}",
                task.len()
            );
            x.extend(features.row(sample).iter().map(|feature| feature * self.image_scale));
            x.extend(task.iter().flat_map(|token| &embeddings[token]).map(|value| value * task_scale));
        }
        Ok(Inputs {
            tokens: Array2 { width, values: x },
            lengths,
            state: state.padded(max_state_dim),
            ..Inputs::default()
        })
    }
}

/// Predicts the velocity of a noisy chunk from the keys of all that was observed.
pub struct Expert {
    config: VlaConfig,
    frequencies: Vec<f64>,
    action_in_proj: Linear,
    action_time_mlp_in: Linear,
    action_time_mlp_out: Linear,
    decoder: Decoder,
    norm: NormLayer,
    action_out_proj: Linear,
}

impl Expert {
    /// `name` is the decoder's.
    pub fn new(builder: &mut Builder, name: &str, decoder: Decoder, config: VlaConfig) -> Result<Self> {
        let (width, [shortest, longest]) = (decoder.config.width, config.periods);
        ensure!(width >= 4 && width.is_multiple_of(2), "the expert cannot be {width} wide");
        let period = |i| shortest * (longest / shortest).powf(i as f64 / (width / 2 - 1) as f64);
        let (trained, joints) = (Tuning::Full(Init::Constant(0.)), config.max_action_dim);
        let mut linear = |name, shape| Linear::biased(builder, &format!("model.{name}"), shape);
        Ok(Self {
            frequencies: (0..width / 2).map(|i| TAU / period(i)).collect(),
            action_in_proj: linear("action_in_proj", [joints, width])?.exact(),
            action_time_mlp_in: linear("action_time_mlp_in", [2 * width, width])?,
            action_time_mlp_out: linear("action_time_mlp_out", [width, width])?,
            norm: NormLayer::rms(builder, &format!("{name}.norm"), width, decoder.config.norm, trained)?,
            action_out_proj: Linear::biased(builder, "model.action_out_proj", [width, joints])?.exact(),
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

    fn velocity(&self, ctx: ForwardContext, cache: KvCache) -> Velocity<'_> {
        let cache = self.decoder.project(&ctx, cache);
        let VlaConfig { chunk_size, max_action_dim, mask, .. } = self.config;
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
