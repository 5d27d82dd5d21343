//! Annotations of format 1, which knew an episode by its number and a dataset only as a whole.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use awr_core::files::write_json;
use awr_reward::{PROBES, RewardSettings};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    files::{read_optional, read_versioned, remove},
    labels::Labels,
    record::{FILE, FORMAT_VERSION, Record, Scoring},
    settings::Remembered,
    videos::scores_path,
};
use crate::{datasets::Datasets, ids::Ids, scoring::Scores};

/// The old record stays here. Its scores stay where they are.
const BACKUP: &str = "annotations/format-1.json";

#[derive(Deserialize)]
struct Record1 {
    scoring: Scoring1,
    episodes: Vec<usize>,
    weights: RewardSettings,
    failed: Option<Vec<usize>>,
}

#[derive(Deserialize)]
struct Scoring1 {
    dataset_fingerprint: String,
    #[serde(flatten)]
    rest: Scoring,
}

/// The `--task` of a folder that is still to be migrated.
pub fn recorded_task(folder: &Path) -> Option<String> {
    read_optional::<Record1>(&folder.join(FILE)).ok()??.scoring.rest.task
}

/// Returns a note if the old scores cannot be matched with today's episodes. Labels are then left behind only
/// if the user has `relabelled`. The new record is written last, so an interruption only means doing it again.
pub fn migrate(folder: &Path, datasets: &Datasets, relabelled: bool) -> Result<Option<String>> {
    let json = read_versioned::<Value>(&folder.join(FILE), FORMAT_VERSION)?;
    let Some(json) = json.filter(|json| json["format_version"] == 1) else { return Ok(None) };
    let damaged = || format!("{} is damaged; delete it and annotate again", folder.join(FILE).display());
    let Record1 { scoring, episodes, weights, failed } = Record1::deserialize(&json).with_context(damaged)?;
    let count = datasets.first().episodes_at(&scoring.dataset_fingerprint);
    if let (None, Some(failed)) = (count, &failed) {
        ensure!(
            relabelled,
            "the labels in {} (--failed {}) are of another dataset, or of this one before it was edited, and the \
             awr that saved them knew episodes only by number; give --failed again with today's numbers",
            folder.display(),
            Ids::from_iter(failed.iter().copied())
        );
    }

    let (mut record, mut labels, mut settings) =
        (Record::new(scoring.rest), Labels::read(folder)?, Remembered::read(folder)?);
    let spread = (0..PROBES.min(episodes.len()))
        .map(|i| (2 * i + 1) * episodes.len() / (2 * PROBES.min(episodes.len())));
    let probes: Vec<_> = spread.map(|position| episodes[position]).collect();
    for episode in
        datasets.episodes.iter().filter(|episode| episode.name.dataset.is_none()).take(count.unwrap_or(0))
    {
        if let Some(named) = failed.as_ref().map(|failed| failed.contains(&episode.id)) {
            labels.set(episode, Some(named || episode.success == Some(false)));
        }
        if let Some(scores) =
            read_optional::<Scores>(&folder.join(format!("annotations/episode-{:06}.json", episode.id)))?
        {
            write_json(&scores_path(folder, episode, &record.scoring)?, &scores)?;
            record
                .episodes
                .extend(episodes.contains(&episode.id).then(|| (episode.identity, episode.name.clone())));
            record.probes.extend(probes.contains(&episode.id).then_some(episode.identity));
        }
    }
    if weights != RewardSettings::default() {
        settings.flags.extend([
            ("weights.tau".into(), json!(weights.tau)),
            ("weights.delta_max".into(), json!(weights.delta_max)),
        ]);
    }
    settings.flags.extend(record.scoring.task.as_ref().map(|task| ("dataset.task".into(), json!(task))));
    // Its image features are filed in a way that nothing reads any more.
    let is_old_cache = |path: &Path| path.ends_with(&scoring.dataset_fingerprint);
    for entry in fs::read_dir(folder.join("features"))
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| is_old_cache(&entry.path()))
    {
        remove(&entry.path())?;
    }
    write_json(&folder.join(BACKUP), &json)?;
    Labels::edit(folder, |stored| {
        *stored = labels;
        Ok(())
    })?;
    settings.write(folder)?;
    record.write(folder)?;
    Ok(count.is_none().then(|| {
        "The dataset has been edited since an older awr annotated it, so it must be scored again".into()
    }))
}
