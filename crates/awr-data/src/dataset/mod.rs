//! LeRobot datasets, v2.0 to v3.0.
//!
//! `open` reads `info`, then the `listing` of episodes, then each episode's `rows`, which `assemble` checks.
//! Videos are opened when needed (`frames`), and `align` pairs their frames with the rows.
//! `write` makes a new dataset.

mod align;
mod assemble;
pub(crate) mod camera;
pub(crate) mod check;
pub(crate) mod episode;
mod fingerprint;
mod frames;
mod glitches;
pub(crate) mod identity;
mod images;
mod info;
mod listing;
mod locate;
pub(crate) mod open;
mod problems;
mod records;
mod rows;
pub(crate) mod select;
mod snapshot;
mod subtasks;
mod template;
pub(crate) mod write;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};

use self::camera::Camera;
use self::episode::{Episode, Tasks};
use self::info::Info;
use self::listing::Listing;
use self::problems::Problems;
use self::snapshot::Snapshot;
use crate::video::Video;

/// A dataset with its rows in memory. Nothing here writes to its folder.
pub struct Dataset {
    root: PathBuf,
    snapshot: Option<Snapshot>,
    info: Info,
    listing: Listing,
    cameras: Vec<Camera>,
    state_names: Vec<String>,
    action_names: Vec<String>,
    episodes: Vec<Episode>,
    /// The episodes whose listing or rows cannot be used.
    broken: Problems,
    /// The episodes that were recorded, but that the table of episodes leaves out.
    unlisted: BTreeSet<usize>,
    notes: Vec<String>,
    /// Every video file, with its index once that has been read.
    videos: HashMap<String, Mutex<Option<Video>>>,
    /// Of each episode's rows as they were read, whatever is done to them later.
    episode_digests: Vec<u64>,
}

impl Dataset {
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn fps(&self) -> f64 {
        self.info.fps
    }

    pub fn robot_type(&self) -> Option<&str> {
        self.info.robot_type.as_deref()
    }

    /// One name for each number of the state.
    pub fn state_names(&self) -> &[String] {
        &self.state_names
    }

    /// One name for each number of the action.
    pub fn action_names(&self) -> &[String] {
        &self.action_names
    }

    /// In the order of `info.json`, depth cameras included.
    pub fn cameras(&self) -> &[Camera] {
        &self.cameras
    }

    /// The camera most likely to show the whole scene: never depth, and on the arm only if no other is left.
    pub fn scene_camera(&self) -> Result<&Camera> {
        let colour = self.cameras.iter().filter(|camera| !camera.is_depth);
        colour.min_by_key(|camera| camera.rank()).with_context(|| {
            format!("{} has no colour camera; {}", self.root.display(), self.camera_choices())
        })
    }

    /// A camera by its key, or by the key's last part: `front` finds `observation.images.front`.
    pub fn camera(&self, key: &str) -> Result<&Camera> {
        if let Some(camera) = self.cameras.iter().find(|camera| camera.key == key) {
            return Ok(camera);
        }
        let ending = format!(".{key}");
        match self.cameras.iter().filter(|camera| camera.key.ends_with(&ending)).collect::<Vec<_>>()[..] {
            [camera] => Ok(camera),
            [] => bail!("{} has no camera `{key}`; {}", self.root.display(), self.camera_choices()),
            _ => bail!("camera `{key}` could mean several; {}", self.camera_choices()),
        }
    }

    fn camera_choices(&self) -> String {
        let keys: Vec<_> = self.cameras.iter().map(|camera| camera.key.as_str()).collect();
        if keys.is_empty() {
            "it has no cameras at all".into()
        } else {
            format!("its cameras are {}", keys.join(", "))
        }
    }

    /// The episodes whose rows could be read, by ascending id. Only [`Dataset::select`] checks them.
    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    pub fn episode(&self, id: usize) -> Result<&Episode> {
        let root = self.root.display();
        match (self.episodes.binary_search_by_key(&id, |episode| episode.id), self.broken.of(id)) {
            (Ok(position), _) => Ok(&self.episodes[position]),
            (_, [problem, ..]) => bail!("episode {id} of {root} is broken: {problem}"),
            _ if self.listing.episodes.contains_key(&id) => bail!("episode {id} of {root} was not fetched"),
            _ => bail!("{root} has no episode {id}"),
        }
    }

    /// Where the dataset departs from the format, and what was done about it.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Gives every frame this task. The fingerprint stays that of the files.
    pub fn set_task(&mut self, text: &str) {
        let tasks = Tasks::single(Arc::from(text));
        self.episodes.iter_mut().for_each(|episode| episode.tasks = tasks.clone());
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Dataset({})", self.root.display())
    }
}
