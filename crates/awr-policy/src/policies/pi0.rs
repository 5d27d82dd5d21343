//! pi0: PaliGemma's language model over images and task, and a Gemma expert over state and actions.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use awr_core::{
    Role,
    siglip::{self, SiglipConfig},
};
use awr_kernels::Heads;
use serde::{Deserialize, Serialize};

use crate::{
    architecture::{Architecture, EncoderSpec, Fields, PolicyInfo, TokenizerSpec, Widths},
    network::{Network, Sizes},
    nn::{
        decoder::{Decoder, DecoderConfig},
        layers::{Linear, Tuning},
        vla::{Expert, Vla, VlaConfig, keep_tower},
    },
    ops::{Activation, Mask, Norm},
    optimizer::Optimizer,
    parameters::{Builder, Init, Source, WEIGHTS},
};

const PALIGEMMA: &str = "model.paligemma_with_expert.paligemma.";
const TOWER: &str = "model.paligemma_with_expert.paligemma.model.vision_tower";
const PROJECTOR: &str = "model.paligemma_with_expert.paligemma.model.multi_modal_projector.linear";
const EXPERT: &str = "model.paligemma_with_expert.gemma_expert";
/// What LeRobot's config calls `tokenizer_name`.
const TOKENIZER: &str = "text_tokenizer_name";

pub const INFO: PolicyInfo = PolicyInfo {
    name: "pi0",
    base: Some("lerobot/pi0_base"),
    needs_base: true,
    acting: Role::Pi0Acting,
    in_lerobot: true,
    steps: 30_000,
    batch_size: 32,
    optimizer: Optimizer {
        optimizer_lr: 2.5e-5,
        optimizer_weight_decay: 0.01,
        optimizer_grad_clip_norm: 1.,
        ..Optimizer::DEFAULT
    },
    defaults_for: |_, _| Fields::new(),
    shaping: &[
        "paligemma_variant",
        "action_expert_variant",
        "image_resolution",
        "max_state_dim",
        "max_action_dim",
        "min_period",
        "max_period",
    ],
    models: &["tokenizer_name"],
    counts: &["num_inference_steps", "max_state_dim", "max_action_dim", "tokenizer_max_length"],
    has_relative_steps: true,
    aliases: &[
        // LeRobot 0.6 and older.
        [".vision_tower.", ".vision_tower.vision_model."],
        // openpi's conversions have the tied embeddings only as the head, and no outer module.
        ["model.language_model.embed_tokens", "lm_head"],
        ["model.paligemma_with", "paligemma_with"],
        ["model.state_", "state_"],
        ["model.action_", "action_"],
    ],
};

/// The names and defaults are LeRobot's, except for `tokenizer_name` and the adapters'.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The two variants and `dtype` tell LeRobot how to load the export. We take sizes from the weights.
    paligemma_variant: String,
    action_expert_variant: String,
    dtype: Dtype,
    chunk_size: usize,
    n_action_steps: usize,
    max_state_dim: usize,
    max_action_dim: usize,
    num_inference_steps: usize,
    min_period: f64,
    max_period: f64,
    image_resolution: [usize; 2],
    tokenizer_max_length: usize,
    /// A Hub id or a folder.
    tokenizer_name: String,
    train_expert_only: bool,
    /// Above 0, the language layers are trained through adapters of this rank instead of in full.
    lora_rank: usize,
    /// An adapter is scaled by this over its rank.
    lora_alpha: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dtype {
    Float32,
    Bfloat16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            paligemma_variant: "gemma_2b".into(),
            action_expert_variant: "gemma_300m".into(),
            dtype: Dtype::Float32,
            chunk_size: 50,
            n_action_steps: 50,
            max_state_dim: 32,
            max_action_dim: 32,
            num_inference_steps: 10,
            min_period: 4e-3,
            max_period: 4.,
            image_resolution: [224, 224],
            tokenizer_max_length: 48,
            tokenizer_name: "google/paligemma-3b-pt-224".into(),
            train_expert_only: false,
            lora_rank: 0,
            lora_alpha: 16.,
        }
    }
}

