//! The files under `data/`.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{
    ArrayRef, BinaryArray, Float32Array, Int64Array, RecordBatch, StringArray, StructArray, UInt32Array,
};
use arrow_schema::DataType;
use arrow_select::{concat::concat_batches, take::take_record_batch};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use serde_json::json;

use super::{DATA_FILE_MB, Excerpt, Written, column::Column, file_name};
use crate::columns::{self, Batches};
use crate::dataset::{camera::Camera, images, rows::INTERVENTION};

/// Every row is given these anew.
const COUNTERS: [&str; 5] = ["timestamp", "frame_index", "episode_index", "index", "task_index"];

/// Gives the columns that are left out too. `tasks` ascend.
pub(super) fn write(root: &Path, excerpts: &[Excerpt], tasks: &[&str]) -> Result<(Written, Vec<String>)> {
    let (mut source, mut written) = (Source::default(), Written::default());
    let (carried, left_out) = choose_columns(excerpts, &mut source)?;
    let counter = |key: &str| {
        let (dtype, kind) =
            if key == COUNTERS[0] { ("float32", DataType::Float32) } else { ("int64", DataType::Int64) };
        Column {
            key: key.into(),
            feature: json!({"dtype": dtype, "shape": [1], "names": null}),
            kind,
            shape: vec![1],
        }
    };
    let counters = COUNTERS.map(counter);
    let all = Vec::from_iter(carried.iter().chain(&counters));
    let (mut numbers, mut files, mut index) = (vec![vec![]; all.len()], Files::default(), 0);
    for (number, excerpt) in excerpts.iter().enumerate() {
        let rows = source.rows(excerpt)?;
        let select = |column: &Column| {
            let file = excerpt.dataset.root.join(&*excerpt.episode.locations[0].file);
            column
                .select(excerpt, &rows)
                .with_context(|| format!("cannot copy `{}` from {}", column.key, file.display()))
        };
        let mut arrays = carried.iter().map(select).collect::<Result<Vec<_>>>()?;
        arrays.extend(count(excerpt, number, index, tasks));
        for ((numbers, array), column) in numbers.iter_mut().zip(&arrays).zip(&all) {
            numbers.extend((column.kind != DataType::Utf8).then(|| columns::vectors(array)).transpose()?);
        }
        let mut named = Vec::from_iter(all.iter().map(|column| &column.key).zip(arrays));
        for camera in excerpts[0].dataset.cameras.iter().filter(|camera| !camera.is_video) {
            named.push((&camera.key, encoded_images(excerpt, camera)?));
        }
        let nullable = named.into_iter().map(|(key, array)| (key, array, true));
        files.add(root, &RecordBatch::try_from_iter_with_nullable(nullable)?)?;
        index += excerpt.len();
    }
    files.close()?;

    written.list_files("data", &files.of_episode);
    let counts = Vec::from_iter(excerpts.iter().map(Excerpt::len));
    for (column, numbers) in all.into_iter().zip(numbers) {
        written.features.insert(column.key.clone(), column.feature.clone());
        if !numbers.is_empty() {
            written.add_stats(&column.key, &column.shape, &numbers, &counts)?;
        }
    }
    Ok((written, left_out))
}

/// Those that every dataset has, and `intervention` if any has it; and the names of the others.
fn choose_columns(excerpts: &[Excerpt], source: &mut Source) -> Result<(Vec<Column>, Vec<String>)> {
    let firsts = excerpts.chunk_by(|a, b| std::ptr::eq(a.dataset, b.dataset)).map(|same| &same[0]);
    let samples = firsts.map(|first| Ok((first.dataset, source.rows(first)?))).collect::<Result<Vec<_>>>()?;
    let (mut carried, mut left_out) = (Vec::<Column>::new(), vec![]);
    for (dataset, rows) in &samples {
        for (field, sample) in rows.schema().fields().iter().zip(rows.columns()) {
            let key = field.name();
            if COUNTERS.contains(&&**key) || left_out.contains(key) || carried.iter().any(|it| it.key == *key)
            {
                continue;
            }
            let is_in_all =
                key == INTERVENTION || samples.iter().all(|(_, rows)| rows.column_by_name(key).is_some());
            let column = dataset.info.features.get(key).and_then(|feature| Column::new(key, feature));
            match column.filter(|_| is_in_all).and_then(|mut column| column.fit(sample).ok().map(|()| column))
            {
                Some(column) => carried.push(column),
                None => left_out.push(key.clone()),
            }
        }
    }
    let mut needed = samples[0].0.info.vectors[..2].iter().flatten();
    match needed.find(|key| left_out.contains(key)) {
        Some(key) => {
            anyhow::bail!("`{key}` is not a column of numbers in every dataset; export them one at a time")
        }
        None => Ok((carried, left_out)),
    }
}

