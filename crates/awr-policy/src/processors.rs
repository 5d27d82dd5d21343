//! The pipelines that LeRobot runs before and after a policy, and the statistics that they hold.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use awr_core::{
    files::{read_json, write_json},
    safetensors::{self, Entry, Reader},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    architecture::Fields,
    config::{ACTION, PolicyConfig, STATE, check_options, normalization_mapping},
    limits::{Limits, Ranges},
    normalizer::{EPS, Normalizer, Statistics},
};

const BEFORE: &str = "policy_preprocessor";
const AFTER: &str = "policy_postprocessor";
const RENAME: &str = "rename_observations_processor";
const TOKENIZER: &str = "tokenizer_processor";
const NORMALIZER: &str = "normalizer_processor";
const UNNORMALIZER: &str = "unnormalizer_processor";

/// The idle rename and device steps must be there: LeRobot's loaders override them by name.
pub fn write(folder: &Path, config: &PolicyConfig, normalizer: &Normalizer) -> Result<()> {
    let tokenizer = config.settings.tokenizer().context("LeRobot's policies read the task")?;
    let tokenizer = json!({
        "tokenizer_name": tokenizer.model,
        "max_length": tokenizer.max_tokens,
        "task_key": "task",
        "padding": "longest",
        "padding_side": "right",
        "truncation": true,
    });
    let device = json!({"device": "cpu", "float_dtype": null});
    let scaling = |features| json!({"eps": EPS, "features": features, "norm_map": normalization_mapping()});
    let mut features = config.input_features();
    features.extend(config.output_features());

    let new_line = format!("{}_new_line_processor", config.settings.name());
    let mut before = vec![
        (RENAME, json!({"rename_map": {}})),
        ("to_batch_processor", json!({})),
        (new_line.as_str(), json!({})),
        (TOKENIZER, tokenizer),
        ("device_processor", device.clone()),
        (NORMALIZER, scaling(features)),
    ];
    let mut after = vec![(UNNORMALIZER, scaling(config.output_features())), ("device_processor", device)];
    if config.settings.info().has_relative_steps {
        before.insert(5, ("relative_actions_processor", json!({"enabled": false})));
        after.insert(1, ("absolute_actions_processor", json!({"enabled": false})));
    }
    write_pipeline(folder, BEFORE, &before, normalizer)?;
    write_pipeline(folder, AFTER, &after, normalizer)
}

fn write_pipeline(
    folder: &Path,
    pipeline: &str,
    steps: &[(&str, Value)],
    normalizer: &Normalizer,
) -> Result<()> {
    let mut listed = Vec::new();
    for (i, (name, config)) in steps.iter().enumerate() {
        let mut step = json!({"registry_name": name, "config": config});
        if [NORMALIZER, UNNORMALIZER].contains(name) {
            let file = format!("{pipeline}_step_{i}_{name}.safetensors");
            let (limits, mut statistics) = (normalizer.limits(normalizer.action.mean.len()), Vec::new());
            for (key, it, ranges) in
                [(STATE, &normalizer.state, limits.state), (ACTION, &normalizer.action, limits.action)]
            {
                let (min, max) = ranges.into_iter().map(Into::into).unzip();
                for (kind, values) in
                    [("mean", it.mean.clone()), ("std", it.std.clone()), ("min", min), ("max", max)]
                {
                    statistics
                        .push((format!("{key}.{kind}"), Entry::new(&[values.len()], move || values.clone())));
                }
            }
            safetensors::write(&folder.join(&file), statistics, ("format", "pt".into()))?;
            step["state_file"] = file.into();
        }
        listed.push(step);
    }
    write_json(&folder.join(format!("{pipeline}.json")), &json!({"name": pipeline, "steps": listed}))
}

#[derive(Deserialize)]
struct Step {
    /// Or, for a step that is not registered, its Python class.
    #[serde(alias = "class")]
    registry_name: String,
    #[serde(default)]
    config: Fields,
    state_file: Option<String>,
    /// The settings whose values are paths to files that were saved with the step.
    #[serde(default)]
    artifacts: Fields,
}

#[derive(Deserialize)]
struct Pipeline {
    #[serde(skip)]
    path: PathBuf,
    steps: Vec<Step>,
}

