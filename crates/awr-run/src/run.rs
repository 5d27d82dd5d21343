//! A dataset, and the folder that its results go to.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use awr_core::files::read_json;
use awr_data::{Camera, Dataset, Episode, Request, table::Table};
use serde::de::DeserializeOwned;

use crate::{
    config::Config,
    ids::{Ids, Shard},
    record::Record,
    reporter::Reporter,
};

/// What holds for one command only.
#[derive(Default)]
pub struct Options {
    /// The run folder; by default, `runs/` and the dataset's name.
    pub out: Option<PathBuf>,
    /// Whether work that was done with other settings may be replaced.
    pub overwrite: bool,
    pub shard: Option<Shard>,
}

pub struct Run {
    pub config: Config,
    pub reporter: Arc<dyn Reporter>,
    pub dataset: Arc<Dataset>,
    pub folder: PathBuf,
    pub overwrite: bool,
    pub shard: Option<Shard>,
    /// What replaces the dataset's task text, if anything does.
    pub task: Option<String>,
    /// Held until the program ends, however it ends.
    _lock: File,
}

impl Run {
    /// `source` is a folder or a Hub id.
    pub fn open(source: &str, config: Config, options: Options, reporter: Arc<dyn Reporter>) -> Result<Self> {
        let Options { out, overwrite, shard } = options;
        config.check()?;
        // A mistyped device is worth knowing about before a download.
        awr_vlm::check_device(config.device())?;
        let episodes = config.dataset.episodes.as_ref().map(|ids| &ids.0[..]);
        let mut dataset = Dataset::fetch(source, episodes, reporter.downloads())?;
        reporter.notes(dataset.notes());

        let folder = out.unwrap_or_else(|| Path::new("runs").join(name(source)));
        ensure!(
            !resolve(&folder)?.starts_with(resolve(dataset.root())?),
            "{} is inside the dataset, which awr never writes to; choose another folder with --out",
            folder.display()
        );
        let lock = lock(&folder, shard.is_some())?;
        if shard.is_none() {
            for (name, depth) in [("", 0), ("annotations", 0), ("features", 2)] {
                sweep(&folder.join(name), depth);
            }
        }
        let task = match (&config.dataset.task, Record::read(&folder)?) {
            (Some(task), _) => Some(task.trim().to_string()),
            (None, Some(Record { scoring, .. }))
                if scoring.dataset_fingerprint == dataset.fingerprint()? =>
            {
                scoring.task
            }
            (None, _) => None,
        };
        if let Some(task) = &task {
            dataset.set_task(task);
        }

        Ok(Self { dataset: Arc::new(dataset), folder, overwrite, shard, task, config, reporter, _lock: lock })
    }

    /// The episodes, checked for everything that these cameras and the rows need.
    pub fn select(&self, ids: Option<&Ids>, cameras: &[&Camera]) -> Result<Vec<&Episode>> {
        let request = Request {
            episodes: ids.map(|ids| &ids.0[..]),
            cameras,
            skip_broken: self.config.dataset.skip_broken,
        };
        let selection = self.dataset.select(&request, self.reporter.downloads())?;
        self.reporter.notes(&selection.notes);
        Ok(selection.episodes)
    }

    /// Removes a file or folder of ours, if it is there.
    pub fn remove(&self, name: impl AsRef<Path>) -> Result<()> {
        let path = self.folder.join(name);
        match if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot remove {}", path.display()))
            }
            _ => Ok(()),
        }
    }
}

/// The last part of a folder's path or of a Hub id.
fn name(dataset: &str) -> PathBuf {
    let path = Path::new(dataset);
    let name = path.file_name().map(PathBuf::from);
    name.or_else(|| path.canonicalize().ok()?.file_name().map(PathBuf::from)).unwrap_or("dataset".into())
}

/// Where a path leads through any links, even if its last parts do not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            std::path::Component::ParentDir => drop(resolved.pop()),
            _ => resolved.push(part),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}

/// Shards share the folder with each other; anything else has it alone.
fn lock(folder: &Path, shared: bool) -> Result<File> {
    let cannot = || format!("cannot write to {}; choose another folder with --out", folder.display());
    fs::create_dir_all(folder).with_context(cannot)?;
    let file = File::options()
        .create(true)
        .append(true)
        .read(true)
        .open(folder.join(".lock"))
        .with_context(cannot)?;
    match if shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another awr is working in {}; wait for it, or choose another folder with --out",
                folder.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
    }
}

/// Removes the half-written files that a killed run has left, `depth` folders down.
fn sweep(folder: &Path, depth: usize) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if depth > 0 {
            sweep(&entry.path(), depth - 1);
        } else if name.starts_with(".tmp") && name.ends_with(".partial") {
            fs::remove_file(entry.path()).ok();
        }
    }
}

/// `None` if there is no such file.
pub fn read_optional<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| read_json(path).context("delete a damaged file to make it anew")).transpose()
}

/// A row per frame, with the columns that say which frame it is.
pub fn frame_table(episodes: &[&Episode]) -> Table {
    let column = |value: fn(&Episode, usize) -> i64| {
        episodes
            .iter()
            .flat_map(|episode| (0..episode.len()).map(move |frame| value(episode, frame)))
            .collect()
    };
    Table::new()
        .with_i64("index", column(|episode, frame| episode.index[frame].0))
        .with_i64("episode_index", column(|episode, _| episode.id as i64))
        .with_i64("frame_index", column(|_, frame| frame as i64))
}