/// pi0 always starts from a checkpoint, so this never makes a weight.
const IN_FULL: Tuning = Tuning::Full(Init::Constant(0.));

impl Architecture for Settings {
    fn check(&self) -> Result<()> {
        let Self { train_expert_only, lora_rank: rank, lora_alpha: alpha, .. } = *self;
        ensure!(rank <= 1024, "lora_rank is {rank}, but must be at most 1024");
        ensure!(alpha > 0. && alpha.is_finite(), "lora_alpha is {alpha}, but must be positive");
        ensure!(
            rank == 0 || !train_expert_only,
            "lora_rank ({rank}) trains the language layers, and train_expert_only (true) forbids it; drop one"
        );
        Ok(())
    }

    fn build(&self, builder: &mut Builder, widths: Widths, _: Option<&Path>) -> Result<Box<dyn Network>> {
        let Self { chunk_size, max_state_dim, max_action_dim, tokenizer_max_length: max_task_tokens, .. } =
            *self;
        let (periods, mask) = ([self.min_period, self.max_period], Mask::Full);
        let config = VlaConfig { chunk_size, max_state_dim, max_action_dim, max_task_tokens, periods, mask };
        config.check(widths)?;
        let tuning = if builder.trains() { self.language_tuning() } else { Tuning::Frozen };
        let name = |part: &str| format!("{PALIGEMMA}{part}");
        let (language_name, expert_name) = (name("model.language_model"), format!("{EXPERT}.model"));

        let source = builder.source()?;
        let tower = self.tower(source)?;
        let image_tokens = widths.cameras * (tower.image_size / tower.patch_size).pow(2);
        let prefix_tokens = image_tokens + max_task_tokens;
        let language = gemma_sizes(source, &language_name, prefix_tokens + 1 + chunk_size)?;
        let own = gemma_sizes(source, &expert_name, language.positions)?;
        // The two attend to each other's keys, layer by layer.
        let narrow = DecoderConfig { width: own.width, mlp_width: own.mlp_width, ..language };
        let ([vocabulary, _], width) = (source.shape(&name("lm_head.weight"))?, language.width);

        keep_tower(builder, TOWER, tower)?;
        builder.keep(&format!("{PROJECTOR}.weight"), &[width, tower.hidden_size])?;
        builder.keep(&format!("{PROJECTOR}.bias"), &[width])?;
        builder.keep(&format!("{language_name}.norm.weight"), &[width])?;
        builder.keep(&name("lm_head.weight"), &[vocabulary, width])?;
        builder.keep(&format!("{EXPERT}.lm_head.weight"), &[vocabulary, narrow.width])?;
        let embed_tokens =
            builder.keep(&format!("{language_name}.embed_tokens.weight"), &[vocabulary, width])?;
        let language_model = Decoder::new(builder, &language_name, language, tuning, |_| false)?;

        let state_proj = Linear::biased(builder, "model.state_proj", [max_state_dim, narrow.width])?.exact();
        let decoder = Decoder::new(builder, &expert_name, narrow, IN_FULL, |_| false)?;
        let expert = Expert::new(builder, &expert_name, decoder, config)?;

        let is_frozen = matches!(tuning, Tuning::Frozen);
        let layers_kept = if is_frozen { 1 } else { language.layers };
        let sizes = Sizes {
            features: image_tokens * width,
            action_width: max_action_dim,
            floats_per_sample: prefix_tokens
                * (language.cache_floats() + layers_kept * language.layer_floats())
                + (1 + chunk_size) * narrow.layers * narrow.layer_floats(),
            backward_through_frozen: !is_frozen,
        };
        Ok(Box::new(Vla {
            sizes,
            embed_tokens,
            image_scale: 1.,
            language_model,
            is_frozen,
            state_proj,
            state_in_expert: true,
            expert,
        }))
    }

