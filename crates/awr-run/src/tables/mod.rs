//! What follows from the scores, the labels and the settings: progress, outcomes and weights.

mod annotations;
pub(crate) mod progress_file;
mod weights;
mod write;

use anyhow::Result;
use awr_core::files::write_atomically;
use awr_data::Digest;

pub(crate) use self::annotations::{probes, signal_check, unannotated};
pub use self::{annotations::Annotations, weights::Weights};
use crate::{
    folder::{Record, remove},
    ids::Ids,
    run::{Run, Stage},
};

/// Holds [`inputs`], once the tables are written.
const INPUTS: &str = ".tables";

pub struct Tables {
    /// `None` if nothing is annotated.
    pub annotations: Option<Annotations>,
    /// Those that training uses with these settings; `None` if it would refuse them.
    pub weights: Option<Weights>,
}

impl Tables {
    /// Brings them up to date with the labels, and with the settings that a stage leaves.
    pub(crate) fn update(run: &Run, stage: Stage) -> Result<Self> {
        let tables = Self::new(run, Annotations::read(run)?, || run.chosen_after(stage));
        tables.write(run).map(|()| tables)
    }

    /// As they would be now. This writes none.
    pub fn current(run: &Run) -> Result<Self> {
        Ok(Self::new(run, Some(Annotations::required(run)?), || Ok(run.chosen.clone())))
    }

    fn new(run: &Run, annotations: Option<Annotations>, chosen: impl Fn() -> Result<Option<Ids>>) -> Self {
        let weights = annotations.as_ref().and_then(|annotations| {
            let weigh = || {
                let chosen = chosen()?;
                let episodes = annotations
                    .episodes
                    .iter()
                    .filter(|e| chosen.as_ref().is_none_or(|ids| ids.0.contains(&e.name)));
                Weights::new(run, episodes.cloned().collect(), Some(annotations))
            };
            weigh()
                .inspect_err(|error| {
                    run.reporter.note(&format!("There are no weights to train with: {error:#}"))
                })
                .ok()
        });
        Self { annotations, weights }
    }

    pub(crate) fn write(&self, run: &Run) -> Result<()> {
        remove(&run.folder.join(INPUTS))?;
        self.annotations.iter().try_for_each(|annotations| write::annotations(run, annotations))?;
        match &self.weights {
            Some(weights) => write::weights(run, weights)?,
            None if self.annotations.is_some() => remove(&run.folder.join(write::WEIGHTS))?,
            None => {}
        }
        self.annotations.iter().try_for_each(|_| write_atomically(run.folder.join(INPUTS), inputs(run)?))
    }

    /// Whether those in the folder were made from today's episodes, labels and settings.
    pub(crate) fn are_up_to_date(run: &Run) -> bool {
        std::fs::read_to_string(run.folder.join(INPUTS))
            .is_ok_and(|then| inputs(run).is_ok_and(|now| now == then))
    }
}

/// A digest of what the tables depend on.
fn inputs(run: &Run) -> Result<String> {
    let config = &run.config;
    let progress =
        config.progress_file().map(|file| std::fs::read(file).ok().map(|bytes| Digest::of(&bytes)));
    let data =
        (run.datasets.fingerprint()?, Record::read(&run.folder)?, run.labels_digest(), &config.dataset.task);
    let policy = (run.policy().ok().map(|policy| policy.chunk_size()), run.policy_cameras().ok());
    let all = (env!("CARGO_PKG_VERSION"), data, config.reward(), progress, policy);
    Ok(Digest::of(&serde_json::to_vec(&all)?).to_string())
}
