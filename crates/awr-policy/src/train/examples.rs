//! The training set as the network sees it.

use std::{ops::Range, sync::OnceLock};

use anyhow::Result;
use awr_core::Array2;

use super::sampler::Batch;
use crate::{
    appearance::Appearance,
    chunk::Chunking,
    data::{Frame, TrainingSet},
    flow::Targets,
    network::Observations,
    normalizer::{Normalizer, Statistics},
    ops::Backend,
    settings::PolicySettings,
};

/// The most image features that statistics are taken from: 2,048 frames of pooled ones, and fewer of maps.
const SAMPLE: [usize; 2] = [2048, 1 << 25];

pub struct Examples {
    pub data: TrainingSet,
    /// Those that are trained on.
    pub frames: Vec<Frame>,
    pub chunking: Chunking,
    /// Whether image features are maps, which the network takes as they are.
    has_maps: bool,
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
        let (chunking, has_maps) = (policy.chunking(), policy.architecture.feature_map().is_some());
        let (joints, whole) = if policy.info().in_lerobot {
            let joints = Normalizer::per_joint(&data, &frames);
            (joints.clone(), joints.into())
        } else {
            (Normalizer::per_step(&data, &frames, chunking), OnceLock::new())
        };
        Self { data, frames, chunking, has_maps, padded_width, joints, whole }
    }

    pub fn normalizer(&self) -> Result<&Normalizer> {
        if let Some(whole) = self.whole.get() {
            return Ok(whole);
        }
        let mut whole = self.joints.clone();
        if let Some(images) = &self.data.images {
            let most = (SAMPLE[1] / images.per_frame()).clamp(1, SAMPLE[0]);
            let rows = self.frames.iter().map(|frame| frame.row).step_by(self.frames.len().div_ceil(most));
            let features = images.select(&Vec::from_iter(rows), &[])?;
            match self.has_maps {
                true => whole.appearance = Appearance::fit(&features, images.cameras.len(), images.width),
                false => whole.features = Statistics::fit(&features, &Vec::from_iter(0..features.rows())),
            }
        }
        Ok(self.whole.get_or_init(|| whole))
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
            seeds: seeds.into(),
            on_arm: data.images.as_ref().map(|images| images.on_arm.clone()).unwrap_or_default(),
        }))
    }

    pub fn is_augmented(&self) -> bool {
        self.data.images.as_ref().is_some_and(|images| images.augmented)
    }

    /// The values of one padded chunk.
    pub fn chunk_len(&self) -> usize {
        self.chunking.knots() * self.padded_width
    }

    /// For some of a batch's samples, once for each noise draw and each weighting of a stack.
    pub fn targets(&self, backend: &Backend, batch: &Batch, samples: Range<usize>) -> Targets {
        let (joints, len) = (self.data.action.width, self.chunk_len());
        let valid_values = |frame: &Frame| frame.valid_steps(self.chunking) * joints;
        let (mut actions, mut valid) = (Vec::new(), Vec::new());
        for frame in &batch.frames[samples.clone()] {
            actions.extend(self.joints.chunk(&self.data, *frame, self.chunking));
            valid.resize(valid.len() + valid_values(frame), 1.);
            valid.resize(actions.len(), 0.);
        }
        let (size, draws) = (batch.frames.len(), batch.times.len() / batch.frames.len());
        let padded = |values| {
            backend.tensor(
                Array2 { width: joints, values }
                    .padded(self.padded_width)
                    .values
                    .repeat(draws * backend.stack),
                len,
            )
        };
        let drawn = |all: &[f32], width: usize| {
            Vec::from_iter(
                all.chunks(size * width)
                    .flat_map(|draw| &draw[samples.start * width..samples.end * width])
                    .copied(),
            )
            .repeat(backend.stack)
        };
        Targets {
            actions: padded(actions),
            valid: padded(valid),
            noise: backend.tensor(drawn(&batch.noise, len), len),
            times: drawn(&batch.times, 1),
            count: draws * batch.frames.iter().map(valid_values).sum::<usize>(),
        }
    }
}
