//! Small datasets, which a test changes before it writes them.
//!
//! There are three episodes of 30 rows. The state of row `i` of episode `e` is `[e, i]`, and its action
//! `[-e, i, 0.5]`. In v3 they share one clip of 120 numbered frames; in v2 each has a clip of 30.

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::types::Float64Type;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray,
};
use awr_core::files::{write_atomically, write_atomically_with};
use awr_data::{Dataset, Episode, Image, Request, Selection};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const FRONT: &str = "observation.images.front";
pub const TASK: &str = "stack the cubes";
pub const V3_ROWS: &str = "data/chunk-000/file-000.parquet";
pub const V3_EPISODES: &str = "meta/episodes/chunk-000/file-000.parquet";
pub const V3_VIDEO: &str = "videos/observation.images.front/chunk-000/file-000.mp4";

pub fn v2_rows(episode: usize) -> String {
    format!("data/chunk-000/episode_{episode:06}.parquet")
}

pub fn v2_video(episode: usize) -> String {
    format!("videos/chunk-000/{FRONT}/episode_{episode:06}.mp4")
}

pub fn clip(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/clips/{name}.mp4"))
}

pub fn demo() -> Dataset {
    Dataset::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/demo")).unwrap()
}

/// The number that a frame's bars show.
pub fn number(image: &Image) -> usize {
    (0..8).map(|bit| usize::from(image.rgb[(8 * image.width + 8 * bit + 4) * 3] > 127) << bit).sum()
}

pub struct Draft {
    folder: TempDir,
    pub info: Value,
    /// The records of each parquet or JSON Lines file.
    pub tables: BTreeMap<String, Vec<Value>>,
    /// The clip that each video file is a copy of.
    pub videos: BTreeMap<String, &'static str>,
}

fn rows(episode: usize) -> impl Iterator<Item = Value> {
    (0..30).map(move |frame| {
        json!({
            "observation.state": [episode, frame], "action": [-(episode as f64), frame, 0.5],
            "timestamp": frame as f32 / 30.0, "frame_index": frame, "episode_index": episode,
            "index": 30 * episode + frame, "task_index": 0,
        })
    })
}

pub fn camera() -> Value {
    json!({"dtype": "video", "shape": [48, 64, 3], "info": {"video.codec": "av1"}})
}

impl Draft {
    fn new(version: &str, data_path: &str, video_path: &str) -> Self {
        let info = json!({
            "codebase_version": version, "fps": 30, "robot_type": "so101", "total_episodes": 3,
            "chunks_size": 1000, "data_path": data_path, "video_path": video_path,
            "features": {
                "observation.state": {"dtype": "float32", "shape": [2], "names": ["pan", "lift"]},
                "action": {"dtype": "float32", "shape": [3], "names": ["pan", "lift", "gripper"]},
                FRONT: camera(),
            },
        });
        Self { folder: TempDir::new().unwrap(), info, tables: BTreeMap::new(), videos: BTreeMap::new() }
    }

    pub fn v2(ids: &[usize]) -> Self {
        let mut draft = Self::new(
            "v2.1",
            "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
            "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        );
        *draft.table("meta/tasks.jsonl") = vec![json!({"task_index": 0, "task": TASK})];
        for &id in ids {
            draft
                .table("meta/episodes.jsonl")
                .push(json!({"episode_index": id, "tasks": [TASK], "length": 30}));
            draft.table(&v2_rows(id)).extend(rows(id));
            draft.videos.insert(v2_video(id), "av1-30");
        }
        draft
    }

    pub fn v3() -> Self {
        let mut draft = Self::new(
            "v3.0",
            "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
            "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        );
        *draft.table("meta/tasks.parquet") = vec![json!({"task_index": 0, "task": TASK})];
        for id in 0..3 {
            draft.table(V3_EPISODES).push(json!({
                "episode_index": id, "tasks": [TASK], "length": 30, "data/chunk_index": 0, "data/file_index": 0,
            }));
            draft.place(id, FRONT, 0, id as f64, id as f64 + 1.0);
            draft.table(V3_ROWS).extend(rows(id));
        }
        draft.videos.insert(V3_VIDEO.into(), "av1");
        draft
    }

    /// v3 with numbered PNG images in the rows, and no video.
    pub fn with_images() -> Self {
        let mut draft = Self::v3();
        draft.videos.clear();
        draft.info["features"][FRONT]["dtype"] = json!("image");
        draft.edit_rows(|row| row[FRONT] = json!({"number": row["index"]}));
        draft
    }

    /// v2 with no camera, and the states and actions of the demo's first six episodes.
    pub fn demo_rows() -> Self {
        let demo = demo();
        let mut draft = Self::v2(&Vec::from_iter(0..6));
        let joints = json!({"dtype": "float32", "shape": [6], "names": demo.state_names()});
        draft.info["features"] = json!({"observation.state": joints, "action": joints});
        draft.info["fps"] = json!(10);
        for episode @ Episode { id, state, action, .. } in &demo.episodes()[..6] {
            let row = |frame| json!({"observation.state": state.row(frame), "action": action.row(frame)});
            *draft.table(&v2_rows(*id)) = (0..episode.len()).map(row).collect();
            draft.table("meta/episodes.jsonl")[*id]["length"] = json!(episode.len());
        }
        draft
    }

    /// Says in which file, and between which seconds, a v3 episode's video lies.
    pub fn place(&mut self, episode: usize, camera: &str, file: usize, from: f64, to: f64) {
        let record = &mut self.table(V3_EPISODES)[episode];
        let fields = ["chunk_index", "file_index", "from_timestamp", "to_timestamp"];
        for (field, value) in fields.into_iter().zip([json!(0), json!(file), json!(from), json!(to)]) {
            record[format!("videos/{camera}/{field}")] = value;
        }
    }

    pub fn table(&mut self, file: &str) -> &mut Vec<Value> {
        self.tables.entry(file.into()).or_default()
    }

    pub fn edit_rows(&mut self, edit: impl FnMut(&mut Value)) {
        let data = self.tables.iter_mut().filter(|(file, _)| file.starts_with("data/"));
        data.flat_map(|(_, rows)| rows).for_each(edit);
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self) -> &Path {
        let root = self.root();
        put(&root.join("meta/info.json"), self.info.to_string());
        for (file, records) in &self.tables {
            if file.ends_with(".jsonl") {
                put(&root.join(file), records.iter().map(|record| format!("{record}\n")).collect::<String>());
            } else {
                write_parquet(&root.join(file), records);
            }
        }
        for (file, name) in &self.videos {
            put(&root.join(file), fs::read(clip(name)).unwrap());
        }
        root
    }

    pub fn open(&self) -> Dataset {
        Dataset::open(self.write()).unwrap()
    }
}

pub fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    write_atomically(path, bytes).unwrap();
}

pub fn cut(path: &Path, bytes: usize) {
    let whole = fs::read(path).unwrap();
    put(path, &whole[..whole.len() - bytes]);
}

pub fn write_parquet(path: &Path, records: &[Value]) {
    let names = records[0].as_object().unwrap().keys();
    let columns = names.map(|name| (name, column(records.iter().map(|record| &record[name]).collect())));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    // Row groups that end in the middle of episodes.
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(40)).build();
    let write = |out: &mut (dyn std::io::Write + Send)| {
        let mut writer = ArrowWriter::try_new(out, batch.schema(), Some(properties))?;
        writer.write(&batch)?;
        Ok(writer.close().map(drop)?)
    };
    write_atomically_with(path, write).unwrap();
}

