//! What follows from the scores, the labels and the settings: progress, outcomes and weights.

mod annotations;
pub(crate) mod progress_file;
mod weights;
mod write;

use anyhow::Result;

pub use self::{annotations::Annotations, weights::Weights};
pub(crate) use self::{
    annotations::{probes, signal_check, unannotated},
    write::INPUTS,
};
use crate::{
    folder::remove,
    ids::Ids,
    run::{Run, Stage},
};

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
        self.annotations.iter().try_for_each(|annotations| write::annotations(run, annotations))?;
        match &self.weights {
            Some(weights) => write::weights(run, weights),
            None if self.annotations.is_some() => remove(&run.folder.join(write::WEIGHTS)),
            None => Ok(()),
        }
    }
}
