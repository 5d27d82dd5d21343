//! Opening a folder or a Hub id.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::Dataset;
use super::assemble::{Assembler, make_indices_unique};
use super::fingerprint::rows_digest;
use super::info::{INFO, Info};
use super::listing::Listing;
use super::problems::Problems;
use super::snapshot::Snapshot;
use crate::files;
use crate::hub::{Hub, Progress, Reference};

impl Dataset {
    /// Opens a folder or a Hub id. Of an id, this gets the metadata and the rows of `episodes` (or of all),
    /// and [`Dataset::select`] gets the videos.
    pub fn fetch(folder_or_id: &str, episodes: Option<&[usize]>, progress: Progress) -> Result<Self> {
        Self::fetch_from(&Hub::from_env(), folder_or_id, episodes, progress)
    }

    pub fn fetch_from(
        hub: &Hub,
        source: &str,
        episodes: Option<&[usize]>,
        progress: Progress,
    ) -> Result<Self> {
        let is_remote =
            |reference: &Reference| !Path::new(reference.id).exists() && !Path::new(source).exists();
        let Some(reference) = Reference::parse(source).filter(is_remote) else { return Self::open(source) };
        let recorded = hub.lerobot_home.join(source);
        if recorded.join(INFO).exists() {
            return Self::open(recorded);
        }
        let (snapshot, note) = Snapshot::resolve(hub, &reference, progress).with_context(|| {
            format!("`{source}` is not a folder, and cannot be had from the Hub as a dataset")
        })?;
        let mut dataset = Self::read(snapshot.root(), Some(snapshot), episodes, progress)?;
        dataset.notes.insert(0, note);
        Ok(dataset)
    }

    /// Opens a folder. A fault in one episode does not fail this: [`Dataset::select`] reports it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        ensure!(path.exists(), "there is no folder {}", path.display());
        ensure!(
            path.join(INFO).symlink_metadata().is_ok(),
            "{} has no {INFO}; give the folder that holds meta/ and data/",
            path.display()
        );
        Self::read(path.into(), None, None, &|_| {})
    }

    fn read(
        root: PathBuf,
        snapshot: Option<Snapshot>,
        only: Option<&[usize]>,
        progress: Progress,
    ) -> Result<Self> {
        let (mut broken, mut odd) = (Problems::default(), Problems::default());
        let info = Info::read(&root)?;
        let listing = Listing::read(&root, &info, &mut broken)?;

        let mut ids: Vec<_> = only.map_or_else(|| listing.episodes.keys().copied().collect(), <[_]>::to_vec);
        ids.retain(|id| listing.episodes.contains_key(id));
        ids.sort_unstable();
        ids.dedup();
        if let Some(snapshot) = &snapshot {
            snapshot.download(ids.iter().map(|id| listing.episodes[id].data_file.as_str()), progress)?;
        }
        let all_files = || {
            snapshot.iter().try_for_each(|snapshot| snapshot.download_all_rows(progress))?;
            let relative = |path: PathBuf| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned());
            Ok(files::parquet_files(&root.join("data")).into_iter().filter_map(relative).collect())
        };
        let mut assembler =
            Assembler { root: &root, info: &info, listing: &listing, broken: &mut broken, odd: &mut odd };
        let mut episodes = assembler.episodes(&ids, all_files)?;

        let mut notes = odd.lines();
        notes.extend(make_indices_unique(&mut episodes));
        if let Some(total) = info.total_episodes.filter(|&total| total > listing.episodes.len()) {
            notes.push(format!(
                "{INFO} counts {total} episodes, but only {} are listed",
                listing.episodes.len()
            ));
        }
        let [state_columns, action_columns, _] = &info.vectors;
        for (name, columns) in [("state", state_columns), ("action", action_columns)] {
            if columns.len() > 1 {
                notes.push(format!("the {name} is {}, side by side", columns.join(", ")));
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
            rows_digest: rows_digest(&episodes, &listing, info.fps),
            root,
            snapshot,
            info,
            listing,
            episodes,
            broken,
            notes,
        };
        dataset.inspect_cameras();
        Ok(dataset)
    }
}
