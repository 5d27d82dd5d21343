//! One file under `data/`, split into the rows of each episode.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use awr_core::Array2;
use rayon::prelude::*;

use super::episode::Location;
use super::info::Info;
use crate::columns::{self, Batches, Parquet};
use crate::digest::Digest;
use crate::limits;

const COUNTERS: [&str; 3] = ["index", "frame_index", "task_index"];
/// As LeRobot's DAgger recorder names it.
pub(super) const INTERVENTION: &str = "intervention";
pub(super) const SUCCESS: [&str; 5] =
    ["next.success", "success", "is_success", "next.is_success", "is_episode_successful"];

/// The rows that one file has for one episode, as they stand there. An absent column is empty.
pub(super) struct EpisodeRows {
    pub locations: Vec<Location>,
    /// Of each row's recorded vectors.
    pub digests: Vec<u64>,
    /// `index`, `frame_index` and `task_index`.
    pub counters: [Vec<i64>; 3],
    pub timestamps: Vec<f64>,
    /// The state, the action and the environment's state.
    pub vectors: [Array2; 3],
    /// With the name of its column.
    pub success: Option<(bool, &'static str)>,
    /// Never empty: without the column, all are false.
    pub interventions: Vec<bool>,
}

/// By `episode_index`, which is `None` in a file without that column.
pub(super) type RowsByEpisode = BTreeMap<Option<i64>, Result<EpisodeRows>>;

pub(super) fn read(root: &Path, file: &str, info: &Info) -> Result<RowsByEpisode> {
    let path = &root.join(file);
    let is_needed = |column: &str| {
        let fixed = ["episode_index", "timestamp", INTERVENTION].into_iter().chain(COUNTERS).chain(SUCCESS);
        fixed
            .chain(info.vectors.iter().flatten().chain(&info.recorded).map(String::as_str))
            .any(|needed| needed == column)
    };
    let read = || {
        let shards = columns::open_in_shards(path, is_needed)?;
        let read_shard = |(row, parquet)| read_shard(parquet, Location { file: Arc::from(file), row }, info);
        let mut by_episode = RowsByEpisode::new();
        for shard in shards.into_par_iter().map(read_shard).collect::<Result<Vec<_>>>()? {
            shard.into_iter().try_for_each(|(id, rows)| add(&mut by_episode, id, rows))?;
        }
        let name_file =
            |rows: Result<_>| rows.with_context(|| format!("cannot use the rows in {}", path.display()));
        anyhow::Ok(by_episode.into_iter().map(|(id, rows)| (id, name_file(rows))).collect())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn read_shard(parquet: Parquet, mut next: Location, info: &Info) -> Result<RowsByEpisode> {
    let (mut batches, mut by_episode) = (Batches::new(parquet)?, RowsByEpisode::new());
    while let Some(batch) = batches.read()? {
        let runs: Vec<_> = match column(&batch, "episode_index", columns::integers)? {
            Some(ids) => ids.chunk_by(|a, b| a == b).map(|run| (Some(run[0]), run.len())).collect(),
            None => vec![(None, batch.num_rows())],
        };
        let mut start = 0;
        for (id, len) in runs {
            add(&mut by_episode, id, EpisodeRows::new(&batch.slice(start, len), &next, info))?;
            (start, next.row) = (start + len, next.row + len as u32);
        }
    }
    Ok(by_episode)
}

/// Adds to an episode's rows. A fault spoils that episode, and no other.
fn add(by_episode: &mut RowsByEpisode, id: Option<i64>, more: Result<EpisodeRows>) -> Result<()> {
    let rows = match by_episode.remove(&id) {
        Some(rows) => rows.and_then(|rows| rows.followed_by(more?)),
        None => more,
    };
    by_episode.insert(id, rows);
    ensure!(by_episode.len() <= limits::EPISODES, "it is past the limit of {} episodes", limits::EPISODES);
    Ok(())
}

impl EpisodeRows {
    fn new(batch: &RecordBatch, first: &Location, info: &Info) -> Result<Self> {
        let [index, frames, tasks] = COUNTERS.map(|name| column(batch, name, columns::integers));
        let [state, action, environment] = info.vectors.each_ref().map(|names| side_by_side(batch, names));
        // A label is only an extra, so a column of another kind under one of these names is passed over.
        let labels =
            SUCCESS.iter().find_map(|&name| Some((column(batch, name, columns::floats).ok()??, name)));
        let success = |(labels, name): (Vec<f64>, _)| {
            labels.into_iter().filter(|label| !label.is_nan()).map(|label| (label > 0.5, name)).max()
        };
        let mut digests = vec![0; batch.num_rows()];
        for array in info.recorded.iter().filter_map(|name| column(batch, name, columns::vectors).ok()?) {
            (0..).zip(&mut digests).for_each(|(row, digest)| *digest = Digest(*digest).and(array.row(row)).0);
        }
        let interventions = column(batch, INTERVENTION, columns::floats).ok().flatten();
        let location = |row| Location { file: first.file.clone(), row };
        Ok(Self {
            locations: (first.row..).take(batch.num_rows()).map(location).collect(),
            digests,
            counters: [index?, frames?, tasks?].map(Option::unwrap_or_default),
            timestamps: column(batch, "timestamp", columns::floats)?.unwrap_or_default(),
            vectors: [state?, action?, environment?],
            success: labels.and_then(success),
            interventions: interventions.map_or(vec![false; batch.num_rows()], |flags| {
                flags.iter().map(|&flag| flag > 0.5).collect()
            }),
        })
    }

    pub fn sort_by_frame(&mut self) {
        let frames = &self.counters[1];
        if frames.is_sorted() {
            return;
        }
        let mut order: Vec<_> = (0..frames.len()).collect();
        order.sort_by_key(|&row| frames[row]);
        fn reorder<T: Clone>(values: &mut Vec<T>, order: &[usize]) {
            let width = values.len() / order.len();
            *values = order.iter().flat_map(|row| &values[row * width..][..width]).cloned().collect();
        }
        reorder(&mut self.locations, &order);
        reorder(&mut self.digests, &order);
        reorder(&mut self.timestamps, &order);
        reorder(&mut self.interventions, &order);
        self.counters.iter_mut().for_each(|counter| reorder(counter, &order));
        self.vectors.iter_mut().for_each(|array| reorder(&mut array.values, &order));
    }

    pub fn followed_by(mut self, more: Self) -> Result<Self> {
        let filled = |rows: &Self| (rows.counters.each_ref().map(Vec::is_empty), rows.timestamps.is_empty());
        ensure!(filled(&self) == filled(&more), "its rows lie in files with different columns");
        self.locations.extend(more.locations);
        self.digests.extend(more.digests);
        let limit = limits::EPISODE_ROWS;
        ensure!(self.locations.len() <= limit, "the episode is past the limit of {limit} rows; split it");
        self.counters.iter_mut().zip(more.counters).for_each(|(counter, more)| counter.extend(more));
        self.timestamps.extend(more.timestamps);
        self.interventions.extend(more.interventions);
        for (array, more) in self.vectors.iter_mut().zip(more.vectors) {
            ensure!(
                array.width == more.width,
                "some rows hold {} values and some {}",
                array.width,
                more.width
            );
            array.values.extend(more.values);
        }
        self.success = self.success.max(more.success);
        Ok(self)
    }
}

fn column<T>(batch: &RecordBatch, name: &str, convert: fn(&ArrayRef) -> Result<T>) -> Result<Option<T>> {
    batch.column_by_name(name).map(convert).transpose().with_context(|| format!("column `{name}`"))
}

fn side_by_side(batch: &RecordBatch, names: &[String]) -> Result<Array2> {
    let part =
        |name: &String| column(batch, name, columns::vectors)?.with_context(|| format!("no column `{name}`"));
    let mut parts = names.iter().map(part).collect::<Result<Vec<_>>>()?;
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let values = (0..batch.num_rows()).flat_map(|row| parts.iter().flat_map(move |part| part.row(row)));
    Ok(Array2 { width: parts.iter().map(|part| part.width).sum(), values: values.copied().collect() })
}
