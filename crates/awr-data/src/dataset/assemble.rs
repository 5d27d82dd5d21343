//! Finds each listed episode's rows, and makes an [`Episode`] of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use awr_core::Array2;
use rayon::prelude::*;

use super::episode::{Episode, GlobalIndex, Tasks};
use super::info::Info;
use super::listing::{Listed, Listing};
use super::problems::Problems;
use super::rows::{self, EpisodeRows, RowsByEpisode};

pub(super) struct Assembler<'a> {
    pub root: &'a Path,
    pub info: &'a Info,
    pub listing: &'a Listing,
    pub broken: &'a mut Problems,
    pub odd: &'a mut Problems,
}

impl Assembler<'_> {
    /// Reads the episodes `ids`. `all_files` is called only if one is not in the file named for it, so a
    /// stray file under `data/` never adds rows to a whole dataset.
    pub fn episodes(
        &mut self,
        ids: &[usize],
        all_files: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<Vec<Episode>> {
        let mut found = self.find(ids, all_files)?;
        let (mut episodes, mut next_index) = (Vec::new(), 0i64);
        for (&id, listed) in &self.listing.episodes {
            let mut len = listed.length.unwrap_or(0);
            match found.remove(&id).map(|(file, rows)| self.episode(id, listed, file, rows?, next_index)) {
                Some(Ok(episode)) => {
                    len = episode.len();
                    episodes.push(episode);
                }
                Some(Err(error)) => self.broken.add(id, format!("{error:#}")),
                None => {}
            }
            next_index = next_index.saturating_add(len as i64);
        }
        self.drop_odd_widths(&mut episodes);
        Ok(episodes)
    }

    fn find(
        &mut self,
        ids: &[usize],
        all_files: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<HashMap<usize, (String, Result<EpisodeRows>)>> {
        let mut owners = HashMap::<&str, usize>::new();
        self.listing.episodes.values().for_each(|listed| *owners.entry(&listed.data_file).or_default() += 1);
        let named = |id: &usize| &self.listing.episodes[id].data_file;
        let mut files = self.read_files(ids.iter().map(named).cloned().collect());

        let (mut found, mut lost) = (HashMap::new(), Vec::new());
        for id in ids {
            let rows = files.get_mut(named(id)).and_then(|by_episode| {
                let by_episode = by_episode.as_mut().ok()?;
                // Renumbering tools rename an episode's own file and leave its column as it was.
                let is_own = owners[&**named(id)] == 1 && by_episode.len() == 1;
                let is_own = is_own && (self.info.version == 2 || by_episode.contains_key(&None));
                if is_own {
                    by_episode.pop_first().map(|(_, rows)| rows)
                } else {
                    by_episode.remove(&Some(*id as i64))
                }
            });
            match rows {
                Some(rows) => drop(found.insert(*id, (named(id).clone(), rows))),
                None => lost.push(*id),
            }
        }

        if !lost.is_empty() && self.info.version == 3 {
            let others = all_files()?.into_iter().filter(|file| !files.contains_key(file)).collect();
            files.extend(self.read_files(others));
            for (file, by_episode) in &mut files {
                for (id, rows) in by_episode.as_mut().map(std::mem::take).unwrap_or_default() {
                    let Some(id) = id.map(|id| id as usize) else { continue };
                    let is_wanted = lost.binary_search(&id).is_ok() && !found.contains_key(&id);
                    let length = rows.as_ref().ok().map(|rows| rows.file_rows.len());
                    if is_wanted && length == self.listing.episodes[&id].length {
                        self.odd.add(id, format!("the rows are in {file}, not in {} as listed", named(&id)));
                        found.insert(id, (file.clone(), rows));
                    }
                }
            }
        }
        for id in lost {
            found.entry(id).or_insert_with(|| {
                let error = match &files[named(&id)] {
                    Err(error) => anyhow!("{error:#}"),
                    Ok(_) => anyhow!("no rows in {}", self.root.join(named(&id)).display()),
                };
                (String::new(), Err(error))
            });
        }
        Ok(found)
    }

    fn read_files(&self, files: BTreeSet<String>) -> BTreeMap<String, Result<RowsByEpisode>> {
        let (root, info) = (self.root, self.info);
        files.into_par_iter().map(|file| (file.clone(), rows::read(&root.join(file), info))).collect()
    }

    fn episode(
        &mut self,
        id: usize,
        listed: &Listed,
        file: String,
        mut rows: EpisodeRows,
        first_index: i64,
    ) -> Result<Episode> {
        sort_by_frame(&mut rows);
        let EpisodeRows { file_rows, counters: [index, frames, tasks], mut timestamps, vectors, success } =
            rows;
        let [state, action, environment_state] = vectors;
        let len = file_rows.len();
        ensure!(action.width > 0, "its actions are empty");
        ensure!(
            frames.is_sorted_by(|a, b| a < b),
            "a `frame_index` occurs twice in {file}, as if two takes were kept"
        );
        if let Some(length) = listed.length.filter(|&length| length != len) {
            let has_gaps = frames.last().is_some_and(|&last| last != len as i64 - 1);
            ensure!(!has_gaps, "{file} has only some of its rows: {len}, of {length} listed");
            self.odd.add(id, "the listed length is not the number of rows; the rows are used");
        }

        if timestamps.is_empty() || !timestamps.iter().all(|time| time.is_finite()) {
            let frame = |row| frames.get(row).map_or(row as f64, |&frame| frame as f64);
            timestamps = (0..len).map(|row| frame(row) / self.info.fps).collect();
        }
        let index = match index.is_empty() {
            true => (0..len as i64).map(|row| GlobalIndex(first_index.saturating_add(row))).collect(),
            false => index.into_iter().map(GlobalIndex).collect(),
        };
        let only_task = if let [task] = &listed.tasks[..] { task.clone() } else { Arc::default() };
        let tasks = match tasks.is_empty() {
            true => Tasks::single(listed.tasks.first().cloned().unwrap_or_else(|| self.sole_task())),
            false => {
                Tasks::from_indices(&tasks, |i| self.listing.tasks.get(&i).unwrap_or(&only_task).clone())
            }
        };
        let environment_state = Some(environment_state).filter(|rows| rows.width > 0);
        Ok(Episode {
            id,
            index,
            state,
            action,
            environment_state,
            success,
            tasks,
            timestamps,
            data_file: file,
            file_rows,
        })
    }

    /// The dataset's task, if it has only one.
    fn sole_task(&self) -> Arc<str> {
        let tasks = &self.listing.tasks;
        tasks.values().next().filter(|_| tasks.len() == 1).cloned().unwrap_or_default()
    }

    /// Every episode must have vectors as wide as most have.
    fn drop_odd_widths(&mut self, episodes: &mut Vec<Episode>) {
        let widths = |e: &Episode| {
            [e.state.width, e.action.width, e.environment_state.as_ref().map_or(0, |r| r.width)]
        };
        let mut counts = BTreeMap::new();
        episodes.iter().for_each(|episode| *counts.entry(widths(episode)).or_insert(0) += 1);
        let Some((usual, _)) = counts.into_iter().max_by_key(|&(_, count)| count) else { return };
        for episode in episodes.extract_if(.., |episode| widths(episode) != usual) {
            let own = widths(&episode);
            let problem =
                format!("state, action and environment state have {own:?} values, but {usual:?} elsewhere");
            self.broken.add(episode.id, problem);
        }
    }
}

fn sort_by_frame(rows: &mut EpisodeRows) {
    let frames = &rows.counters[1];
    if frames.is_sorted() {
        return;
    }
    let mut order: Vec<_> = (0..frames.len()).collect();
    order.sort_by_key(|&row| frames[row]);
    fn reorder<T: Copy>(values: &mut Vec<T>, order: &[usize]) {
        let width = values.len() / order.len();
        *values = order.iter().flat_map(|row| &values[row * width..][..width]).copied().collect();
    }
    reorder(&mut rows.file_rows, &order);
    reorder(&mut rows.timestamps, &order);
    rows.counters.iter_mut().for_each(|counter| reorder(counter, &order));
    rows.vectors.iter_mut().for_each(|Array2 { values, .. }| reorder(values, &order));
}

/// Numbers the rows afresh if `index` repeats, as it does when a converter starts it again in each episode.
pub(super) fn make_indices_unique(episodes: &mut [Episode]) -> Option<String> {
    let all = || episodes.iter().flat_map(|episode| &episode.index);
    if all().is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut sorted: Vec<_> = all().collect();
    sorted.sort_unstable();
    if sorted.is_sorted_by(|a, b| a < b) {
        return None;
    }
    let indices = episodes.iter_mut().flat_map(|episode| &mut episode.index);
    (0..).zip(indices).for_each(|(position, index)| *index = GlobalIndex(position));
    Some("the `index` column repeats itself, so rows are numbered by their position instead".into())
}
