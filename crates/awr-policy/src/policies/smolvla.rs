//! SmolVLA: the first layers of a frozen SmolVLM2, and a narrower expert that reads their keys.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use awr_core::{Role, files::read_json, siglip::SiglipConfig};
use awr_kernels::Heads;
use serde::{Deserialize, Serialize};

use crate::{
    architecture::{Architecture, EncoderSpec, Fields, PolicyInfo, TokenizerSpec, Widths, check_size},
    network::{Network, Sizes},
    nn::{
        decoder::{Decoder, DecoderConfig},
        layers::{Linear, Tuning},
        vla::{Expert, Vla, VlaConfig, keep_tower},
    },
    ops::{Activation, Mask, Norm},
    optimizer::Optimizer,
    parameters::{Builder, Init, WEIGHTS},
};

/// In a SmolVLA checkpoint, SmolVLM2's own tensor names follow this.
const VLM_PREFIX: &str = "model.vlm_with_expert.vlm.";
const EXPERT: &str = "model.vlm_with_expert.lm_expert";

pub const INFO: PolicyInfo = PolicyInfo {
    name: "smolvla",
    base: Some("lerobot/smolvla_base"),
    needs_base: false,
    acting: Role::SmolVlaActing,
    in_lerobot: true,
    steps: 20_000,
    batch_size: 64,
    optimizer: Optimizer::DEFAULT,
    defaults_for: |_, _| Fields::new(),
    shaping: &[
        "max_state_dim",
        "max_action_dim",
        "attention_mode",
        "num_vlm_layers",
        "self_attn_every_n_layers",
        "expert_width_multiplier",
        "min_period",
        "max_period",
    ],
    models: &["vlm_model_name"],
    counts: &["num_steps", "max_state_dim", "max_action_dim", "tokenizer_max_length"],
    has_relative_steps: false,
    aliases: &[],
};

/// The names and defaults are LeRobot's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    chunk_size: usize,
    n_action_steps: usize,
    max_state_dim: usize,
    max_action_dim: usize,
    /// Width and height.
    resize_imgs_with_padding: [usize; 2],
    tokenizer_max_length: usize,
    /// Of the sampler.
    num_steps: usize,
    train_state_proj: bool,
    vlm_model_name: String,
    attention_mode: AttentionMode,
    /// Zero or less: as many as the VLM keeps.
    num_expert_layers: i64,
    /// Zero or less: all.
    num_vlm_layers: i64,
    /// Zero or less: none.
    self_attn_every_n_layers: i64,
    expert_width_multiplier: f64,
    min_period: f64,
    max_period: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AttentionMode {
    CrossAttn,
    SelfAttn,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            chunk_size: 50,
            n_action_steps: 50,
            max_state_dim: 32,
            max_action_dim: 32,
            resize_imgs_with_padding: [512, 512],
            tokenizer_max_length: 48,
            num_steps: 10,
            train_state_proj: true,
            vlm_model_name: "HuggingFaceTB/SmolVLM2-500M-Video-Instruct".into(),
            attention_mode: AttentionMode::CrossAttn,
            num_expert_layers: -1,
            num_vlm_layers: 16,
            self_attn_every_n_layers: 2,
            expert_width_multiplier: 0.75,
            min_period: 4e-3,
            max_period: 4.,
        }
    }
}

impl Architecture for Settings {
    fn check(&self) -> Result<()> {
        let ([width, height], multiplier) = (self.resize_imgs_with_padding, self.expert_width_multiplier);
        let is_square = width == height && (1..=4096).contains(&width);
        ensure!(
            is_square,
            "resize_imgs_with_padding is [{width}, {height}], not a square of 1 to 4096 a side"
        );
        ensure!(
            multiplier > 0. && multiplier <= 4.,
            "expert_width_multiplier is {multiplier}, but must be in (0, 4]"
        );
        Ok(())
    }

    fn build(&self, builder: &mut Builder, widths: Widths, vlm: Option<&Path>) -> Result<Box<dyn Network>> {
        let Self { chunk_size, max_state_dim, max_action_dim, tokenizer_max_length: max_task_tokens, .. } =
            *self;
        let (periods, mask) = ([self.min_period, self.max_period], Mask::Causal);
        let config = VlaConfig { chunk_size, max_state_dim, max_action_dim, max_task_tokens, periods, mask };
        config.check(widths)?;
        let vlm_folder = vlm.with_context(|| format!("smolvla needs {}", self.vlm_model_name))?;
        let vlm = VlmConfig::read(&vlm_folder.join("config.json"))?;
        let image_tokens = widths.cameras * self.tokens_per_image(&vlm)?;
        let text = self.language_model(&vlm.text_config, image_tokens)?;
        let (width, vocabulary) = (text.width, vlm.text_config.vocab_size);

        let name = |part: &str| format!("{VLM_PREFIX}{part}");
        keep_tower(builder, &name("model.vision_model"), vlm.vision_config)?;
        let shuffled = vlm.vision_config.hidden_size * vlm.scale_factor.pow(2);
        builder.keep(&name("model.connector.modality_projection.proj.weight"), &[width, shuffled])?;
        builder.keep(&name("model.text_model.norm.weight"), &[width])?;
        builder.keep(&name("lm_head.weight"), &[vocabulary, width])?;
        let embed_tokens =
            builder.keep(&name("model.text_model.embed_tokens.weight"), &[vocabulary, width])?;
        let language_model =
            Decoder::new(builder, &name("model.text_model"), text, Tuning::Frozen, |_| false)?;

        let state_proj = Linear::biased(builder, "model.state_proj", [max_state_dim, width])?.exact();
        if !self.train_state_proj {
            builder.hold("model.state_proj.");
        }
        let narrow = self.expert(text)?;
        let fresh = Tuning::Full(Init::Normal(vlm.text_config.initializer_range.unwrap_or(0.02)));
        let decoder = Decoder::new(builder, EXPERT, narrow, fresh, |layer| self.is_cross_attention(layer))?;
        let expert = Expert::new(builder, EXPERT, decoder, config)?;

        let prefix_tokens = image_tokens + max_task_tokens;
        let sizes = Sizes {
            features: image_tokens * width,
            action_width: max_action_dim,
            floats_per_sample: prefix_tokens * (2 * text.cache_floats() + text.layer_floats())
                + text.layers * (text.layer_floats() + chunk_size * narrow.layer_floats()),
            backward_through_frozen: self.train_state_proj,
        };
        Ok(Box::new(Vla {
            sizes,
            embed_tokens,
            image_scale: (width as f32).sqrt(),
            language_model,
            is_frozen: true,
            state_proj,
            state_in_expert: false,
            expert,
        }))
    }

