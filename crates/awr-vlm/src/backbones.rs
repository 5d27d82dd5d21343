//! The families of models that can score. A new one is a file with a `FAMILY`, and its name in the list.

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::{
    backbone::{Family, ModelSpec},
    source::Source,
};

macro_rules! families {
    ($($module:ident),*) => {
        $(mod $module;)*
        const FAMILIES: &[Family] = &[$($module::FAMILY),*];
    };
}

families!(smolvlm, qwen3_vl, molmo2);

/// What every family's `config.json` has.
#[derive(Deserialize)]
struct Config {
    model_type: String,
    #[serde(default)]
    tie_word_embeddings: bool,
}

pub(crate) fn family(source: Source) -> Result<&'static Family> {
    let Config { model_type, .. } = source.config()?;
    FAMILIES.iter().find(|family| family.model_types.contains(&model_type.as_str())).with_context(|| {
        let known = Vec::from_iter(FAMILIES.iter().map(|family| family.name)).join(", ");
        format!("{} is a {model_type} model; awr scores with one of {known}", source.name)
    })
}

pub(crate) fn spec(source: Source, side: Option<usize>) -> Result<ModelSpec> {
    let mut spec = (family(source)?.spec)(source, side)?;
    spec.decoder.tie_word_embeddings = source.config::<Config>()?.tie_word_embeddings;
    spec.decoder.check().with_context(|| format!("cannot run {}", source.name))?;
    Ok(spec)
}
