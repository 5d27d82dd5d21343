//! The weights that the page shows, and their distribution.

use std::collections::HashMap;

use anyhow::Result;
use awr_data::{Episode, table::Table};
use awr_reward::{Evidence, RewardSettings, WeightSettings, Weighting, weights};
use awr_run::Run;
use awr_stats::effective_sample_size;
use serde::Serialize;

const BINS: usize = 40;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shown {
    /// Those of the last training, if there has been one on this data.
    Trained,
    /// Those that training would use now.
    Planned,
}

pub struct Weights {
    pub shown: Shown,
    pub weightings: Vec<Weighting>,
    /// By episode id: per weighting and frame. An episode that was not trained on has no entry.
    pub episodes: HashMap<usize, Vec<Vec<f32>>>,
}

#[derive(Serialize)]
pub struct Distribution {
    weighting: Weighting,
    effective_sample_size: f64,
    /// The bins divide 0 to this evenly.
    largest: f32,
    shares: Vec<f32>,
}

impl Weights {
    pub fn planned(evidence: &Evidence, reward: RewardSettings) -> Result<Option<Self>> {
        // Training refuses weights that are all 0; the page is still worth having.
        if evidence.episodes.iter().all(|episode| episode.failed == Some(true)) {
            return Ok(None);
        }
        let weightings = Weighting::DEFAULT[1..].to_vec();
        let settings = WeightSettings { reward, chunk_size: 1, seed: 0, progress: None };
        let columns = weights(&weightings, evidence, &settings)?.columns;
        let lengths = evidence.episodes.iter().map(|episode| (episode.id, episode.length));
        Ok(Some(Self::split(Shown::Planned, weightings, &columns, lengths)))
    }

    /// `None` unless some weighting but `bc` was trained, on episodes as long as these.
    pub fn trained(run: &Run, episodes: &[&Episode]) -> Result<Option<Self>> {
        let path = run.folder.join("weights.parquet");
        let Some(table) = path.exists().then(|| Table::read(path)).transpose()? else { return Ok(None) };
        let weightings: Vec<_> = Weighting::ALL
            .iter()
            .copied()
            .filter(|&weighting| weighting != Weighting::BC && table.has(weighting.name))
            .collect();
        let columns =
            weightings.iter().map(|weighting| table.f32s(weighting.name)).collect::<Result<Vec<_>>>()?;
        let ids = table.i64s("episode_index")?;
        let lengths = ids.chunk_by(|a, b| a == b).map(|rows| (rows[0] as usize, rows.len()));
        let found = Self::split(Shown::Trained, weightings, &columns, lengths);
        let fits = |episode: &&Episode| {
            found
                .episodes
                .get(&episode.id)
                .is_none_or(|weightings| weightings.iter().all(|weighting| weighting.len() == episode.len()))
        };
        Ok((!found.weightings.is_empty() && episodes.iter().all(fits)).then_some(found))
    }

    fn split(
        shown: Shown,
        weightings: Vec<Weighting>,
        columns: &[Vec<f32>],
        lengths: impl Iterator<Item = (usize, usize)>,
    ) -> Self {
        let mut end = 0;
        let part = |(id, length): (usize, usize)| {
            end += length;
            (id, columns.iter().map(|column| column[end - length..end].to_vec()).collect())
        };
        Self { shown, weightings, episodes: lengths.map(part).collect() }
    }

    pub fn distributions(&self) -> Vec<Distribution> {
        let largest = self.episodes.values().flatten().flatten().copied().fold(1., f32::max);
        let distribution = |(i, &weighting): (usize, &Weighting)| {
            let all: Vec<f32> =
                self.episodes.values().flat_map(|weightings| &weightings[i]).copied().collect();
            let mut counts = [0_usize; BINS];
            for weight in &all {
                counts[((weight / largest * BINS as f32) as usize).min(BINS - 1)] += 1;
            }
            let shares = counts.iter().map(|&count| count as f32 / all.len() as f32).collect();
            Distribution { weighting, effective_sample_size: effective_sample_size(&all), largest, shares }
        };
        self.weightings.iter().enumerate().map(distribution).collect()
    }
}
