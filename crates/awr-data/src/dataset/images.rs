//! Cameras whose images are stored in the rows, or in files that the rows name.

use std::collections::VecDeque;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use parquet::arrow::arrow_reader::{RowSelection, RowSelectionPolicy};

use super::episode::{Episode, Location};
use crate::columns::{self, Batches};
use crate::{files, limits};

/// Reads the encoded images of some frames, in the order given.
pub(super) struct Reader {
    root: PathBuf,
    column: String,
    pending: VecDeque<Location>,
    /// It only goes forwards in one file, so it is replaced when it has no rows left.
    batches: Option<(Batches, usize)>,
}

impl Reader {
    pub fn new(root: &Path, column: &str, episode: &Episode, frames: impl Iterator<Item = usize>) -> Self {
        let pending = frames.map(|frame| episode.locations[frame].clone()).collect();
        Self { root: root.into(), column: column.into(), pending, batches: None }
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn read<T>(&mut self, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let (path, row) = (self.root.join(&*self.pending[0].file), self.pending[0].row);
        let outcome = self.next_row(&path).and_then(|batch| decode(&self.bytes(&batch)?));
        outcome.with_context(|| format!("cannot read `{}` in row {row} of {}", self.column, path.display()))
    }

    fn next_row(&mut self, path: &Path) -> Result<RecordBatch> {
        let (batches, left) = match &mut self.batches {
            Some(batches) if batches.1 > 0 => batches,
            spent => {
                let mut runs =
                    self.pending.make_contiguous().chunk_by(|a, b| a.file == b.file && a.row < b.row);
                let rows: Vec<_> = runs.next().into_iter().flatten().map(|at| at.row as usize).collect();
                spent.insert((open(path, &self.column, &rows)?, rows.len()))
            }
        };
        *left -= 1;
        self.pending.pop_front();
        batches.read()?.context("the row is missing")
    }

    fn bytes(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let cell = batch.column_by_name(&self.column).context("there is no such column")?;
        let field = |name| {
            let field = cell.as_struct_opt().and_then(|image| image.column_by_name(name)).unwrap_or(cell);
            Some(field).filter(|field| field.is_valid(0))
        };
        if let Some(bytes) = field("bytes").and_then(|bytes| bytes.as_binary_opt::<i32>()) {
            return Ok(bytes.value(0).to_vec());
        }
        let name = field("path").and_then(|path| path.as_string_opt::<i32>()).context("it holds no image")?;
        // The path is the recorder's own, so only its end, from within the dataset, still holds.
        let name = name.value(0);
        let endings = [0].into_iter().chain(name.match_indices('/').map(|(slash, _)| slash + 1));
        let mut inside = endings.map(|start| &name[start..]).filter(|ending| files::is_inside(ending));
        let path = inside.find_map(|ending| Some(self.root.join(ending)).filter(|path| path.is_file()));
        let path = path.with_context(|| format!("it holds no image, and the dataset has no file {name}"))?;
        let mut bytes = Vec::new();
        files::open(&path)?.take(limits::METADATA_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn open(path: &Path, column: &str, rows: &[usize]) -> Result<Batches> {
    let parquet = columns::open(path, |name| name == column)?;
    // A file can hold many episodes; only the row groups with these rows are read.
    let (mut groups, mut ranges) = (Vec::new(), Vec::new());
    let (mut start, mut kept, mut rest) = (0usize, 0usize, rows);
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
