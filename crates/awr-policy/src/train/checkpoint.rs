//! All weightings' parameters and moments in one file, with a record of the run that they belong to.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use awr_core::safetensors::{self, Entry, Reader};
use burn::tensor::Tensor;
use bytemuck::cast_slice;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::trainer::Trainer;
use crate::ops::to_vec;

const FORMAT_VERSION: u32 = 1;
const HEADER: &str = "awr";
const MOMENTS: [&str; 2] = ["first_moment", "second_moment"];

#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u32,
    steps_done: usize,
    run: Map<String, Value>,
}

pub fn checksum(parts: impl IntoIterator<Item = impl AsRef<[f32]>>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.into_iter().for_each(|part| hasher.update(cast_slice(part.as_ref())));
    hasher.finalize()
}

impl Trainer {
    /// All that decides what a run learns. The device, the precision and the micro-batch only round
    /// differently, and may have to change with the machine.
    fn run(&self) -> Map<String, Value> {
        let (data, mut run) = (&self.examples.data, self.config.settings.fields.clone());
        let tables = [&data.state, &data.action].into_iter().chain(&data.environment_state);
        let structure = json!([data.episodes, data.tasks, data.task_of_frame]).to_string();
        let weightings: Vec<_> = self.learners().iter().map(|learner| &learner.weighting).collect();
        let more = [
            ("steps", json!(self.settings.steps)),
            ("batch_size", json!(self.settings.batch_size)),
            ("seed", json!(self.settings.seed)),
            ("cameras", json!(self.config.cameras)),
            ("image_transforms", json!(self.examples.is_augmented())),
            ("arms", weightings.iter().map(|weighting| weighting.name.as_str()).collect()),
            ("the checksum of the starting parameters", json!(self.start_checksum)),
            ("the checksum of the states and actions", json!(checksum(tables.map(|table| &table.values)))),
            ("the checksum of the episodes and tasks", json!(crc32fast::hash(structure.as_bytes()))),
        ];
        run.extend(more.map(|(name, value)| (name.to_owned(), value)));
        for weighting in weightings {
            let weights = checksum(data.episodes.iter().map(|rows| &weighting.weights[rows.clone()]));
            run.insert(format!("the checksum of {}'s weights", weighting.name), json!(weights));
        }
        run
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        let mut tensors: Vec<(String, &Tensor<2>)> = Vec::new();
        for learner in self.learners() {
            for (i, parameter) in self.layout.parameters.iter().enumerate() {
                let name = format!("{}/{}", learner.weighting.name, parameter.name);
                let moments = MOMENTS.iter().zip(learner.moments[i].iter().flatten());
                tensors.extend(moments.map(|(kind, moment)| (format!("{name}/{kind}"), moment)));
                tensors.push((name, &learner.parameters[i]));
            }
        }
        let entries =
            tensors.into_iter().map(|(name, it)| (name, Entry::new(&it.dims(), move || to_vec(it))));
        let header = Header { format_version: FORMAT_VERSION, steps_done: self.steps_done, run: self.run() };
        safetensors::write(file, entries, (HEADER, serde_json::to_string(&header)?))
    }

    /// Continues from a checkpoint of this same run. After an error, nothing has changed.
    pub fn resume(&mut self, file: &Path) -> Result<()> {
        let (path, file) = (file.display(), Reader::open(&[file])?);
        let header = file.metadata(HEADER).and_then(|header| serde_json::from_str(header).ok());
        let Header { format_version, steps_done, run } =
            header.with_context(|| format!("{path} is not a checkpoint that this awr can read"))?;
        ensure!(
            format_version <= FORMAT_VERSION,
            "{path} has format version {format_version}; a newer awr wrote it"
        );
        // A setting that a later release adds is not in older checkpoints, and so is not compared.
        let changed = self.run().into_iter().filter_map(|(name, now)| {
            run.get(&name).filter(|was| **was != now).map(|was| format!("{name} was {was} and is now {now}"))
        });
        let changed = changed.collect::<Vec<_>>().join("; ");
        ensure!(changed.is_empty(), "{path} belongs to another run: {changed}. Restore that, or start again");

        let mut learners = self.learners.clone();
        let gpus = self.backends.iter().zip(&mut learners);
        for (backend, learner) in gpus.flat_map(|(backend, weightings)| {
            weightings.iter_mut().map(move |weighting| (backend, weighting))
        }) {
            for (i, parameter) in self.layout.parameters.iter().enumerate() {
                let (name, shape) =
                    (format!("{}/{}", learner.weighting.name, parameter.name), learner.parameters[i].dims());
                let read = |name: &str| {
                    anyhow::Ok(backend.tensor(file.get_shaped(name, &shape)?.values()?, shape[1]))
                };
                let [first, second] = MOMENTS.map(|kind| format!("{name}/{kind}"));
                learner.parameters[i] = read(&name)?;
                learner.moments[i] =
                    if file.has(&first) { Some([read(&first)?, read(&second)?]) } else { None };
            }
        }
        (self.learners, self.steps_done, self.loaded) = (learners, steps_done, None);
        Ok(())
    }
}
