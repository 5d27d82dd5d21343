//! Which settings a command scores with, and whether the folder's scores were made with them.

use anyhow::{Result, ensure};
use awr_data::Episode;
use awr_reward::RewardSettings;
use serde_json::Value;

use super::{stored::remove_scores, tables};
use crate::{
    record::{FILE, FORMAT_VERSION, Record, Scoring},
    run::Run,
    scoring::ScorerSettings,
};

impl Record {
    /// The record for this command, and whether the scores in the folder belong to another.
    ///
    /// RewardSettings that are not given keep their recorded values, so that resuming needs no flags.
    pub fn resolve(run: &Run) -> Result<(Self, bool)> {
        let old = Self::read(&run.folder)?;
        let fingerprint = run.dataset.fingerprint()?;
        let recorded = old.as_ref().map(|old| &old.scoring);
        let binding = recorded.filter(|_| !run.overwrite);
        binding.iter().try_for_each(|old| old.check_dataset(run))?;
        let scoring = Scoring::resolve(run, recorded.filter(|old| old.dataset_fingerprint == fingerprint))?;
        binding.iter().try_for_each(|old| old.check_same(&scoring, run))?;
        if let Some(old) = old {
            if old.scoring == scoring {
                return Ok((old, false));
            }
            ensure!(
                run.shard.is_none(),
                "shards cannot replace annotations together; choose a new folder with --out"
            );
        }
        let (episodes, weights) = (vec![], RewardSettings::default());
        // Scores with no record are of unknown origin. Shards, though, may be writing theirs at this moment.
        Ok((
            Self {
                format_version: FORMAT_VERSION,
                scoring,
                episodes,
                weights,
                failed: None,
                suspects: vec![],
            },
            run.shard.is_none(),
        ))
    }

    /// Of a dataset from the Hub, only the episodes that this command uses may have been fetched.
    pub fn episodes_in<'a>(&self, run: &'a Run) -> Vec<&'a Episode> {
        self.episodes.iter().filter_map(|&id| run.dataset.episode(id).ok()).collect()
    }

    pub fn replace_annotations(&self, run: &Run) -> Result<()> {
        // The record goes first, so that an interruption leaves nothing that looks valid.
        [FILE].iter().chain(&tables::FILES).try_for_each(|name| run.remove(name))?;
        remove_scores(run)?;
        self.write(&run.folder)
    }
}

impl Scoring {
    /// What is given, else what is `kept`, else the default.
    pub fn resolve(run: &Run, kept: Option<&Self>) -> Result<Self> {
        let camera = match run.config.annotate.camera.as_ref().or(kept.map(|kept| &kept.camera)) {
            Some(key) => run.dataset.camera(key)?,
            None => run.dataset.scene_camera()?,
        };
        Ok(Self {
            dataset_fingerprint: run.dataset.fingerprint()?,
            camera: camera.key.clone(),
            task: run.task.clone(),
            model: ScorerSettings::resolve(&run.config, kept.map(|kept| &kept.model), &*run.reporter)?,
        })
    }

    pub fn check_dataset(&self, run: &Run) -> Result<()> {
        ensure!(
            self.dataset_fingerprint == run.dataset.fingerprint()?,
            "the annotations in {} are of another dataset, or of this one before it was edited; \
             annotate again with --overwrite, or choose another folder with --out",
            run.folder.display()
        );
        Ok(())
    }

    fn check_same(&self, new: &Self, run: &Run) -> Result<()> {
        let (old, new) = (serde_json::to_value(self)?, serde_json::to_value(new)?);
        let shown = |value: &Value| if value.is_null() { "the default".into() } else { value.to_string() };
        let changes: Vec<_> = (old.as_object().into_iter().flatten())
            .filter(|(key, value)| new[key] != **value)
            .map(|(key, value)| format!("{key} was {} and is now {}", shown(value), shown(&new[key])))
            .collect();
        ensure!(
            changes.is_empty(),
            "the annotations in {} were made with other settings ({}); replace them with --overwrite, \
             or choose another folder with --out",
            run.folder.display(),
            changes.join(", ")
        );
        Ok(())
    }
}
