//! SmolVLM2: a SigLIP tower, squares of patches merged into tokens, and a Llama decoder.

use std::path::Path;

use anyhow::Result;
use awr_data::Image;
use serde::Deserialize;

use super::{
    Plan,
    siglip::{Mount, Siglip, SiglipConfig},
};
use crate::{
    Compute, ImageEncoder, Pixels, Role, Source, Text,
    backbone::{Backbone, Said, Turns, interleaved},
    checkpoint::Weights,
    decoder::{DecoderConfig, Layout},
    pixels::check_side,
    sequence::{Piece, Seen},
};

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
        compute: &Compute,
    ) -> Result<Self> {
        let config: Config = source.config()?;
        config.check_side(side)?;
        let weights = match within {
            Some((file, prefix)) => Weights::open(&[file.into()], compute)?.at(prefix.trim_end_matches('.')),
            None => source.weights(compute)?,
        };
        Self::new(&weights.in_role(Role::SmolVlaFeatures), &config, side)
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

    fn encode(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<Seen>> {
        self.0.encode(blocks, |tokens, count| Seen::split(&[tokens], count, None))
    }

    /// The stock sentence on the number of frames is left out, since it would differ between prefixes.
    fn block(&self, text: &Text, first: bool, seconds: &[f64], seen: Seen) -> Result<Vec<Piece>> {
        let (whole, edge) = (seconds[0] as u64, text.special("<fake_token_around_image>")?);
        let speaker = if first { "User: " } else { "" };
        let mut before = if first { vec![text.special("<|im_start|>")?] } else { vec![] };
        before.extend(text.encode(&format!("{speaker}\nFrame from {:02}:{:02}:", whole / 60, whole % 60))?);
        before.extend([edge, text.special("<global-img>")?]);
        Ok(vec![Piece::Words(before), Piece::Image(seen), Piece::Words(vec![edge])])
    }

    fn ending(&self, text: &Text, statement: &str) -> Result<Vec<u32>> {
        text.encode(&format!("\n\n{statement}"))
    }

    fn user_turn(&self, text: &Text, said: Vec<Said>) -> Result<Vec<Piece>> {
        let edge = "<fake_token_around_image>";
        let speaker = if let Some(Said::Image(_)) = said.first() { "User:" } else { "User: " };
        interleaved(text, speaker, said, [&[edge, "<global-img>"], &[edge]])
    }

    fn turns(&self) -> Turns {
        Turns { end: "<end_of_utterance>", start: None, model: "Assistant:" }
    }
}

pub(crate) fn plan(source: Source, side: Option<usize>) -> Result<Plan> {
    let config: Config = source.config()?;
    let side = config.check_side(side.unwrap_or(config.vision_config.image_size))?;
    Ok(Plan {
        decoder: config.text_config.clone(),
        layout: Layout::Llama("model.text_model"),
        tower_parameters: config.vision_config.encoder().parameters(),
        backbone: Box::new(move |weights, _, _| {
            Ok(Box::new(SmolVlmTower::new(&weights.in_role(Role::SmolVlmScoringTower), &config, side)?))
        }),
    })
}
