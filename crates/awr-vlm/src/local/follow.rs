//! TOPReward's question after each frame of a video that is still arriving.

use anyhow::Result;
use awr_data::Image;

use super::{
    clip::LocalClip,
    model::{Answer, Model},
};
use crate::{decoder::KvCache, scorer::Frame, sequence::Mark};

/// Each frame costs its own encoding, its own tokens and one tail: the earlier frames' keys are cached.
///
/// Once the history fills `max_frames`, every other frame of it is dropped, and from then on half as many
/// join it. Every frame is still scored, as the end of a history that spans the whole video evenly.
pub struct Follower<'a> {
    clip: LocalClip<'a>,
    ending: Vec<u32>,
    max_frames: usize,
    arrived: usize,
    /// Every frame whose number is a multiple of this joins the history.
    stride: usize,
    history: Vec<Frame>,
    /// The end of each of the history's whole blocks, whose keys and values are cached.
    ends: Vec<Mark>,
    cache: KvCache,
}

impl<'a> Follower<'a> {
    pub(super) fn new(model: &'a Model, task: &str, max_frames: usize) -> Result<Self> {
        assert!(max_frames >= 2);
        Ok(Self {
            clip: LocalClip::new(model, vec![]),
            ending: model.question(task)?,
            max_frames,
            arrived: 0,
            stride: 1,
            history: vec![],
            ends: vec![],
            cache: KvCache::default(),
        })
    }

    pub fn push(&mut self, image: &Image, seconds: f64) -> Result<Answer> {
        if self.history.len() == self.max_frames {
            self.stride *= 2;
            self.history.retain(|frame| frame.image.is_multiple_of(self.stride));
            self.ends.clear();
        }
        let (model, frame) = (self.clip.model, Frame { image: self.arrived, seconds });
        self.arrived += 1;
        self.clip.images.insert(frame.image, model.backbone.prepare(image));
        let video = [&self.history[..], &[frame]].concat();
        if frame.image.is_multiple_of(self.stride) {
            self.history.push(frame);
        }
        // Entering the thread pool once costs less than entering it for every layer.
        let answers = rayon::scope(|_| {
            self.cache.truncate(self.ends.last().map_or(0, |end| end.tokens))?;
            let sequence = self.clip.sequence(&mut self.ends, &video, &[video.len()], &self.ending, 1)?;
            model.decoder.log_probs(&sequence, Some(&mut self.cache), |_, log_p| model.answer(log_p))
        })?;
        self.ends.truncate(self.history.len() / model.backbone.frames_per_block());

        let is_kept = |image: &usize| image.is_multiple_of(self.stride);
        self.clip.images.retain(|image, _| is_kept(image));
        self.clip.encoded.retain(|block, _| block.iter().all(is_kept));
        Ok(answers[0])
    }
}
