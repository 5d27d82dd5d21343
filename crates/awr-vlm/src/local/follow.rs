//! TOPReward's question after each frame of a video that is still arriving.

use anyhow::{Result, ensure};
use awr_data::Image;

use super::{
    clip::{LocalClip, images, padded},
    model::{Answer, Model},
};
use crate::{
    decoder::KvCache,
    scorer::{Frame, PromptSegment},
    sequence::{EncodedSegment, Mark, Sequence},
};

/// Each frame costs its own encoding, its own tokens and one tail: the earlier frames' keys are cached.
///
/// Once the history fills `max_frames`, every other frame of it is dropped, and from then on half as many
/// join it. Every frame is still scored, as the end of a history that spans the whole video evenly.
pub struct Follower<'a> {
    clip: LocalClip<'a>,
    ending: EncodedSegment,
    max_frames: usize,
    arrived: usize,
    /// Every frame whose number is a multiple of this joins the history.
    stride: usize,
    history: Vec<Frame>,
    trunk: Trunk,
}

/// The history's whole blocks, whose keys and values are cached.
#[derive(Default)]
struct Trunk {
    blocks: usize,
    end: Mark,
    cache: KvCache,
}

impl<'a> Follower<'a> {
    pub(super) fn new(model: &'a Model, task: &str, max_frames: usize) -> Result<Self> {
        assert!(max_frames >= 2);
        ensure!(
            !model.backbone.looks_ahead(),
            "this model reads earlier frames anew after each later one, so it cannot follow a video; \
             use SmolVLM2 or Qwen3-VL"
        );
        Ok(Self {
            clip: LocalClip::new(model, vec![]),
            ending: PromptSegment::Text(model.question(task)?),
            max_frames,
            arrived: 0,
            stride: 1,
            history: vec![],
            trunk: Trunk::default(),
        })
    }

    pub fn push(&mut self, image: &Image, seconds: f64) -> Result<Answer> {
        if self.history.len() == self.max_frames {
            self.stride *= 2;
            self.history.retain(|frame| frame.image.is_multiple_of(self.stride));
            self.trunk = Trunk::default();
        }
        let frame = Frame { image: self.arrived, seconds };
        self.arrived += 1;
        self.clip.images.insert(frame.image, self.clip.model.backbone.prepare(image));
        let video = [&self.history[..], &[frame]].concat();
        if frame.image.is_multiple_of(self.stride) {
            self.history.push(frame);
        }
        // Entering the thread pool once costs less than entering it for every layer.
        let answer = rayon::scope(|_| self.score(&video))?;

        let is_kept = |image: &usize| image.is_multiple_of(self.stride);
        self.clip.images.retain(|image, _| is_kept(image));
        self.clip.encoded.retain(|block, _| block.iter().all(is_kept));
        Ok(answer)
    }

    fn score(&mut self, video: &[Frame]) -> Result<Answer> {
        let (model, trunk) = (self.clip.model, &mut self.trunk);
        let size = model.backbone.frames_per_block();
        let blocks: Vec<_> = video.chunks(size).map(|frames| padded(frames, size)).collect();
        self.clip.encode(blocks[trunk.blocks..].iter().map(|frames| images(frames)))?;

        let (mut sequence, mut tail) = (Sequence::after(trunk.end), vec![]);
        for (i, frames) in blocks.iter().enumerate().skip(trunk.blocks) {
            let segments = self.clip.segments(i == 0, frames)?;
            if i < self.history.len() / size {
                (trunk.blocks, trunk.end) = (i + 1, sequence.extend_trunk(trunk.end, &segments));
            } else {
                tail.extend(segments);
            }
        }
        tail.push(self.ending.clone());
        sequence.add_tail(trunk.end, &tail, 1);
        let answer =
            model.decoder.log_probs(&sequence, Some(&mut trunk.cache), |_, log_p| model.answer(log_p))?;
        trunk.cache.truncate(trunk.end.tokens)?;
        Ok(answer[0])
    }
}