/// In the order of [`COUNTERS`].
fn count(excerpt: &Excerpt, number: usize, first_index: usize, tasks: &[&str]) -> [ArrayRef; 5] {
    let whole = |values: &mut dyn Iterator<Item = usize>| {
        Arc::new(Int64Array::from_iter_values(values.map(|it| it as i64)))
    };
    let frames = 0..excerpt.len();
    [
        Arc::new(Float32Array::from_iter_values(
            frames.clone().map(|it| (it as f64 / excerpt.dataset.fps()) as f32),
        )),
        whole(&mut frames.clone()),
        whole(&mut frames.clone().map(|_| number)),
        whole(&mut frames.map(|frame| first_index + frame)),
        whole(&mut excerpt.tasks().map(|task| tasks.partition_point(|&other| other < task))),
    ]
}

fn encoded_images(excerpt: &Excerpt, camera: &Camera) -> Result<ArrayRef> {
    let mut reader =
        images::Reader::new(&excerpt.dataset.root, &camera.key, excerpt.episode, excerpt.frames());
    let bytes =
        (0..excerpt.len()).map(|_| reader.read(|bytes| Ok(bytes.to_vec()))).collect::<Result<Vec<_>>>()?;
    let fields: [(_, ArrayRef); 2] = [
        ("bytes", Arc::new(BinaryArray::from_iter_values(bytes))),
        ("path", Arc::new(StringArray::new_null(excerpt.len()))),
    ];
    Ok(Arc::new(StructArray::try_from(Vec::from(fields))?))
}

/// The file that was read last, without its images. The next episode is mostly in it too.
#[derive(Default)]
struct Source(Option<(std::path::PathBuf, RecordBatch)>);

impl Source {
    /// All of the excerpt's episode.
    fn rows(&mut self, Excerpt { dataset, episode, .. }: &Excerpt) -> Result<RecordBatch> {
        let cameras = dataset.info.cameras();
        let mut parts = vec![];
        for run in episode.locations.chunk_by(|a, b| a.file == b.file) {
            let path = dataset.root.join(&*run[0].file);
            let read = || {
                let parquet = columns::open(&path, |name| cameras.iter().all(|camera| camera.key != name))?;
                let rows = parquet.metadata().file_metadata().num_rows() as usize;
                Batches::new(parquet.with_batch_size(rows.max(1)))?.read()?.context("it is empty")
            };
            let batch = match self.0.take() {
                Some((known, batch)) if known == path => batch,
                _ => read().with_context(|| format!("cannot read {}", path.display()))?,
            };
            parts.push(take_record_batch(
                &batch,
                &UInt32Array::from_iter_values(run.iter().map(|at| at.row)),
            )?);
            self.0 = Some((path, batch));
        }
        Ok(concat_batches(&parts[0].schema(), &parts)?)
    }
}

#[derive(Default)]
struct Files {
    open: Option<ArrowWriter<File>>,
    of_episode: Vec<usize>,
}

impl Files {
    /// An episode is a row group, as LeRobot's recorder has it.
    fn add(&mut self, root: &Path, episode: &RecordBatch) -> Result<()> {
        let number = self.of_episode.last().map_or(0, |last| last + usize::from(self.open.is_none()));
        let writer = match &mut self.open {
            Some(writer) => writer,
            closed => {
                let path = root.join(file_name("data", number, "parquet"));
                fs::create_dir_all(path.parent().unwrap_or(root))?;
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                closed.insert(ArrowWriter::try_new(
                    File::create_new(path)?,
                    episode.schema(),
                    Some(properties),
                )?)
            }
        };
        writer.write(episode)?;
        writer.flush()?;
        self.of_episode.push(number);
        if writer.bytes_written() as u64 >= DATA_FILE_MB << 20 { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |writer| Ok(writer.into_inner()?.sync_all()?))
    }
}
