//! Parquet files and their columns as plain vectors, whatever types their writer chose.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_cast::cast;
use arrow_schema::DataType;
use awr_core::Array2;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};

use crate::contain::contain;
use crate::{files, limits};

/// Each shard keeps a file open.
const MAX_SHARDS: usize = 4;

pub(crate) type Parquet = ParquetRecordBatchReaderBuilder<File>;

/// Opens a parquet file to read the columns that `keep` names. The caller names the file.
pub(crate) fn open(path: &Path, keep: impl Fn(&str) -> bool) -> Result<Parquet> {
    project(path, footer(path)?, keep)
}

/// [`open`], split by row groups for threads to share. Each shard comes with the number of its first row.
pub(crate) fn open_in_shards(path: &Path, keep: impl Fn(&str) -> bool) -> Result<Vec<(u32, Parquet)>> {
    let footer = footer(path)?;
    let groups = footer.metadata().row_groups();
    let numbers = Vec::from_iter(0..groups.len());
    let (mut shards, mut first_row) = (Vec::new(), 0);
    for shard in numbers.chunks(groups.len().div_ceil(MAX_SHARDS).max(1)) {
        shards.push((first_row, project(path, footer.clone(), &keep)?.with_row_groups(shard.to_vec())));
        first_row += shard.iter().map(|&group| groups[group].num_rows() as u32).sum::<u32>();
    }
    Ok(shards)
}

fn footer(path: &Path) -> Result<ArrowReaderMetadata> {
    let file = files::open(path)?;
    // Without the writer's Arrow schema there are no extension, dictionary, large or fixed-size types.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = contain(|| Ok(ArrowReaderMetadata::load(&file, options)?))
        .context("it has no readable parquet footer, as when a recording or a copy is interrupted")?;
    let in_groups = footer.metadata().row_groups().iter().map(|group| group.num_rows() as u64);
    let in_file = footer.metadata().file_metadata().num_rows() as u64;
    let (rows, limit) = (in_groups.fold(0, u64::saturating_add).max(in_file), limits::FILE_ROWS);
    ensure!(rows <= limit as u64, "its {rows} rows are past the limit of {limit}");
    Ok(footer)
}

fn project(path: &Path, footer: ArrowReaderMetadata, keep: impl Fn(&str) -> bool) -> Result<Parquet> {
    let parquet = Parquet::new_with_metadata(File::open(path)?, footer);
    let fields = parquet.parquet_schema().root_schema().get_fields();
    let kept = (0..fields.len()).filter(|&i| keep(fields[i].name()));
    let mask = ProjectionMask::roots(parquet.parquet_schema(), kept);
    Ok(parquet.with_projection(mask).with_batch_size(8192))
}

pub(crate) struct Batches(ParquetRecordBatchReader);

impl Batches {
    pub fn new(parquet: Parquet) -> Result<Self> {
        contain(|| Ok(Self(parquet.build()?)))
    }

    pub fn read(&mut self) -> Result<Option<RecordBatch>> {
        contain(|| Ok(self.0.next().transpose()?))
    }
}

/// Unwraps lists, nested or not, down to their values, and says how many each row holds.
pub(crate) fn flatten(column: &ArrayRef) -> Result<(ArrayRef, usize)> {
    let Some(list) = column.as_list_opt::<i32>() else { return Ok((column.clone(), 1)) };
    let offsets = list.offsets();
    let width = offsets.lengths().next().unwrap_or(0);
    if let Some(other) = offsets.lengths().find(|&length| length != width) {
        bail!("some rows hold {width} values and some {other}");
    }
    let (values, inner) = flatten(&list.values().slice(offsets[0] as usize, width * list.len()))?;
    Ok((values, width * inner))
}

fn numbers<T: ArrowPrimitiveType>(values: &ArrayRef, null: T::Native) -> Result<Vec<T::Native>> {
    let kind = values.data_type();
    ensure!(
        kind.is_numeric() || matches!(kind, DataType::Boolean | DataType::Null),
        "it holds {kind}, not numbers"
    );
    let values = cast(values, &T::DATA_TYPE)?;
    let values = values.as_primitive::<T>();
    Ok(match values.null_count() {
        0 => values.values().to_vec(),
        _ => values.iter().map(|value| value.unwrap_or(null)).collect(),
    })
}

fn scalars(column: &ArrayRef) -> Result<ArrayRef> {
    let (values, width) = flatten(column)?;
    ensure!(width == 1, "it holds {width} values a row, not one");
    Ok(values)
}

/// A vector a row; a null becomes NaN.
pub(crate) fn vectors(column: &ArrayRef) -> Result<Array2> {
    let (values, width) = flatten(column)?;
    ensure!(
        width <= limits::ROW_WIDTH,
        "its {width} values a row are past the limit of {}",
        limits::ROW_WIDTH
    );
    Ok(Array2 { width, values: numbers::<Float32Type>(&values, f32::NAN)? })
}

/// A number a row; a null becomes NaN.
pub(crate) fn floats(column: &ArrayRef) -> Result<Vec<f64>> {
    numbers::<Float64Type>(&scalars(column)?, f64::NAN)
}

/// A whole number a row. Floats are accepted, because pandas turns integers into them.
pub(crate) fn integers(column: &ArrayRef) -> Result<Vec<i64>> {
    let values = scalars(column)?;
    if values.data_type() == &DataType::Int64 && values.null_count() == 0 {
        return numbers::<Int64Type>(&values, 0);
    }
    let whole = |(row, value): (usize, f64)| {
        ensure!(!value.is_nan(), "row {row} is null or NaN");
        ensure!(value.fract() == 0.0, "row {row} is {value}, not a whole number");
        Ok(value as i64)
    };
    floats(&values)?.into_iter().enumerate().map(whole).collect()
}
