//! A policy's `config.json`, in LeRobot's form.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    architecture::{Fields, Widths, fields_of},
    data::Camera,
    settings::PolicySettings,
};

pub const STATE: &str = "observation.state";
pub const ACTION: &str = "action";
const ENVIRONMENT: &str = "observation.environment_state";
/// Of a policy that LeRobot does not have.
const FORMAT_VERSION: u64 = 2;

/// What a policy takes and gives.
#[derive(Clone)]
pub struct PolicyConfig {
    pub settings: PolicySettings,
    /// In the order in which the policy takes their features.
    pub cameras: Vec<Camera>,
    pub state_width: usize,
    pub environment_width: Option<usize>,
    pub action_width: usize,
    pub recording: Recording,
}

/// What a policy that LeRobot does not have keeps of its dataset. Format 1 has none of it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    pub fps: Option<f64>,
    /// LeRobot puts a robot's joints in this order.
    pub action_feature_names: Vec<String>,
    /// Those that it tells apart, in the order of their numbers. None, if there was only one.
    pub tasks: Vec<String>,
}

#[derive(Deserialize)]
struct Feature {
    #[serde(rename = "type")]
    kind: String,
    shape: Vec<usize>,
}

pub fn normalization_mapping() -> Value {
    json!({"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"})
}

/// Refuses `options` unless each that `supported` has is absent or equal.
pub fn check_options(options: &Fields, supported: Value) -> Result<()> {
    for (name, supported) in supported.as_object().into_iter().flatten() {
        let value = options.get(name).unwrap_or(supported);
        ensure!(value == supported, "{name} is {value}, and only {supported} is supported");
    }
    Ok(())
}

impl PolicyConfig {
    /// `tokenizer` is the one that the policy's processors name.
    pub(crate) fn parse(mut config: Fields, tokenizer: Option<String>) -> Result<Self> {
        let version = config.get("format_version").and_then(Value::as_u64).unwrap_or(FORMAT_VERSION);
        ensure!(version <= FORMAT_VERSION, "it has format version {version}; a newer awr wrote it");
        // These options of LeRobot's change what a policy computes.
        let supported = json!({
            "n_obs_steps": 1,
            "use_peft": false,
            "add_image_special_tokens": false,
            "adapt_to_pi_aloha": false,
            "use_delta_joint_actions_aloha": false,
            "use_relative_actions": false,
            "normalization_mapping": normalization_mapping(),
        });
        check_options(&config, supported)?;
        let name = config.get("type").and_then(Value::as_str).context("it has no \"type\"")?;
        let defaults = PolicySettings::new(name, &Value::Null)?;
        defaults.architecture.import_config(&mut config, tokenizer);
        // The config has further keys, on devices and the Hub, that do not concern us.
        let known = config.clone().into_iter().filter(|(key, _)| defaults.fields.contains_key(key));
        let settings = PolicySettings::try_from(Fields::from_iter(known))?;

        let (mut cameras, mut state, mut environment_width, mut action) = (Vec::new(), None, None, None);
        let features =
            ["input_features", "output_features"].map(|key| config.get(key).and_then(Value::as_object));
        for (name, feature) in features.into_iter().flatten().flatten() {
            let feature = Feature::deserialize(feature).with_context(|| format!("{name} is malformed"))?;
            match (feature.kind.as_str(), &feature.shape[..]) {
                // Masked out, so it changes nothing.
                ("VISUAL", _) if name.contains(".empty_camera_") => {}
                ("VISUAL", &[_, height, width]) => cameras.push(Camera { name: name.clone(), height, width }),
                ("STATE", &[width @ (1..)]) if name == STATE => state = Some(width),
                ("ENV", &[width]) if settings.uses_environment_state() => environment_width = Some(width),
                ("ACTION", &[width @ (1..)]) if name == ACTION => action = Some(width),
                ("VISUAL", shape) => bail!("{name} has shape {shape:?}, not channels, height and width"),
                _ => {}
            }
        }
        let state_width = state.with_context(|| format!("it declares no {STATE}"))?;
        let action_width = action.with_context(|| format!("it declares no {ACTION}"))?;
        let recording =
            if settings.info().in_lerobot { Recording::default() } else { Recording::deserialize(&config)? };
        Ok(Self { settings, cameras, state_width, environment_width, action_width, recording })
    }

    /// With this many image `features` in a frame.
    pub(crate) fn widths(&self, features: usize) -> Widths {
        Widths {
            cameras: self.cameras.len(),
            features,
            state: self.state_width,
            environment: self.environment_width.unwrap_or(0),
            action: self.action_width,
            tasks: self.recording.tasks.len(),
        }
    }

    /// The true shapes, since LeRobot's server stretches frames to them, and in the order of training.
    pub(crate) fn input_features(&self) -> Fields {
        let feature =
            |name: &str, kind, shape: &[usize]| (name.to_owned(), json!({"type": kind, "shape": shape}));
        let cameras = self.cameras.iter().map(|it| feature(&it.name, "VISUAL", &[3, it.height, it.width]));
        let environment = self.environment_width.map(|width| feature(ENVIRONMENT, "ENV", &[width]));
        [feature(STATE, "STATE", &[self.state_width])].into_iter().chain(environment).chain(cameras).collect()
    }

    pub(crate) fn output_features(&self) -> Fields {
        Fields::from_iter([(ACTION.to_owned(), json!({"type": "ACTION", "shape": [self.action_width]}))])
    }

    /// LeRobot refuses a key that it does not know, and gives a missing one its default.
    pub(crate) fn to_json(&self) -> Fields {
        let mut config = self.settings.fields.clone();
        self.settings.architecture.export_config(&mut config);
        config.insert("input_features".into(), self.input_features().into());
        config.insert("output_features".into(), self.output_features().into());
        if self.settings.info().in_lerobot {
            config.insert("normalization_mapping".into(), normalization_mapping());
        } else {
            config.extend(fields_of(&self.recording));
            config.insert("format_version".into(), FORMAT_VERSION.into());
        }
        config
    }
}
