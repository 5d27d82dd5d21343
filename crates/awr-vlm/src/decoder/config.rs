//! A language model's `text_config`, as transformers 4 and 5 write it.

use anyhow::{Result, ensure};
use awr_core::Precision;
use serde::Deserialize;

use crate::ops::Rotary;

/// About the longest sequence under default settings: 128 frames and 15 tails.
const USUAL_TOKENS: usize = 6000;

/// How a checkpoint names and groups the tensors.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// Under this name.
    Llama(&'static str),
    Molmo,
}

#[derive(Clone, Deserialize)]
pub(crate) struct DecoderConfig {
    pub vocab_size: usize,
    #[serde(default)]
    pub additional_vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub head_dim: usize,
    pub max_position_embeddings: usize,
    #[serde(alias = "layer_norm_eps")]
    pub rms_norm_eps: f32,
    /// The whole model's config decides this.
    #[serde(skip)]
    pub tie_word_embeddings: bool,
    #[serde(default, alias = "num_local_experts")]
    pub num_experts: usize,
    #[serde(default)]
    pub num_experts_per_tok: usize,
    #[serde(default)]
    pub moe_intermediate_size: usize,
    #[serde(default)]
    norm_after: bool,
    rope_theta: Option<f32>,
    rope_scaling: Option<RopeConfig>,
    rope_parameters: Option<RopeConfig>,
}

#[derive(Clone, Deserialize)]
struct RopeConfig {
    rope_type: Option<String>,
    rope_theta: Option<f32>,
    mrope_section: Option<[usize; 3]>,
}

impl DecoderConfig {
    fn rope(&self) -> Option<&RopeConfig> {
        self.rope_parameters.as_ref().or(self.rope_scaling.as_ref())
    }

    /// Refuses the variants that would load, and then give wrong scores.
    pub fn check(&self) -> Result<()> {
        let (queries, keys) = (self.num_attention_heads, self.num_key_value_heads);
        ensure!(
            keys > 0 && queries > 0 && queries.is_multiple_of(keys),
            "it has {keys} key heads for {queries} heads"
        );
        ensure!(
            self.num_hidden_layers > 0 && self.head_dim > 0 && self.head_dim.is_multiple_of(2),
            "its sizes are not usable"
        );
        ensure!(
            self.num_experts == 0 || (1..=self.num_experts).contains(&self.num_experts_per_tok),
            "it picks no experts, or too many"
        );
        let kind = self.rope().and_then(|rope| rope.rope_type.as_deref()).unwrap_or("default");
        ensure!(kind == "default", "it scales positions by {kind}, which awr does not do");
        ensure!(!self.norm_after, "it normalises after each block, which awr does not do");
        Ok(())
    }

    /// For each pair of a head's values: the axis of the position that turns it, and how fast.
    ///
    /// With M-RoPE the pairs go to time, height and width in turn, and those left over go to time.
    pub fn rotary_pairs(&self) -> Vec<(usize, f32)> {
        let theta = self.rope().and_then(|rope| rope.rope_theta).or(self.rope_theta).unwrap_or(10_000.);
        let sections = self.rope().and_then(|rope| rope.mrope_section).unwrap_or_default();
        let axis = |pair: usize| if pair / 3 < sections[pair % 3] { pair % 3 } else { 0 };
        Rotary::frequencies(theta, self.head_dim)
            .into_iter()
            .enumerate()
            .map(|(pair, f)| (axis(pair), f))
            .collect()
    }

    /// Of the weights, and of the activations of a long video.
    pub fn bytes(&self, precision: Precision) -> u64 {
        let attention = 2 * (self.num_attention_heads + self.num_key_value_heads) * self.head_dim;
        let (inner, busy) = match self.num_experts {
            0 => (self.intermediate_size, self.intermediate_size),
            experts => (experts * self.moe_intermediate_size, self.num_experts_per_tok * self.hidden_size),
        };
        let layers = self.num_hidden_layers * self.hidden_size * (attention + 3 * inner) * precision.bytes();
        let head = self.vocab_size * self.hidden_size * precision.bytes().max(2);
        (layers + head + USUAL_TOKENS * (3 * busy + 6 * self.hidden_size) * 4) as u64
    }
}