impl Pipeline {
    fn read(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}.json"));
        Ok(Self { steps: read_json::<Self>(&path)?.steps, path })
    }

    fn step(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.registry_name == name)
    }

    fn state_file(&self, step: &str) -> Result<&str> {
        let file = self.step(step).and_then(|step| step.state_file.as_deref());
        file.with_context(|| format!("{} has no {step} with statistics", self.path.display()))
    }

    /// Refuses a step that would do anything that we do not. `scaling` is the step that has the statistics.
    fn check(&self, scaling: &str, config: &PolicyConfig) -> Result<()> {
        let max_tokens = config.settings.tokenizer().map(|tokenizer| tokenizer.max_tokens);
        for (i, Step { registry_name: name, config: options, .. }) in self.steps.iter().enumerate() {
            let context =
                || format!("cannot run the {name} in {}; run this policy with LeRobot", self.path.display());
            let is_first = self.steps[..i].iter().all(|earlier| earlier.registry_name != *name);
            let supported = match &name[..] {
                "to_batch_processor" | "device_processor" => json!({}),
                "relative_actions_processor" | "absolute_actions_processor" => json!({"enabled": false}),
                RENAME if is_first => json!({}),
                TOKENIZER => json!({"max_length": max_tokens, "task_key": "task", "padding_side": "right"}),
                _ if name.ends_with("_new_line_processor") => json!({}),
                _ if name == scaling && is_first => {
                    json!({"eps": EPS, "norm_map": normalization_mapping(), "normalize_observation_keys": null})
                }
                _ => bail!(context()),
            };
            check_options(options, supported).with_context(context)?;
        }
        Ok(())
    }

    fn statistics(&self, step: &str, feature: &str) -> Result<(Statistics, Ranges)> {
        let file = Reader::open(&[self.path.with_file_name(self.state_file(step)?)])?;
        let read = |kind| file.get(&format!("{feature}.{kind}"))?.values();
        // LeRobot would pass such a feature through unnormalised, and the arm would move at random.
        let untrained = "the policy has no statistics for a robot; train it on your data first";
        let statistics =
            Statistics { mean: read("mean").context(untrained)?, std: read("std").context(untrained)? };
        let ranges = match (read("min"), read("max")) {
            (Ok(min), Ok(max)) => min.into_iter().zip(max).map(Into::into).collect(),
            _ => statistics.likely_ranges(),
        };
        Ok((statistics, ranges))
    }
}

pub fn fetch(folder: &Path, fetch: impl Fn(&str) -> Result<()>) -> Result<()> {
    for (pipeline, step) in [(BEFORE, NORMALIZER), (AFTER, UNNORMALIZER)] {
        fetch(&format!("{pipeline}.json"))?;
        fetch(Pipeline::read(folder, pipeline)?.state_file(step)?)?;
    }
    Ok(())
}

/// Every step is either done or refused. Renaming is done by giving `config`'s cameras the robot's names.
pub fn read(folder: &Path, config: &mut PolicyConfig) -> Result<Normalizer> {
    let (before, after) = (Pipeline::read(folder, BEFORE)?, Pipeline::read(folder, AFTER)?);
    before.check(NORMALIZER, config)?;
    after.check(UNNORMALIZER, config)?;
    let renamed = before.step(RENAME).and_then(|step| step.config.get("rename_map")?.as_object());
    let robots_name =
        |name: &str| renamed?.iter().find(|(_, ours)| *ours == name).map(|(theirs, _)| theirs.clone());
    if let Some(name) = robots_name(STATE).filter(|name| name != STATE) {
        bail!("{} takes the state from {name}; run this policy with LeRobot", before.path.display());
    }
    for camera in &mut config.cameras {
        camera.name = robots_name(&camera.name).unwrap_or(camera.name.clone());
    }
    let ((state, states), (action, actions)) =
        (before.statistics(NORMALIZER, STATE)?, after.statistics(UNNORMALIZER, ACTION)?);
    let limits = Some(Limits { state: states, environment: Vec::new(), action: actions });
    Ok(Normalizer { state, action, limits, ..Normalizer::default() })
}

/// `None` if the folder has no processors, as one that is only to be trained from need not, or if they carry a
/// copy of the tokenizer in place of its name.
pub fn tokenizer_name(folder: &Path) -> Result<Option<String>> {
    if !folder.join(format!("{BEFORE}.json")).exists() {
        return Ok(None);
    }
    let before = Pipeline::read(folder, BEFORE)?;
    let step = before.step(TOKENIZER).filter(|step| !step.artifacts.contains_key("tokenizer_name"));
    Ok(step.and_then(|step| Some(step.config.get("tokenizer_name")?.as_str()?.to_owned())))
}
