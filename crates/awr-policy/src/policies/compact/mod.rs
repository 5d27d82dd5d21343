//! A small policy that trains on a CPU: from cameras, through a frozen encoder, or from the objects' positions.

mod network;

use std::path::Path;

use anyhow::{Result, ensure};
use awr_core::Role;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::network::Compact;
use crate::{
    architecture::{Architecture, DataSummary, EncoderSpec, Fields, PolicyInfo, Widths, fields_of},
    network::Network,
    optimizer::Optimizer,
    parameters::Builder,
};

/// Of the ResNet's features: how many a token has, and the pixels from one token to the next.
const CHANNELS: usize = 128;
const CELL: usize = 8;
/// Actions are predicted, and images trained on, about this many times a second.
const RATE: f64 = 10.;

pub const INFO: PolicyInfo = PolicyInfo {
    name: "compact",
    base: None,
    needs_base: false,
    acting: Role::SmallPolicyActing,
    in_lerobot: false,
    steps: 6000,
    batch_size: 128,
    optimizer: Optimizer {
        optimizer_lr: 2e-3,
        optimizer_betas: [0.9, 0.999],
        optimizer_weight_decay: 1e-2,
        scheduler_warmup_steps: 5000,
        scheduler_decay_steps: 100_000,
        scheduler_decay_lr: 0.,
        ..Optimizer::DEFAULT
    },
    defaults_for,
    shaping: &["width", "blocks", "vision_model", "keypoints", "stride"],
    models: &[],
    counts: &["num_steps", "image_size", "stride", "noise_draws"],
    has_relative_steps: false,
    aliases: &[],
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    chunk_size: usize,
    n_action_steps: usize,
    stride: usize,
    /// Of the sampler.
    num_steps: usize,
    temperature: f64,
    width: usize,
    blocks: usize,
    /// Where the dataset has one.
    use_environment_state: bool,
    /// Where it has several.
    use_task: bool,
    use_images: bool,
    vision_model: String,
    image_size: usize,
    /// For each camera. With none, `vision_model` is a DINOv2, whose features are pooled.
    keypoints: usize,
    noise_draws: usize,
    state_noise: f64,
    camera_shift: f64,
    dropout: f64,
    lighting: f64,
}

/// What a stored policy means by a key that it lacks, so these never change. A new policy has [`defaults_for`].
impl Default for Settings {
    fn default() -> Self {
        Self {
            chunk_size: 8,
            n_action_steps: 4,
            stride: 1,
            num_steps: 10,
            temperature: 1.,
            width: 192,
            blocks: 2,
            use_environment_state: true,
            use_task: false,
            use_images: false,
            vision_model: "facebook/dinov2-small".into(),
            image_size: 126,
            keypoints: 0,
            noise_draws: 1,
            state_noise: 0.,
            camera_shift: 0.,
            dropout: 0.,
            lighting: 0.,
        }
    }
}

fn defaults_for(data: DataSummary, given: &Fields) -> Fields {
    let flag = |name: &str| given.get(name).and_then(Value::as_bool);
    let count = |name: &str| given.get(name).and_then(Value::as_u64).map(|count| count as usize);
    let knows_objects = data.has_environment_state && flag("use_environment_state") != Some(false);
    let use_images = flag("use_images").unwrap_or(data.has_cameras && !knows_objects);
    let is_resnet = |model: &str| model.to_lowercase().contains("resnet");
    let has_keypoints = count("keypoints").map_or_else(
        || given.get("vision_model").and_then(Value::as_str).is_none_or(is_resnet),
        |count| count > 0,
    );
    let stride = ((data.fps / RATE).round() as usize).clamp(1, 512);
    let chunk_size = count("chunk_size").unwrap_or((8 * stride).max(count("n_action_steps").unwrap_or(0)));
    let n_action_steps = chunk_size.min(4 * stride);
    let mut settings =
        Settings { chunk_size, n_action_steps, stride, use_images, use_task: true, ..Settings::default() };
    if use_images && has_keypoints {
        settings = Settings {
            temperature: 0.25,
            width: 256,
            blocks: 3,
            vision_model: "timm/resnet18.a1_in1k".into(),
            image_size: 128,
            keypoints: 32,
            noise_draws: 4,
            state_noise: 0.15,
            camera_shift: 0.1,
            dropout: 0.3,
            lighting: 0.3,
            ..settings
        };
    }
    fields_of(&settings)
}

impl Architecture for Settings {
    fn check(&self) -> Result<()> {
        let Self { width, blocks, keypoints, image_size, noise_draws, .. } = *self;
        ensure!((1..=8192).contains(&width), "width is {width}, but must be from 1 to 8192");
        for (name, value, most) in [
            ("blocks", blocks, 64),
            ("keypoints", keypoints, 1024),
            ("image_size", image_size, 1024),
            ("noise_draws", noise_draws, 64),
        ] {
            ensure!(value <= most, "{name} is {value}, but must be at most {most}");
        }
        for (name, value) in [
            ("temperature", self.temperature),
            ("state_noise", self.state_noise),
            ("camera_shift", self.camera_shift),
            ("lighting", self.lighting),
        ] {
            ensure!((0. ..=1.).contains(&value), "{name} is {value}, but must be from 0 to 1");
        }
        ensure!(
            (0. ..1.).contains(&self.dropout),
            "dropout is {}, but must be from 0 to below 1",
            self.dropout
        );
        Ok(())
    }

    fn build(&self, builder: &mut Builder, widths: Widths, _: Option<&Path>) -> Result<Box<dyn Network>> {
        Ok(Box::new(Compact::new(self, builder, widths)?))
    }

    fn image_encoder(&self, _: Option<&Path>) -> Result<EncoderSpec> {
        let (model, size) = (self.vision_model.clone(), self.image_size);
        Ok(match self.keypoints {
            0 => EncoderSpec::Dinov2 { model, size },
            _ => EncoderSpec::ResNet { model, size, lighting: self.lighting as f32 },
        })
    }

    fn uses_images(&self) -> bool {
        self.use_images
    }

    fn uses_environment_state(&self) -> bool {
        self.use_environment_state
    }

    fn numbers_tasks(&self) -> bool {
        self.use_task
    }

    fn stride(&self) -> usize {
        self.stride
    }

    fn feature_map(&self) -> Option<[usize; 2]> {
        (self.use_images && self.keypoints > 0).then(|| [self.image_size.div_ceil(CELL).pow(2), CHANNELS])
    }

    fn noise_draws(&self) -> usize {
        self.noise_draws
    }

    fn temperature(&self) -> f32 {
        self.temperature as f32
    }

    /// About fifty passes over the images.
    fn usual_run(&self, frames: usize) -> Option<[usize; 2]> {
        self.feature_map().map(|_| [(frames * 3 / 4).next_multiple_of(1000).clamp(4000, 20_000), 64])
    }
}
