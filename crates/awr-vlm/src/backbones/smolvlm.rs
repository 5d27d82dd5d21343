//! SmolVLM2: a SigLIP tower, squares of patches merged into tokens, and a Llama decoder.

use std::path::Path;

use anyhow::Result;
use awr_core::{Compute, Role, siglip::SiglipConfig};
use awr_data::Image;
use serde::Deserialize;

use crate::{
    backbone::{Backbone, ChatTemplate, Family, ModelSpec, interleaved},
    backend::Backend,
    decoder::{DecoderConfig, Layout},
    encoder::ImageEncoder,
    pixels::{Pixels, check_side},
    scorer::PromptSegment,
    sequence::{EncodedSegment, ImageEmbeddings},
    siglip::{self, Mount, Siglip},
    source::Source,
    tokenizer::Tokenizer,
    weights::Weights,
};

pub(super) const FAMILY: Family = Family { name: "SmolVLM2", model_types: &["smolvlm"], spec };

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
}

/// The vision tower and its connector, which annotation and SmolVLA share.
pub struct SmolVlmTower(Siglip);

impl SmolVlmTower {
    /// `within` names a file that holds the weights under a prefix, in place of the model's own.
    pub fn load(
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
        Self::new(&weights, &config, side)
    }

    fn new(root: &Weights, config: &Config, side: usize) -> Result<Self> {
        let mount = Mount {
            tower: "model.vision_model",
            projection: "model.connector.modality_projection.proj",
            window: config.scale_factor,
            token_width: config.text_config.hidden_size,
        };
        Siglip::new(root, &config.vision_config, mount, side).map(Self)
    }
}

/// As SmolVLA sees a camera.
impl ImageEncoder for SmolVlmTower {
    fn shape(&self) -> [usize; 2] {
        self.0.shape
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::fitted(image, self.0.side, |spare| spare)
    }

    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        self.0.features(images)
    }
}

impl Backbone for SmolVlmTower {
    fn default_max_frames(&self) -> usize {
        15
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::centred(&image.lanczos(self.0.side, self.0.side))
    }

    fn encode(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>> {
        self.0.encode(blocks, |tokens, count| ImageEmbeddings::split(&[tokens], count, None))
    }

    /// The stock sentence on the number of frames is left out, since it would differ between prefixes.
    fn block(
        &self,
        tokenizer: &Tokenizer,
        first: bool,
        seconds: &[f64],
        image: ImageEmbeddings,
    ) -> Result<Vec<EncodedSegment>> {
        let (whole, edge) = (seconds[0] as u64, tokenizer.special("<fake_token_around_image>")?);
        let speaker = if first { "User: " } else { "" };
        let mut before = if first { vec![tokenizer.special("<|im_start|>")?] } else { vec![] };
        before.extend(tokenizer.encode(&format!(
            "{speaker}\nFrame from {:02}:{:02}:",
            whole / 60,
            whole % 60
        ))?);
        before.extend([edge, tokenizer.special("<global-img>")?]);
        Ok(vec![PromptSegment::Text(before), PromptSegment::Image(image), PromptSegment::Text(vec![edge])])
    }

    fn ending(&self, tokenizer: &Tokenizer, statement: &str) -> Result<Vec<u32>> {
        tokenizer.encode(&format!("\n\n{statement}"))
    }

    fn user_turn(
        &self,
        tokenizer: &Tokenizer,
        prompt: Vec<PromptSegment<ImageEmbeddings>>,
    ) -> Result<Vec<EncodedSegment>> {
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
            Ok(Box::new(SmolVlmTower::new(&weights.in_role(Role::SmolVlmScoringTower), &config, side)?))
        }),
    })
}
