//! Cameras whose images are stored in the rows, as PNG or JPEG.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use parquet::arrow::arrow_reader::{RowSelection, RowSelectionPolicy};

use crate::columns::{self, Batches};
use crate::frames::Frames;
use crate::rgb::Image;

/// Decodes the images in the given rows of a file.
pub(super) fn frames(path: PathBuf, column: String, rows: Vec<usize>) -> Frames {
    let mut pending: VecDeque<_> = rows.chunk_by(|a, b| a == b).map(|same| same[0]).collect();
    // A reader only goes forwards, so rows that were stored out of order take several.
    let mut reader: Option<(Batches, usize)> = None;
    Frames::new(rows, move |row| {
        let mut read = || {
            let (batches, left) = match &mut reader {
                Some(reader) if reader.1 > 0 => reader,
                spent => {
                    let run = pending.make_contiguous().chunk_by(|a, b| a < b).next().map_or(0, <[_]>::len);
                    spent.insert((open(&path, &column, pending.drain(..run).collect())?, run))
                }
            };
            *left -= 1;
            decode(&batches.read()?.context("the row is missing")?, &column)
        };
        read().with_context(|| format!("cannot read `{column}` in row {row} of {}", path.display()))
    })
}

fn open(path: &Path, column: &str, rows: Vec<usize>) -> Result<Batches> {
    let parquet = columns::open(path, |name| name == column)?;
    // A file can hold many episodes; only the row groups with these rows are read.
    let (mut groups, mut ranges) = (Vec::new(), Vec::new());
    let (mut start, mut kept, mut rest) = (0usize, 0usize, &rows[..]);
    for (group, metadata) in parquet.metadata().row_groups().iter().enumerate() {
        let len = usize::try_from(metadata.num_rows())?;
        let end = start.saturating_add(len);
        let inside;
        (inside, rest) = rest.split_at(rest.partition_point(|&row| row < end));
        if !inside.is_empty() {
            groups.push(group);
            ranges.extend(inside.iter().map(|row| row - start + kept).map(|row| row..row + 1));
            kept = kept.saturating_add(len);
        }
        start = end;
    }
    let selection = RowSelection::from_consecutive_ranges(ranges.into_iter(), kept);
    let parquet = parquet.with_row_groups(groups).with_row_selection(selection);
    Batches::new(parquet.with_row_selection_policy(RowSelectionPolicy::Selectors).with_batch_size(1))
}

fn decode(batch: &RecordBatch, column: &str) -> Result<Image> {
    let cell = batch.column_by_name(column).context("there is no such column")?;
    let bytes = cell.as_struct_opt().and_then(|image| image.column_by_name("bytes")).unwrap_or(cell);
    let bytes = bytes.as_binary_opt::<i32>().filter(|bytes| bytes.is_valid(0));
    Image::decode(bytes.context("it holds no image")?.value(0))
}
