//! What differs between families of models: how frames become part of a prompt.

use anyhow::Result;
use awr_data::Image;

use crate::{
    decoder::{Decoder, DecoderConfig, Layout},
    pixels::Pixels,
    scorer::{LEAD_IN, PromptSegment, statement},
    sequence::{EncodedSegment, ImageEmbeddings},
    source::Source,
    tokenizer::Tokenizer,
    weights::Weights,
};

/// Words and still images.
pub(crate) type UserTurn = Vec<PromptSegment<ImageEmbeddings>>;

pub(crate) struct Family {
    pub name: &'static str,
    /// As `config.json` has them.
    pub model_types: &'static [&'static str],
    /// Raise it whenever a prompt changes, so that stored scores are made again.
    pub prompt_version: u32,
    /// Given the size that frames are stretched to, if not the family's usual one.
    pub spec: fn(Source, Option<usize>) -> Result<ModelSpec>,
}

type LoadBackbone = dyn FnOnce(&Weights, &Decoder, &Tokenizer) -> Result<Box<dyn Backbone>> + Send;

/// What a model's config says, before any of its weights are fetched.
pub(crate) struct ModelSpec {
    pub decoder: DecoderConfig,
    pub layout: Layout,
    pub tower_parameters: usize,
    pub backbone: Box<LoadBackbone>,
}

/// How a prompt passes from the user's turn to the model's.
pub(crate) struct ChatTemplate {
    pub end_of_turn: &'static str,
    pub start_of_turn: Option<&'static str>,
    /// The text that the model's reply follows.
    pub assistant: &'static str,
}

impl ChatTemplate {
    pub fn generation_prompt(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let Some(start) = self.start_of_turn else {
            return tokenizer.encode_after(self.end_of_turn, &format!("\n{}", self.assistant));
        };
        Ok([tokenizer.encode_after(self.end_of_turn, "\n")?, tokenizer.encode_after(start, self.assistant)?]
            .concat())
    }

    /// The tokens of a reply that is this word.
    pub fn reply(&self, tokenizer: &Tokenizer, word: &str) -> Result<Vec<u32>> {
        tokenizer.encode(&format!("{}{word}", if self.assistant.ends_with('\n') { "" } else { " " }))
    }
}

/// A user's turn whose images stand among its words, each between some control tokens.
pub(crate) fn interleaved(
    tokenizer: &Tokenizer,
    speaker: &str,
    prompt: UserTurn,
    around: [&[&str]; 2],
) -> Result<Vec<EncodedSegment>> {
    let controls = |names: &[&str]| {
        names.iter().map(|name| tokenizer.special(name)).collect::<Result<_>>().map(PromptSegment::Text)
    };
    // Neighbouring words are tokenized together, as they would be in one string.
    let (mut segments, mut words) = (vec![controls(&["<|im_start|>"])?], speaker.to_string());
    for segment in prompt {
        match segment {
            PromptSegment::Text(more) => words += &more,
            PromptSegment::Image(image) => {
                let before = PromptSegment::Text(tokenizer.encode(&std::mem::take(&mut words))?);
                segments.extend([
                    before,
                    controls(around[0])?,
                    PromptSegment::Image(image),
                    controls(around[1])?,
                ]);
            }
        }
    }
    segments.push(PromptSegment::Text(tokenizer.encode(&words)?));
    Ok(segments)
}

/// A video is a run of blocks, each of a fixed number of frames.
pub(crate) trait Backbone: Send + Sync {
    fn frames_per_block(&self) -> usize {
        1
    }

    fn default_max_frames(&self) -> usize {
        128
    }

    fn prepare(&self, image: &Image) -> Pixels;

    fn encode(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>>;

    /// The tokens before and after a block, given its place and its frames' times. Block 0 opens the prompt.
    fn around_block(&self, tokenizer: &Tokenizer, index: usize, seconds: &[f64]) -> Result<[Vec<u32>; 2]>;

    /// The words before the task.
    fn lead_in(&self) -> &'static str {
        LEAD_IN
    }

    fn statement(&self, task: &str) -> String {
        statement(task)
    }

    /// What follows the video. The user's turn is open by now, and stays open.
    fn ending(&self, tokenizer: &Tokenizer, statement: &str) -> Result<Vec<u32>>;

    /// A whole prompt, with the user's turn left open.
    fn user_turn(&self, tokenizer: &Tokenizer, prompt: UserTurn) -> Result<Vec<EncodedSegment>>;

    fn chat_template(&self) -> ChatTemplate {
        ChatTemplate {
            end_of_turn: "<|im_end|>",
            start_of_turn: Some("<|im_start|>"),
            assistant: "assistant\n",
        }
    }
}
