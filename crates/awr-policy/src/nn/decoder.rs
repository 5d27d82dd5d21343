//! The Llama or Gemma stack that language models and action experts are both made of.
//!
//! No token attends to a later group of tokens, so groups go through one after another (images and
//! task, then state, then actions), each leaving its keys in a [`KvCache`] for the next.

use std::sync::OnceLock;

use anyhow::Result;
use awr_kernels::Heads;
use burn::tensor::Tensor;

use super::layers::{Linear, NormLayer, Tuning};
use crate::{
    ops::{Activation, Angles, Backend, Keys, Mask, Norm, Rope, Rows, repeat},
    parameters::{Builder, ForwardContext, Init},
};

#[derive(Clone, Copy)]
pub struct DecoderConfig {
    pub layers: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: Heads,
    pub norm: Norm,
    pub activation: Activation,
    /// The longest sequence, all groups together.
    pub positions: usize,
}

impl DecoderConfig {
    fn query_width(&self) -> usize {
        self.heads.query * self.heads.dim
    }

    fn key_width(&self) -> usize {
        self.heads.key_value * self.heads.dim
    }

    /// The values that a token leaves in a [`KvCache`].
    pub fn cache_floats(&self) -> usize {
        self.layers * 2 * self.key_width()
    }

    /// The values that one layer keeps of a token for the backward pass.
    pub fn layer_floats(&self) -> usize {
        4 * self.width + 2 * self.query_width() + 2 * self.key_width() + 3 * self.mlp_width
    }
}

/// The keys of the groups that have gone through.
#[derive(Clone)]
pub struct KvCache {
    /// Per layer, a block per group, or on a GPU one for all.
    layers: Vec<Vec<Keys>>,
    /// Per sample, the tokens so far.
    lengths: Vec<usize>,
}

impl KvCache {
    /// Once for each weighting of a stack.
    pub fn stacked(mut self, backend: &Backend) -> Self {
        if backend.stack > 1 {
            let rows = self.layers[0][0].rows.stacked(backend);
            for keys in self.layers.iter_mut().flatten() {
                let [k, v] = [&keys.k, &keys.v].map(|x| repeat(x.clone(), backend.stack));
                *keys = Keys { k, v, rows: rows.clone() };
            }
            self.lengths = self.lengths.repeat(backend.stack);
        }
        self
    }
}

struct Layer {
    input_layernorm: NormLayer,
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    post_attention_layernorm: NormLayer,
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
    /// It attends only to the cache, through `k_proj` and `v_proj`, and counts positions from zero.
    cross: bool,
}

impl Layer {
    fn new(
        builder: &mut Builder,
        name: &str,
        config: &DecoderConfig,
        tuning: Tuning,
        cross: bool,
    ) -> Result<Self> {
        let DecoderConfig { width, mlp_width, norm, .. } = *config;
        let (queries, keys) = (config.query_width(), config.key_width());
        let (key_shape, key_tuning) =
            if cross { ([keys, keys], Tuning::Full(Init::FanIn(keys))) } else { ([width, keys], tuning) };
        let mut norm = |part| NormLayer::rms(builder, &format!("{name}.{part}"), width, norm, tuning);
        let (input_layernorm, post_attention_layernorm) =
            (norm("input_layernorm")?, norm("post_attention_layernorm")?);
        let mut linear = |part, shape, tuning| Linear::new(builder, &format!("{name}.{part}"), shape, tuning);
        Ok(Self {
            input_layernorm,
            q_proj: linear("self_attn.q_proj", [width, queries], tuning)?,
            k_proj: linear("self_attn.k_proj", key_shape, key_tuning)?,
            v_proj: linear("self_attn.v_proj", key_shape, key_tuning)?,
            o_proj: linear("self_attn.o_proj", [queries, width], tuning)?,
            post_attention_layernorm,
            gate_proj: linear("mlp.gate_proj", [width, mlp_width], tuning)?,
            up_proj: linear("mlp.up_proj", [width, mlp_width], tuning)?,
            down_proj: linear("mlp.down_proj", [mlp_width, width], tuning)?,
            cross,
        })
    }

    /// The `earlier` keys, then the group's own.
    fn keys(&self, ctx: &ForwardContext, normed: &Tensor<2>, earlier: &[Keys], group: &Group) -> Vec<Keys> {
        let k = ctx.backend.rope(&self.k_proj.forward(ctx, normed), &group.angles);
        let own = Keys { k, v: self.v_proj.forward(ctx, normed), rows: group.rows.clone() };
        ctx.backend.join([earlier, &[own]].concat(), &group.key_rows)
    }