    fn image_encoder(&self, checkpoint: Option<&Path>) -> Result<EncoderSpec> {
        let (model, [size, _]) = (self.vlm_model_name.clone(), self.resize_imgs_with_padding);
        Ok(EncoderSpec::SmolVlm { model, size, within: checkpoint.map(|it| (it.join(WEIGHTS), VLM_PREFIX)) })
    }

    fn tokenizer(&self) -> Option<TokenizerSpec> {
        Some(TokenizerSpec { model: self.vlm_model_name.clone(), max_tokens: self.tokenizer_max_length })
    }

    fn vlm(&self) -> Option<(&str, &'static str)> {
        Some((&self.vlm_model_name, VLM_PREFIX))
    }
}

/// What is needed of SmolVLM2's `config.json`.
#[derive(Deserialize)]
struct VlmConfig {
    scale_factor: usize,
    text_config: TextConfig,
    vision_config: SiglipConfig,
}

#[derive(Deserialize)]
struct TextConfig {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    rms_norm_eps: f32,
    initializer_range: Option<f32>,
}

impl VlmConfig {
    fn read(path: &Path) -> Result<Self> {
        let config: Self = read_json(path)?;
        let (text, vision) = (&config.text_config, &config.vision_config);
        let [queries, keys, dim] = [text.num_attention_heads, text.num_key_value_heads, text.head_dim];
        let sizes = [config.scale_factor, vision.patch_size, text.num_hidden_layers, queries, keys, dim];
        let usable = sizes.iter().all(|size| (1..=4096).contains(size))
            && (1..=1 << 16).contains(&text.hidden_size)
            && text.intermediate_size > 0
            && queries.is_multiple_of(keys)
            && dim.is_multiple_of(2);
        ensure!(usable, "{} has sizes that no SmolVLM2 has; check vlm_model_name", path.display());
        Ok(config)
    }
}

fn positive(count: i64) -> Option<usize> {
    usize::try_from(count).ok().filter(|&count| count > 0)
}

impl Settings {
    fn tokens_per_image(&self, vlm: &VlmConfig) -> Result<usize> {
        let ([side, _], cell) =
            (self.resize_imgs_with_padding, vlm.vision_config.patch_size * vlm.scale_factor);
        ensure!(
            side.is_multiple_of(cell),
            "resize_imgs_with_padding is {side} a side, but must be a multiple of {cell}"
        );
        Ok((side / cell).pow(2))
    }

    fn language_model(&self, text: &TextConfig, image_tokens: usize) -> Result<DecoderConfig> {
        let most = text.num_hidden_layers;
        let layers = positive(self.num_vlm_layers).unwrap_or(most);
        ensure!(layers <= most, "num_vlm_layers is {layers}, but {} has {most}", self.vlm_model_name);
        let expert_layers = positive(self.num_expert_layers).unwrap_or(layers);
        ensure!(
            expert_layers == layers,
            "num_expert_layers ({expert_layers}) must equal num_vlm_layers ({layers}); leave it out"
        );
        Ok(DecoderConfig {
            layers,
            width: text.hidden_size,
            mlp_width: text.intermediate_size,
            heads: Heads {
                query: text.num_attention_heads,
                key_value: text.num_key_value_heads,
                dim: text.head_dim,
            },
            norm: Norm { eps: text.rms_norm_eps, offset: 0. },
            activation: Activation::SILU,
            positions: image_tokens + self.tokenizer_max_length + 1 + self.chunk_size,
        })
    }

    fn expert(&self, language_model: DecoderConfig) -> Result<DecoderConfig> {
        let multiplier = self.expert_width_multiplier;
        let width = (language_model.width as f64 * multiplier) as usize;
        ensure!(
            width >= 4 && width.is_multiple_of(2),
            "expert_width_multiplier ({multiplier}) makes the expert {width} wide, but that must be even and over 2"
        );
        let mlp_width = (2 * width / 3 * 4).next_multiple_of(256);
        check_size(
            language_model.layers * 4 * width * mlp_width,
            "expert_width_multiplier and num_vlm_layers",
        )?;
        Ok(DecoderConfig { width, mlp_width, ..language_model })
    }

    fn is_cross_attention(&self, layer: usize) -> bool {
        let own_turn =
            positive(self.self_attn_every_n_layers).is_some_and(|every| layer.is_multiple_of(every));
        self.attention_mode == AttentionMode::CrossAttn && !own_turn
    }
}
