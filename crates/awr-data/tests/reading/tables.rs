//! Flat tables and atomic writes.

use std::{fs, sync::Arc};

use anyhow::bail;
use arrow_array::{Int64Array, RecordBatch};
use awr_core::files::{write_atomically, write_atomically_with};
use awr_data::table::Table;
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use serde_json::json;
use tempfile::TempDir;

use crate::assert_fails;
use crate::draft::write_parquet;

#[test]
fn every_compression_that_pyarrow_writes_is_read() {
    let folder = TempDir::new().unwrap();
    let batch =
        RecordBatch::try_from_iter([("index", Arc::new(Int64Array::from(vec![7; 99])) as _)]).unwrap();
    for codec in ["snappy", "zstd(1)", "gzip(6)", "lz4_raw", "brotli(1)"] {
        let (path, codec) = (folder.path().join(codec), codec.parse().unwrap());
        let properties = WriterProperties::builder().set_compression(codec).build();
        let mut writer =
            ArrowWriter::try_new(fs::File::create(&path).unwrap(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        assert_eq!(Table::read(&path).unwrap().i64s("index").unwrap(), [7; 99]);
    }
}

#[test]
fn a_table_reads_back_as_it_was_written() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("new/scores.parquet");
    for len in [0, 20_000] {
        let index: Vec<_> = (0..len).map(|i| i64::MAX - i).collect();
        let score: Vec<_> = (0..len).map(|i| i as f32 / 7.0).collect();
        let table = Table::new().with_i64("index", index.clone()).with_f32("score", score.clone());
        let names = Vec::from_iter(index.iter().map(i64::to_string));
        table.with_strings("name", names.clone()).with_metadata("format", "1").write(&path).unwrap();
        let table = Table::read(&path).unwrap();
        assert_eq!(
            (table.len(), table.metadata("format"), table.metadata("other")),
            (len as usize, Some("1"), None)
        );
        assert_eq!((table.i64s("index").unwrap(), table.f32s("score").unwrap()), (index, score));
        assert_eq!(table.strings("name").unwrap(), names);
    }
}

#[test]
fn other_peoples_tables_are_cast_and_their_gaps_named() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("progress.parquet");
    let rows = [
        json!({"index": 0.0, "count": 3, "p": 0.5, "name": "a"}),
        json!({"index": 1.0, "count": 4, "name": "7"}),
    ];
    write_parquet(&path, &rows);
    let table = Table::read(&path).unwrap();
    assert_eq!((table.i64s("index").unwrap(), table.f32s("count").unwrap()), (vec![0, 1], vec![3.0, 4.0]));
    assert!(matches!(table.f32s_with_gaps("p").unwrap()[..], [0.5, gap] if gap.is_nan()));
    assert_fails(table.f32s("p"), &["progress.parquet", "`p`", "row 1 is null"]);
    assert_fails(table.i64s("p"), &["row 0 is 0.5"]);
    assert_fails(table.f32s("name"), &["not numbers"]);
    assert_fails(table.f32s("q"), &["no column `q`", "index, count, p, name"]);
    assert_fails(Table::read(folder.path().join("none.parquet")), &["none.parquet", "missing"]);
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("settings.json");
    write_atomically(&path, "old").unwrap();
    let outcome = write_atomically_with(&path, |out| {
        out.write_all(&[0; 100_000])?;
        bail!("the disk is full")
    });
    assert_fails(outcome, &["settings.json", "the disk is full"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