fn column(cells: Vec<&Value>) -> ArrayRef {
    let each = cells.iter();
    match cells[0] {
        Value::Bool(_) => Arc::new(each.map(|cell| cell.as_bool()).collect::<BooleanArray>()),
        Value::String(_) => Arc::new(each.map(|cell| cell.as_str()).collect::<StringArray>()),
        Value::Number(n) if n.is_f64() => Arc::new(each.map(|cell| cell.as_f64()).collect::<Float64Array>()),
        Value::Array(items) if items[0].is_string() => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            lists.extend(each.map(|cell| Some(cell.as_array()?.iter().map(Value::as_str))));
            Arc::new(lists.finish())
        }
        Value::Array(_) => Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(
            each.map(|cell| Some(cell.as_array()?.iter().map(Value::as_f64))),
        )),
        Value::Object(_) => {
            let bytes: BinaryArray = each.map(|cell| cell["number"].as_u64().map(png)).collect();
            let paths = StringArray::from(vec!["frame.png"; cells.len()]);
            let fields = vec![("bytes", Arc::new(bytes) as ArrayRef), ("path", Arc::new(paths))];
            Arc::new(StructArray::try_from(fields).unwrap())
        }
        _ => Arc::new(each.map(|cell| cell.as_i64()).collect::<Int64Array>()),
    }
}

pub fn png(number: u64) -> Vec<u8> {
    let bars = image::GrayImage::from_fn(64, 48, |x, _| [255 * (number >> (x / 8) & 1) as u8].into());
    let mut bytes = Cursor::new(Vec::new());
    bars.write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// Checks every episode with every camera.
pub fn select(dataset: &Dataset, skip_broken: bool) -> Result<Selection<'_>> {
    let cameras: Vec<_> = dataset.cameras().iter().collect();
    dataset.select(&Request { episodes: None, cameras: &cameras, skip_broken }, &|_| {})
}

pub fn ids(selection: &Selection) -> Vec<usize> {
    selection.episodes.iter().map(|episode| episode.id).collect()
}

/// The numbers on an episode's frames.
pub fn numbers(dataset: &Dataset, camera: &str, episode: usize) -> Vec<usize> {
    let episode = dataset.episode(episode).unwrap();
    let frames = dataset.frames(dataset.camera(camera).unwrap(), episode, 0..episode.len()).unwrap();
    frames.map(|image| number(&image.unwrap())).collect()
}

/// Asserts that a dataset reads as an unchanged draft does, and gives everything it noted.
#[track_caller]
pub fn assert_usual(dataset: &Dataset) -> String {
    let selection = select(dataset, false).unwrap();
    assert_eq!(ids(&selection), [0, 1, 2]);
    let is_v2 = dataset.root().join("meta/episodes.jsonl").exists();
    for episode in &selection.episodes {
        let id = episode.id;
        assert_eq!((episode.len(), episode.task()), (30, TASK));
        for frame in 0..30 {
            assert_eq!(episode.state.row(frame), [id as f32, frame as f32]);
            assert_eq!(episode.action.row(frame), [-(id as f32), frame as f32, 0.5]);
            assert_eq!(episode.index[frame].0 as usize, 30 * id + frame);
        }
        let first = if is_v2 { 0 } else { 30 * id };
        assert_eq!(numbers(dataset, FRONT, id), Vec::from_iter(first..first + 30));
    }
    [dataset.notes(), &selection.notes].concat().join("\n")
}
