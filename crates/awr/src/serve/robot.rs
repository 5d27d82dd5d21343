//! From one raw observation to one chunk of actions.

use anyhow::{Result, ensure};
use awr_kernels::Precision;
use awr_policy::{Camera, Description, Observation, Policy, PolicySettings, Table};
use awr_vlm::{Arithmetic, Role};
use serde_json::json;

use super::message::Fields;
use crate::{
    config::Config,
    machine::Device,
    vision::{Language, Vision, local_folder},
};

const STATE: &str = "observation.state";
const ENVIRONMENT: &str = "observation.environment_state";
const PROMPT: &str = "prompt";
/// Optional: where the sampler starts, as [chunk, padded action width].
const NOISE: &str = "noise";

pub struct Robot {
    policy: Policy,
    vision: Option<Vision>,
    language: Language,
    precision: Arithmetic,
}

impl Robot {
    pub fn load(name: &str, config: &Config) -> Result<Self> {
        let device = config.device.unwrap_or_default();
        let folder = local_folder(name, &["config.json", "model.safetensors"])?;
        awr_policy::fetch_statistics(&folder, |file| local_folder(name, &[file]).map(drop))?;
        let settings = Description::read(&folder)?.settings;
        let language = Language::of(&settings)?;
        let vlm = settings.vlm().map(|name| local_folder(name, &["config.json"])).transpose()?;
        let precision = config.precision.unwrap_or(match (device, &settings) {
            (Device::Cpu, PolicySettings::SmolVla(_)) | (_, PolicySettings::Pi0(_)) => {
                device.default_precision()
            }
            // These are quick enough as they are, and bf16 can move an action by several percent.
            _ => Precision::F32.into(),
        });
        let acting = match settings {
            PolicySettings::SmolVla(_) => device.precision(precision, Role::SmolVlaActing).into(),
            _ => precision,
        };
        Ok(Self {
            vision: Vision::for_policy(&settings, Some(&folder), device, acting)?,
            policy: Policy::load(&folder, vlm.as_deref(), device.policy_compute(acting, Role::Other))?,
            language,
            precision,
        })
    }

    /// The keys of an observation, with their shapes.
    fn inputs(&self) -> Vec<(&str, Vec<usize>)> {
        let Description { cameras, state_width, environment_width, .. } = self.policy.description();
        let mut inputs: Vec<_> = cameras.iter().map(|c| (&c.name[..], vec![c.height, c.width, 3])).collect();
        inputs.extend((*state_width > 0).then(|| (STATE, vec![*state_width])));
        inputs.extend(environment_width.map(|width| (ENVIRONMENT, vec![width])));
        inputs.extend(self.language.is_used().then(|| (PROMPT, vec![])));
        inputs
    }

    pub fn metadata(&self) -> serde_json::Value {
        let Description { settings, action_width, .. } = self.policy.description();
        let inputs: serde_json::Map<_, _> =
            self.inputs().into_iter().map(|(key, shape)| (key.into(), json!(shape))).collect();
        json!({
            "policy": settings.name(),
            "precision": self.precision,
            "inputs": inputs,
            "actions": [settings.chunk_size(), action_width],
            "n_action_steps": settings.n_action_steps(),
        })
    }

    pub fn act(&self, message: &[u8], seed: u64) -> Result<Table> {
        let keys: Vec<_> = self.inputs().into_iter().map(|(key, _)| key).collect();
        let fields = Fields::parse(message, &keys, &[NOISE])?;
        let numbers = |key| if keys.contains(&key) { fields.numbers(key) } else { Ok(vec![]) };
        let (state, environment_state) = (&numbers(STATE)?, &numbers(ENVIRONMENT)?);
        let task = &self.language.tokens(if self.language.is_used() { fields.text(PROMPT)? } else { "" })?.0;
        let features = || {
            let Some(Vision { encoder, .. }) = &self.vision else { return Ok(vec![]) };
            let prepare = |Camera { name, height, width }: &Camera| {
                let image = fields.image(name)?;
                // A frame of another shape shows the scene as the policy has never seen it.
                let stretch = (image.width * height) as f64 / (image.height * width) as f64;
                ensure!(
                    (stretch - 1.).abs() < 0.01,
                    "{name} is {} x {}, but the policy learned from {width} x {height}; send whole frames of that shape",
                    image.width,
                    image.height
                );
                Ok(encoder.prepare(&image))
            };
            encoder
                .features(&self.policy.description().cameras.iter().map(prepare).collect::<Result<Vec<_>>>()?)
        };
        let features = &if self.vision.is_some() { rayon::scope(|_| features())? } else { vec![] };
        let observation = Observation { state, environment_state, features, task };
        match fields.has(NOISE) {
            true => self.policy.act_from(&observation, &fields.numbers(NOISE)?),
            false => self.policy.act(&observation, seed),
        }
    }
}
