//! A new video from stretches of others, with no frame decoded or encoded.
//!
//! A stretch begins at a key frame that needs nothing before it, and ends where no frame is left waiting for a
//! later one. At both, the frames so far are the same in decoding order as in the order shown.

use std::io::{Read, Seek, SeekFrom, Write, copy};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::decoder::{MAX_REORDERED, is_idr};
use super::mp4::Track;
use super::{Video, mux};
use crate::files;

impl Video {
    /// Whether a stretch can end just before this frame.
    pub(crate) fn can_end_before(&self, frame: usize) -> bool {
        self.track.divides_at(self.track.hidden + frame)
    }

    pub(crate) fn can_start_at(&self, frame: usize) -> bool {
        self.starts_at(self.track.hidden + frame)
    }

    fn starts_at(&self, sample: usize) -> bool {
        let track = &*self.track;
        let read = || track.read_sample(&mut files::open(self.mp4())?, sample);
        sample == 0 || track.samples[sample].is_key && track.divides_at(sample) && is_idr(track, read)
    }

    /// As ffmpeg names it, where that is known.
    pub(crate) fn codec_name(&self) -> Option<&'static str> {
        match &self.track.codec {
            b"av01" => Some("av1"),
            b"avc1" | b"avc3" => Some("h264"),
            b"hvc1" | b"hev1" => Some("hevc"),
            _ => None,
        }
    }
}

impl Track {
    fn divides_at(&self, sample: usize) -> bool {
        let (before, after) = self.samples.split_at(sample);
        let latest = before.iter().rev().take(MAX_REORDERED).map(|sample| sample.time).max();
        after.iter().take(MAX_REORDERED).all(|sample| Some(sample.time) > latest)
    }
}

#[derive(Default)]
pub(crate) struct Splice {
    /// Each is a range of samples.
    stretches: Vec<(Video, Range<usize>)>,
    frames: usize,
    pub bytes: u64,
}

impl Splice {
    /// Whether it is coded as the stretches so far are.
    pub fn accepts(&self, video: &Video) -> bool {
        let format = |Video { track, .. }: &Video| {
            (track.codec, track.config.clone(), track.colour, track.width, track.height, track.orientation)
        };
        self.stretches.first().is_none_or(|(first, _)| format(first) == format(video))
    }

    /// Adds these frames, and those around them that they cannot do without. Gives the first one's new number.
    pub fn push(&mut self, video: &Video, frames: Range<usize>) -> usize {
        let track = &*video.track;
        let (first, end) = (track.hidden + frames.start, track.hidden + frames.end);
        let start = (0..=first).rfind(|&sample| video.starts_at(sample)).unwrap_or(0);
        let end = (end..track.samples.len()).find(|&at| track.divides_at(at)).unwrap_or(track.samples.len());
        let number = self.frames + first - start;
        self.frames += end - start;
        self.bytes += track.samples[start..end].iter().map(|sample| u64::from(sample.size)).sum::<u64>();
        self.stretches.push((video.clone(), start..end));
        number
    }

    /// As an MP4 file of exactly `fps` frames a second.
    pub fn write(&self, out: &mut dyn Write, fps: f64) -> Result<()> {
        let mut samples = Vec::with_capacity(self.frames);
        for (video, range) in &self.stretches {
            let own = &video.track.samples[range.clone()];
            let mut times = Vec::from_iter(own.iter().map(|sample| sample.time));
            times.sort_unstable();
            let first = samples.len();
            let place = |time| first + times.partition_point(|&other| other < time);
            samples.extend(own.iter().map(|it| mux::Entry {
                size: it.size,
                is_key: it.is_key,
                shown: place(it.time),
            }));
        }
        out.write_all(&mux::header(&self.stretches[0].0.track, &samples, fps))?;
        for (video, range) in &self.stretches {
            let mut copy_samples = || {
                let mut file = files::open(video.mp4())?;
                for run in video.track.samples[range.clone()]
                    .chunk_by(|a, b| a.offset + u64::from(a.size) == b.offset)
                {
                    let len = run.iter().map(|sample| u64::from(sample.size)).sum();
                    file.seek(SeekFrom::Start(run[0].offset))?;
                    ensure!(copy(&mut (&file).take(len), out)? == len, "it has changed since it was opened");
                }
                anyhow::Ok(())
            };
            copy_samples().with_context(|| format!("cannot copy from {}", video.path.display()))?;
        }
        Ok(())
    }
}
