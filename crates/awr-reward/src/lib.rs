//! Progress, calibration and weights: plain maths on plain slices.
//!
//! `topreward` is the paper's method. `calibration` fits a task's episodes to each other. `weighting` has a
//! file for each way to turn either into a weight per frame.

mod calibration;
mod evidence;
mod features;
mod motion;
mod series;
mod topreward;
mod weighting;

pub use calibration::{Calibration, calibrate};
pub use evidence::{Demonstration, Evidence};
pub use features::{
    FEATURE_LAYERS, FEATURE_MODEL, FEATURE_SIZE, FEATURE_VERSION, feature_frames, minmax_pool,
};
pub use motion::clocks;
pub use series::linspace_indices;
pub use topreward::{Curve, PROBES, Probe, RewardSettings, Sampling, SignalCheck, wrong_instruction};
pub use weighting::{Available, WeightSettings, Weighting, Weights, weights};
