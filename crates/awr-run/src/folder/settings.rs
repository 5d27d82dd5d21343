//! `settings.json`: the config file and the flags that earlier commands were given.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result};
use awr_core::files::write_json;
use awr_data::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{files::read_versioned, record::Scoring};
use crate::{
    config::{Config, Layer},
    ids::EpisodeId,
};

const FILE: &str = "settings.json";
const FORMAT_VERSION: u64 = 1;
/// Numbers change their meaning when a dataset is edited, so these count only when they are given.
const LISTS: [&str; 3] = ["dataset.episodes", "dataset.failed", "dataset.succeeded"];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    format_version: u64,
    config_name: String,
    config: Layer,
    pub flags: Layer,
    /// Those that `--episodes` chose, by their identity; `None` is all.
    pub episodes: Option<BTreeMap<Digest, EpisodeId>>,
    /// The names of those after the first.
    pub datasets: BTreeSet<String>,
}

/// What a command makes of its own settings and the folder's.
pub struct Given {
    /// Its lists of episodes are only those that are new.
    pub config: Config,
    /// The settings that this command names.
    pub named: Layer,
    /// The folder's settings, as flags.
    pub taken: Vec<String>,
}

impl Remembered {
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(read_versioned(&folder.join(FILE), FORMAT_VERSION)?.unwrap_or_default())
    }

    pub fn write(self, folder: &Path) -> Result<()> {
        write_json(&folder.join(FILE), &Self { format_version: FORMAT_VERSION, ..self })
    }

    /// A config file replaces the last one. A flag holds until it is given again, or until a file gives
    /// its setting a new value.
    pub fn update(
        &mut self,
        file: Option<&Config>,
        flags: &Config,
        scoring: Option<&Scoring>,
    ) -> Result<Given> {
        let (mut named, mut new) = (Layer::new(), Layer::new());
        if let Some(file) = file {
            named = file.layer()?;
            new.extend(named.clone().into_iter().filter(|(key, value)| self.config.get(key) != Some(value)));
            if self.config.contains_key(LISTS[0]) && !named.contains_key(LISTS[0]) {
                new.insert(LISTS[0].into(), "all".into());
            }
            self.flags.retain(|key, _| !new.contains_key(key));
            (self.config_name, self.config) = (file.name.clone(), named.clone());
        }
        let mut all = self.config.clone();
        all.extend(scoring.iter().flat_map(|scoring| as_layer(scoring)));
        all.extend(named.clone());
        for layer in [&mut self.flags, &mut named, &mut new] {
            layer.extend(flags.layer()?);
        }
        self.flags.retain(|key, _| !LISTS.contains(&&key[..]));
        all.retain(|key, _| !LISTS.contains(&&key[..]));
        all.extend(self.flags.clone());

        let from_file = |key, value| file.is_none() && self.config.get(key) == Some(value);
        let kept = all.iter().filter(|&(key, value)| named.get(key) != Some(value) && !from_file(key, value));
        let preset =
            (file.is_none() && !self.config.is_empty()).then(|| format!("--config {}", self.config_name));
        let taken = preset.into_iter().chain(kept.map(as_flag)).collect();
        let model_is_remembered = all.get("annotate.model") != named.get("annotate.model");
        all.extend(new);
        let config = Config::from_layer(all);
        let config = if self.format_version == 0 {
            config?
        } else {
            config.context("with the settings in the run folder's settings.json")?
        };
        Ok(Given { config: Config { model_is_remembered, ..config }, named, taken })
    }

    /// Takes back the settings whose keys pass `test`, to what they were `earlier`.
    pub fn revert(&mut self, earlier: &Self, test: impl Fn(&str) -> bool) {
        for (now, then) in [(&mut self.config, &earlier.config), (&mut self.flags, &earlier.flags)] {
            now.retain(|key, _| !test(key));
            now.extend(then.clone().into_iter().filter(|(key, _)| test(key)));
        }
    }
}

fn as_layer(Scoring { camera, model, .. }: &Scoring) -> impl Iterator<Item = (String, Value)> + use<> {
    let settings = [
        ("model", json!(model.model)),
        ("camera", json!(camera)),
        ("prefixes", json!(model.prefixes)),
        ("max_frames", json!(model.max_frames)),
        ("image_size", json!(model.image_size)),
    ];
    settings
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (format!("annotate.{key}"), value))
}

fn as_flag((key, value): (&String, &Value)) -> String {
    let text = |value: &Value| match value.as_str() {
        Some(word) if !word.contains(|c: char| c.is_whitespace() || c.is_control()) => word.into(),
        _ => value.to_string(),
    };
    let value =
        value.as_array().map_or_else(|| text(value), |list| Vec::from_iter(list.iter().map(text)).join(","));
    format!("--{} {value}", key.rsplit('.').next().unwrap_or(key).replace('_', "-"))
}
