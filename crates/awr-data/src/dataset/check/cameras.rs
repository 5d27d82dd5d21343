//! Black and frozen frames, found by decoding a few.
//!
//! A fault is suspected at evenly spaced key frames, and wherever the compressed frames are tiny though the
//! arm moves. Its edges are then found by bisection.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use awr_stats::quantile;

use super::motion::Motion;
use crate::dataset::Dataset;
use crate::dataset::camera::Camera;
use crate::dataset::episode::Episode;
use crate::rgb::largest_difference;

/// The parts that probes cut an episode into. Without inter frames to say where to look, it takes more.
const PARTS: usize = 3;
const PARTS_WITHOUT_HINTS: usize = 18;
const THUMBNAIL: (usize, usize) = (32, 24);
/// No pixel of a black thumbnail is brighter, out of 255.
const BLACK: u8 = 20;
/// What encoding may change a pixel of a frozen thumbnail by.
const FROZEN: u8 = 14;
/// Movements that a camera must show: the least, and one that takes the arm into view from anywhere.
const MOVED: f32 = 0.15;
const MOVED_FAR: f32 = 0.5;
/// An inter frame of mere headers is smaller than this.
const EMPTY_FRAME_BYTES: f32 = 48.0;
/// The arm may take this long to move.
const WINDOW_S: f64 = 3.0;

struct Thumbnails<'a> {
    dataset: &'a Dataset,
    camera: &'a Camera,
    episode: &'a Episode,
    decoded: BTreeMap<usize, Vec<u8>>,
}

impl Thumbnails<'_> {
    /// The frames must ascend.
    fn decode(&mut self, frames: &[usize]) -> Result<()> {
        let new = Vec::from_iter(frames.iter().copied().filter(|frame| !self.decoded.contains_key(frame)));
        if !new.is_empty() {
            for (image, &frame) in self.dataset.frames(self.camera, self.episode, new.clone())?.zip(&new) {
                self.decoded.insert(frame, image?.bilinear(THUMBNAIL.0, THUMBNAIL.1).rgb);
            }
        }
        Ok(())
    }

    fn is_black(&self, frame: usize) -> bool {
        self.decoded[&frame].iter().all(|&value| value <= BLACK)
    }

    fn difference(&self, a: usize, b: usize) -> u8 {
        largest_difference(&self.decoded[&a], &self.decoded[&b])
    }

    fn matches(&self, seed: usize, frame: usize) -> bool {
        if self.is_black(seed) { self.is_black(frame) } else { self.difference(seed, frame) <= FROZEN }
    }

    /// The frames around `seed` that look like it.
    fn extent(&mut self, seed: usize) -> Result<Range<usize>> {
        let last = self.episode.len() - 1;
        self.decode(&[0, last])?;
        let mut edges = [0, last];
        for (edge, is_later) in edges.iter_mut().zip([false, true]) {
            let mut known = Vec::from_iter(self.decoded.keys().copied().filter(|&f| (f > seed) == is_later));
            known.sort_by_key(|frame| frame.abs_diff(seed));
            let Some(miss) = known.iter().position(|&frame| !self.matches(seed, frame)) else { continue };
            let (mut inside, mut outside) = (*known[..miss].last().unwrap_or(&seed), known[miss]);
            while inside.abs_diff(outside) > 1 {
                let middle = inside.midpoint(outside);
                self.decode(&[middle])?;
                *(if self.matches(seed, middle) { &mut inside } else { &mut outside }) = middle;
            }
            *edge = inside;
        }
        Ok(edges[0]..edges[1] + 1)
    }

    /// Whether a still stretch is a freeze, and not the arm moving out of view. A camera that comes back to
    /// life does so with a jump.
    fn is_freeze(&mut self, frames: &Range<usize>, motion: &Motion) -> Result<bool> {
        let (episode, end) = (self.episode, frames.end);
        if end + 2 >= episode.len() {
            return Ok(frames.clone().any(|frame| motion.between(episode, frames.start, frame) >= MOVED_FAR));
        }
        self.decode(&[end - 1, end, end + 1])?;
        let change = |frame: usize| {
            let pixels = self.decoded[&(frame - 1)].iter().zip(&self.decoded[&frame]);
            pixels.map(|(a, b)| u32::from(a.abs_diff(*b))).sum::<u32>()
        };
        Ok(self.difference(end - 1, end) > 2 * FROZEN && change(end) > 2 * change(end + 1))
    }
}