    /// The tower is in the checkpoint, whose config gives no sizes.
    fn image_encoder(&self, checkpoint: Option<&Path>) -> Result<EncoderSpec> {
        let folder = checkpoint.context("pi0 needs a checkpoint to start from; name one with --init")?;
        let source = Source::policy(folder, INFO.aliases)?;
        let (config, [token_width, _]) =
            (self.tower(&source)?, source.shape(&format!("{PROJECTOR}.weight"))?);
        let in_file = |module: &str, tensor: &str| {
            let name = source.name(&format!("{module}.{tensor}")).unwrap_or_default();
            name[..name.len() - tensor.len() - 1].to_owned()
        };
        let (tower, projector) = (in_file(TOWER, siglip::POSITION_EMBEDDING), in_file(PROJECTOR, "weight"));
        Ok(EncoderSpec::PaliGemma { weights: folder.join(WEIGHTS), tower, projector, config, token_width })
    }

    fn tokenizer(&self) -> Option<TokenizerSpec> {
        Some(TokenizerSpec { model: self.tokenizer_name.clone(), max_tokens: self.tokenizer_max_length })
    }

    fn export_config(&self, config: &mut Fields) {
        config.retain(|name, _| name != "tokenizer_name" && !name.starts_with("lora_"));
        config.insert(TOKENIZER.into(), self.tokenizer_name.clone().into());
        config.insert("freeze_vision_encoder".into(), true.into());
    }

    fn import_config(&self, config: &mut Fields, tokenizer: Option<String>) {
        let name = tokenizer.map(Into::into).or_else(|| config.get(TOKENIZER).cloned());
        config.extend(name.map(|name| ("tokenizer_name".into(), name)));
    }
}

impl Settings {
    fn language_tuning(&self) -> Tuning {
        match self.lora_rank {
            0 if self.train_expert_only => Tuning::Frozen,
            0 => IN_FULL,
            rank => Tuning::Lora { rank, scale: self.lora_alpha / rank as f32 },
        }
    }

    fn tower(&self, source: &Source) -> Result<SiglipConfig> {
        let layers = format!("{TOWER}.{}", siglip::LAYERS);
        let [hidden_size, _, patch_size, _] =
            source.shape(&format!("{TOWER}.{}.weight", siglip::PATCH_EMBEDDING))?;
        let [patches, _] = source.shape(&format!("{TOWER}.{}", siglip::POSITION_EMBEDDING))?;
        let [intermediate_size, _] = source.shape(&format!("{layers}.0.{}.weight", siglip::MLP[0]))?;
        let (image_size, resolution) = (patches.isqrt() * patch_size, self.image_resolution);
        ensure!(
            resolution == [image_size; 2],
            "image_resolution is {resolution:?}, but the checkpoint's tower takes {image_size} a side"
        );
        let num_hidden_layers = count_layers(source, &layers, siglip::NORMS[0]);
        // No tensor's shape shows the heads or the norms' epsilon; PaliGemma has the defaults.
        let defaults = SiglipConfig::default();
        Ok(SiglipConfig {
            hidden_size,
            intermediate_size,
            num_hidden_layers,
            image_size,
            patch_size,
            ..defaults
        })
    }
}

fn count_layers(source: &Source, layers: &str, norm: &str) -> usize {
    (0..).take_while(|i| source.has(&format!("{layers}.{i}.{norm}.weight"))).count()
}

/// As its first layer has them. Every other tensor is then checked against these.
fn gemma_sizes(source: &Source, name: &str, positions: usize) -> Result<DecoderConfig> {
    let [queries, width] = source.shape(&format!("{name}.layers.0.self_attn.q_proj.weight"))?;
    let [dim, _] = source.shape(&format!("{name}.layers.0.self_attn.k_proj.weight"))?;
    let [mlp_width, _] = source.shape(&format!("{name}.layers.0.mlp.up_proj.weight"))?;
    ensure!(
        dim.is_multiple_of(2) && queries >= dim,
        "{name} has queries of {queries} and keys of {dim} values"
    );
    Ok(DecoderConfig {
        layers: count_layers(source, &format!("{name}.layers"), "input_layernorm"),
        width,
        mlp_width,
        heads: Heads { query: queries / dim, key_value: 1, dim },
        norm: Norm { eps: 1e-6, offset: 1. },
        activation: Activation::GELU,
        positions,
    })
}
