//! Every prefix of a video, scored in one pass.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::model::Model;
use crate::{
    pixels::Pixels,
    scorer::{Frame, PromptSegment},
    sequence::{EncodedSegment, ImageEmbeddings, Mark, Sequence},
};

pub(super) struct LocalClip<'a> {
    pub model: &'a Model,
    pub images: HashMap<usize, Pixels>,
    /// By the images of a block.
    pub encoded: HashMap<Vec<usize>, ImageEmbeddings>,
}

impl<'a> LocalClip<'a> {
    pub fn new(model: &'a Model, images: Vec<Pixels>) -> Self {
        Self { model, images: images.into_iter().enumerate().collect(), encoded: HashMap::new() }
    }

    /// Puts `ending` after each prefix, and gives `take` the log-probabilities after its last `outputs` tokens.
    pub fn log_probs<T: Send>(
        &mut self,
        video: &[Frame],
        prefixes: &[usize],
        ending: Vec<u32>,
        outputs: usize,
        take: impl Fn(usize, &[f32]) -> T + Sync,
    ) -> Result<Vec<T>> {
        // Entering the thread pool once costs less than entering it for every layer.
        rayon::scope(|_| {
            let mut taken = vec![];
            for sequence in self.sequences(video, prefixes, ending, outputs)? {
                taken.extend(self.model.decoder.log_probs(&sequence, None, &take)?);
            }
            Ok(taken)
        })
    }

    /// After each prefix and `ending`, the log-probability of all of `tokens`.
    pub fn likelihood(
        &mut self,
        video: &[Frame],
        prefixes: &[usize],
        ending: &[u32],
        tokens: &[u32],
    ) -> Result<Vec<f32>> {
        let count = tokens.len();
        let ending = [ending, &tokens[..count - 1]].concat();
        let log_p =
            self.log_probs(video, prefixes, ending, count, |i, log_p| log_p[tokens[i % count] as usize])?;
        Ok(log_p.chunks(count).map(|each| each.iter().sum()).collect())
    }

    pub fn sequences(
        &mut self,
        video: &[Frame],
        prefixes: &[usize],
        ending: Vec<u32>,
        outputs: usize,
    ) -> Result<Vec<Sequence>> {
        assert!(prefixes.iter().all(|frames| (1..=video.len()).contains(frames)));
        let (backbone, ending) = (&self.model.backbone, PromptSegment::Text(ending));
        let size = backbone.frames_per_block();
        let whole: Vec<&[Frame]> = video.chunks_exact(size).collect();
        // A prefix that ends within a block fills it with its own last frame, so that block is in its tail.
        let partial =
            |&end: &usize| (!end.is_multiple_of(size)).then(|| padded(&video[end / size * size..end], size));
        let partial: Vec<Option<Vec<Frame>>> = prefixes.iter().map(partial).collect();
        self.encode(whole.iter().copied().chain(partial.iter().flatten().map(Vec::as_slice)).map(images))?;

        let sequence = |tails: &[(&usize, &Option<Vec<Frame>>)]| {
            let (mut sequence, mut marks) = (Sequence::default(), vec![Mark::default()]);
            let blocks = tails.iter().map(|(frames, _)| *frames / size).max().unwrap_or(0);
            for (i, frames) in whole[..blocks].iter().enumerate() {
                marks.push(sequence.extend_trunk(marks[i], &self.segments(i == 0, frames)?));
            }
            for &(&frames, partial) in tails {
                let mut tail =
                    partial.as_ref().map_or(Ok(vec![]), |block| self.segments(frames < size, block))?;
                tail.push(ending.clone());
                sequence.add_tail(marks[frames / size], &tail, outputs);
            }
            Ok(if backbone.looks_ahead() { sequence.with_images_in_full_view() } else { sequence })
        };
        let tails: Vec<_> = prefixes.iter().zip(&partial).collect();
        tails.chunks(if backbone.looks_ahead() { 1 } else { tails.len().max(1) }).map(sequence).collect()
    }

    /// An encoded block as prompt.
    pub fn segments(&self, first: bool, frames: &[Frame]) -> Result<Vec<EncodedSegment>> {
        let seconds: Vec<_> = frames.iter().map(|frame| frame.seconds).collect();
        self.model.backbone.block(
            &self.model.tokenizer,
            first,
            &seconds,
            self.encoded[&images(frames)].clone(),
        )
    }

    /// A still image is a block of that image alone.
    pub fn embed_stills(&mut self, prompt: &[PromptSegment]) -> Result<Vec<PromptSegment<ImageEmbeddings>>> {
        let size = self.model.backbone.frames_per_block();
        self.encode(prompt.iter().filter_map(|segment| match segment {
            PromptSegment::Image(image) => Some(vec![*image; size]),
            PromptSegment::Text(_) => None,
        }))?;
        let embeddings = |image| self.encoded[&vec![image; size]].clone();
        Ok(prompt.iter().map(|segment| segment.map_image(embeddings)).collect())
    }

    /// Each block is given by its images.
    pub fn encode(&mut self, blocks: impl Iterator<Item = Vec<usize>>) -> Result<()> {
        let new: BTreeSet<_> = blocks.filter(|block| !self.encoded.contains_key(block)).collect();
        if !new.is_empty() {
            let pixels = |block: &Vec<usize>| block.iter().map(|image| &self.images[image]).collect();
            let tokens = self.model.backbone.encode(&new.iter().map(pixels).collect::<Vec<_>>())?;
            self.encoded.extend(new.into_iter().zip(tokens));
        }
        Ok(())
    }
}

pub(super) fn images(frames: &[Frame]) -> Vec<usize> {
    frames.iter().map(|frame| frame.image).collect()
}

/// Repeats the last frame, up to a whole block.
pub(super) fn padded(frames: &[Frame], size: usize) -> Vec<Frame> {
    (0..size).map(|i| frames[i.min(frames.len() - 1)]).collect()
}
