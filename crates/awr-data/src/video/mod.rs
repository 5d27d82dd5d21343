//! Exact frames from MP4 files.

mod av1;
mod boxes;
mod codec;
mod decoder;
mod ffmpeg;
mod h264;
mod hevc;
mod mp4;
mod samples;
mod yuv;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use image::metadata::Orientation;

use self::decoder::Decoder;
use self::ffmpeg::Ffmpeg;
use self::mp4::Track;
use crate::files;
use crate::frames::{Frames, ascending};
use crate::rgb::Image;

/// The index of a video file. It is cheap to clone, and keeps no file open.
#[derive(Clone)]
pub struct Video {
    path: Arc<Path>,
    track: Arc<Track>,
}

#[expect(clippy::len_without_is_empty, reason = "a video without frames does not open")]
impl Video {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let track = files::open(path).and_then(|mut file| Track::read(&mut file));
        let track = track.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.into(), track: Arc::new(track) })
    }

    /// The number of frames.
    pub fn len(&self) -> usize {
        self.track.shown.len()
    }

    /// The mean number of frames a second.
    pub fn fps(&self) -> f64 {
        self.track.ticks_per_second / self.track.ticks_per_frame
    }

    /// Seconds from the first frame to this one.
    pub fn time(&self, frame: usize) -> f64 {
        self.sample_time(self.track.shown[frame])
    }

    pub fn width(&self) -> usize {
        if self.is_on_its_side() { self.track.height } else { self.track.width }
    }

    pub fn height(&self) -> usize {
        if self.is_on_its_side() { self.track.width } else { self.track.height }
    }

    /// Decodes the given frames, which must ascend, and as few others as the codec allows.
    pub fn frames(&self, frames: impl IntoIterator<Item = usize>) -> Result<Frames> {
        let Self { path, track } = self.clone();
        let plan = || -> Result<_> {
            let frames = ascending(frames, self.len())?;
            let read: Box<dyn FnMut(usize) -> Result<Image> + Send> = match decoder::built_in(&track)? {
                Some(codec) => {
                    let mut decoder = Decoder::new(track.clone(), files::open(&path)?, codec, &frames)?;
                    Box::new(move |frame| decoder.read(frame))
                }
                None => {
                    let mut ffmpeg = Ffmpeg::new(track.clone(), &path);
                    Box::new(move |frame| ffmpeg.read(frame))
                }
            };
            Ok((frames, read))
        };
        let (frames, mut read) = plan().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Frames::new(frames, move |frame| {
            let image =
                read(frame).with_context(|| format!("cannot decode frame {frame} of {}", path.display()))?;
            Ok(image.oriented(track.orientation))
        }))
    }

    /// The usual seconds from one frame to the next.
    pub(crate) fn period(&self) -> f64 {
        self.track.usual_ticks as f64 / self.track.ticks_per_second
    }

    /// How many frames are shown before a time.
    pub(crate) fn frames_before(&self, seconds: f64) -> usize {
        self.track.shown.partition_point(|&sample| self.sample_time(sample) < seconds)
    }

    fn sample_time(&self, sample: usize) -> f64 {
        let Track { samples, shown, ticks_per_second, .. } = &*self.track;
        (samples[sample].time - samples[shown[0]].time) as f64 / ticks_per_second
    }

    fn is_on_its_side(&self) -> bool {
        matches!(self.track.orientation, Orientation::Rotate90 | Orientation::Rotate270)
    }
}

impl std::fmt::Debug for Video {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Video({})", self.path.display())
    }
}
