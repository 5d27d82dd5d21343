//! One layer of the language model.

use anyhow::Result;
use awr_kernels::Heads;
use candle_core::Tensor;

use super::{
    config::{DecoderConfig, Layout},
    experts::Experts,
};
use crate::{
    ops::{Attention, LayerKvCache, Linear, Mask, Mlp, Norm, Rotary},
    weights::{Weights, load},
};

enum FeedForward {
    Dense(Mlp),
    Sparse(Experts),
}

pub(super) struct DecoderLayer {
    input_layernorm: Norm,
    qkv_proj: Linear,
    attention: Attention,
    o_proj: Linear,
    post_attention_layernorm: Norm,
    mlp: FeedForward,
}

impl DecoderLayer {
    pub fn load(weights: &Weights, layout: Layout, config: &DecoderConfig) -> Result<Self> {
        let (width, inner, dim) = (config.hidden_size, config.intermediate_size, config.head_dim);
        let heads = Heads { query: config.num_attention_heads, key_value: config.num_key_value_heads, dim };
        let (queries, keys) = (heads.query * dim, heads.key_value * dim);
        let (attn, mlp) = (weights.at("self_attn"), weights.at("mlp"));
        let (norms, qkv, out) = match layout {
            Layout::Llama(_) => {
                let qkv = vec![("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
                (["input_layernorm", "post_attention_layernorm"], qkv, "o_proj")
            }
            Layout::Molmo => (["attn_norm", "ff_norm"], vec![("att_proj", queries + 2 * keys)], "attn_out"),
        };
        let mlp = match layout {
            _ if mlp.has("gate.weight") => FeedForward::Sparse(Experts::load(&mlp, config)?),
            Layout::Llama(_) => FeedForward::Dense(Mlp::gated(
                &mlp,
                ["gate_proj", "up_proj", "down_proj"],
                [width, inner, width],
            )?),
            Layout::Molmo => {
                // The gate is the second half.
                let both = mlp.lazy("ff_proj.weight", &[2 * inner, width])?;
                let up = Linear::gated(
                    &load(&both.rows(inner..2 * inner)?)?,
                    &load(&both.rows(0..inner)?)?,
                    &mlp.backend,
                )?;
                FeedForward::Dense(Mlp { up, down: Linear::load(&mlp, inner, &[("ff_out", width)])? })
            }
        };
        let norm = |weights: Weights, width| Norm::rms(&weights, width, config.rms_norm_eps);
        let head_norms = || anyhow::Ok([norm(attn.at("q_norm"), dim)?, norm(attn.at("k_norm"), dim)?]);
        let head_norms = attn.has("q_norm.weight").then(head_norms).transpose()?;
        // Queries and keys have a few large values, whose rounding would show in the scores.
        let backend = weights.backend.exact();
        Ok(Self {
            input_layernorm: norm(weights.at(norms[0]), width)?,
            qkv_proj: Linear::load(&attn, width, &qkv)?,
            attention: Attention { heads, norms: head_norms, backend },
            o_proj: Linear::load(&attn, queries, &[(out, width)])?,
            post_attention_layernorm: norm(weights.at(norms[1]), width)?,
            mlp,
        })
    }

    /// Returns the rows of the mask's queries.
    pub fn forward(
        &self,
        x: &Tensor,
        rotary: &Rotary,
        mask: &Mask,
        cache: Option<&mut LayerKvCache>,
    ) -> Result<Tensor> {
        let qkv = self.qkv_proj.forward(&self.input_layernorm.forward(x)?)?;
        let x =
            self.o_proj.add_to(&mask.select(x)?, &self.attention.forward(qkv, Some(rotary), mask, cache)?)?;
        let normed = self.post_attention_layernorm.forward(&x)?;
        match &self.mlp {
            FeedForward::Dense(mlp) => mlp.add_to(&x, &normed),
            FeedForward::Sparse(experts) => experts.add_to(&x, &normed),
        }
    }
}
