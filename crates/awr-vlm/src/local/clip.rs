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

    /// Puts `ending` after each prefix, and gives `take` the log-probabilities of its last `outputs` places.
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
            let sequence = self.sequence(&mut vec![], video, prefixes, &ending, outputs)?;
            self.model.decoder.log_probs(&sequence, None, &take)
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

    /// `ends` holds the end of each whole block that is cached already, and gains the others'.
    pub fn sequence(
        &mut self,
        ends: &mut Vec<Mark>,
        video: &[Frame],
        prefixes: &[usize],
        ending: &[u32],
        outputs: usize,
    ) -> Result<Sequence> {
        assert!(prefixes.iter().all(|frames| (1..=video.len()).contains(frames)));
        let size = self.model.backbone.frames_per_block();
        let trunk = ends.len()..prefixes.iter().max().map_or(0, |frames| frames / size);
        let whole = |index: usize| video[index * size..][..size].to_vec();
        // A prefix that ends within a block fills it with its own last frame, so that block is in its tail.
        let partial = |&frames: &usize| {
            let padded = (0..size).map(|i| video[(frames / size * size + i).min(frames - 1)]);
            (!frames.is_multiple_of(size)).then(|| Vec::from_iter(padded))
        };
        self.encode(
            trunk.clone().map(whole).chain(prefixes.iter().filter_map(partial)).map(|block| images(&block)),
        )?;

        let end = |blocks: &[Mark]| blocks.last().copied().unwrap_or_default();
        let mut sequence = Sequence::after(end(ends));
        for index in trunk {
            ends.push(sequence.extend_trunk(end(ends), &self.segments(index, &whole(index))?));
        }
        for frames in prefixes {
            let mut tail =
                partial(frames).map_or(Ok(vec![]), |block| self.segments(frames / size, &block))?;
            tail.push(PromptSegment::Text(ending.to_vec()));
            sequence.add_tail(end(&ends[..frames / size]), &tail, outputs);
        }
        Ok(sequence)
    }

    /// An encoded block as prompt.
    fn segments(&self, index: usize, frames: &[Frame]) -> Result<Vec<EncodedSegment>> {
        let seconds: Vec<_> = frames.iter().map(|frame| frame.seconds).collect();
        let [before, after] = self.model.backbone.around_block(&self.model.tokenizer, index, &seconds)?;
        let image = self.encoded[&images(frames)].clone();
        Ok(vec![PromptSegment::Text(before), PromptSegment::Image(image), PromptSegment::Text(after)])
    }

    /// A user's turn, up to the start of the reply. A still image is a block of that image alone.
    pub fn chat(&mut self, prompt: &[PromptSegment]) -> Result<Vec<EncodedSegment>> {
        let Model { backbone, tokenizer, .. } = self.model;
        let size = backbone.frames_per_block();
        self.encode(prompt.iter().filter_map(|segment| match segment {
            PromptSegment::Image(image) => Some(vec![*image; size]),
            PromptSegment::Text(_) => None,
        }))?;
        let embeddings = |image| self.encoded[&vec![image; size]].clone();
        let turn = prompt.iter().map(|segment| segment.map_image(embeddings)).collect();
        let mut segments = backbone.user_turn(tokenizer, turn)?;
        segments.push(PromptSegment::Text(backbone.chat_template().generation_prompt(tokenizer)?));
        Ok(segments)
    }

    /// Each block is given by its images.
    fn encode(&mut self, blocks: impl Iterator<Item = Vec<usize>>) -> Result<()> {
        let new: BTreeSet<_> = blocks.filter(|block| !self.encoded.contains_key(block)).collect();
        if !new.is_empty() {
            let pixels = |block: &Vec<usize>| block.iter().map(|image| &self.images[image]).collect();
            let tokens = self.model.backbone.encode(&new.iter().map(pixels).collect::<Vec<_>>())?;
            self.encoded.extend(new.into_iter().zip(tokens));
        }
        Ok(())
    }
}

fn images(frames: &[Frame]) -> Vec<usize> {
    frames.iter().map(|frame| frame.image).collect()
}
