//! A policy's folder: `config.json`, the weights, and the statistics.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use awr_core::files::{read_json, write_json};
use burn::tensor::Tensor;
use serde_json::Value;

use crate::{
    config::PolicyConfig,
    normalizer::Normalizer,
    parameters::{Layout, WEIGHTS},
    processors,
    settings::PolicySettings,
};

const CONFIG: &str = "config.json";
/// In place of LeRobot's processors, for a policy that LeRobot does not have.
const UNITS: &str = "units.json";

impl PolicyConfig {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        Self::parse(read_json(&path)?, processors::tokenizer_name(folder)?)
            .with_context(|| format!("cannot use the policy in {}", path.display()))
    }
}

impl PolicySettings {
    /// These settings, with the architecture of the policy in `folder`. Only a default may differ from that.
    pub fn with_architecture_of(&self, folder: &Path) -> Result<Self> {
        let (mut fields, theirs) = (self.fields.clone(), PolicyConfig::read(folder)?.settings);
        let (path, kind, info) = (folder.display(), theirs.name(), self.info());
        ensure!(kind == info.name, "{path} holds a {kind} policy, not {}; choose {kind}", info.name);
        let defaults = Self::new(kind, &Value::Null)?.fields;
        for &name in info.shaping.iter().chain(info.models) {
            let (ours, theirs) = (&mut fields[name], &theirs.fields[name]);
            if *ours == defaults[name] {
                ours.clone_from(theirs);
            }
            let fits = ours == theirs || info.models.contains(&name);
            ensure!(fits, "{name} is {ours}, but {path} was made with {theirs}; set it to that");
        }
        fields.try_into()
    }
}

/// Fetches what [`Policy::load`](crate::Policy::load) reads besides the config and the weights.
///
/// Some are named in others, so `fetch` is given each in turn and must put it in `folder`.
pub fn fetch_statistics(folder: &Path, fetch: impl Fn(&str) -> Result<()>) -> Result<()> {
    match PolicyConfig::read(folder)?.settings.info().in_lerobot {
        true => processors::fetch(folder, fetch),
        false => fetch(UNITS),
    }
}

/// The processors may rename the cameras in `config`.
pub fn read_normalizer(folder: &Path, config: &mut PolicyConfig) -> Result<Normalizer> {
    let (normalizer, steps): (Normalizer, _) = match config.settings.info().in_lerobot {
        true => (processors::read(folder, config)?, 1),
        false => (read_json(&folder.join(UNITS))?, config.settings.chunking().knots()),
    };
    let fits = normalizer.fits(config.widths(normalizer.features.mean.len()), steps);
    ensure!(fits, "the statistics in {} do not fit its {CONFIG}; export the policy again", folder.display());
    Ok(normalizer)
}

/// Builds the folder beside its place and then moves it there, so that it is never seen half written.
pub fn write(
    folder: &Path,
    config: &PolicyConfig,
    normalizer: &Normalizer,
    layout: &Layout,
    parameters: &[Tensor<2>],
) -> Result<()> {
    let context = || format!("cannot write {}", folder.display());
    let name = folder.file_name().with_context(context)?.display();
    let [new, old] = ["new", "old"].map(|age| folder.with_file_name(format!(".{name}.{age}")));
    let remove = |path: &Path| if path.exists() { fs::remove_dir_all(path) } else { Ok(()) };
    remove(&new).with_context(context)?;

    write_json(&new.join(CONFIG), &config.to_json())?;
    layout.write(&new.join(WEIGHTS), parameters)?;
    match config.settings.info().in_lerobot {
        true => processors::write(&new, config, normalizer)?,
        false => write_json(&new.join(UNITS), normalizer)?,
    }
    if folder.exists() {
        remove(&old).and_then(|()| fs::rename(folder, &old)).with_context(context)?;
    }
    fs::rename(&new, folder).and_then(|()| remove(&old)).with_context(context)
}
