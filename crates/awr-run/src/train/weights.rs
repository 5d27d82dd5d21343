//! Which episodes to train on, and each weighting of their frames.

use anyhow::{Result, bail, ensure};
use awr_data::{Camera, Episode};
use awr_policy::PolicySettings;
use awr_reward::{Available, Evidence, RewardSettings, WeightSettings, weights};

use super::progress_file;
use crate::{
    annotate::{Annotations, demonstrations, failures},
    ids::Ids,
    record::Record,
    run::Run,
};

pub struct Gathered<'a> {
    pub episodes: Vec<&'a Episode>,
    failed: Vec<Option<bool>>,
    annotations: Option<Annotations>,
    progress: Option<Vec<Vec<f32>>>,
    settings: RewardSettings,
}

impl<'a> Gathered<'a> {
    pub fn new(run: &'a Run, cameras: &[&Camera]) -> Result<Self> {
        let config = &run.config;
        // The annotations set the defaults even for weightings that need none, so that all see the same episodes.
        let record = Record::read(&run.folder)?.filter(|record| !record.episodes.is_empty());
        let current = record.as_ref().filter(|record| record.scoring.check_dataset(run).is_ok());
        let ids = config.dataset.episodes.clone().or(current.map(|record| Ids(record.episodes.clone())));
        let episodes = run.select(ids.as_ref(), cameras)?;
        let named =
            config.dataset.failed.clone().or(current.and_then(|record| record.failed.clone().map(Ids)));
        let failed = failures(run, &episodes, named.as_ref())?;
        let progress = config
            .train
            .progress
            .as_ref()
            .map(|file| progress_file::read(file, run, &episodes))
            .transpose()?;

        let has =
            Available { labels: failed.iter().any(Option::is_some), outside_progress: progress.is_some() };
        let needy = config.weightings().iter().find(|weighting| (weighting.needs_annotations)(has));
        let annotations = match (needy, &record) {
            (None, _) => None,
            (Some(weighting), None) => bail!(
                "`{weighting}` needs annotations, and {} has none that are finished; \
             run `awr annotate` first, or train with --arms bc",
                run.folder.display()
            ),
            (Some(_), Some(record)) => {
                record.scoring.check_dataset(run)?;
                let ids = episodes.iter().map(|episode| episode.id);
                let lacking: Ids = ids.filter(|id| record.episodes.binary_search(id).is_err()).collect();
                ensure!(
                    lacking.0.is_empty(),
                    "episodes {lacking} are not annotated; run `awr annotate` with them"
                );
                Some(Annotations::read(run, record, &episodes)?)
            }
        };

        let settings = config.weights(current.map_or(RewardSettings::default(), |record| record.weights));
        Ok(Self { episodes, failed, annotations, progress, settings })
    }

    pub fn weigh(&self, run: &Run, policy: &PolicySettings) -> Result<Vec<awr_policy::Weighting>> {
        let config = &run.config;
        let evidence = Evidence {
            episodes: &demonstrations(&self.episodes, self.annotations.as_ref(), &self.failed),
            fps: run.dataset.fps(),
            sees_task: self.annotations.as_ref().is_some_and(|annotations| annotations.signal.sees_task()),
        };
        let settings = WeightSettings {
            reward: self.settings,
            chunk_size: policy.chunk_size(),
            seed: config.train.seed.unwrap_or(0),
            progress: self.progress.as_deref(),
        };
        let weights = weights(config.weightings(), &evidence, &settings)?;
        run.reporter.notes(&weights.notes);
        let named = config.weightings().iter().zip(weights.columns);
        Ok(named
            .map(|(weighting, weights)| awr_policy::Weighting { name: weighting.name.into(), weights })
            .collect())
    }
}
