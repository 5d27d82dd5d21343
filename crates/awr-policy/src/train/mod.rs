//! Trains a policy for every weighting from one start, on the same batches, noise and flow times.

mod checkpoint;
mod estimate;
mod evaluate;
mod examples;
mod export;
#[cfg(test)]
mod fixtures;
mod learner;
mod sampler;
mod settings;
mod setup;
#[cfg(test)]
mod tests;
mod trainer;

pub use self::{
    estimate::Estimate,
    evaluate::HeldOut,
    sampler::Batch,
    settings::{Start, TrainSettings},
    trainer::{Step, Trainer, WeightingStep},
};
