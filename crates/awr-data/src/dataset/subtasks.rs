//! When each subtask of an episode starts and ends, from whichever of LeRobot's annotations a dataset has.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use serde_json::Value;

use super::episode::Episode;
use super::info::whole;
use super::{Dataset, records};
use crate::columns::{self, Batches};
use crate::files;

type Spans = Vec<Range<f64>>;

impl Dataset {
    /// For each episode, its subtasks in seconds from its first frame; none if it is not annotated.
    ///
    /// They come from the table of episodes (`subtasks`, or SARM's columns), or else from the rows
    /// (`language_persistent`, or `subtask_index`).
    pub fn subtasks(&self, episodes: &[&Episode]) -> Result<Vec<Spans>> {
        let mut found = self.listed_subtasks()?;
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        for &episode in episodes.iter().filter(|episode| !found.contains_key(&episode.id)) {
            by_file.entry(&*episode.locations[0].file).or_default().push(episode);
        }
        for (file, episodes) in by_file {
            let path = self.root.join(file);
            let read = || subtasks_in_rows(&path, &episodes, self.fps());
            found.extend(read().with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(episodes.iter().map(|episode| found.remove(&episode.id).unwrap_or_default()).collect())
    }

    fn listed_subtasks(&self) -> Result<HashMap<usize, Spans>> {
        let mut tables = files::parquet_files(&self.root.join("meta/episodes"));
        tables.extend(tables.is_empty().then(|| self.root.join("meta/episodes.jsonl")));
        let mut found = HashMap::new();
        for path in tables {
            let keep = |column: &str| column == "episode_index" || column.contains("subtask");
            records::read(&path, keep, |record| {
                found.extend(whole(&record["episode_index"]).zip(listed(record)));
                Ok(())
            })?;
        }
        Ok(found)
    }
}

fn listed(record: &Value) -> Option<Spans> {
    let spans = |pairs: &mut dyn Iterator<Item = (&Value, &Value)>| {
        let spans: Option<Spans> = pairs.map(|(start, end)| Some(start.as_f64()?..end.as_f64()?)).collect();
        spans.filter(|spans| !spans.is_empty())
    };
    let subtasks = record["subtasks"].as_array().into_iter().flatten();
    let mut subtasks = subtasks.map(|subtask| (&subtask["start_second"], &subtask["end_second"]));
    // SARM's dense stages are the finer ones; where it has them, its sparse stage may be the whole task.
    spans(&mut subtasks).or_else(|| {
        ["dense_", "sparse_", ""].iter().find_map(|prefix| {
            let times = |edge| record[format!("{prefix}subtask_{edge}_times")].as_array();
            spans(&mut times("start")?.iter().zip(times("end")?))
        })
    })
}

fn subtasks_in_rows(path: &std::path::Path, episodes: &[&Episode], fps: f64) -> Result<Vec<(usize, Spans)>> {
    let parquet = columns::open(path, |column| ["language_persistent", "subtask_index"].contains(&column))?;
    // Every row repeats its episode's persistent language, so the first row's is enough.
    let mut language: BTreeMap<usize, Value> =
        episodes.iter().map(|episode| (episode.locations[0].row as usize, Value::Null)).collect();
    let (mut batches, mut indices, mut first) = (Batches::new(parquet)?, vec![], 0);
    while let Some(batch) = batches.read()?.filter(|batch: &RecordBatch| batch.num_columns() > 0) {
        if let Some(column) = batch.column_by_name("language_persistent") {
            for (row, value) in language.range_mut(first..first + batch.num_rows()) {
                *value = records::values(&column.slice(row - first, 1)).remove(0);
            }
        }
        indices.extend(
            batch.column_by_name("subtask_index").map(columns::floats).transpose()?.unwrap_or_default(),
        );
        first += batch.num_rows();
    }

    let of = |episode: &&Episode| {
        let said = language[&(episode.locations[0].row as usize)].as_array().into_iter().flatten();
        let starts = said.filter(|row| row["style"] == "subtask").filter_map(|row| row["timestamp"].as_f64());
        let mut edges: Vec<f64> = starts.collect();
        edges.sort_by(f64::total_cmp);
        // A subtask lasts until the next begins.
        let end = (episode.len() - 1) as f64 / fps;
        edges.extend(edges.last().map(|last| last.max(end)));
        let mut spans: Spans = edges.windows(2).map(|pair| pair[0]..pair[1]).collect();
        if spans.is_empty() {
            let own: Vec<f64> = episode
                .locations
                .iter()
                .take_while(|at| at.file == episode.locations[0].file)
                .filter_map(|at| indices.get(at.row as usize).copied())
                .collect();
            let mut frame = 0;
            for run in own.chunk_by(|a, b| a == b) {
                let start = frame as f64 / fps;
                frame += run.len();
                // A frame outside every subtask has -1, or nothing.
                spans.extend((run[0] >= 0.).then_some(start..(frame as f64 / fps).min(end)));
            }
        }
        (episode.id, spans)
    };
    Ok(episodes.iter().map(of).collect())
}
