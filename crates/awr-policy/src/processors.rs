//! The pipelines that LeRobot runs before and after a policy, and the statistics that they hold.

use std::path::Path;

use anyhow::{Context, Result};
use awr_core::{
    files::{read_json, write_json},
    safetensors::{self, Entry, Reader},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    config::{ACTION, PolicyConfig, STATE, normalization_mapping},
    normalizer::{EPS, Normalizer, Statistics},
};

const BEFORE: &str = "policy_preprocessor";
const AFTER: &str = "policy_postprocessor";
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
        ("rename_observations_processor", json!({"rename_map": {}})),
        ("to_batch_processor", json!({})),
        (new_line.as_str(), json!({})),
        (TOKENIZER, tokenizer),
        ("device_processor", device.clone()),
        (NORMALIZER, scaling(features)),
    ];
    let mut after = vec![(UNNORMALIZER, scaling(config.output_features())), ("device_processor", device)];
    if config.settings.architecture.has_relative_steps() {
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
            let statistics = [(STATE, &normalizer.state), (ACTION, &normalizer.action)].into_iter().flat_map(
                |(key, it)| {
                    [("mean", &it.mean), ("std", &it.std)].map(|(kind, values)| {
                        (format!("{key}.{kind}"), Entry::new(&[values.len()], || values.clone()))
                    })
                },
            );
            safetensors::write(&folder.join(&file), statistics, ("format", "pt".into()))?;
            step["state_file"] = file.into();
        }
        listed.push(step);
    }
    write_json(&folder.join(format!("{pipeline}.json")), &json!({"name": pipeline, "steps": listed}))
}

pub fn fetch(folder: &Path, fetch: impl Fn(&str) -> Result<()>) -> Result<()> {
    for (pipeline, step) in [(BEFORE, NORMALIZER), (AFTER, UNNORMALIZER)] {
        let name = format!("{pipeline}.json");
        fetch(&name)?;
        find_step(&folder.join(name), step)?
            .and_then(|step| step.state_file)
            .map(|file| fetch(&file))
            .transpose()?;
    }
    Ok(())
}

pub fn read(folder: &Path) -> Result<Normalizer> {
    let state = read_statistics(folder, BEFORE, NORMALIZER, STATE)?;
    Ok(Normalizer {
        state,
        action: read_statistics(folder, AFTER, UNNORMALIZER, ACTION)?,
        ..Normalizer::default()
    })
}

#[derive(Deserialize)]
struct Step {
    registry_name: Option<String>,
    #[serde(default)]
    config: Value,
    state_file: Option<String>,
    /// The settings whose values are paths to files that were saved with the step.
    #[serde(default)]
    artifacts: Value,
}

fn find_step(path: &Path, name: &str) -> Result<Option<Step>> {
    #[derive(Deserialize)]
    struct Pipeline {
        steps: Vec<Step>,
    }
    Ok(read_json::<Pipeline>(path)?
        .steps
        .into_iter()
        .find(|step| step.registry_name.as_deref() == Some(name)))
}

/// `None` if the folder has no processors, as one that is only to be trained from need not, or if they carry a
/// copy of the tokenizer in place of its name.
pub fn tokenizer_name(folder: &Path) -> Result<Option<String>> {
    let path = folder.join(format!("{BEFORE}.json"));
    let step = if path.exists() { find_step(&path, TOKENIZER)? } else { None };
    let step = step.filter(|step| step.artifacts["tokenizer_name"].is_null());
    Ok(step.and_then(|step| step.config["tokenizer_name"].as_str().map(str::to_owned)))
}

fn read_statistics(folder: &Path, pipeline: &str, step_name: &str, feature: &str) -> Result<Statistics> {
    let path = folder.join(format!("{pipeline}.json"));
    let file = find_step(&path, step_name)?.and_then(|step| step.state_file);
    let file = file.with_context(|| format!("{} has no {step_name} with statistics", path.display()))?;
    let file = Reader::open(&[folder.join(file)])?;
    // LeRobot would pass such a feature through unnormalised, and the arm would move at random.
    let read = |kind| {
        let stored = file.get(&format!("{feature}.{kind}"));
        stored
            .and_then(|it| it.values())
            .context("the policy has no statistics for a robot; train it on your data first")
    };
    Ok(Statistics { mean: read("mean")?, std: read("std")? })
}
