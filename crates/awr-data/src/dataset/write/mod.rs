//! Writes parts of episodes as a LeRobot v3.0 dataset.

mod column;
mod excerpt;
mod rows;
mod stats;
mod videos;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::builder::{ListBuilder, StringBuilder};
use awr_core::files::write_json;
use serde_json::{Map, Value, json};

pub use self::excerpt::Excerpt;
use super::info::INFO;
use crate::table::Table;

/// As LeRobot has them.
const FILES_IN_A_CHUNK: usize = 1000;
const DATA_FILE_MB: u64 = 100;
const VIDEO_FILE_MB: u64 = 200;

/// Of one or more features: their entries in `info.json` and `stats.json`, and their columns in the table of episodes.
#[derive(Default)]
struct Written {
    features: Map<String, Value>,
    stats: Map<String, Value>,
    listing: Table,
}

impl Written {
    /// `files` numbers each episode's file.
    fn list_files(&mut self, prefix: &str, files: &[usize]) {
        let column = |of: fn(usize) -> usize| files.iter().map(|&file| of(file) as i64).collect();
        self.listing = std::mem::take(&mut self.listing)
            .with_i64(&format!("{prefix}/chunk_index"), column(|file| file / FILES_IN_A_CHUNK))
            .with_i64(&format!("{prefix}/file_index"), column(|file| file % FILES_IN_A_CHUNK));
    }
}

fn file_name(folder: &str, number: usize, extension: &str) -> String {
    format!(
        "{folder}/chunk-{:03}/file-{:03}.{extension}",
        number / FILES_IN_A_CHUNK,
        number % FILES_IN_A_CHUNK
    )
}

/// Each excerpt becomes an episode. Their datasets must agree in joints, cameras and rate. Gives the columns that
/// are left out.
pub fn write_dataset(root: &Path, excerpts: &[Excerpt]) -> Result<Vec<String>> {
    let first = excerpts.first().context("there are no episodes to write")?.dataset;
    let tasks = Vec::from_iter(BTreeSet::from_iter(excerpts.iter().flat_map(Excerpt::tasks)));
    let (rows, cameras) =
        rayon::join(|| rows::write(root, excerpts, &tasks), || videos::write(root, excerpts));
    let ((mut all, left_out), cameras) = (rows?, cameras?);
    for camera in cameras {
        all.features.extend(camera.features);
        all.stats.extend(camera.stats);
        all.listing.extend(camera.listing);
    }

    let (mut own_tasks, mut bounds) = (ListBuilder::new(StringBuilder::new()), vec![0]);
    for excerpt in excerpts {
        own_tasks.append_value(BTreeSet::from_iter(excerpt.tasks()).into_iter().map(Some));
        bounds.push(bounds[bounds.len() - 1] + excerpt.len() as i64);
    }
    all.list_files("meta/episodes", &vec![0; excerpts.len()]);
    let mut listing = Table::new()
        .with_i64("episode_index", (0..excerpts.len() as i64).collect())
        .with_column("tasks", Arc::new(own_tasks.finish()))
        .with_i64("length", excerpts.iter().map(|excerpt| excerpt.len() as i64).collect())
        .with_i64("dataset_from_index", bounds[..excerpts.len()].into())
        .with_i64("dataset_to_index", bounds[1..].into());
    listing.extend(all.listing);
    listing.write(root.join(file_name("meta/episodes", 0, "parquet")))?;
    write_tasks(root, &tasks)?;
    write_json(&root.join("meta/stats.json"), &all.stats)?;

    let (fps, has_video) = (first.fps(), first.cameras.iter().any(|camera| camera.is_video));
    let info = json!({
        "codebase_version": "v3.0",
        "robot_type": first.robot_type(),
        "fps": if fps.fract() == 0.0 { json!(fps as u64) } else { json!(fps) },
        "total_episodes": excerpts.len(),
        "total_frames": bounds[excerpts.len()],
        "total_tasks": tasks.len(),
        "chunks_size": FILES_IN_A_CHUNK,
        "data_files_size_in_mb": DATA_FILE_MB,
        "video_files_size_in_mb": VIDEO_FILE_MB,
        "splits": { "train": format!("0:{}", excerpts.len()) },
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": has_video.then_some("videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"),
        "features": all.features,
    });
    write_json(&root.join(INFO), &info).map(|()| left_out)
}

/// LeRobot reads it with pandas, and wants the text as the index.
fn write_tasks(root: &Path, tasks: &[&str]) -> Result<()> {
    let column = |name, pandas, numpy| json!({"name": name, "field_name": name, "pandas_type": pandas, "numpy_type": numpy, "metadata": null});
    let columns = [column("task_index", "int64", "int64"), column("task", "unicode", "object")];
    Table::new()
        .with_i64("task_index", (0..tasks.len() as i64).collect())
        .with_strings("task", tasks.iter().map(|&task| String::from(task)))
        .with_metadata(
            "pandas",
            json!({"index_columns": ["task"], "column_indexes": [], "columns": columns}).to_string(),
        )
        .write(root.join("meta/tasks.parquet"))
}
