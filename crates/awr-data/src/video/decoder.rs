//! Feeds a codec only the samples that the wanted frames need, and puts its frames in order.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::codec::{Codec, FrameBuffer, nal_units};
use super::mp4::Track;
use super::{av1, h264, hevc};
use crate::contain::contain;
use crate::rgb::Image;

/// No codec reorders more than 16 frames.
pub(super) const MAX_REORDERED: usize = 32;

/// The built-in decoder for a track, if there is one.
pub(super) fn built_in(track: &Track) -> Result<Option<Box<dyn Codec>>> {
    fn boxed(codec: impl Codec + 'static) -> Box<dyn Codec> {
        Box::new(codec)
    }
    contain(|| {
        Ok(match &track.codec {
            b"av01" => Some(boxed(av1::Av1::new(&track.config)?)),
            b"avc1" | b"avc3" => h264::H264::new(&track.config, track.colour)?.map(boxed),
            b"hvc1" | b"hev1" => hevc::Hevc::new(&track.config)?.map(boxed),
            _ => None,
        })
    })
}

/// The parts of a sample that hold its pixels, without the headers that remuxing adds or drops.
pub(super) fn coded_data<'a>(track: &Track, sample: &'a [u8]) -> Result<Vec<&'a [u8]>> {
    let slices = |length_at: usize, is_slice: fn(u8) -> bool| {
        let length_size = track.config.get(length_at).map_or(4, |byte| usize::from(byte & 3) + 1);
        Ok(nal_units(sample, length_size)?.into_iter().filter(|unit| is_slice(unit[0])).collect())
    };
    match &track.codec {
        b"avc1" | b"avc3" => slices(4, |header| header & 0x1f <= 5),
        b"hvc1" | b"hev1" => slices(21, |header| header >> 1 < 32),
        _ => Ok(vec![sample]),
    }
}

/// Whether a key frame resets the decoder. H.264 and HEVC have others, that only begin a recovery.
pub(super) fn is_idr(track: &Track, read: impl FnOnce() -> Result<Vec<u8>>) -> bool {
    let resets: fn(u8) -> bool = match &track.codec {
        b"avc1" | b"avc3" => |header| header & 0x1f == 5,
        b"hvc1" | b"hev1" => |header| matches!(header >> 1, 19 | 20),
        _ => return true,
    };
    read().is_ok_and(|sample| {
        coded_data(track, &sample).is_ok_and(|units| units.iter().any(|unit| resets(unit[0])))
    })
}

pub(super) struct Decoder {
    track: Arc<Track>,
    file: File,
    codec: Box<dyn Codec>,
    /// The samples still to feed. Each run begins at a key frame.
    runs: VecDeque<Range<usize>>,
    output: FrameBuffer,
}

impl Decoder {
    pub fn new(track: Arc<Track>, mut file: File, codec: Box<dyn Codec>, frames: &[usize]) -> Result<Self> {
        let mut samples: Vec<_> = frames.iter().map(|&frame| track.shown[frame]).collect();
        samples.sort_unstable();
        let mut runs = VecDeque::<Range<usize>>::new();
        for &sample in &samples {
            let fed = runs.back().map_or(0, |run| run.end);
            let mut start = None;
            for key in track.keys_before(sample) {
                let continues = runs.back().is_some_and(|run| (run.start..fed).contains(&key));
                if continues || codec.starts_at(&track.read_sample(&mut file, key)?) {
                    start = Some(key);
                    break;
                }
            }
            let mut run = start.unwrap_or(0)..sample + 1;
            while let Some(earlier) = runs.pop_back_if(|earlier| earlier.end >= run.start) {
                run.start = run.start.min(earlier.start);
            }
            runs.push_back(run);
        }
        let output = FrameBuffer { wanted: samples.into_iter().collect(), ready: HashMap::new() };
        Ok(Self { track, file, codec, runs, output })
    }

    /// Gives the next of the frames that it was made for.
    pub fn read(&mut self, frame: usize) -> Result<Image> {
        loop {
            if let Some(image) = self.output.ready.remove(&self.track.shown[frame]) {
                return Ok(image);
            }
            ensure!(self.output.ready.len() <= MAX_REORDERED, "its frames are out of order");
            let run = self.runs.front_mut().context("the data is damaged: it gave no frame")?;
            if let Some(sample) = run.next() {
                let bytes = self.track.read_sample(&mut self.file, sample)?;
                contain(|| self.codec.decode(sample, bytes, &mut self.output))?;
            } else {
                self.runs.pop_front();
                contain(|| self.codec.restart(&mut self.output))?;
            }
        }
    }
}
