//! The part of an episode that is written, cut where its videos allow.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::dataset::{Dataset, camera::Camera, episode::Episode};
use crate::video::Video;

/// An end moves by up to this many frames to a place where the video can be cut. LeRobot can then delete
/// episodes without encoding the others again.
const NUDGE: usize = 3;

pub struct Excerpt<'a> {
    pub(super) dataset: &'a Dataset,
    pub(super) episode: &'a Episode,
    spans: Vec<Range<usize>>,
}

/// Each camera's video, and the number there of the episode's first frame.
struct Cuts(Vec<(Video, usize)>);

impl Cuts {
    fn can_start(&self, frame: usize) -> bool {
        self.0.iter().all(|(video, first)| video.can_start_at(first + frame))
    }

    fn can_end(&self, frame: usize) -> bool {
        self.0.iter().all(|(video, first)| video.can_end_before(first + frame))
    }
}

#[expect(clippy::len_without_is_empty, reason = "an excerpt has at least one frame")]
impl<'a> Excerpt<'a> {
    /// The `wanted` frames, which ascend, and those between that some camera's video cannot do without.
    pub fn new(dataset: &'a Dataset, episode: &'a Episode, wanted: &[Range<usize>]) -> Result<Self> {
        let (first, others) = wanted.split_first().context("no frames are wanted")?;
        let mut excerpt = Self { dataset, episode, spans: vec![] };
        let cuts = excerpt.cuts()?;
        let (can_start, can_end) =
            (|&frame: &usize| cuts.can_start(frame), |&frame: &usize| cuts.can_end(frame));

        let start = (first.start.saturating_sub(NUDGE)..=first.start).rfind(can_start);
        let mut open = start.unwrap_or(first.start)..first.end;
        for next in others {
            let end = (open.end..next.start).find(can_end);
            match end.and_then(|end| Some((end, (end + 1..=next.start).rfind(can_start)?))) {
                Some((end, start)) => {
                    excerpt.spans.push(open.start..end);
                    open = start..next.end;
                }
                None => open.end = next.end,
            }
        }
        open.end = (open.end..=episode.len().min(open.end + NUDGE)).find(can_end).unwrap_or(open.end);
        excerpt.spans.push(open);
        Ok(excerpt)
    }

    /// Tells whether every video can leave out exactly some frames.
    pub fn can_skip(dataset: &'a Dataset, episode: &'a Episode) -> Result<impl Fn(Range<usize>) -> bool> {
        let cuts = Self { dataset, episode, spans: vec![] }.cuts()?;
        Ok(move |frames: Range<usize>| cuts.can_start(frames.end) && cuts.can_end(frames.start))
    }

    fn cuts(&self) -> Result<Cuts> {
        let cameras = self.dataset.cameras.iter().filter(|camera| camera.is_video);
        cameras.map(|camera| self.video(camera)).collect::<Result<_>>().map(Cuts)
    }

    pub fn spans(&self) -> &[Range<usize>] {
        &self.spans
    }

    pub fn frames(&self) -> impl Iterator<Item = usize> + Clone {
        self.spans.iter().cloned().flatten()
    }

    pub fn len(&self) -> usize {
        self.spans.iter().map(ExactSizeIterator::len).sum()
    }

    /// By frame.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &'a str> {
        self.frames().map(|frame| self.episode.task_at(frame))
    }

    /// With the number there of the episode's first frame.
    pub(super) fn video(&self, camera: &Camera) -> Result<(Video, usize)> {
        let (video, alignment) = self.dataset.aligned_video(camera, self.episode)?;
        ensure!(
            alignment.frames.array_windows().all(|&[a, b]| a + 1 == b),
            "camera {} has not one frame for each row, so its video would have to be encoded again; leave the \
             episode out with --episodes",
            camera.key
        );
        Ok((video, alignment.frames[0]))
    }
}
