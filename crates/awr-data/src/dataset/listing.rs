//! The tables of episodes and of tasks: what should be in the dataset, and where.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::info::{Info, whole};
use super::problems::Problems;
use super::records;
use super::template::Place;
use crate::{files, limits};

/// An episode as the table of episodes describes it.
#[derive(PartialEq)]
pub(super) struct Listed {
    pub length: Option<usize>,
    pub tasks: Vec<Arc<str>>,
    pub data_file: String,
    /// By camera.
    pub clips: BTreeMap<String, Clip>,
}

/// The part of a video file that belongs to one episode, in seconds.
#[derive(Clone, PartialEq)]
pub(super) struct Clip {
    pub file: String,
    pub from: f64,
    pub to: f64,
    /// Where the next episode in the file begins.
    pub limit: f64,
    /// Another episode that is said to start at the same place.
    pub rival: Option<usize>,
}

pub(super) struct Listing {
    pub episodes: BTreeMap<usize, Listed>,
    pub tasks: HashMap<i64, Arc<str>>,
}

impl Listing {
    /// Whether or not some episodes are broken.
    pub fn of(root: &Path) -> Result<Self> {
        Self::read(root, &Info::read(root)?, &mut Problems::default())
    }

    pub fn read(root: &Path, info: &Info, broken: &mut Problems) -> Result<Self> {
        let mut episodes = read_episodes(root, info, broken)?;
        keep_clips_apart(&mut episodes);
        Ok(Self { episodes, tasks: read_tasks(root, info)? })
    }
}

/// The tables in the form that the version calls for, or else in the other, which a converter may leave.
fn tables(info: &Info, lines: PathBuf, parquet: Vec<PathBuf>) -> Vec<PathBuf> {
    let is_there = |path: &PathBuf| path.symlink_metadata().is_ok();
    let (lines, parquet) = (vec![lines], parquet);
    let forms = if info.version == 2 { [lines, parquet] } else { [parquet, lines] };
    forms.into_iter().find(|paths| paths.iter().any(is_there)).unwrap_or_default()
}

fn read_episodes(root: &Path, info: &Info, broken: &mut Problems) -> Result<BTreeMap<usize, Listed>> {
    let mut shards = files::parquet_files(&root.join("meta/episodes"));
    let is_standard = |path: &PathBuf| {
        path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("file-")?.parse::<u32>().ok()).is_some()
    };
    if shards.iter().any(is_standard) {
        shards.retain(is_standard);
    }
    let cameras: Vec<_> = info.cameras().into_iter().filter(|c| c.is_video).map(|c| c.key).collect();
    let (mut episodes, mut unreadable) = (BTreeMap::new(), None);
    for path in tables(info, root.join("meta/episodes.jsonl"), shards) {
        let outcome = records::read(
            &path,
            |column| !column.starts_with("stats/"),
            |record| {
                let id = counter(record, "episode_index", episodes.len())?;
                let listed = listed(id, record, info, &cameras)?;
                match episodes.entry(id) {
                    Entry::Vacant(entry) => drop(entry.insert(listed)),
                    Entry::Occupied(entry) if *entry.get() == listed => {}
                    Entry::Occupied(_) => broken.add(id, "the table of episodes lists it twice, differently"),
                }
                Ok(())
            },
        );
        unreadable = unreadable.or(outcome.err());
    }

    let total = info.total_episodes.unwrap_or(0).min(limits::EPISODES);
    match unreadable {
        Some(error) if episodes.is_empty() || episodes.len() >= total => return Err(error),
        Some(error) => {
            let lost = (0..total).filter(|id| !episodes.contains_key(id));
            broken.add_all(lost, format!("{error:#}"));
        }
        None if episodes.is_empty() => bail!(
            "{} lists no episodes in meta/episodes.jsonl or meta/episodes/; was the recording finalised?",
            root.display()
        ),
        None => {}
    }
    Ok(episodes)
}

/// LeRobot goes by a record's position, so the column that numbers it may be absent.
fn counter(record: &Value, column: &str, position: usize) -> Result<usize> {
    record.get(column).map_or(Some(position), whole).with_context(|| format!("a row has no `{column}`"))
}

fn listed(id: usize, record: &Value, info: &Info, cameras: &[String]) -> Result<Listed> {
    let path = |prefix: &str, camera| {
        let chunk = whole(&record[format!("{prefix}/chunk_index")]).unwrap_or(id / info.chunks_size);
        let file = whole(&record[format!("{prefix}/file_index")]).unwrap_or(id);
        info.path(&Place { episode: id, chunk, file, camera })
    };
    let mut clips = BTreeMap::new();
    for camera in cameras {
        let prefix = format!("videos/{camera}");
        let from = record[format!("{prefix}/from_timestamp")].as_f64().unwrap_or(0.0);
        let to = record[format!("{prefix}/to_timestamp")].as_f64().unwrap_or(f64::INFINITY);
        clips.insert(
            camera.clone(),
            Clip { file: path(&prefix, camera)?, from, to, limit: f64::INFINITY, rival: None },
        );
    }
    let tasks = match &record["tasks"] {
        Value::Array(tasks) => tasks.as_slice(),
        task => std::slice::from_ref(task),
    };
    let tasks = tasks.iter().filter_map(Value::as_str).map(Arc::from).collect();
    Ok(Listed { length: whole(&record["length"]), tasks, data_file: path("data", "")?, clips })
}

/// Ends each clip where the next in its file begins, whatever its own `to_timestamp` claims.
fn keep_clips_apart(episodes: &mut BTreeMap<usize, Listed>) {
    let mut clips: Vec<_> = episodes
        .iter_mut()
        .flat_map(|(&id, listed)| listed.clips.iter_mut().map(move |(camera, clip)| (id, camera, clip)))
        .collect();
    clips.sort_by(|(_, a_camera, a), (_, b_camera, b)| {
        (a_camera, &a.file).cmp(&(b_camera, &b.file)).then(a.from.total_cmp(&b.from))
    });
    for i in (1..clips.len()).rev() {
        let [(id, camera, clip), (next_id, next_camera, next)] = &mut clips[i - 1..=i] else { continue };
        if camera == next_camera && clip.file == next.file {
            if clip.from == next.from {
                (clip.rival, next.rival) = (Some(*next_id), Some(*id));
            }
            clip.to = clip.to.min(next.from);
            clip.limit = if clip.from == next.from { next.limit } else { next.from };
        }
    }
}

fn read_tasks(root: &Path, info: &Info) -> Result<HashMap<i64, Arc<str>>> {
    let mut tasks = HashMap::new();
    for path in tables(info, root.join("meta/tasks.jsonl"), vec![root.join("meta/tasks.parquet")]) {
        records::read(
            &path,
            |_| true,
            |record| {
                // The text is pandas' index, which older LeRobot leaves unnamed and converters name freely.
                let text = ["task", "__index_level_0__"].iter().find_map(|column| record[column].as_str());
                let text = text.or_else(|| record.as_object()?.values().find_map(Value::as_str));
                let index = counter(record, "task_index", tasks.len())?;
                tasks.insert(index as i64, text.unwrap_or_default().into());
                Ok(())
            },
        )?;
    }
    Ok(tasks)
}
