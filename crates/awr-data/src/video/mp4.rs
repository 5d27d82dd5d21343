//! The video track of an MP4 or QuickTime file: its codec, its samples, and which of them are shown.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use image::metadata::Orientation;

use super::boxes::{Body, Name};
use super::samples::{Sample, Samples};
use super::yuv::Colour;
use crate::limits;

const TRUNCATED: &str = "it is truncated, as when a recording or a copy is interrupted";

pub(super) struct Track {
    /// The sample entry's name, such as `av01`.
    pub codec: Name,
    /// The body of the `av1C`, `avcC` or `hvcC` box.
    pub config: Vec<u8>,
    /// The body of the `stsd` box, which holds both of those, and the matrix that gives `orientation`.
    pub description: Vec<u8>,
    pub matrix: Vec<u8>,
    /// From the `colr` box.
    pub colour: Colour,
    /// As coded, before `orientation`.
    pub width: usize,
    pub height: usize,
    pub orientation: Orientation,
    pub ticks_per_second: f64,
    /// In decoding order.
    pub samples: Vec<Sample>,
    /// For each frame in the order shown, its sample. Never empty.
    pub shown: Vec<usize>,
    /// How many samples are due before the first that is shown.
    pub hidden: usize,
    /// The mean time from one frame to the next, and the median, which a pause in the recording leaves alone.
    pub ticks_per_frame: f64,
    pub usual_ticks: i64,
}

impl Track {
    pub fn read(file: &mut File) -> Result<Self> {
        let file_len = file.metadata()?.len();
        let Index { moov, fragments } = Index::read(file, file_len)?;
        let moov = Body(&moov);
        let is_video = |trak: &Body| {
            let handler = trak.find(b"mdia").and_then(|mdia| mdia.find(b"hdlr"));
            handler.is_some_and(|hdlr| hdlr.0.get(8..12) == Some(b"vide"))
        };
        let trak = moov.all(b"trak").find(is_video).context("it has no video track")?;
        let mdia = trak.child(b"mdia")?;
        let stbl = mdia.child(b"minf")?.child(b"stbl")?;
        let (id, matrix, orientation) = track_header(trak.child(b"tkhd")?)?;
        let ticks_per_second = timescale(mdia.child(b"mdhd")?)?;

        let mut samples = Samples::from_tables(stbl)?;
        for (start, moof) in &fragments {
            samples.add_fragment(moov.child(b"mvex")?, id, Body(moof), *start)?;
        }
        let (duration, samples) = (samples.duration(), samples.list);
        let ends_within = |sample: &Sample| sample.offset.saturating_add(sample.size.into()) <= file_len;
        let whole = samples.iter().take_while(|sample| ends_within(sample)).count();
        ensure!(whole == samples.len(), "{TRUNCATED}: it holds {whole} of its {} frames", samples.len());

        let edit = edit(trak, ticks_per_second / timescale(moov.child(b"mvhd")?)?)?;
        let mut shown: Vec<_> = (0..samples.len()).filter(|&i| edit.contains(&samples[i].time)).collect();
        ensure!(!shown.is_empty(), "it has no frames");
        shown.sort_by_key(|&i| samples[i].time);
        let mut steps: Vec<_> =
            shown.array_windows().map(|&[a, b]| samples[b].time - samples[a].time).collect();
        if steps.is_empty() {
            steps.push(duration.max(1));
        }
        let ticks_per_frame = steps.iter().sum::<i64>() as f64 / steps.len() as f64;
        let middle = steps.len() / 2;
        let usual_ticks = *steps.select_nth_unstable(middle).1;
        ensure!(usual_ticks > 0, "its index is damaged: most frames have the time of another");

        let mut stsd = stbl.child(b"stsd")?;
        let description = stsd.0.to_vec();
        stsd.take(8)?;
        let (codec, mut entry) = stsd.children().next().context("its index is damaged: it names no codec")?;
        entry.take(24)?;
        let (width, height) = (entry.number(2)? as usize, entry.number(2)? as usize);
        limits::check_frame_size(width, height)?;
        entry.take(50)?;
        let config = entry.children().find(|(name, _)| [b"av1C", b"avcC", b"hvcC"].contains(&name));
        let config = config.map(|(_, body)| body.0.to_vec()).unwrap_or_default();
        Ok(Self {
            codec,
            config,
            description,
            matrix,
            hidden: samples.iter().filter(|sample| sample.time < edit.start).count(),
            colour: entry.find(b"colr").and_then(colour).unwrap_or_default(),
            width,
            height,
            orientation,
            ticks_per_second,
            samples,
            shown,
            ticks_per_frame,
            usual_ticks,
        })
    }

    /// The key frames from which a sample can be decoded, nearest first. In an open group of pictures, a
    /// frame that follows a key frame but is shown before it also needs the group before.
    pub fn keys_before(&self, sample: usize) -> impl Iterator<Item = usize> {
        let time = self.samples[sample].time;
        (0..=sample).rev().filter(move |&i| self.samples[i].is_key && self.samples[i].time <= time)
    }

