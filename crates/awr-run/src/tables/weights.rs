//! Each weighting of the frames that are trained on.

use anyhow::{Result, bail};
use awr_data::Digest;
use awr_policy::Weighting;
use awr_reward::{Available, Evidence, Needs, WeightSettings, weights};

use super::{
    annotations::{Annotations, unannotated},
    progress_file,
};
use crate::{datasets::RunEpisode, run::Run};

pub struct Weights {
    pub episodes: Vec<RunEpisode>,
    /// For each of the config's weightings, the episodes' frames end to end.
    pub columns: Vec<Weighting>,
    /// The rows that cannot be true. Their weights are 0.
    pub left_out: Vec<usize>,
}

impl Weights {
    pub(crate) fn new(
        run: &Run,
        episodes: Vec<RunEpisode>,
        annotations: Option<&Annotations>,
    ) -> Result<Self> {
        Self::of(run.config.weightings(), run, episodes, annotations)
    }

    pub(crate) fn of(
        weightings: &[awr_reward::Weighting],
        run: &Run,
        episodes: Vec<RunEpisode>,
        annotations: Option<&Annotations>,
    ) -> Result<Self> {
        let (config, fps) = (&run.config, run.datasets.fps());
        let progress =
            config.progress_file().map(|file| progress_file::read(file, run, &episodes)).transpose()?;
        let has = Available {
            labels: episodes.iter().all(|episode| run.failed(episode).is_some()),
            outside_progress: progress.is_some(),
        };
        let needy = weightings.iter().find(|weighting| (weighting.needs)(has) != Needs::Nothing);
        let lacking = RunEpisode::names(
            episodes.iter().filter(|episode| annotations.and_then(|all| all.position(episode)).is_none()),
        );
        match (needy, annotations) {
            (Some(weighting), None) => bail!(
                "`{weighting}` needs annotations, and {} has none that are finished; run `awr annotate` first, or train with --arms bc",
                run.folder.display()
            ),
            (Some(_), _) if !lacking.0.is_empty() => {
                bail!("episodes {lacking} are not annotated; run `awr annotate` with them")
            }
            _ => {}
        }

        let annotations = annotations.filter(|_| lacking.0.is_empty());
        let (demonstrations, sources): (Vec<_>, Vec<_>) = match annotations {
            Some(annotations) => {
                let all = annotations.demonstrations(run);
                episodes
                    .iter()
                    .filter_map(|episode| annotations.position(episode))
                    .map(|i| (all[i], annotations.sources[i]))
                    .unzip()
            }
            None => (episodes.iter().map(|episode| unannotated(run, episode)).collect(), vec![]),
        };
        let sees_task = annotations.is_some_and(Annotations::sees_task);
        let settings = WeightSettings {
            reward: config.reward(),
            chunk_size: run.policy()?.chunk_size(),
            seed: config.train.seed.unwrap_or(0),
            progress: progress.as_deref(),
            calibration: annotations
                .filter(|all| all.episodes.len() == episodes.len())
                .map(|all| &all.calibration),
        };
        let found = weights(weightings, &Evidence { episodes: &demonstrations, fps, sees_task }, &settings)?;
        run.reporter.notes(&found.notes);

        let cameras = run.policy_cameras()?;
        let unusable = episodes.iter().flat_map(|episode| run.unusable(episode, &cameras));
        let left_out: Vec<_> =
            unusable.enumerate().filter_map(|(row, unusable)| unusable.then_some(row)).collect();
        // Another device rounds the features differently, and so the weights. What they come from stays the same.
        let evidence = Vec::from_iter(
            demonstrations
                .iter()
                .map(|it| (it.task, it.failed, it.camera_fails, it.answers, it.interventions)),
        );
        let source = (sources, evidence, sees_task, settings.reward, settings.progress, &left_out);
        let source = Digest::of(&serde_json::to_vec(&source)?).to_string();
        let column = |(weighting, mut weights): (&awr_reward::Weighting, Vec<f32>)| {
            left_out.iter().for_each(|&row| weights[row] = 0.);
            Weighting { name: weighting.name.into(), weights, source: source.clone() }
        };
        let columns = weightings.iter().zip(found.columns).map(column).collect();
        Ok(Self { episodes, columns, left_out })
    }
}
