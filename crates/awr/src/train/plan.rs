//! What will be trained, from which weights, and where.

use anyhow::{Context, Result, ensure};
use awr_data::Camera;
use awr_policy::{PolicySettings, Start, TrainSettings};
use awr_vlm::Arithmetic;

use crate::{
    config::Config,
    folder::Run,
    machine::Device,
    vision::{Language, Vision, local_folder},
};

/// A config file says for itself where to start, since this base fixes the architecture.
const SMOLVLA_BASE: &str = "lerobot/smolvla_base";
/// pi0 has no other way to start.
const PI0_BASE: &str = "lerobot/pi0_base";

pub struct Plan {
    pub policy: PolicySettings,
    pub settings: TrainSettings,
    pub start: Start,
    pub device: Device,
    pub precision: Arithmetic,
    pub image_transforms: bool,
}

impl Plan {
    /// Fetches the starting weights.
    pub fn new(config: &Config) -> Result<Self> {
        let (mut policy, device) = (config.policy(), config.device.unwrap_or_default());
        policy.check()?;
        let image_transforms = config.train.image_transforms;
        ensure!(
            !image_transforms || policy.vision().is_some(),
            "image_transforms is true, but this policy sees no images; drop it, or set use_images"
        );
        let (base, other) = match policy {
            PolicySettings::SmolVla(_) => ((!config.is_given).then_some(SMOLVLA_BASE), ", or `--init none`"),
            PolicySettings::Pi0(_) => (Some(PI0_BASE), ""),
            PolicySettings::Compact(_) => (None, ", or `--init none`"),
        };
        let whole = ["config.json", "model.safetensors"];
        let fetch = |name| {
            local_folder(name, &whole)
                .with_context(|| format!("cannot start from {name}; name another policy with --init{other}"))
        };
        let init = config.train.init.as_deref().or(base).filter(|name| !name.eq_ignore_ascii_case("none"));
        let init = init.map(fetch).transpose()?;
        if let Some(folder) = &init {
            policy = policy.with_architecture_of(folder)?;
        }
        let vlm = policy.vlm().map(|name| local_folder(name, &whole[..if init.is_some() { 1 } else { 2 }]));
        Ok(Self {
            settings: TrainSettings {
                steps: config.train.steps,
                batch_size: config.train.batch_size,
                micro_batch_size: config.train.micro_batch_size,
                seed: config.train.seed.unwrap_or(0),
                ..TrainSettings::default()
            },
            start: Start { vlm: vlm.transpose()?, init },
            precision: config.precision.unwrap_or(device.default_precision()),
            policy,
            device,
            image_transforms,
        })
    }

    pub fn vision(&self) -> Result<Option<Vision>> {
        // A tokenizer that cannot be had should stop the run now, not after annotation.
        Language::of(&self.policy)?;
        Vision::for_policy(&self.policy, self.start.init.as_deref(), self.device, self.precision)
    }
}

/// The cameras that the policy sees, in its order.
pub fn cameras<'a>(run: &'a Run, config: &Config) -> Result<Vec<&'a Camera>> {
    if config.policy().vision().is_none() {
        return Ok(vec![]);
    }
    let cameras: Vec<_> = match &config.train.cameras {
        Some(keys) => keys.iter().map(|key| run.dataset.camera(key)).collect::<Result<_>>()?,
        None => run.dataset.cameras().iter().filter(|camera| !camera.is_depth).collect(),
    };
    ensure!(
        !cameras.is_empty(),
        "this policy needs a camera; to train on joints alone, use --policy compact"
    );
    Ok(cameras)
}
