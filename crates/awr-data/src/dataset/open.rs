//! Opening a folder or a Hub id.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::assemble::{Assembler, make_indices_unique};
use super::episode::Episode;
use super::fingerprint::episode_digests;
use super::info::{INFO, Info};
use super::listing::Listing;
use super::locate::Source;
use super::problems::{Problems, UNLISTED, name_episodes};
use super::{Dataset, glitches};
use crate::hub::{Hub, Progress};
use crate::{files, limits};

#[derive(Clone, Copy, Default)]
pub struct OpenOptions<'a> {
    /// Of a Hub dataset, the episodes whose rows are needed; `None` means all.
    pub episodes: Option<&'a [usize]>,
    /// The columns that, side by side, make the state; none means the usual ones.
    pub state: &'a [String],
    pub action: &'a [String],
}

impl Dataset {
    /// Opens a folder. A fault in one episode does not fail this: [`Dataset::select`] reports it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(Source::folder(path.as_ref()), &OpenOptions::default(), &|_| {})
    }

    /// Opens a folder or a Hub id. Of an id, this gets the metadata and the rows of `episodes` (or of all),
    /// and [`Dataset::select`] gets the videos.
    pub fn fetch(folder_or_id: &str, episodes: Option<&[usize]>, progress: Progress) -> Result<Self> {
        Self::fetch_with(
            &Hub::from_env(),
            folder_or_id,
            &OpenOptions { episodes, ..Default::default() },
            progress,
        )
    }

    pub fn fetch_with(hub: &Hub, source: &str, options: &OpenOptions, progress: Progress) -> Result<Self> {
        Self::read(Source::locate(hub, source, progress)?, options, progress)
    }

    fn read(
        Source { root, snapshot, note }: Source,
        options: &OpenOptions,
        progress: Progress,
    ) -> Result<Self> {
        ensure!(root.exists(), "there is no folder {}", root.display());
        ensure!(
            root.join(INFO).symlink_metadata().is_ok(),
            "{} has no {INFO}; give the folder that holds meta/ and data/",
            root.display()
        );
        let (mut info, mut broken) = (Info::read(&root)?, Problems::default());
        let chosen = info.choose_columns(options.state, options.action);
        chosen.with_context(|| format!("cannot use {}", root.join(INFO).display()))?;
        let listing = Listing::read(&root, &info, &mut broken)?;

        let ids = needed(&listing, options.episodes.filter(|_| snapshot.is_some()));
        if let Some(snapshot) = &snapshot {
            snapshot.download(ids.iter().map(|id| listing.episodes[id].data_file.as_str()), progress)?;
        }
        let all_files = || {
            snapshot.iter().try_for_each(|snapshot| snapshot.download_all_rows(progress))?;
            let relative = |path: PathBuf| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned());
            Ok(files::parquet_files(&root.join("data")).into_iter().filter_map(relative).collect())
        };
        let mut assembler = Assembler {
            root: &root,
            info: &info,
            listing: &listing,
            broken: &mut broken,
            odd: Problems::default(),
            unlisted: BTreeSet::new(),
            success_column: None,
        };
        let mut episodes = assembler.episodes(&ids, all_files)?;
        let Assembler { odd, mut unlisted, success_column, .. } = assembler;

        let mut notes = Vec::from_iter(note.into_iter().chain(odd.lines()));
        notes.extend(make_indices_unique(&mut episodes));
        let total = info.total_episodes.filter(|&total| total > listing.episodes.len()).unwrap_or(0);
        unlisted.extend((0..total.min(limits::EPISODES)).filter(|id| !listing.episodes.contains_key(id)));
        unlisted.retain(|&id| broken.of(id).is_empty());
        if !unlisted.is_empty() {
            notes.push(format!("{}: {UNLISTED}", name_episodes(unlisted.iter().copied())));
        }
        let episode_digests = episode_digests(&episodes, &listing);
        if let Some(column) = success_column.filter(|_| !episodes.iter().any(|e| e.success == Some(true))) {
            episodes.iter_mut().for_each(|episode| episode.success = None);
            notes.push(format!(
                "the column `{column}` is never true, so it is taken to be unset and is ignored; name the \
                 episodes that failed with --failed"
            ));
        }
        let [state_columns, action_columns, _] = &info.vectors;
        for (name, columns, chosen) in
            [("state", state_columns, options.state), ("action", action_columns, options.action)]
        {
            if columns.len() > 1 && chosen.is_empty() {
                notes.push(format!(
                    "the {name} is {}, side by side; --{name}-columns chooses others",
                    columns.join(", ")
                ));
            }
        }
        let (state_width, action_width) =
            episodes.first().map_or((0, 0), |e| (e.state.width, e.action.width));
        let clips = listing.episodes.values().flat_map(|listed| listed.clips.values());
        let mut dataset = Self {
            state_names: info.names(state_columns, state_width, "state"),
            action_names: info.names(action_columns, action_width, "action"),
            videos: clips.map(|clip| (clip.file.clone(), Mutex::default())).collect(),
            cameras: Vec::new(),
            episode_digests,
            root,
            snapshot,
            info,
            listing,
            episodes,
            broken,
            unlisted,
            notes,
        };
        dataset.repair_glitches();
        dataset.inspect_cameras();
        Ok(dataset)
    }

    fn repair_glitches(&mut self) {
        let is_finite =
            |e: &&mut Episode| [&e.state, &e.action].iter().all(|a| a.values.iter().all(|v| v.is_finite()));
        let mut episodes = Vec::from_iter(self.episodes.iter_mut().filter(is_finite));
        let (mut states, mut actions, interventions): (Vec<_>, Vec<_>, Vec<_>) =
            episodes.iter_mut().map(|e| (&mut e.state, &mut e.action, &e.interventions[..])).collect();
        let in_states = glitches::repair(&mut states, &actions, &interventions, self.info.fps);
        let in_actions = glitches::repair(&mut actions, &states, &interventions, self.info.fps);
        for (episode, glitches) in episodes.into_iter().zip(in_states.into_iter().zip(in_actions)) {
            episode.glitches = glitches.into();
            let frames = episode.glitches.iter().flatten().flat_map(|glitch| glitch.frames.clone());
            episode.repaired = Vec::from_iter(BTreeSet::from_iter(frames));
            for (glitches, names) in episode.glitches.iter().zip([&self.state_names, &self.action_names]) {
                for stuck in glitches.iter().filter(|glitch| glitch.frames.len() == episode.len()) {
                    let (joint, value) = (&names[stuck.joint], stuck.value);
                    self.broken
                        .add(episode.id, format!("{joint} is {value} throughout; check that motor's cable"));
                }
            }
        }
    }
}

/// The episodes to read, ascending. A key depends on any copies that come before, which are as long.
fn needed(listing: &Listing, chosen: Option<&[usize]>) -> Vec<usize> {
    let chosen = chosen.map_or_else(|| listing.episodes.keys().collect(), BTreeSet::from_iter);
    let last_of_length: HashMap<_, _> =
        chosen.iter().filter_map(|&id| Some((listing.episodes.get(id)?.length, id))).collect();
    let is_needed = |(id, length): &(&usize, _)| last_of_length.get(length).is_some_and(|last| id <= last);
    listing
        .episodes
        .iter()
        .map(|(id, listed)| (id, listed.length))
        .filter(is_needed)
        .map(|(&id, _)| id)
        .collect()
}
