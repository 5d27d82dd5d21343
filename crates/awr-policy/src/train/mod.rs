//! Trains a policy for every weighting from one start, on the same batches, noise and flow times.

mod checkpoint;
mod estimate;
mod evaluate;
mod examples;
mod export;
mod learner;
mod record;
mod sampler;
mod settings;
mod setup;
#[cfg(test)]
mod tests;
mod trainer;

pub use self::{
    checkpoint::trained_settings,
    estimate::Estimate,
    evaluate::Evaluation,
    record::Resumed,
    sampler::Batch,
    settings::{Start, TrainSettings},
    trainer::{Step, Trainer, WeightingStep},
};
