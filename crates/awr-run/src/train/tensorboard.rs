//! TensorBoard's event files: its protobuf messages, each in a TFRecord.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result};
use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, required, tag = "2")]
    simple_value: f32,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

const START: i32 = 1;

pub struct Writer {
    file: File,
    path: PathBuf,
}

impl Writer {
    /// TensorBoard drops what older files in the folder hold from `first_step` on.
    pub fn new(folder: &Path, first_step: usize) -> Result<Self> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let path = folder.join(format!("events.out.tfevents.{}.{:09}", now.as_secs(), now.subsec_nanos()));
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path));
        let mut writer =
            Self { file: file.with_context(|| format!("cannot write {}", path.display()))?, path };
        writer.write(0, Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        writer.write(
            first_step,
            Event { session_log: Some(SessionLog { status: START }), ..Event::default() },
        )?;
        Ok(writer)
    }

    pub fn add(&mut self, step: usize, scalars: &[(&str, f32)]) -> Result<()> {
        let value =
            scalars.iter().map(|&(tag, simple_value)| Scalar { tag: tag.into(), simple_value }).collect();
        self.write(step, Event { summary: Some(Summary { value }), ..Event::default() })
    }

    fn write(&mut self, step: usize, event: Event) -> Result<()> {
        let wall_time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let data = Event { wall_time, step: step as u64, ..event }.encode_to_vec();
        let checked = |bytes: &[u8]| {
            [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
        };
        let record = [checked(&(data.len() as u64).to_le_bytes()), checked(&data)].concat();
        self.file.write_all(&record).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
