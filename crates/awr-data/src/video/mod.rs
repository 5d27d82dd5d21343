//! Exact frames from video files.

mod av1;
mod boxes;
mod codec;
mod decoder;
mod ffmpeg;
mod h264;
mod hevc;
mod mp4;
mod mux;
mod samples;
mod splice;
mod yuv;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use image::metadata::Orientation;
use tempfile::TempPath;

use self::decoder::Decoder;
use self::ffmpeg::Ffmpeg;
use self::mp4::Track;
pub(crate) use self::splice::Splice;
use crate::digest::Digest;
use crate::files;
use crate::frames::{Frames, ascending};
use crate::rgb::Image;

/// The index of a video file. It is cheap to clone, and keeps no file open.
#[derive(Clone)]
pub struct Video {
    path: Arc<Path>,
    /// Its copy as an MP4 file, if it is not one.
    remuxed: Option<Arc<TempPath>>,
    track: Arc<Track>,
}

#[expect(clippy::len_without_is_empty, reason = "a video without frames does not open")]
impl Video {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || -> Result<_> {
            let mut head = Vec::new();
            files::open(path)?.take(8).read_to_end(&mut head)?;
            let remuxed = (!mp4::is_mp4(&head)).then(|| ffmpeg::remux(path)).transpose()?;
            let track = Track::read(&mut files::open(remuxed.as_deref().unwrap_or(path))?)?;
            Ok(Self { path: path.into(), remuxed: remuxed.map(Arc::new), track: Arc::new(track) })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The number of frames.
    pub fn len(&self) -> usize {
        self.track.shown.len()
    }

    /// Whether a build with `av1-asm` would decode it faster.
    pub(crate) fn lacks_assembly(&self) -> bool {
        cfg!(all(target_arch = "x86_64", not(feature = "av1-asm"))) && self.track.codec == *b"av01"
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
        let Self { path, track, remuxed } = self.clone();
        let plan = || -> Result<_> {
            let frames = ascending(frames, self.len())?;
            let read: Box<dyn FnMut(usize) -> Result<Image> + Send> = match decoder::built_in(&track)? {
                Some(codec) => {
                    let mut decoder = Decoder::new(track.clone(), files::open(self.mp4())?, codec, &frames)?;
                    Box::new(move |frame| decoder.read(frame))
                }
                None => {
                    let mut ffmpeg = Ffmpeg::new(track.clone(), self.mp4());
                    Box::new(move |frame| ffmpeg.read(frame))
                }
            };
            Ok((frames, read))
        };
        let (frames, mut read) = plan().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Frames::new(frames, move |frame| {
            let _outlives_the_decoder = &remuxed;
            let image =
                read(frame).with_context(|| format!("cannot decode frame {frame} of {}", path.display()))?;
            Ok(image.oriented(track.orientation))
        }))
    }

    /// A frame's compressed bytes, unless it is a key frame.
    pub(crate) fn inter_frame_size(&self, frame: usize) -> Option<u32> {
        let sample = self.track.samples[self.track.shown[frame]];
        (!sample.is_key).then_some(sample.size)
    }

    /// Adds these frames, as they are compressed, to a digest.
    pub(crate) fn digest(&self, so_far: Digest, frames: impl Iterator<Item = usize>) -> Result<Digest> {
        let read = || -> Result<_> {
            let (track, mut file) = (&*self.track, files::open(self.mp4())?);
            let mut digest = so_far.and(&[track.orientation.to_exif()]);
            for frame in frames {
                let sample = track.read_sample(&mut file, track.shown[frame])?;
                digest = decoder::coded_data(track, &sample)?.into_iter().fold(digest, Digest::and);
            }
            Ok(digest)
        };
        read().with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn mp4(&self) -> &Path {
        self.remuxed.as_deref().map_or(&self.path, |copy| copy)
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
        write!(f, "{}", self.path.display())
    }
}
