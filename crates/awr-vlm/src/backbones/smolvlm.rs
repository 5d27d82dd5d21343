//! SmolVLM2: a SigLIP tower, squares of patches merged into tokens, and a Llama decoder.

use std::path::Path;

use anyhow::Result;
use awr_core::{Compute, Role, siglip::SiglipConfig};
use awr_data::Image;
use serde::Deserialize;

use crate::{
    backbone::{Backbone, ChatTemplate, Family, ModelSpec, UserTurn, interleaved},
    backend::Backend,
    decoder::{DecoderConfig, Layout},
    patches::check_side,
    pixels::Pixels,
    scorer::PromptSegment,
    sequence::{EncodedSegment, ImageEmbeddings},
    siglip::{self, Mount, SiglipTower},
    source::Source,
    tokenizer::Tokenizer,
    weights::Weights,
};

pub(super) const FAMILY: Family =
    Family { name: "SmolVLM2", model_types: &["smolvlm"], prompt_version: 1, spec };

#[derive(Deserialize)]
struct Config {
    scale_factor: usize,
    text_config: DecoderConfig,
    vision_config: SiglipConfig,
}

impl Config {
    fn check_side(&self, side: usize) -> Result<usize> {
        check_side(side, self.vision_config.patch_size * self.scale_factor, self.vision_config.image_size)
    }

    fn tower(&self, root: &Weights, side: usize) -> Result<SiglipTower> {
        let mount = Mount {
            tower: "model.vision_model",
            projection: "model.connector.modality_projection.proj",
            window: self.scale_factor,
            token_width: self.text_config.hidden_size,
            padding: |spare| spare,
        };
        SiglipTower::new(root, &self.vision_config, mount, side)
    }
}

impl SiglipTower {
    /// As SmolVLA sees a camera. `within` names a file and a prefix to use in place of the model's weights.
    pub fn load_smolvlm(
        source: Source,
        within: Option<(&Path, &str)>,
        side: usize,
        compute: Compute,
    ) -> Result<Self> {
        let config: Config = source.config()?;
        config.check_side(side)?;
        let backend = Backend::new(compute, Role::SmolVlaTower)?;
        let weights = match within {
            Some((file, prefix)) => Weights::open(&[file], backend)?.at(prefix),
            None => source.weights(backend)?,
        };
        config.tower(&weights, side)
    }
}

struct Tower(SiglipTower);

impl Backbone for Tower {
    fn default_max_frames(&self) -> usize {
        15
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::centred(&image.lanczos(self.0.embeddings.side, self.0.embeddings.side))
    }

    fn encode(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>> {
        let encode = |blocks: &[_]| ImageEmbeddings::split(&[self.0.forward(blocks)?], blocks.len(), None);
        self.0.embeddings.in_batches(blocks, encode)
    }

    /// The stock sentence on the number of frames is left out, since it would differ between prefixes.
    fn around_block(&self, tokenizer: &Tokenizer, index: usize, seconds: &[f64]) -> Result<[Vec<u32>; 2]> {
        let (whole, edge) = (seconds[0] as u64, tokenizer.special("<fake_token_around_image>")?);
        let time = format!("\nFrame from {:02}:{:02}:", whole / 60, whole % 60);
        let words = match index {
            0 => tokenizer.encode_after("<|im_start|>", &format!("User: {time}"))?,
            _ => tokenizer.encode(&time)?,
        };
        Ok([[words, vec![edge, tokenizer.special("<global-img>")?]].concat(), vec![edge]])
    }

    fn ending(&self, tokenizer: &Tokenizer, statement: &str) -> Result<Vec<u32>> {
        tokenizer.encode(&format!("\n\n{statement}"))
    }

    fn user_turn(&self, tokenizer: &Tokenizer, prompt: UserTurn) -> Result<Vec<EncodedSegment>> {
        let edge = "<fake_token_around_image>";
        let speaker = if let Some(PromptSegment::Image(_)) = prompt.first() { "User:" } else { "User: " };
        interleaved(tokenizer, speaker, prompt, [&[edge, "<global-img>"], &[edge]])
    }

    fn chat_template(&self) -> ChatTemplate {
        ChatTemplate { end_of_turn: "<end_of_utterance>", start_of_turn: None, assistant: "Assistant:" }
    }
}

fn spec(source: Source, side: Option<usize>) -> Result<ModelSpec> {
    let config: Config = source.config()?;
    let side = config.check_side(side.unwrap_or(config.vision_config.image_size))?;
    Ok(ModelSpec {
        decoder: config.text_config.clone(),
        layout: Layout::Llama("model.text_model"),
        tower_parameters: siglip::encoder(&config.vision_config).parameters(),
        backbone: Box::new(move |weights, _, _| {
            Ok(Box::new(Tower(config.tower(&weights.in_role(Role::SmolVlmScoringTower), side)?)))
        }),
    })
}
