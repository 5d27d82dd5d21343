//! What will be trained, from which weights, and where.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use awr_core::{Compute, Role};
use awr_data::Camera;
use awr_policy::{PolicySettings, Start, TrainSettings, Trainer};

use super::{data, images::Images};
use crate::{
    datasets::RunEpisode,
    encoder::{FrozenEncoder, Tokenizer, local_folder},
    memory,
    run::Run,
    tables::Weights,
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
        let mut policy = run.policy()?.clone();
        ensure!(
            config.train.image_transforms != Some(true) || policy.uses_images(),
            "image_transforms is true, but this policy sees no images; drop it, or set use_images"
        );
        let info = policy.info();
        if !policy.uses_images() {
            let reads = match run.datasets.have_environment_state() && policy.uses_environment_state() {
                true => "the joints and observation.environment_state",
                false => "only the joints, so it cannot know where things lie",
            };
            let name = info.name;
            reporter.note(&format!("`{name}` sees no camera: it reads {reads}. Set use_images = true under [{name}] to change that"));
        }
        let base = info.base.filter(|_| info.needs_base || policy.has_default_architecture());
        if let (None, None, Some(unfit)) = (&config.train.init, base, info.base) {
            reporter.note(&format!(
                "[{}] changes the architecture, so training does not start from {unfit}",
                info.name
            ));
        }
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
                gpu_bytes: memory::on_gpu(config.device())?,
                seed: config.train.seed.unwrap_or(0),
            },
            start: Start { vlm: vlm.transpose()?, init },
            compute: Compute::new(config.device(), config.precision, Role::Training),
            policy,
        })
    }

    /// `None` if the policy sees no camera.
    pub fn images(
        &self,
        run: &Run,
        cameras: &[Camera],
        episodes: &[RunEpisode],
    ) -> Result<Option<Arc<Images>>> {
        // A tokenizer that cannot be had should stop the run now, not after annotation.
        Tokenizer::of(&self.policy, &[], &*run.reporter)?;
        let load = |spec| {
            Images::new(run, FrozenEncoder::load(spec, self.compute, &*run.reporter)?, cameras, episodes)
        };
        self.policy.image_encoder(self.start.init.as_deref())?.map(load).transpose()
    }

    pub fn trainer(&self, run: &Run, weights: &Weights, images: Option<&Arc<Images>>) -> Result<Trainer> {
        let set = data::training_set(run, &self.policy, weights, images.map(Images::features))?;
        Trainer::new(&self.policy, &self.settings, &self.start, set, weights.columns.clone(), self.compute)
    }
}
