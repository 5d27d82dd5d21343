//! The training set as the network sees it.

use std::{ops::Range, sync::OnceLock};

use anyhow::Result;
use awr_core::Array2;

use super::sampler::Batch;
use crate::{
    data::{Frame, TrainingSet},
    flow::Targets,
    network::Observations,
    normalizer::{Normalizer, Statistics},
    ops::Backend,
    settings::PolicySettings,
};

pub struct Examples {
    pub data: TrainingSet,
    /// Those that are trained on.
    pub frames: Vec<Frame>,
    pub chunk_size: usize,
    /// Of an action, as the network has it.
    pub padded_width: usize,
    /// Without statistics of image features.
    pub joints: Normalizer,
    /// With them, if the policy has any. They are taken at first use, by when the features are cached.
    whole: OnceLock<Normalizer>,
}

/// Where image features come from.
#[derive(Clone, Copy)]
pub enum Images {
    Real,
    /// Zeros, for timing a step before there are any.
    Blank,
}

impl Examples {
    pub fn new(policy: &PolicySettings, data: TrainingSet, frames: Vec<Frame>, padded_width: usize) -> Self {
        let chunk_size = policy.chunk_size();
        let (joints, whole) = if policy.info().in_lerobot {
            let joints = Normalizer::per_joint(&data, &frames);
            (joints.clone(), joints.into())
        } else {
            (Normalizer::per_step(&data, &frames, chunk_size), OnceLock::new())
        };
        Self { data, frames, chunk_size, padded_width, joints, whole }
    }

    pub fn normalizer(&self) -> Result<&Normalizer> {
        if let Some(whole) = self.whole.get() {
            return Ok(whole);
        }
        let features = self.data.images.as_ref().map(|images| Statistics::of_features(images, &self.frames));
        let features = features.transpose()?.unwrap_or_default();
        Ok(self.whole.get_or_init(|| Normalizer { features, ..self.joints.clone() }))
    }

    pub fn observations(&self, rows: &[usize], seeds: &[u64], images: Images) -> Result<Observations> {
        let data = &self.data;
        let features = match (&data.images, images) {
            (None, _) => Array2::default(),
            (Some(features), Images::Real) => features.select(rows, seeds)?,
            (Some(features), Images::Blank) => {
                Array2 { width: features.per_frame(), values: vec![0.; rows.len() * features.per_frame()] }
            }
        };
        let normalizer = if let Images::Real = images { self.normalizer()? } else { &self.joints };
        Ok(normalizer.observations(Observations {
            state: data.state.select(rows),
            environment: data.environment_state.as_ref().map(|table| table.select(rows)).unwrap_or_default(),
            features,
            tasks: rows.iter().map(|&row| data.tasks[data.task_of_frame[row]].clone()).collect(),
        }))
    }

    pub fn is_augmented(&self) -> bool {
        self.data.images.as_ref().is_some_and(|images| images.augmented)
    }

    /// The values of one padded chunk.
    pub fn chunk_len(&self) -> usize {
        self.chunk_size * self.padded_width
    }

    /// For some of a batch's samples.
    pub fn targets(&self, backend: &Backend, batch: &Batch, samples: Range<usize>) -> Targets {
        let (joints, len) = (self.data.action.width, self.chunk_len());
        let valid_values = |frame: &Frame| frame.valid_steps(self.chunk_size) * joints;
        let (mut actions, mut valid) = (Vec::new(), Vec::new());
        for frame in &batch.frames[samples.clone()] {
            actions.extend(self.joints.chunk(&self.data, *frame, self.chunk_size));
            valid.resize(valid.len() + valid_values(frame), 1.);
            valid.resize(actions.len(), 0.);
        }
        let padded =
            |values| backend.tensor(Array2 { width: joints, values }.padded(self.padded_width).values, len);
        Targets {
            actions: padded(actions),
            valid: padded(valid),
            noise: backend.tensor(batch.noise[samples.start * len..samples.end * len].to_vec(), len),
            times: batch.times[samples].to_vec(),
            count: batch.frames.iter().map(valid_values).sum(),
        }
    }
}
