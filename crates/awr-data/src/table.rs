//! Small flat parquet tables of named columns.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Float32Array, Int64Array, RecordBatch, StringArray, new_empty_array};
use awr_core::files::write_atomically_with;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use crate::columns::{self, Batches};

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Where it was read from, for errors.
    path: PathBuf,
    columns: Vec<(String, ArrayRef)>,
    metadata: Vec<KeyValue>,
}

impl Table {
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with_column(mut self, name: &str, values: ArrayRef) -> Self {
        self.columns.push((name.into(), values));
        self
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.columns.extend(other.columns);
    }

    pub fn with_i64(self, name: &str, values: Vec<i64>) -> Self {
        self.with_column(name, Arc::new(Int64Array::from(values)))
    }

    /// NaN is written as null.
    pub fn with_f32(self, name: &str, values: Vec<f32>) -> Self {
        let values = values.into_iter().map(|value| (!value.is_nan()).then_some(value));
        self.with_column(name, Arc::new(Float32Array::from_iter(values)))
    }

    pub fn with_strings(self, name: &str, values: impl IntoIterator<Item: Into<Option<String>>>) -> Self {
        self.with_column(name, Arc::new(StringArray::from_iter(values.into_iter().map(Into::into))))
    }

    pub fn with_metadata(mut self, key: &str, value: impl Into<String>) -> Self {
        self.metadata.retain(|entry| entry.key != key);
        self.metadata.push(KeyValue::new(key.into(), value.into()));
        self
    }

    /// Writes the table atomically. Its columns must be of one length.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically_with(path, |out| {
            let batch = RecordBatch::try_from_iter(self.columns.iter().cloned())?;
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_key_value_metadata(Some(self.metadata.clone()))
                .build();
            // Arrow readers show the schema's metadata, and plain parquet readers the file's.
            let pairs =
                self.metadata.iter().filter_map(|entry| Some((entry.key.clone(), entry.value.clone()?)));
            let schema = arrow_schema::Schema::clone(&batch.schema())
                .with_metadata(pairs.collect::<std::collections::HashMap<_, _>>());
            let mut writer = ArrowWriter::try_new(out, Arc::new(schema), Some(properties))?;
            writer.write(&batch)?;
            writer.close()?;
            Ok(())
        })
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || -> Result<Self> {
            let parquet = columns::open(path, |_| true)?;
            let footer = parquet.metadata().file_metadata();
            let mut metadata = footer.key_value_metadata().cloned().unwrap_or_default();
            metadata.retain(|entry| entry.key != parquet::arrow::ARROW_SCHEMA_META_KEY);
            let (rows, schema) = (footer.num_rows() as usize, parquet.schema().clone());
            let batch = Batches::new(parquet.with_batch_size(rows.max(1)))?.read()?;
            let columns = schema.fields().iter().enumerate().map(|(i, field)| {
                let values = batch.as_ref().map(|batch| batch.column(i).clone());
                (field.name().clone(), values.unwrap_or_else(|| new_empty_array(field.data_type())))
            });
            Ok(Self { path: path.into(), columns: columns.collect(), metadata })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, |(_, values)| values.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|column| column == name)
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|entry| entry.key == key)?.value.as_deref()
    }

    /// A column of whole numbers, with no nulls.
    pub fn i64s(&self, name: &str) -> Result<Vec<i64>> {
        self.convert(name, columns::integers)
    }

    /// A column of finite numbers, with no nulls.
    pub fn f32s(&self, name: &str) -> Result<Vec<f32>> {
        self.convert(name, |column| {
            let values = narrow(column)?;
            match values.iter().position(|value| value.is_nan()) {
                Some(row) => bail!("row {row} is null, NaN or infinite"),
                None => Ok(values),
            }
        })
    }

    /// A column of numbers, with NaN for each that is null or not finite.
    pub fn f32s_with_gaps(&self, name: &str) -> Result<Vec<f32>> {
        self.convert(name, narrow)
    }

    /// A column of text, with no nulls.
    pub fn strings(&self, name: &str) -> Result<Vec<String>> {
        let texts = self.strings_with_gaps(name)?.into_iter().collect::<Option<_>>();
        texts.with_context(|| format!("column `{name}` of {} has a null", self.path.display()))
    }

    pub fn strings_with_gaps(&self, name: &str) -> Result<Vec<Option<String>>> {
        self.convert(name, |column| {
            let texts = column.as_string_opt::<i32>().context("it does not hold text")?;
            Ok(texts.iter().map(|text| text.map(Into::into)).collect())
        })
    }

    fn convert<T>(&self, name: &str, convert: impl Fn(&ArrayRef) -> Result<T>) -> Result<T> {
        let path = self.path.display();
        let Some((_, values)) = self.columns.iter().find(|(column, _)| column == name) else {
            bail!("{path} has no column `{name}`; it has {}", Vec::from_iter(self.names()).join(", "));
        };
        convert(values).with_context(|| format!("cannot use column `{name}` of {path}"))
    }
}

fn narrow(column: &ArrayRef) -> Result<Vec<f32>> {
    let values = columns::floats(column)?.into_iter().map(|value| value as f32);
    Ok(values.map(|value| if value.is_finite() { value } else { f32::NAN }).collect())
}
