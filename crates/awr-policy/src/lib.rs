//! Flow-matching policies, and their training under several weightings side by side.
//!
//! Features, tokens and weights arrive as plain arrays. `flow.rs` has the loss and the sampler,
//! `train/trainer.rs` the training step, and `policies/` a file per policy.

mod appearance;
mod architecture;
mod augment;
mod chunk;
mod config;
mod data;
mod flow;
mod folder;
mod limits;
mod network;
mod nn;
mod normalizer;
mod ops;
mod optimizer;
mod parameters;
mod policies;
mod policy;
mod processors;
mod settings;
mod train;

pub use architecture::{DataSummary, EncoderSpec, PolicyInfo, TokenizerSpec};
pub use augment::{Transform, relight};
pub use config::{PolicyConfig, Recording};
pub use data::{Camera, ImageFeatures, TrainingSet, Weighting};
pub use folder::fetch_statistics;
pub use limits::Limits;
#[cfg(feature = "cubecl")]
pub use ops::cubecl::{Launches, count_launches};
pub use ops::{check_device, gpu_memory};
pub use policy::{Observation, Policy};
pub use settings::{PolicySettings, policy_names};
pub use train::{
    Batch, Estimate, Evaluation, Resumed, Start, Step, TrainSettings, Trainer, WeightingStep,
    trained_settings,
};
