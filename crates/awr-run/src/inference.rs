//! From one raw observation to one chunk of actions.

mod controller;
mod frame;

use anyhow::{Result, bail, ensure};
use awr_core::{Array2, Compute, PrecisionPolicy};
use awr_data::Image;
use awr_policy::{EncoderSpec, Limits, Observation, Policy, PolicyConfig};

pub use self::controller::Controller;
use crate::{
    config::Config,
    encoder::{FrozenEncoder, Tokenizer, local_folder},
    reporter::Reporter,
};

/// As a robot gives it. What a policy does not read is empty.
#[derive(Default)]
pub struct RawObservation {
    pub state: Vec<f32>,
    pub environment_state: Vec<f32>,
    /// In the order of the policy's cameras.
    pub images: Vec<Image>,
    pub task: String,
}

/// Where the sampler starts.
pub enum Noise {
    Seed(u64),
    /// [chunk, padded action width].
    Given(Vec<f32>),
}

/// A policy with its image encoder and its tokenizer.
pub struct Inference {
    policy: Policy,
    limits: Limits,
    /// With the side of its images.
    frozen: Option<(usize, FrozenEncoder)>,
    tokenizer: Tokenizer,
    pub precision: PrecisionPolicy,
}

impl Inference {
    /// `name` is a policy's folder or Hub id.
    pub fn load(name: &str, config: &Config, reporter: &dyn Reporter) -> Result<Self> {
        let folder = local_folder(name, &["config.json", "model.safetensors"], reporter)?;
        awr_policy::fetch_statistics(&folder, |file| local_folder(name, &[file], reporter).map(drop))?;
        let settings = PolicyConfig::read(&folder)?.settings;
        let vlm = settings.vlm().map(|name| local_folder(name, &["config.json"], reporter)).transpose()?;
        let compute = Compute::new(config.device(), config.precision, settings.info().acting);
        awr_vlm::check_device(compute.device)?;
        let policy = Policy::load(&folder, vlm.as_deref(), compute)?;
        let load =
            |spec: EncoderSpec| anyhow::Ok((spec.size(), FrozenEncoder::load(spec, compute, reporter)?));
        Ok(Self {
            tokenizer: Tokenizer::of(&settings, &policy.config().recording.tasks, reporter)?,
            frozen: settings.image_encoder(Some(&folder))?.map(load).transpose()?,
            limits: policy.limits(),
            policy,
            precision: compute.precision,
        })
    }

    pub fn config(&self) -> &PolicyConfig {
        self.policy.config()
    }

    pub fn reads_task(&self) -> bool {
        self.tokenizer.is_used()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// A row per step of the chunk, in the robot's units and near the demonstrated range. An observation
    /// that is unlike anything recorded is refused.
    pub fn act(&self, raw: &RawObservation, noise: Noise) -> Result<Array2> {
        self.act_in_attempt(raw, noise, false)
    }

    /// At an attempt's start, a policy that knows what its cameras saw also refuses swapped ones.
    pub fn act_in_attempt(&self, raw: &RawObservation, noise: Noise, is_start: bool) -> Result<Array2> {
        self.limits.check(&raw.state, &raw.environment_state)?;
        ensure!(!self.reads_task() || !raw.task.trim().is_empty(), "the prompt is empty; send the task");
        let (features, task) = (&self.features(&raw.images)?, &self.tokenizer.tokens(&raw.task)?.0);
        if is_start && let Some(pair) = self.policy.swapped_cameras(features) {
            let [first, second] = pair.map(|camera| &self.config().cameras[camera].name);
            bail!(
                "{first} and {second} look swapped: each shows what the other did in the recording; exchange their indices or paths"
            );
        }
        let observation =
            Observation { state: &raw.state, environment_state: &raw.environment_state, features, task };
        let mut actions = match noise {
            Noise::Seed(seed) => self.policy.act(&observation, seed),
            Noise::Given(noise) => self.policy.act_from(&observation, &noise),
        }?;
        self.limits.clamp(&mut actions);
        Ok(actions)
    }

    fn features(&self, images: &[Image]) -> Result<Vec<f32>> {
        let Some((side, FrozenEncoder { encoder, .. })) = &self.frozen else { return Ok(vec![]) };
        let cameras = &self.config().cameras;
        ensure!(
            images.len() == cameras.len(),
            "the policy takes {} images, not {}",
            cameras.len(),
            images.len()
        );
        let prepare = |(image, camera)| Ok(encoder.prepare(&*frame::accept(image, camera, *side)?));
        rayon::scope(|_| {
            encoder.features(&images.iter().zip(cameras).map(prepare).collect::<Result<Vec<_>>>()?)
        })
    }
}
