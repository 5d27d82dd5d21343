//! What will be trained, from which weights, and where.

use anyhow::{Context, Result, ensure};
use awr_core::{Compute, Role};
use awr_data::Camera;
use awr_policy::{PolicySettings, Start, TrainSettings};

use crate::{
    encoder::{FrozenEncoder, Tokenizer, local_folder},
    run::Run,
};

pub struct Plan {
    pub policy: PolicySettings,
    pub settings: TrainSettings,
    pub start: Start,
    pub compute: Compute,
}

impl Plan {
    /// Fetches the starting weights.
    pub fn new(run: &Run) -> Result<Self> {
        let (config, reporter) = (&run.config, &*run.reporter);
        let mut policy = config.policy()?;
        ensure!(
            !config.train.image_transforms || policy.uses_images(),
            "image_transforms is true, but this policy sees no images; drop it, or set use_images"
        );
        // A config file says for itself where to start, since a base fixes the architecture.
        let info = policy.info();
        let base = info.base.filter(|_| info.needs_base || !config.is_given);
        let (whole, other) =
            (["config.json", "model.safetensors"], if info.needs_base { "" } else { ", or `--init none`" });
        let fetch = |name| {
            local_folder(name, &whole, reporter)
                .with_context(|| format!("cannot start from {name}; name another policy with --init{other}"))
        };
        let init = config.train.init.as_deref().or(base).filter(|name| !name.eq_ignore_ascii_case("none"));
        let init = init.map(fetch).transpose()?;
        if let Some(folder) = &init {
            policy = policy.with_architecture_of(folder)?;
        }
        let vlm = policy
            .vlm()
            .map(|name| local_folder(name, &whole[..if init.is_some() { 1 } else { 2 }], reporter));
        Ok(Self {
            settings: TrainSettings {
                steps: config.train.steps,
                batch_size: config.train.batch_size,
                micro_batch_size: config.train.micro_batch_size,
                seed: config.train.seed.unwrap_or(0),
            },
            start: Start { vlm: vlm.transpose()?, init },
            compute: Compute::new(config.device(), config.precision, Role::Training),
            policy,
        })
    }

    pub fn encoder(&self, run: &Run) -> Result<Option<FrozenEncoder>> {
        // A tokenizer that cannot be had should stop the run now, not after annotation.
        Tokenizer::of(&self.policy, &*run.reporter)?;
        let spec = self.policy.image_encoder(self.start.init.as_deref())?;
        spec.map(|spec| FrozenEncoder::load(spec, self.compute, &*run.reporter)).transpose()
    }
}

/// The cameras that the policy sees, in its order.
pub fn cameras(run: &Run) -> Result<Vec<&Camera>> {
    if !run.config.policy()?.uses_images() {
        return Ok(vec![]);
    }
    let cameras: Vec<_> = match &run.config.train.cameras {
        Some(keys) => keys.iter().map(|key| run.dataset.camera(key)).collect::<Result<_>>()?,
        None => run.dataset.cameras().iter().filter(|camera| !camera.is_depth).collect(),
    };
    ensure!(
        !cameras.is_empty(),
        "this policy needs a camera; to train on joints alone, use --policy compact"
    );
    Ok(cameras)
}
