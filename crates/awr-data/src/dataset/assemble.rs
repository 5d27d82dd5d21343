//! Finds each listed episode's rows, and makes an [`Episode`] of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;

use super::episode::{Episode, GlobalIndex, Tasks};
use super::info::Info;
use super::listing::{Listed, Listing};
use super::problems::{Problems, most_common};
use super::rows::{self, EpisodeRows, RowsByEpisode};
use crate::digest::Digest;

pub(super) struct Assembler<'a> {
    pub root: &'a Path,
    pub info: &'a Info,
    pub listing: &'a Listing,
    pub broken: &'a mut Problems,
    pub odd: Problems,
    /// Episodes that have rows, but no entry in the listing.
    pub unlisted: BTreeSet<usize>,
    pub success_column: Option<&'static str>,
}

impl Assembler<'_> {
    /// Reads the episodes `ids`. `all_files` is called only if one is not all in the file named for it, so a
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
            match found.remove(&id).map(|rows| self.episode(id, listed, rows?, next_index)) {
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
        let mut copies = HashMap::<_, u64>::new();
        for episode in &mut episodes {
            let copy = copies.entry(episode.recording).and_modify(|copy| *copy += 1).or_default();
            episode.key = episode.recording.and(&[*copy]);
        }
        Ok(episodes)
    }

    fn find(
        &mut self,
        ids: &[usize],
        all_files: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<HashMap<usize, Result<EpisodeRows>>> {
        let mut owners = HashMap::<&str, usize>::new();
        self.listing.episodes.values().for_each(|listed| *owners.entry(&listed.data_file).or_default() += 1);
        let named = |id: &usize| &self.listing.episodes[id].data_file;
        let mut files = self.read_files(ids.iter().map(named).cloned().collect());

        let mut found = HashMap::new();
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
            found.extend(rows.map(|rows| (*id, rows)));
        }

        let length = |id: &usize| self.listing.episodes[id].length;
        let is_short = |id: &usize| {
            found
                .get(id)
                .is_none_or(|rows| rows.as_ref().is_ok_and(|rows| Some(rows.locations.len()) < length(id)))
        };
        let short = Vec::from_iter(ids.iter().copied().filter(is_short));
        if self.info.version == 3 {
            let others = files.values().flatten().flat_map(|by_episode| by_episode.keys().flatten());
            let others = others.filter_map(|&id| usize::try_from(id).ok());
            self.unlisted.extend(others.filter(|id| !self.listing.episodes.contains_key(id)));
            if !short.is_empty() {
                let others = all_files()?.into_iter().filter(|file| !files.contains_key(file)).collect();
                files.extend(self.read_files(others));
            }
        }
        let mut elsewhere = HashMap::<_, Vec<_>>::new();
        for (id, rows) in files.values_mut().flatten().flat_map(std::mem::take) {
            elsewhere.entry(id).or_default().extend(rows);
        }
        for id in short {
            let mut parts =
                elsewhere.remove(&Some(id as i64)).filter(|_| self.info.version == 3).unwrap_or_default();
            let own =
                found.get(&id).and_then(|rows| rows.as_ref().ok()).map_or(0, |rows| rows.locations.len());
            if let Some(rest) = parts.iter().position(|rows| Some(own + rows.locations.len()) == length(&id))
            {
                parts = vec![parts.swap_remove(rest)];
            }
            let total = own + parts.iter().map(|rows| rows.locations.len()).sum::<usize>();
            if let Some(part) = parts.first().filter(|_| Some(total) == length(&id)) {
                let (file, listed) = (&part.locations[0].file, named(&id));
                self.odd.add(
                    id,
                    match own {
                        0 => format!("the rows are in {file}, not in {listed} as listed"),
                        _ => format!("the rows go on from {listed} into {file}"),
                    },
                );
                let parts = found.remove(&id).into_iter().chain(parts.into_iter().map(Ok));
                found.extend(parts.reduce(|rows, more| rows?.followed_by(more?)).map(|rows| (id, rows)));
            }
            found.entry(id).or_insert_with(|| match &files[named(&id)] {
                Err(error) => Err(anyhow!("{error:#}")),
                Ok(_) => Err(anyhow!("no rows in {}", self.root.join(named(&id)).display())),
            });
        }
        Ok(found)
    }

    fn read_files(&self, files: BTreeSet<String>) -> BTreeMap<String, Result<RowsByEpisode>> {
        let (root, info) = (self.root, self.info);
        files.into_par_iter().map(|file| (file.clone(), rows::read(root, &file, info))).collect()
    }

    fn episode(
        &mut self,
        id: usize,
        listed: &Listed,
        mut rows: EpisodeRows,
        first_index: i64,
    ) -> Result<Episode> {
        rows.sort_by_frame();
        let EpisodeRows {
            locations,
            digests,
            counters: [index, mut frames, tasks],
            mut timestamps,
            vectors,
            success,
            interventions,
        } = rows;
        let [state, action, environment_state] = vectors;
        let (len, file) = (locations.len(), &locations[0].file);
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

        if frames.is_empty() {
            frames.extend(0..len as i64);
        }
        if timestamps.is_empty() || !timestamps.iter().all(|time| time.is_finite()) {
            timestamps = frames.iter().map(|&frame| frame as f64 / self.info.fps).collect();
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
        let is_listed = |task: &Arc<str>| listed.tasks.iter().any(|listed| listed.trim() == task.trim());
        if let Some(listed) = listed.tasks.first().filter(|_| !tasks.runs.iter().any(|run| is_listed(&run.1)))
        {
            let (used, remedy) =
                (&tasks.runs[0].1, "If that is wrong, run lerobot-edit-dataset's modify_tasks");
            let says =
                format!("the rows say that the task is {used:?}, but the table of episodes {listed:?}");
            self.odd.add(id, format!("{says}; the rows' is used, as in LeRobot. {remedy}, or give --task"));
        }
        self.success_column = self.success_column.or(success.map(|(_, column)| column));
        let environment_state = Some(environment_state).filter(|rows| rows.width > 0);
        Ok(Episode {
            id,
            key: Digest::default(),
            index,
            frame_index: frames,
            state,
            action,
            environment_state,
            success: success.map(|(success, _)| success),
            interventions: if interventions.contains(&true) { interventions } else { Vec::new() },
            repaired: Vec::new(),
            glitches: Default::default(),
            recording: Digest::of(&digests),
            tasks,
            timestamps,
            locations,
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
        let Some(usual) = most_common(episodes.iter().map(widths)) else { return };
        for episode in episodes.extract_if(.., |episode| widths(episode) != usual) {
            let own = widths(&episode);
            let problem =
                format!("state, action and environment state have {own:?} values, but {usual:?} elsewhere");
            self.broken.add(episode.id, problem);
        }
    }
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