/// The faulty stretches in order, each with whether it is black.
pub(super) fn faults(
    dataset: &Dataset,
    camera: &Camera,
    episode: &Episode,
    motion: &Motion,
) -> Result<Vec<(Range<usize>, bool)>> {
    let sizes = match camera.is_video {
        true => {
            let (video, alignment) = dataset.aligned_video(camera, episode)?;
            alignment.frames.iter().map(|&frame| video.inter_frame_size(frame)).collect()
        }
        false => vec![None; episode.len()],
    };
    let windows = moving_windows(episode, motion, dataset.fps());
    let count = if sizes.iter().any(Option::is_some) { PARTS } else { PARTS_WITHOUT_HINTS };
    let key_before = |probe| sizes[..=probe * (episode.len() - 1) / count].iter().rposition(Option::is_none);
    let mut probes = Vec::from_iter((0..=count).map(|probe| key_before(probe).unwrap_or(0)));
    probes.dedup();
    let mut thumbnails = Thumbnails { dataset, camera, episode, decoded: BTreeMap::new() };
    thumbnails.decode(&probes)?;

    let is_suspect = |&&a: &&usize| {
        let mut same = probes.iter().filter(|&&b| b > a).take_while(|&&b| thumbnails.matches(a, b));
        thumbnails.is_black(a) || same.any(|&b| motion.between(episode, a, b) >= MOVED)
    };
    let mut seeds = Vec::from_iter(probes.iter().filter(is_suspect).copied());
    // With too few key frames to compare, a camera that is frozen throughout shows in the first movement.
    let first = windows.first().filter(|_| probes.len() <= PARTS).copied();
    for suspects in [Vec::from_iter(first), quietest(&windows, &sizes)] {
        for (a, b) in suspects {
            if seeds.iter().any(|seed| seed.abs_diff(a) < b - a) {
                continue;
            }
            thumbnails.decode(&[a, b])?;
            if !thumbnails.matches(a, b) {
                break;
            }
            seeds.push(a);
        }
    }

    let (mut faults, mut examined) = (Vec::<(Range<usize>, bool)>::new(), 0);
    seeds.sort_unstable();
    for seed in seeds {
        if seed >= examined {
            let (extent, is_black) = (thumbnails.extent(seed)?, thumbnails.is_black(seed));
            let frames = extent.start.max(examined)..extent.end;
            examined = frames.end;
            if is_black || thumbnails.is_freeze(&frames, motion)? {
                faults.push((frames, is_black));
            }
        }
    }
    Ok(faults)
}

/// Pairs of frames, a few a second, between which the arm moves visibly.
fn moving_windows(episode: &Episode, motion: &Motion, fps: f64) -> Vec<(usize, usize)> {
    let (step, longest) = ((fps / 4.0).ceil() as usize, (WINDOW_S * fps) as usize);
    let window = |a: usize| {
        let mut ends = a + step..episode.len().min(a + longest);
        Some((a, ends.find(|&b| motion.between(episode, a, b) >= MOVED)?))
    };
    (0..episode.len()).step_by(step).filter_map(window).collect()
}

/// The windows whose inter frames are all far smaller than is usual, the smallest first.
fn quietest(windows: &[(usize, usize)], sizes: &[Option<u32>]) -> Vec<(usize, usize)> {
    // A window that begins or ends on a key frame is judged by the inter frame beside it too.
    let largest = |&(a, b): &(usize, usize)| {
        Some((*sizes[a..sizes.len().min(b + 2)].iter().flatten().max()? as f32, (a, b)))
    };
    let mut windows: Vec<_> = windows.iter().filter_map(largest).collect();
    let usual = quantile(&Vec::from_iter(windows.iter().map(|window| window.0)), 0.9);
    windows.sort_by(|a, b| a.0.total_cmp(&b.0));
    windows
        .into_iter()
        .take_while(|window| window.0 < EMPTY_FRAME_BYTES.max(usual / 3.0))
        .map(|window| window.1)
        .collect()
}
