//! Each episode's verdict, progress and weights: from the tables if they are up to date, which saves calibrating.

use std::collections::HashMap;

use anyhow::{Context, Result};
use awr_data::table::Table;
use awr_reward::{Verdict, Weighting};

use crate::{
    datasets::RunEpisode,
    run::Run,
    tables::{Annotations, Tables, Weights},
};

pub struct Judged {
    pub episode: RunEpisode,
    pub verdict: Option<Verdict>,
    pub progress: Vec<f32>,
    /// `calibrated`'s.
    pub weights: Vec<f32>,
}

/// Those that training would take.
pub fn all(run: &Run) -> Result<Vec<Judged>> {
    if Tables::are_up_to_date(run)
        && let Some(judged) = from_tables(run)
    {
        return Ok(judged);
    }
    let annotations = Annotations::required(run)?;
    let episodes = chosen(run, |episode| annotations.position(episode).is_some());
    let Weights { episodes, columns, .. } =
        Weights::of(&[Weighting::CALIBRATED], run, episodes, Some(&annotations))?;
    let mut weights = columns[0].weights.iter().copied();
    let judged = |episode: RunEpisode| {
        let at = annotations.position(&episode);
        let at = at.with_context(|| {
            format!("episode {} is not annotated; run `awr annotate` with it", episode.name)
        })?;
        Ok(Judged {
            verdict: annotations.calibration.judgements[at].map(|it| it.verdict),
            progress: annotations.calibration.progress[at].clone(),
            weights: weights.by_ref().take(episode.len()).collect(),
            episode,
        })
    };
    episodes.into_iter().map(judged).collect()
}

fn chosen(run: &Run, is_annotated: impl Fn(&RunEpisode) -> bool) -> Vec<RunEpisode> {
    let is_chosen = |it: &&RunEpisode| {
        run.chosen.as_ref().map_or_else(|| is_annotated(it), |ids| ids.0.contains(&it.name))
    };
    run.datasets.episodes.iter().filter(is_chosen).cloned().collect()
}

fn from_tables(run: &Run) -> Option<Vec<Judged>> {
    let (first, read) = (&run.datasets.all[0].0, |name| Table::read(run.folder.join(name)).ok());
    fn by_episode<T>(table: &Table, values: Vec<T>, first: &str) -> Option<HashMap<(String, usize), Vec<T>>> {
        let (datasets, mut all) = (table.strings("dataset").unwrap_or_default(), HashMap::<_, Vec<_>>::new());
        for (row, (id, value)) in table.i64s("episode_index").ok()?.into_iter().zip(values).enumerate() {
            all.entry((datasets.get(row).map_or(first, |name| name).into(), id as usize))
                .or_default()
                .push(value);
        }
        Some(all)
    }
    let [episodes, progress, weights] = ["episodes.parquet", "progress.parquet", "weights.parquet"].map(read);
    let (episodes, progress, weights) = (episodes?, progress?, weights?);
    let verdicts = by_episode(&episodes, episodes.strings_with_gaps("verdict").ok()?, first)?;
    let mut progress = by_episode(&progress, progress.f32s("progress_sparse").ok()?, first)?;
    let mut weights = by_episode(&weights, weights.f32s(Weighting::CALIBRATED.name).ok()?, first)?;
    let key = |episode: &RunEpisode| (episode.name.dataset.as_ref().unwrap_or(first).clone(), episode.id);
    let judged = |episode: RunEpisode| {
        let (key, known) = (key(&episode), [Verdict::Failed, Verdict::Unsure, Verdict::Succeeded]);
        let verdict = verdicts.get(&key)?[0].as_deref();
        let verdict = known.into_iter().find(|known| Some(known.name()) == verdict);
        Some(Judged { episode, verdict, progress: progress.remove(&key)?, weights: weights.remove(&key)? })
    };
    let all = chosen(run, |episode| verdicts.contains_key(&key(episode)))
        .into_iter()
        .map(judged)
        .collect::<Option<_>>();
    all.filter(|_| weights.is_empty())
}
