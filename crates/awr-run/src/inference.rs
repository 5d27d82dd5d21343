//! From one raw observation to one chunk of actions.

use anyhow::{Result, ensure};
use awr_core::{Array2, Compute, PrecisionPolicy};
use awr_data::Image;
use awr_policy::{Camera, Observation, Policy, PolicyConfig};

use crate::{
    config::Config,
    encoder::{FrozenEncoder, Tokenizer, local_folder},
    reporter::Reporter,
};

/// As a robot gives it. What a policy does not read is empty.
#[derive(Default)]
pub struct RawObservation<'a> {
    pub state: Vec<f32>,
    pub environment_state: Vec<f32>,
    /// In the order of the policy's cameras.
    pub images: Vec<Image>,
    pub task: &'a str,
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
    frozen: Option<FrozenEncoder>,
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
        let spec = settings.image_encoder(Some(&folder))?;
        Ok(Self {
            tokenizer: Tokenizer::of(&settings, reporter)?,
            frozen: spec.map(|spec| FrozenEncoder::load(spec, compute, reporter)).transpose()?,
            policy: Policy::load(&folder, vlm.as_deref(), compute)?,
            precision: compute.precision,
        })
    }

    pub fn config(&self) -> &PolicyConfig {
        self.policy.config()
    }

    pub fn reads_task(&self) -> bool {
        self.tokenizer.is_used()
    }

    /// A row per step of the chunk, in the robot's units.
    pub fn act(&self, raw: &RawObservation, noise: Noise) -> Result<Array2> {
        let (features, task) = (&self.features(&raw.images)?, &self.tokenizer.tokens(raw.task)?.0);
        let observation =
            Observation { state: &raw.state, environment_state: &raw.environment_state, features, task };
        match noise {
            Noise::Seed(seed) => self.policy.act(&observation, seed),
            Noise::Given(noise) => self.policy.act_from(&observation, &noise),
        }
    }

    fn features(&self, images: &[Image]) -> Result<Vec<f32>> {
        let Some(FrozenEncoder { encoder, .. }) = &self.frozen else { return Ok(vec![]) };
        let prepare = |(Camera { name, height, width }, image): (&Camera, &Image)| {
            // A frame of another shape shows the scene as the policy has never seen it.
            let stretch = (image.width * height) as f64 / (image.height * width) as f64;
            ensure!(
                (stretch - 1.).abs() < 0.01,
                "{name} is {} x {}, but the policy learned from {width} x {height}; send whole frames of that shape",
                image.width,
                image.height
            );
            Ok(encoder.prepare(image))
        };
        rayon::scope(|_| {
            encoder
                .features(&self.config().cameras.iter().zip(images).map(prepare).collect::<Result<Vec<_>>>()?)
        })
    }
}
