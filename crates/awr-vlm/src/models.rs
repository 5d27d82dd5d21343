//! One file per family of models.

pub(crate) mod dinov2;
mod molmo2;
pub(crate) mod paligemma;
mod qwen3_vl;
pub(crate) mod siglip;
pub(crate) mod smolvlm;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::{
    Source, Text,
    backbone::Backbone,
    checkpoint::Weights,
    decoder::{Decoder, DecoderConfig, Layout},
};

type LoadBackbone = dyn FnOnce(&Weights, &Decoder, &Text) -> Result<Box<dyn Backbone>> + Send;

/// What a model's config says, before any of its weights are fetched.
pub(crate) struct Plan {
    pub decoder: DecoderConfig,
    pub layout: Layout,
    pub tower_parameters: usize,
    pub backbone: Box<LoadBackbone>,
}

/// `side` is the size that frames are stretched to, if not the family's usual one.
pub(crate) fn plan(source: Source, side: Option<usize>) -> Result<Plan> {
    #[derive(Deserialize)]
    struct Common {
        model_type: String,
        #[serde(default)]
        tie_word_embeddings: bool,
    }
    let common: Common = source.config()?;
    let mut plan = match common.model_type.as_str() {
        "smolvlm" => smolvlm::plan(source, side)?,
        "qwen3_vl" | "qwen3_vl_moe" => qwen3_vl::plan(source, side)?,
        "molmo2" => molmo2::plan(source, side)?,
        other => bail!("{} is a {other} model; awr scores with SmolVLM2, Qwen3-VL or Molmo2", source.name),
    };
    plan.decoder.tie_word_embeddings = common.tie_word_embeddings;
    plan.decoder.check().with_context(|| format!("cannot run {}", source.name))?;
    Ok(plan)
}