    /// All that follows the keys: attention, then the MLP, each added to `x`.
    fn forward(
        &self,
        ctx: &ForwardContext,
        x: &Tensor<2>,
        normed: &Tensor<2>,
        keys: &[Keys],
        group: &Group,
    ) -> Tensor<2> {
        let q = ctx.backend.rope(&self.q_proj.forward(ctx, normed), &group.angles);
        let mixed = ctx.backend.attention(&q, group.rows, keys, group.config.heads, group.mask);
        let x = self.o_proj.onto(ctx, &mixed, Some(x));
        let normed = self.post_attention_layernorm.forward(ctx, &x);
        let (gate, up) = (self.gate_proj.forward(ctx, &normed), self.up_proj.forward(ctx, &normed));
        self.down_proj.onto(ctx, &ctx.backend.activate(&gate, Some(&up), group.config.activation), Some(&x))
    }
}

/// Tokens that go through together.
struct Group<'a> {
    config: &'a DecoderConfig,
    rows: &'a Rows,
    key_rows: OnceLock<Rows>,
    angles: Angles,
    mask: Mask,
}

pub struct Decoder {
    pub config: DecoderConfig,
    layers: Vec<Layer>,
    rope: Rope,
}

impl Decoder {
    /// `cross` says which layers are cross-attention layers.
    pub fn new(
        builder: &mut Builder,
        name: &str,
        config: DecoderConfig,
        tuning: Tuning,
        cross: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let layer = |i| Layer::new(builder, &format!("{name}.layers.{i}"), &config, tuning, cross(i));
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { config, layers, rope: Rope::new(config.heads.dim, config.positions) })
    }

    /// The cache of a first group of tokens.
    pub fn begin(&self, ctx: &ForwardContext, x: Tensor<2>, rows: &Rows) -> KvCache {
        let empty = KvCache { layers: vec![Vec::new(); self.layers.len()], lengths: vec![0; rows.samples()] };
        self.extend(ctx, empty, x, rows)
    }

    fn group<'a>(&'a self, ctx: &ForwardContext, rows: &'a Rows, starts: &[usize], mask: Mask) -> Group<'a> {
        let positions =
            starts.iter().enumerate().flat_map(|(sample, &start)| start..start + rows.of(sample).len());
        Group {
            config: &self.config,
            rows,
            key_rows: OnceLock::new(),
            angles: self.rope.angles(&ctx.backend, positions),
            mask,
        }
    }

    /// Adds tokens that see the cache and each other. Nothing reads their output, so the last layer
    /// stops at its keys.
    pub fn extend(&self, ctx: &ForwardContext, mut cache: KvCache, mut x: Tensor<2>, rows: &Rows) -> KvCache {
        let group = self.group(ctx, rows, &cache.lengths, Mask::Full);
        for (i, (layer, keys)) in self.layers.iter().zip(&mut cache.layers).enumerate() {
            let normed = layer.input_layernorm.forward(ctx, &x);
            *keys = layer.keys(ctx, &normed, keys, &group);
            if i + 1 < self.layers.len() {
                x = layer.forward(ctx, &x, &normed, keys, &group);
            }
        }
        cache.lengths.iter_mut().enumerate().for_each(|(sample, length)| *length += rows.of(sample).len());
        cache
    }

    /// Projects the keys that cross-attention layers will read; once serves every step of the sampler.
    pub fn project(&self, ctx: &ForwardContext, mut cache: KvCache) -> KvCache {
        for (layer, blocks) in self.layers.iter().zip(&mut cache.layers).filter(|(layer, _)| layer.cross) {
            for Keys { k, v, .. } in blocks {
                (*k, *v) = (layer.k_proj.forward(ctx, k), layer.v_proj.forward(ctx, v));
            }
        }
        cache
    }

    /// The last layer's output for tokens that follow a [projected](Self::project) cache.
    pub fn forward(
        &self,
        ctx: &ForwardContext,
        cache: &KvCache,
        x: Tensor<2>,
        rows: &Rows,
        mask: Mask,
    ) -> Tensor<2> {
        let following = self.group(ctx, rows, &cache.lengths, mask);
        let alone = self.group(ctx, rows, &vec![0; rows.samples()], Mask::Full);
        self.layers.iter().zip(&cache.layers).fold(x, |x, (layer, earlier)| {
            let normed = layer.input_layernorm.forward(ctx, &x);
            if layer.cross {
                return layer.forward(ctx, &x, &normed, earlier, &alone);
            }
            let keys = layer.keys(ctx, &normed, earlier, &following);
            layer.forward(ctx, &x, &normed, &keys, &following)
        })
    }
}