    pub fn read_sample(&self, file: &mut File, sample: usize) -> Result<Vec<u8>> {
        let Sample { offset, size, .. } = self.samples[sample];
        read_at(file, offset, size.into())
    }
}

/// Whether a file that starts with these bytes is MP4 or QuickTime.
pub(super) fn is_mp4(head: &[u8]) -> bool {
    matches!(head.get(4..8), Some(b"ftyp" | b"moov" | b"mdat" | b"wide" | b"free"))
}

/// The boxes that describe the media, without the media.
struct Index {
    moov: Vec<u8>,
    /// Each `moof` box, and where it starts.
    fragments: Vec<(u64, Vec<u8>)>,
}

impl Index {
    fn read(file: &mut File, file_len: u64) -> Result<Self> {
        let (mut moov, mut fragments) = (None, Vec::new());
        let (mut start, mut index_len) = (0, 0);
        while file_len - start >= 8 {
            let head = read_at(file, start, 16.min(file_len - start))?;
            let mut rest = Body(&head);
            let Ok((name, len)) = rest.header(file_len - start) else { break };
            let body = start + (head.len() - rest.0.len()) as u64;
            if len > file_len - body {
                break;
            }
            // Each box counts for something, so that millions of empty ones are refused too.
            index_len += if matches!(&name, b"moov" | b"moof") { len } else { 256 };
            ensure!(index_len <= limits::METADATA_BYTES, "its index is past the limit of 256 MB");
            match &name {
                b"moov" => moov = Some(read_at(file, body, len)?),
                b"moof" => fragments.push((start, read_at(file, body, len)?)),
                _ => {}
            }
            start = body + len;
        }
        Ok(Self { moov: moov.with_context(|| format!("{TRUNCATED}: it has no index (`moov`)"))?, fragments })
    }
}

fn read_at(file: &mut File, offset: u64, len: u64) -> Result<Vec<u8>> {
    ensure!(len <= limits::METADATA_BYTES, "a frame of {len} bytes is past the limit of 256 MB");
    let mut bytes = vec![0; len as usize];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes).context(TRUNCATED)?;
    Ok(bytes)
}

/// QuickTime's `nclc` lacks the range that `nclx` has. Any other kind is an ICC profile.
fn colour(Body(colr): Body) -> Option<Colour> {
    let (kind, matrix) = (colr.get(..4)?, *colr.get(9)?);
    let full_range = kind == b"nclx" && *colr.get(10)? >= 0x80;
    matches!(kind, b"nclx" | b"nclc").then_some(Colour { matrix, full_range })
}

/// Ticks a second, from an `mvhd` or `mdhd` box.
fn timescale(mut header: Body) -> Result<f64> {
    let (time_size, _) = header.version()?;
    header.take(2 * time_size)?;
    let ticks = header.u32()?;
    ensure!(ticks > 0, "its index is damaged: a second has no ticks");
    Ok(ticks.into())
}

/// The track's id, and the turn that a phone records instead of turning its pixels.
fn track_header(mut tkhd: Body) -> Result<(u32, Vec<u8>, Orientation)> {
    let (time_size, _) = tkhd.version()?;
    tkhd.take(2 * time_size)?;
    let id = tkhd.u32()?;
    tkhd.take(time_size + 20)?;
    let matrix = { tkhd }.take(36)?.to_vec();
    let (cos, sin) = (tkhd.u32()? as i32, tkhd.u32()? as i32);
    tkhd.take(8)?;
    let vertical = tkhd.u32()? as i32;
    let orientation = match (cos.signum(), sin.signum(), vertical.signum()) {
        (0, 1, 0) => Orientation::Rotate90,
        (-1, 0, -1) => Orientation::Rotate180,
        (0, -1, 0) => Orientation::Rotate270,
        _ => Orientation::NoTransforms,
    };
    Ok((id, matrix, orientation))
}

/// The sample times that the edit list shows. A clip cut without re-encoding keeps frames before its
/// start, only to decode from.
fn edit(trak: Body, ticks_per_movie_tick: f64) -> Result<Range<i64>> {
    let mut edits = Vec::new();
    if let Some(mut elst) = trak.find(b"edts").and_then(|edts| edts.find(b"elst")) {
        let (time_size, _) = elst.version()?;
        for entry in elst.entries(2 * time_size + 4)? {
            let mut entry = Body(entry);
            let (duration, start) = (entry.number(time_size)?, entry.number(time_size)?);
            let start = if time_size == 4 { i64::from(start as i32) } else { start as i64 };
            let ticks = if duration == 0 { f64::INFINITY } else { duration as f64 * ticks_per_movie_tick };
            // A start of -1 only delays the track.
            if start >= 0 {
                edits.push(start..start.saturating_add(ticks.round() as i64));
            }
        }
    }
    ensure!(edits.len() <= 1, "its edit list has several cuts; apply them with `ffmpeg -i FILE out.mp4`");
    Ok(edits.pop().unwrap_or(i64::MIN..i64::MAX))
}
