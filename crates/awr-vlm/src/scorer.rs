//! TOPReward's question, put after every prefix of a video in one pass.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use awr_data::Image;
use awr_kernels::Precision;

use crate::{
    Compute, Pixels, Role, Source, Text,
    backbone::Backbone,
    decoder::Decoder,
    models,
    sequence::{Mark, Piece, Seen, Sequence, Token},
};

/// The longest task, in tokens. Every prefix repeats it, so it multiplies the work.
const TASK_TOKENS: usize = 512;

pub(crate) const LEAD_IN: &str =
    "The above video shows a robot manipulation trajectory that completes the following task:";

/// The paper's prompt. One full stop follows the task, whether or not it came with one.
pub fn statement(task: &str) -> String {
    format!("{LEAD_IN} {}. Decide whether the above statement is True or not. The answer is:", bare(task))
}

pub(crate) fn bare(task: &str) -> &str {
    task.trim().trim_end_matches(['.', ' '])
}

/// How likely the model is to go on with " True", and with " False".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub log_p_true: f32,
    pub log_p_false: f32,
}

impl Answer {
    pub(crate) fn new(log_p: &[f32], [yes, no]: [u32; 2]) -> Self {
        Self { log_p_true: log_p[yes as usize], log_p_false: log_p[no as usize] }
    }
}

/// One of a clip's images, shown at some time.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub image: usize,
    pub seconds: f64,
}

pub struct Scorer {
    pub(crate) backbone: Box<dyn Backbone>,
    pub(crate) decoder: Decoder,
    pub(crate) text: Text,
    /// The tokens " True" and " False".
    pub(crate) answers: [u32; 2],
}

impl Scorer {
    /// `side` is the size that frames are stretched to, if not the model's usual one.
    pub fn load(source: Source, side: Option<usize>, compute: &Compute) -> Result<Self> {
        let (plan, text) = (models::plan(source, side)?, Text::load(source)?);
        let token = |word| match text.encode(word)?[..] {
            [id] => Ok(id),
            _ => bail!("{word:?} is not one token for {}, so it cannot be scored", source.name),
        };
        let answers = [token(" True")?, token(" False")?];
        let weights = source.weights(compute)?.in_role(Role::Scoring);
        // Entering the thread pool once costs less than entering it for every tensor.
        let decoder = rayon::scope(|_| Decoder::load(&weights, plan.layout, plan.decoder))?;
        let backbone = rayon::scope(|_| (plan.backbone)(&weights, &decoder, &text))?;
        Ok(Self { backbone, decoder, text, answers })
    }

    /// The memory that scoring will take, in bytes, by precision. Only the model's config is fetched.
    pub fn memory(source: Source) -> Result<impl Fn(Precision) -> u64> {
        let plan = models::plan(source, None)?;
        Ok(move |precision: Precision| {
            plan.decoder.bytes(precision) + (plan.tower_parameters * precision.bytes()) as u64
        })
    }

    pub fn default_max_frames(&self) -> usize {
        self.backbone.default_max_frames()
    }

    /// Resizes and normalises a frame for [`Scorer::clip`].
    pub fn prepare(&self, image: &Image) -> Pixels {
        self.backbone.prepare(image)
    }

    pub fn clip(&self, images: Vec<Pixels>) -> Clip<'_> {
        Clip { scorer: self, images: images.into_iter().enumerate().collect(), encoded: HashMap::new() }
    }

    pub(crate) fn check_task(&self, task: &str) -> Result<()> {
        let length = self.text.encode(task)?.len();
        ensure!(
            length <= TASK_TOKENS,
            "the task has {length} tokens; give one of at most {TASK_TOKENS} with --task"
        );
        Ok(())
    }

    /// What follows each prefix.
    pub(crate) fn question(&self, task: &str) -> Result<Vec<u32>> {
        self.check_task(task)?;
        self.backbone.ending(&self.text, &statement(task))
    }
}

/// Images that can be scored in any order, against any task, without being encoded again.
pub struct Clip<'a> {
    pub(crate) scorer: &'a Scorer,
    pub(crate) images: HashMap<usize, Pixels>,
    /// By the images of a block.
    pub(crate) encoded: HashMap<Vec<usize>, Seen>,
}

