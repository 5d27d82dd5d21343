//! Stage-aware truth: progress as an episode's subtasks define it.

use std::{collections::BTreeMap, ops::Range, path::Path};

use anyhow::{Context, Result, ensure};
use awr_data::limits;
use serde::Deserialize;

use crate::{datasets::RunEpisode, ids::Ids};

/// Each subtask's seconds from the start of the episode.
pub struct Stages(Vec<Range<f64>>);

impl Stages {
    /// Every subtask is worth the same, and is earned evenly from its start to its end.
    pub fn progress(&self, seconds: f64) -> f32 {
        let done = |Range { start, end }: &Range<f64>| match seconds >= *end {
            true => 1.,
            false => ((seconds - start) / (end - start)).max(0.),
        };
        (self.0.iter().map(done).sum::<f64>() / self.0.len() as f64) as f32
    }
}

/// From `file` if there is one, and otherwise from the datasets.
pub fn read(episodes: &[RunEpisode], file: Option<&Path>) -> Result<Vec<Option<Stages>>> {
    let of_dataset =
        |own: &[RunEpisode]| own[0].dataset.subtasks(&Vec::from_iter(own.iter().map(|episode| &**episode)));
    let all = match file {
        Some(file) => from_file(file, episodes).with_context(|| format!("cannot use {}", file.display()))?,
        None => (episodes.chunk_by(|a, b| a.name.dataset == b.name.dataset).map(of_dataset))
            .collect::<Result<Vec<_>>>()
            .context("cannot read the subtasks; give others with --subtasks")?
            .concat(),
    };
    let stages = |(subtasks, episode): (Vec<Range<f64>>, &RunEpisode)| {
        let seconds = episode.len() as f64 / episode.dataset.fps();
        // People round to whole seconds. Anything later is in other units, or of other episodes.
        for Range { start, end } in &subtasks {
            ensure!(
                0. <= *start && start <= end && *end <= seconds * 1.1 + 1.,
                "episode {} lasts {seconds:.1} s, but has a subtask from {start} s to {end} s; \
                 give the right ones with --subtasks",
                episode.name
            );
        }
        Ok((!subtasks.is_empty()).then_some(Stages(subtasks)))
    };
    all.into_iter().zip(episodes).map(stages).collect()
}

fn from_file(file: &Path, episodes: &[RunEpisode]) -> Result<Vec<Vec<Range<f64>>>> {
    #[derive(Deserialize)]
    struct Subtask {
        start_second: f64,
        end_second: f64,
    }
    ensure!(file.metadata()?.len() <= limits::METADATA_BYTES, "it is too large");
    let mut listed: BTreeMap<String, Vec<Subtask>> = serde_json::from_slice(&std::fs::read(file)?)
        .context(r#"it should read {"EPISODE": [{"start_second": 0, "end_second": 2.5}, ...], ...}"#)?;
    let named: Ids = Vec::from_iter(listed.keys().cloned()).join(",").parse().map_err(anyhow::Error::msg)?;
    let of = |episode: &RunEpisode| {
        listed
            .remove(&episode.name.to_string())
            .iter()
            .flatten()
            .map(|subtask| subtask.start_second..subtask.end_second)
            .collect()
    };
    let all: Vec<Vec<_>> = episodes.iter().map(of).collect();
    ensure!(
        all.iter().any(|subtasks| !subtasks.is_empty()),
        "it has no subtasks for these episodes of {}; it names episodes [{named}]",
        episodes[0].dataset.root().display()
    );
    Ok(all)
}

#[cfg(test)]
mod tests {
    #[test]
    fn subtasks_count_alike_and_gaps_are_level() {
        let stages = super::Stages(vec![1.0..2.0, 3.0..7.0, 7.0..7.0, 7.0..8.0]);
        let found = [0., 1.5, 2.5, 5., 7., 9.].map(|seconds| stages.progress(seconds));
        assert_eq!(found, [0., 0.125, 0.25, 0.375, 0.75, 1.]);
    }
}
