//! One file with each weighting's parameters, moments and frame weights, and its [`Record`].

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use awr_core::safetensors::{self, Entry, Reader};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    learner::{Learner, State},
    record::{Record, Resumed, checksum},
    trainer::Trainer,
};
use crate::{
    ops::{Backend, to_vec},
    settings::PolicySettings,
};

const FORMAT_VERSION: u64 = 2;
const HEADER: &str = "awr";
/// A tensor's name is the weighting's, a slash, and this or a parameter's.
const FRAME_WEIGHTS: &str = "frame_weights";
const MOMENTS: [&str; 2] = ["first_moment", "second_moment"];
/// A record has these beside the policy's settings.
const RUN_KEYS: [&str; 3] = ["batch_size", "seed", "image_transforms"];

type Records = BTreeMap<String, Record>;

/// `None` if there is no such file.
fn open(path: &Path) -> Result<Option<(Reader, Records)>> {
    if !path.exists() {
        return Ok(None);
    }
    let (file, path) = (Reader::open(&[path])?, path.display());
    let header: Value =
        file.metadata(HEADER).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let version = header["format_version"].as_u64().unwrap_or(0);
    ensure!(version <= FORMAT_VERSION, "{path} has format version {version}; a newer awr wrote it");
    let records = match version {
        1 => Record::from_format_1(&header).map(Records::from_iter),
        _ => Records::deserialize(&header["weightings"]).ok(),
    };
    Ok(Some((file, records.with_context(|| format!("{path} is not a checkpoint that this awr can read"))?)))
}

/// The policy of the weighting that is furthest on, if `path` is a checkpoint that can be read.
pub fn trained_settings(path: &Path) -> Option<PolicySettings> {
    let mut settings = open(path).ok()??.1.into_values().max_by_key(|record| record.steps_done)?.settings;
    settings.retain(|key, _| !RUN_KEYS.contains(&&key[..]));
    settings.try_into().ok()
}

impl Trainer {
    fn record(&self, learner: &Learner) -> Record {
        let (data, mut settings) = (&self.examples.data, self.config.settings.fields.clone());
        let run =
            [self.settings.batch_size.into(), self.settings.seed.into(), self.examples.is_augmented().into()];
        settings.extend(RUN_KEYS.map(String::from).into_iter().zip(run));
        let tables = [&data.state, &data.action].into_iter().chain(&data.environment_state);
        let hash = |value: Value| crc32fast::hash(value.to_string().as_bytes());
        Record {
            steps_done: learner.steps_done,
            steps: self.settings.steps,
            settings,
            cameras: self.config.cameras.clone(),
            starting_parameters: self.start_checksum,
            frozen_parameters: Some(self.frozen_checksum),
            episode_count: Some(data.episodes.len()),
            states_and_actions: checksum(tables.map(|table| &table.values)),
            episodes_and_tasks: hash(json!([data.episodes, data.tasks, data.task_of_frame])),
            videos: data.images.as_ref().map(|images| images.source.clone()),
            left_out: if data.left_out.is_empty() { 0 } else { hash(json!(data.left_out)) },
            weights: checksum(data.episodes.iter().map(|rows| &learner.weighting.weights[rows.clone()])),
            source: Some(learner.weighting.source.clone()),
        }
    }

    /// Whatever `path` holds of other weightings stays, as it does for those that have yet to make a step.
    pub fn save(&self, path: &Path) -> Result<()> {
        let (earlier, mut entries) = (open(path)?, Vec::new());
        let mut records = earlier.as_ref().map(|(_, records)| records.clone()).unwrap_or_default();
        let begun: Vec<_> = self.learners().iter().filter(|learner| learner.steps_done > 0).collect();
        if let Some((file, _)) = &earlier {
            for name in file.names() {
                if begun.iter().all(|learner| name.split('/').next() != Some(&learner.weighting.name)) {
                    entries.push((name.to_owned(), file.get(name)?.copy()?));
                }
            }
        }
        for learner in begun {
            let (owner, weights) = (&learner.weighting.name, &learner.weighting.weights);
            records.insert(owner.clone(), self.record(learner));
            entries
                .push((format!("{owner}/{FRAME_WEIGHTS}"), Entry::new(&[weights.len()], || weights.clone())));
            let State { parameters, moments } = learner.state();
            for ((parameter, value), moments) in self.layout.parameters.iter().zip(parameters).zip(moments) {
                let name = format!("{owner}/{}", parameter.name);
                let moments = MOMENTS.iter().zip(moments.into_iter().flatten());
                let moments = moments.map(|(kind, moment)| (format!("{name}/{kind}"), moment));
                let tensors = moments.chain([(name.clone(), value)]);
                entries.extend(tensors.map(|(name, it)| (name, Entry::new(&it.dims(), move || to_vec(&it)))));
            }
        }
        let header = json!({"format_version": FORMAT_VERSION, "weightings": records});
        safetensors::write(path, entries, (HEADER, header.to_string()))
    }

    /// Takes up each weighting that `path` has from this same run, and says of each how it fared. This comes
    /// before the first step. It writes nothing, and after an error nothing has changed.
    pub fn resume(&mut self, path: &Path) -> Result<Vec<Resumed>> {
        let (mut learners, mut outcomes) = (self.learners.clone(), vec![Resumed::New; self.learners().len()]);
        let Some((file, records)) = open(path)? else { return Ok(outcomes) };
        for (i, learner) in self.learners().iter().enumerate() {
            let Some(record) = records.get(&learner.weighting.name) else { continue };
            let now = self.record(learner);
            outcomes[i] = record.compare(&now, self.config.settings.info().models);
            let Resumed::After(steps_done) = outcomes[i] else { continue };
            let mut weighting = learner.weighting.clone();
            if record.has_source_of(&now) {
                let (name, frames) = (format!("{}/{FRAME_WEIGHTS}", weighting.name), weighting.weights.len());
                Arc::make_mut(&mut weighting).weights = file.get_shaped(&name, &[frames])?.values()?;
            }
            for (backend, learners) in self.backends.iter().zip(&mut learners) {
                (learners[i].weighting, learners[i].steps_done) = (weighting.clone(), steps_done);
                self.read_tensors(&file, backend, &mut learners[i])?;
            }
        }
        (self.learners, self.loaded) = (learners, None);
        Ok(outcomes)
    }

    fn read_tensors(&self, file: &Reader, backend: &Backend, learner: &mut Learner) -> Result<()> {
        let mut state = State::default();
        for (parameter, value) in self.layout.parameters.iter().zip(learner.parameters()) {
            let (name, shape) = (format!("{}/{}", learner.weighting.name, parameter.name), value.dims());
            let read =
                |name: &str| anyhow::Ok(backend.tensor(file.get_shaped(name, &shape)?.values()?, shape[1]));
            let [first, second] = MOMENTS.map(|kind| format!("{name}/{kind}"));
            state.parameters.push(read(&name)?);
            state.moments.push(if file.has(&first) { Some([read(&first)?, read(&second)?]) } else { None });
        }
        learner.set_state(state);
        Ok(())
    }
}
