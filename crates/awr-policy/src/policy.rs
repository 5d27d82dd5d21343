//! A trained policy, from an observation to a chunk of actions in the robot's units.

use std::path::Path;

use anyhow::{Result, ensure};
use awr_core::{Array2, Compute};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use crate::{
    config::PolicyConfig,
    flow, folder,
    limits::Limits,
    network::{Network, Observations},
    normalizer::Normalizer,
    ops::{Backend, to_vec},
    parameters::{Builder, ForwardContext, Source},
};

/// What a policy does not use is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation<'a> {
    pub state: &'a [f32],
    pub environment_state: &'a [f32],
    /// [cameras, tokens, width].
    pub features: &'a [f32],
    pub task: &'a [u32],
}

pub struct Policy {
    config: PolicyConfig,
    normalizer: Normalizer,
    network: Box<dyn Network>,
    ctx: ForwardContext,
}

impl Policy {
    /// `vlm` is the folder of [`PolicySettings::vlm`](crate::PolicySettings::vlm); only its `config.json` is
    /// read. A missing, spare or misshapen tensor is an error.
    pub fn load(folder: &Path, vlm: Option<&Path>, compute: Compute) -> Result<Self> {
        let mut config = PolicyConfig::read(folder)?;
        let normalizer = folder::read_normalizer(folder, &mut config)?;
        let (architecture, info) = (&config.settings.architecture, config.settings.info());
        let backend = Backend::all(compute, info.acting)?.remove(0);
        let mut builder = Builder::new(&backend, Some(Source::policy(folder, info.aliases)?), None);
        let network = architecture.build(&mut builder, config.widths(normalizer.features.mean.len()), vlm)?;
        let is_whole = normalizer.appearance.fits(config.cameras.len(), network.sizes().features);
        ensure!(is_whole, "the statistics in {} do not fit its cameras; export it again", folder.display());
        let ctx = ForwardContext { backend, parameters: builder.finish()?.1.into() };
        Ok(Self { config, normalizer, network, ctx })
    }

    pub fn config(&self) -> &PolicyConfig {
        &self.config
    }

    /// What was recorded. Acting does not apply these.
    pub fn limits(&self) -> Limits {
        self.normalizer.limits(self.config.action_width)
    }

    /// The places of two cameras that each see what the other did in training.
    pub fn swapped_cameras(&self, features: &[f32]) -> Option<[usize; 2]> {
        self.normalizer.appearance.swapped(features)
    }

    /// A row per step of the chunk.
    pub fn act(&self, observation: &Observation, seed: u64) -> Result<Array2> {
        let temperature = self.config.settings.architecture.temperature();
        self.act_from(
            observation,
            &flow::draw_noise(&mut ChaCha8Rng::seed_from_u64(seed), self.noise_len(), temperature),
        )
    }

    fn noise_len(&self) -> usize {
        self.config.settings.chunking().knots() * self.network.sizes().action_width
    }

    /// [`Policy::act`] from given noise, [predicted steps, padded action width].
    pub fn act_from(&self, observation: &Observation, noise: &[f32]) -> Result<Array2> {
        let (config, sizes, backend) = (&self.config, self.network.sizes(), &self.ctx.backend);
        let row = |name: &str, values: &[f32], width: usize| {
            let (count, is_finite) = (values.len(), values.iter().all(|value| value.is_finite()));
            ensure!(count == width, "the {name} has {count} values, but the policy takes {width}");
            ensure!(is_finite, "the {name} has a value that is not finite");
            Ok(Array2 { width, values: values.to_vec() })
        };
        let environment_width = config.environment_width.unwrap_or(0);
        let observations = self.normalizer.observations(Observations {
            state: row("state", observation.state, config.state_width)?,
            environment: row("environment state", observation.environment_state, environment_width)?,
            features: row("image encoding", observation.features, sizes.features)?,
            tasks: vec![observation.task.to_vec()],
            ..Observations::default()
        });
        let (inputs, noise) = (self.network.lay_out(observations)?, row("noise", noise, self.noise_len())?);
        let chunk = backend.run(|| {
            let velocity = self.network.observe(backend, inputs)(self.ctx.clone());
            to_vec(&flow::sample(&velocity, backend.array(noise), config.settings.sampler_steps()))
        });
        let actions =
            self.normalizer.actions(&chunk, sizes.action_width, config.action_width, observation.state);
        ensure!(
            actions.values.iter().all(|it| it.is_finite()),
            "the policy gave an action that is not finite"
        );
        Ok(config.settings.chunking().interpolate(actions))
    }
}