impl Clip<'_> {
    /// An answer after each prefix. A prefix is a number of frames from the start of `video`.
    pub fn score(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<Answer>> {
        let (ending, answers) = (self.scorer.question(task)?, self.scorer.answers);
        self.read(video, prefixes, ending, 1, |_, log_p| Answer::new(log_p, answers))
    }

    /// The prompt of each prefix as the model sees it, for comparison with other implementations.
    pub fn prompts(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<Vec<Token>>> {
        let sequences = self.sequences(video, prefixes, self.scorer.question(task)?, 1)?;
        Ok(sequences.iter().flat_map(Sequence::prompts).collect())
    }

    /// Puts `ending` after each prefix, and reads its last `read` tokens as [`Decoder::read`] does.
    pub(crate) fn read<T: Send>(
        &mut self,
        video: &[Frame],
        prefixes: &[usize],
        ending: Vec<u32>,
        read: usize,
        take: impl Fn(usize, &[f32]) -> T + Sync,
    ) -> Result<Vec<T>> {
        // Entering the thread pool once costs less than entering it for every layer.
        rayon::scope(|_| {
            let mut taken = vec![];
            for sequence in self.sequences(video, prefixes, ending, read)? {
                taken.extend(self.scorer.decoder.read(&sequence, None, &take)?);
            }
            Ok(taken)
        })
    }

    fn sequences(
        &mut self,
        video: &[Frame],
        prefixes: &[usize],
        ending: Vec<u32>,
        read: usize,
    ) -> Result<Vec<Sequence>> {
        assert!(prefixes.iter().all(|frames| (1..=video.len()).contains(frames)));
        let (backbone, ending) = (&self.scorer.backbone, Piece::Words(ending));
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
                marks.push(sequence.extend_trunk(marks[i], &self.pieces(i == 0, frames)?));
            }
            for &(&frames, partial) in tails {
                let mut tail =
                    partial.as_ref().map_or(Ok(vec![]), |block| self.pieces(frames < size, block))?;
                tail.push(ending.clone());
                sequence.add_tail(marks[frames / size], &tail, read);
            }
            Ok(if backbone.looks_ahead() { sequence.with_images_in_full_view() } else { sequence })
        };
        let tails: Vec<_> = prefixes.iter().zip(&partial).collect();
        tails.chunks(if backbone.looks_ahead() { 1 } else { tails.len().max(1) }).map(sequence).collect()
    }

    /// An encoded block as prompt.
    pub(crate) fn pieces(&self, first: bool, frames: &[Frame]) -> Result<Vec<Piece>> {
        let seconds: Vec<_> = frames.iter().map(|frame| frame.seconds).collect();
        self.scorer.backbone.block(&self.scorer.text, first, &seconds, self.encoded[&images(frames)].clone())
    }

    /// Each block is given by its images.
    pub(crate) fn encode(&mut self, blocks: impl Iterator<Item = Vec<usize>>) -> Result<()> {
        let new: BTreeSet<_> = blocks.filter(|block| !self.encoded.contains_key(block)).collect();
        if !new.is_empty() {
            let pixels = |block: &Vec<usize>| block.iter().map(|image| &self.images[image]).collect();
            let tokens = self.scorer.backbone.encode(&new.iter().map(pixels).collect::<Vec<_>>())?;
            self.encoded.extend(new.into_iter().zip(tokens));
        }
        Ok(())
    }
}

pub(crate) fn images(frames: &[Frame]) -> Vec<usize> {
    frames.iter().map(|frame| frame.image).collect()
}

/// Repeats the last frame, up to a whole block.
pub(crate) fn padded(frames: &[Frame], size: usize) -> Vec<Frame> {
    (0..size).map(|i| frames[i.min(frames.len() - 1)]).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_full_stop_follows_the_task() {
        let plain = super::statement("Stack the cups");
        assert!(plain.contains("task: Stack the cups. Decide"));
        for typed in ["Stack the cups.", " Stack the cups. \n", "Stack the cups..."] {
            assert_eq!(super::statement(typed), plain);
        }
    }
}
