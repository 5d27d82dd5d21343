//! `labels.json`: which episodes the user has said failed or succeeded.

use std::{collections::BTreeMap, fs::File, path::Path};

use anyhow::{Context, Result, ensure};
use awr_core::files::write_json;
use awr_data::Digest;
use serde::{Deserialize, Serialize};

use super::files::read_versioned;
use crate::{
    datasets::{Datasets, RunEpisode},
    ids::{EpisodeId, Ids},
};

const FILE: &str = "labels.json";
const FORMAT_VERSION: u64 = 1;

/// A label stays when its episode goes, in case it comes back.
#[derive(Serialize, Deserialize)]
pub struct Labels {
    format_version: u64,
    episodes: BTreeMap<Digest, Label>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    /// When it was labelled. This is for those who read the file.
    #[serde(flatten)]
    id: EpisodeId,
    failed: bool,
}

impl Labels {
    pub fn read(folder: &Path) -> Result<Self> {
        let none = Self { format_version: FORMAT_VERSION, episodes: BTreeMap::new() };
        Ok(read_versioned(&folder.join(FILE), FORMAT_VERSION)?.unwrap_or(none))
    }

    /// Changes the file, and gives what it then holds. A review may be changing it beside another command.
    pub fn edit(folder: &Path, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let lock = File::create(folder.join(".labels.lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot write to {}", folder.display()))?;
        let mut labels = Self::read(folder)?;
        change(&mut labels)?;
        write_json(&folder.join(FILE), &labels).map(|()| labels)
    }

    /// By the user's word, or else by the dataset's success column.
    pub fn failed(&self, episode: &RunEpisode) -> Option<bool> {
        self.own(episode).or(episode.success.map(|success| !success))
    }

    /// It changes when any of these episodes' labels does.
    pub fn digest(&self, datasets: &Datasets) -> Digest {
        Digest::of(&Vec::from_iter(datasets.episodes.iter().map(|it| self.failed(it).map_or(2, u8::from))))
    }

    pub fn own(&self, episode: &RunEpisode) -> Option<bool> {
        self.episodes.get(&episode.identity).map(|label| label.failed)
    }

    /// `None` takes its label away.
    pub fn set(&mut self, episode: &RunEpisode, failed: Option<bool>) {
        match failed {
            Some(failed) => {
                self.episodes.insert(episode.identity, Label { id: episode.name.clone(), failed })
            }
            None => self.episodes.remove(&episode.identity),
        };
    }

    /// Takes `--failed` and `--succeeded`, and returns a note for each kind of label that they override.
    pub fn update(
        &mut self,
        datasets: &Datasets,
        failed: Option<&Ids>,
        succeeded: Option<&Ids>,
    ) -> Result<Vec<String>> {
        let find = |flag, ids| datasets.find(flag, Option::unwrap_or(ids, &Ids::default()));
        let (failures, mut successes) = (find("--failed", failed)?, find("--succeeded", succeeded)?);
        let named = RunEpisode::names(failures.iter().copied());
        let both =
            RunEpisode::names(successes.iter().copied().filter(|episode| named.0.contains(&episode.name)));
        ensure!(
            both.0.is_empty(),
            "--failed and --succeeded both name episodes {both}; keep each in one list"
        );
        if failed.is_some() && succeeded.is_none() {
            // A list of failures adds to those of the dataset's success column. `--failed none` denies them too.
            let by_column = |episode: &RunEpisode| episode.success == Some(false) && !named.0.is_empty();
            successes =
                datasets.episodes.iter().filter(|e| !named.0.contains(&e.name) && !by_column(e)).collect();
        }
        let mut notes = vec![];
        for (episodes, failed) in [(failures, true), (successes, false)] {
            let overridden =
                RunEpisode::names(episodes.iter().copied().filter(|e| self.failed(e) == Some(!failed)));
            let [was, now] = if failed { ["succeeded", "failed"] } else { ["failed", "succeeded"] };
            if !overridden.0.is_empty() {
                notes.push(format!(
                    "Episodes {overridden} were labelled as {was}, and are now labelled as {now}"
                ));
            }
            episodes.into_iter().for_each(|episode| self.set(episode, Some(failed)));
        }
        Ok(notes)
    }

    /// Such as `--failed 2,5 --succeeded 0-1,3-4`.
    pub fn as_flags(&self, datasets: &Datasets) -> impl Iterator<Item = String> {
        [("--failed", true), ("--succeeded", false)].into_iter().filter_map(move |(flag, failed)| {
            let ids = RunEpisode::names(
                datasets.episodes.iter().filter(|episode| self.own(episode) == Some(failed)),
            );
            (!ids.0.is_empty()).then(|| format!("{flag} {ids}"))
        })
    }
}
