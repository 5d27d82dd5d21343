//! Settings. One that is `None` was not given, and falls to what the run folder remembers or to its default.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use awr_core::{Device, PrecisionPolicy};
pub use awr_policy::policy_names;
use awr_policy::{DataSummary, PolicySettings};
use awr_reward::{Available, Needs, RewardSettings, Weighting};
use awr_vlm::remote;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::ids::{Episodes, Ids};

const PRESETS: [(&str, &str); 3] = [
    ("demo", include_str!("../../../configs/demo.toml")),
    ("so100", include_str!("../../../configs/so100.toml")),
    ("paper", include_str!("../../../configs/paper.toml")),
];

/// The `--model` that is none.
pub(crate) const NO_MODEL: &str = "none";

const KEYS: [&str; 7] = ["device", "precision", "dataset", "annotate", "remote", "weights", "train"];
/// The largest config file, in bytes.
const SIZE_LIMIT: u64 = 1 << 20;
/// The most prefixes, and the most frames, of one video.
const FRAME_LIMIT: usize = 1024;

/// Settings by their full keys, such as `train.steps`.
pub(crate) type Layer = BTreeMap<String, Value>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    /// The file or preset that this came from.
    #[serde(skip)]
    pub name: String,
    /// Whether `annotate.model` came from a run folder, and not from the user.
    #[serde(skip)]
    pub model_is_remembered: bool,
    pub device: Option<Device>,
    pub precision: Option<PrecisionPolicy>,
    pub dataset: DatasetConfig,
    pub annotate: AnnotateConfig,
    pub remote: Map<String, Value>,
    pub weights: WeightsConfig,
    pub train: TrainConfig,
    /// A table for each policy, by its name.
    #[serde(flatten)]
    pub policies: BTreeMap<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatasetConfig {
    pub episodes: Option<Episodes>,
    pub task: Option<String>,
    pub failed: Option<Ids>,
    pub succeeded: Option<Ids>,
    pub skip_broken: Option<bool>,
    pub state_columns: Option<Vec<String>>,
    pub action_columns: Option<Vec<String>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AnnotateConfig {
    pub model: Option<String>,
    pub camera: Option<String>,
    pub prefixes: Option<usize>,
    pub max_frames: Option<usize>,
    pub image_size: Option<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WeightsConfig {
    pub tau: Option<f64>,
    pub delta_max: Option<f64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainConfig {
    pub policy: Option<String>,
    pub init: Option<String>,
    pub arms: Option<Vec<Weighting>>,
    pub steps: Option<usize>,
    pub batch_size: Option<usize>,
    pub micro_batch_size: Option<usize>,
    pub seed: Option<u64>,
    pub progress: Option<PathBuf>,
    pub cameras: Option<Vec<String>>,
    pub image_transforms: Option<bool>,
    pub held_out_episodes: Option<usize>,
    pub checkpoint_seconds: Option<u64>,
    pub snapshots: Option<usize>,
}

impl Config {
    /// A file or, if there is none of that name, a preset.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = match PRESETS.iter().find(|(preset, _)| path.as_os_str().eq_ignore_ascii_case(preset)) {
            Some((_, text)) if !path.is_file() => text.to_string(),
            _ => {
                let presets = PRESETS.map(|(preset, _)| preset).join(", ");
                let missing =
                    || format!("cannot read {name}; give a TOML file, or one of the presets {presets}");
                let size = std::fs::metadata(path).with_context(missing)?.len();
                ensure!(size <= SIZE_LIMIT, "{name} is over 1 MB, too large for a config file");
                std::fs::read_to_string(path).with_context(|| format!("cannot read {name} as UTF-8 text"))?
            }
        };
        let unusable = || format!("cannot use the settings in {name}");
        let config: Self = toml::from_str(&text).with_context(unusable)?;
        for (key, table) in &config.policies {
            let keys = || [&KEYS[..], &policy_names()].concat().join(", ");
            ensure!(policy_names().contains(&&key[..]), "{}: `{key}` is none of {}", unusable(), keys());
            PolicySettings::for_data(key, table, DataSummary::default(), None).with_context(unusable)?;
        }
        config.remote().with_context(unusable)?;
        Ok(Self { name: name.to_string(), ..config })
    }

    /// The settings that are given. A path becomes absolute, so that it holds from any folder.
    pub(crate) fn layer(&self) -> Result<Layer> {
        // JSON has no NaN, so this is the last chance to refuse one.
        self.reward().check()?;
        let mut layer = Layer::new();
        for (name, value) in serde_json::from_value::<Layer>(serde_json::to_value(self)?)? {
            match value {
                Value::Object(table) => {
                    layer.extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
                }
                value => drop(layer.insert(name, value)),
            }
        }
        layer.retain(|_, value| !value.is_null());
        for key in ["annotate.model", "train.init", "train.progress"] {
            if let Some(path) = layer.get(key).and_then(|path| Path::new(path.as_str()?).canonicalize().ok())
            {
                layer.insert(key.into(), serde_json::to_value(path)?);
            }
        }
        Ok(layer)
    }

    pub(crate) fn from_layer(layer: Layer) -> Result<Self> {
        let mut tables = json!({});
        for (key, value) in layer {
            match key.split_once('.') {
                Some((table, key)) => {
                    ensure!(tables[table].is_object() || tables[table].is_null(), "`{table}` is not a table");
                    tables[table][key] = value;
                }
                None => tables[key] = value,
            }
        }
        let config: Self = serde_json::from_value(tables)?;
        config.check().map(|()| config)
    }

    /// These settings, except where `flags` has others.
    pub fn under(&self, flags: &Self) -> Result<Self> {
        Self::from_layer(self.layer()?.into_iter().chain(flags.layer()?).collect())
    }

    /// What can be refused without opening anything.
    fn check(&self) -> Result<()> {
        self.reward().check()?;
        self.remote()?.check()?;
        self.annotate.model.iter().try_for_each(|model| remote::check_name(model))?;
        for (name, value) in [("prefixes", self.annotate.prefixes), ("max-frames", self.annotate.max_frames)]
        {
            if let Some(value) = value.filter(|value| !(2..=FRAME_LIMIT).contains(value)) {
                bail!("--{name} is {value}; choose from 2 to {FRAME_LIMIT}");
            }
        }
        for (name, value) in [("steps", self.train.steps), ("batch-size", self.train.batch_size)] {
            ensure!(value != Some(0), "--{name} is 0; choose 1 or more");
        }
        ensure!(self.dataset.task.as_ref().is_none_or(|task| !task.trim().is_empty()), "--task is empty");
        ensure!(self.dataset.episodes != Some(Episodes::Only(Ids::default())), "--episodes is empty");
        ensure!(self.train.snapshots.is_none_or(|count| count <= 100), "snapshots may be at most 100");
        let weightings = self.weightings();
        self.train.policy.iter().try_for_each(|name| PolicySettings::new(name, &Value::Null).map(drop))?;
        ensure!(!weightings.is_empty(), "--arms is empty; name at least one, such as bc");
        if let Some(i) = (0..weightings.len()).find(|&i| weightings[..i].contains(&weightings[i])) {
            bail!("--arms names {} twice", weightings[i]);
        }
        let has = Available { labels: false, outside_progress: self.progress_file().is_some() };
        if let Some(needy) =
            weightings.iter().find(|it| !self.has_model() && (it.needs)(has) == Needs::Curves)
        {
            bail!(
                "`{needy}` needs a vision-language model, and --model is none; name a model, or other --arms"
            );
        }
        Ok(())
    }

    pub fn remote(&self) -> Result<remote::Settings> {
        serde_json::from_value(self.remote.clone().into()).context("[remote]")
    }

    pub fn progress_file(&self) -> Option<&Path> {
        self.train.progress.as_deref().filter(|path| !path.as_os_str().eq_ignore_ascii_case("none"))
    }

    pub fn reward(&self) -> RewardSettings {
        let (WeightsConfig { tau, delta_max }, otherwise) = (self.weights.clone(), RewardSettings::default());
        RewardSettings {
            tau: tau.unwrap_or(otherwise.tau),
            delta_max: delta_max.unwrap_or(otherwise.delta_max),
        }
    }

    pub fn device(&self) -> Device {
        self.device.unwrap_or_default()
    }

    pub fn has_model(&self) -> bool {
        self.annotate.model.as_ref().is_none_or(|model| !model.trim().eq_ignore_ascii_case(NO_MODEL))
    }

    pub fn weightings(&self) -> &[Weighting] {
        self.train.arms.as_deref().unwrap_or(if self.has_model() {
            &Weighting::DEFAULT
        } else {
            &Weighting::WITHOUT_MODEL
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_is_valid() {
        for (name, _) in PRESETS {
            let config = Config::read(Path::new(name)).unwrap();
            config.check().unwrap();
            assert!(config.weightings().contains(&Weighting::BC), "{name} has no control");
        }
    }
}
