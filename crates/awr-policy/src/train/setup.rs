//! Checks the settings and the data, and builds the trainer.

use anyhow::{Context, Result, ensure};
use awr_core::{Compute, Role};

use super::{
    examples::Examples,
    learner::Learner,
    record::checksum,
    sampler::BatchSampler,
    settings::{RunSettings, Start, TrainSettings},
    trainer::Trainer,
};
use crate::{
    config::PolicyConfig,
    data::{TrainingSet, Weighting},
    normalizer,
    ops::{Backend, to_vec},
    parameters::{Builder, Layout, Source},
    settings::PolicySettings,
};

impl Trainer {
    /// This reads no image features, so their cache can be filled afterwards.
    pub fn new(
        policy: &PolicySettings,
        train: &TrainSettings,
        start: &Start,
        mut data: TrainingSet,
        weightings: Vec<Weighting>,
        compute: Compute,
    ) -> Result<Self> {
        let policy =
            &start.init.as_ref().map_or(Ok(policy.clone()), |init| policy.with_architecture_of(init))?;
        let backends = Backend::all(compute, Role::Training)?;
        data.environment_state.take_if(|_| !policy.uses_environment_state());
        data.images.take_if(|_| !policy.uses_images());
        let frames = data.frames()?;
        Weighting::check(&weightings, &data, &frames)?;
        ensure!(data.images.is_some() || !policy.uses_images(), "{} needs a camera", policy.name());
        let config = PolicyConfig {
            settings: policy.clone(),
            cameras: data.images.as_ref().map(|images| images.cameras.clone()).unwrap_or_default(),
            state_width: data.state.width,
            environment_width: data.environment_state.as_ref().map(|table| table.width),
            action_width: data.action.width,
            recording: data.recording.clone(),
        };

        let features = data.images.as_ref().map_or(0, |images| images.per_frame());
        let (mut networks, mut learners, mut layout) = (Vec::new(), Vec::new(), Layout::default());
        for backend in &backends {
            let mut builder = Builder::new(backend, source(policy, start)?, Some(train.seed));
            networks.push(policy.architecture.build(
                &mut builder,
                config.widths(features),
                start.vlm.as_deref(),
            )?);
            let parameters;
            (layout, parameters) = builder.finish()?;
            let learner = |weighting: &Weighting| Learner::new(weighting.clone(), parameters.clone());
            learners.push(Vec::from_iter(weightings.iter().map(learner)));
        }
        let sizes = networks[0].sizes();
        ensure!(features == sizes.features, "a frame has {features} image features, not {}", sizes.features);
        let settings = RunSettings::new(policy, frames.len(), train, sizes, &backends, weightings.len())?;

        let mut notes = normalizer::notes(&data, &frames);
        if policy.tokenizer().is_none() && !policy.numbers_tasks() && data.tasks.len() > 1 {
            let (name, tasks) = (policy.name(), data.tasks.len());
            notes.push(format!("{name} does not read the task, and the data has {tasks} tasks"));
        }
        let examples = Examples::new(policy, data, frames.clone(), sizes.action_width);
        Ok(Self {
            sampler: BatchSampler::new(
                frames,
                examples.chunk_len(),
                policy.architecture.noise_draws(),
                train.seed,
            ),
            optimizer: policy.optimizer.for_run_of(settings.steps),
            start: start.clone(),
            start_checksum: checksum(learners[0][0].parameters().iter().map(to_vec)),
            frozen_checksum: checksum(layout.frozen_rows()?),
            loaded: None,
            backends,
            networks,
            learners,
            config,
            layout,
            examples,
            settings,
            notes,
        })
    }
}

fn source(policy: &PolicySettings, start: &Start) -> Result<Option<Source>> {
    if let Some(init) = &start.init {
        return Source::policy(init, policy.info().aliases).map(Some);
    }
    let (name, base) = (policy.name(), policy.info().base.unwrap_or_default());
    ensure!(!policy.info().needs_base, "{name} needs a checkpoint to start from, such as {base}");
    let Some((model, prefix)) = policy.architecture.vlm() else { return Ok(None) };
    Source::backbone(start.vlm.as_ref().with_context(|| format!("{name} needs {model}"))?, prefix).map(Some)
}
