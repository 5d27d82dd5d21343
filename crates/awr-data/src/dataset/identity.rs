//! Whether an episode's frames are those that earlier work was done on.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::camera::Camera;
use super::episode::Episode;
use super::{Dataset, images};
use crate::digest::Digest;
use crate::rgb::largest_difference;

/// The frames whose bytes are hashed. An edit to fewer re-encodes their neighbours too.
const DIGEST_FRAMES: usize = 64;
const SIGNATURE_FRAMES: usize = 4;
const SIGNATURE_SIZE: (usize, usize) = (16, 12);
/// What re-encoding may change a pixel of a signature by, out of 255.
const ENCODING_NOISE: u8 = 20;
/// Now and then an encoder smears something that moves, so one frame may differ by this much.
const SMEAR: u8 = 80;

/// Thumbnails of a few of an episode's frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// The episode's length, and its frames' width and height.
    shape: [usize; 3],
    /// RGB, in base64.
    thumbnails: String,
}

impl Signature {
    /// Whether these are the same frames, though perhaps encoded again.
    pub fn resembles(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|signature| BASE64_STANDARD.decode(&signature.thumbnails));
        let (Ok(ours), Ok(theirs)) = (ours, theirs) else { return false };
        let len = 3 * SIGNATURE_SIZE.0 * SIGNATURE_SIZE.1;
        let mut differences =
            Vec::from_iter(ours.chunks(len).zip(theirs.chunks(len)).map(|(a, b)| largest_difference(a, b)));
        differences.sort_unstable();
        self.shape == other.shape && matches!(differences[..], [_, _, ..=ENCODING_NOISE, ..=SMEAR])
    }
}

/// The middles of `count` equal parts of an episode.
fn midpoints(episode: &Episode, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |part| (2 * part + 1) * episode.len() / (2 * count))
}

impl Dataset {
    /// Of an episode's compressed frames, wherever they lie in whichever file. Nothing is decoded.
    pub fn frames_digest(&self, camera: &Camera, episode: &Episode) -> Result<Digest> {
        let sampled = midpoints(episode, DIGEST_FRAMES.min(episode.len()));
        let digest = Digest::of(&[episode.len() as u64]);
        if camera.is_video {
            let (video, alignment) = self.aligned_video(camera, episode)?;
            // A key frame's size is left out, since remuxing may put headers before it.
            let size = |&frame| video.inter_frame_size(frame).unwrap_or(0);
            let sizes: Vec<_> = alignment.frames.iter().map(size).collect();
            video.digest(digest.and(&sizes), sampled.map(|frame| alignment.frames[frame]))
        } else {
            let mut reader = images::Reader::new(&self.root, &camera.key, episode, sampled);
            (0..reader.len()).try_fold(digest, |digest, _| reader.read(|bytes| Ok(digest.and(bytes))))
        }
    }

    /// For when [`Self::frames_digest`] has changed: deleting or splitting episodes can re-encode the others.
    pub fn signature(&self, camera: &Camera, episode: &Episode) -> Result<Signature> {
        let frames = self.frames(camera, episode, midpoints(episode, SIGNATURE_FRAMES))?;
        let images = frames.collect::<Result<Vec<_>>>()?;
        let first = images.first().context("the episode has no frames")?;
        let (width, height) = SIGNATURE_SIZE;
        let pixels: Vec<_> = images.iter().flat_map(|image| image.bilinear(width, height).rgb).collect();
        let shape = [episode.len(), first.width, first.height];
        Ok(Signature { shape, thumbnails: BASE64_STANDARD.encode(pixels) })
    }
}
