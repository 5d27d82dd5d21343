//! Datasets made of some of the demo's episodes, numbered afresh, as LeRobot's tools leave them.

use std::{
    fs::{self, File},
    sync::Arc,
};

use arrow_array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, UInt64Array, cast::AsArray, types::Int64Type,
};
use arrow_select::take::take_record_batch;
use parquet::arrow::{ArrowWriter, arrow_reader::ParquetRecordBatchReaderBuilder};
use serde_json::Value;

use super::{Desk, VIDEO, copy, in_repository};

const ROWS: &str = "data/chunk-000/file-000.parquet";
const LISTING: &str = "meta/episodes/chunk-000/file-000.parquet";

fn read(file: &str) -> RecordBatch {
    let file = File::open(in_repository(&format!("tests/data/demo/{file}"))).unwrap();
    ParquetRecordBatchReaderBuilder::try_new(file)
        .unwrap()
        .with_batch_size(1 << 20)
        .build()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
}

impl Desk {
    /// Makes or replaces the dataset `name`. Each episode keeps at most its first `frames`.
    pub fn record(&self, name: &str, episodes: &[usize], frames: i64) {
        copy(in_repository("tests/data/demo").as_ref(), &self.path(name));
        let listing = read(LISTING);
        let of = |column: &str, episode: usize| listing[column].as_primitive::<Int64Type>().value(episode);
        let (mut rows, mut numbers, mut starts, mut lengths) = (vec![], vec![], vec![], vec![]);
        for (number, &episode) in (0..).zip(episodes) {
            let (first, length) = (of("dataset_from_index", episode), of("length", episode).min(frames));
            starts.push(rows.len() as i64);
            lengths.push(length);
            rows.extend(first as u64..(first + length) as u64);
            numbers.resize(rows.len(), number);
        }
        let write = |file: &str, taken: Vec<u64>, changed: &[(&str, Vec<i64>)]| {
            let (schema, mut columns, _) =
                take_record_batch(&read(file), &UInt64Array::from(taken)).unwrap().into_parts();
            for (column, values) in changed {
                columns[schema.index_of(column).unwrap()] =
                    Arc::new(Int64Array::from(values.clone())) as ArrayRef;
            }
            let mut writer =
                ArrowWriter::try_new(File::create(self.path(name).join(file)).unwrap(), schema.clone(), None)
                    .unwrap();
            writer.write(&RecordBatch::try_new(schema, columns).unwrap()).unwrap();
            writer.close().unwrap();
        };
        let (total, ends) =
            (rows.len(), starts.iter().zip(&lengths).map(|(start, length)| start + length).collect());
        write(ROWS, rows, &[("episode_index", numbers), ("index", (0..total as i64).collect())]);
        let numbers = (0..episodes.len() as i64).collect();
        // An episode that comes again has a video file of its own, as after `lerobot-record --resume`.
        let is_repeat = |number: usize| i64::from(episodes[..number].contains(&episodes[number]));
        let video = self.path(name).join(VIDEO);
        fs::copy(&video, video.with_file_name("file-001.mp4")).unwrap();
        let changed = [
            ("videos/observation.images.front/file_index", (0..episodes.len()).map(is_repeat).collect()),
            ("episode_index", numbers),
            ("length", lengths),
            ("dataset_from_index", starts),
            ("dataset_to_index", ends),
        ];
        write(LISTING, episodes.iter().map(|&episode| episode as u64).collect(), &changed);
        self.edit_json(&format!("{name}/meta/info.json"), |info| {
            (info["total_episodes"], info["total_frames"]) = (episodes.len().into(), total.into());
        });
    }

    /// Of every episode of the dataset `name`.
    pub fn set_task(&self, name: &str, task: &str) {
        let columns: [(_, ArrayRef); 2] = [
            ("task_index", Arc::new(Int64Array::from(vec![0]))),
            ("task", Arc::new(StringArray::from(vec![task]))),
        ];
        let table = RecordBatch::try_from_iter(columns).unwrap();
        let file = File::create(self.path(name).join("meta/tasks.parquet")).unwrap();
        let mut writer = ArrowWriter::try_new(file, table.schema(), None).unwrap();
        writer.write(&table).unwrap();
        writer.close().unwrap();
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&self.read(name)).unwrap();
        edit(&mut json);
        fs::write(self.path(name), json.to_string()).unwrap();
    }
}
