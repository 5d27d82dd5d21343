//! Progress, calibration and weights: plain maths on plain slices.
//!
//! `topreward` is the paper's method. `calibration` fits a task's episodes to each other. `weighting` has a
//! file for each way to turn either into a weight per frame.

mod calibration;
mod ending;
mod evidence;
mod features;
mod motion;
mod series;
mod spelling;
mod topreward;
mod trim;
mod weighting;

pub use calibration::{CORRECTION, Calibration, Judgement, LEAST_EPISODES, Verdict, calibrate};
pub use ending::{Answer, ending_frames, ending_question};
pub use evidence::{Demonstration, Evidence, View};
pub use features::{
    FEATURE_LAYERS, FEATURE_MODEL, FEATURE_SIZE, FEATURE_VERSION, feature_frames, minmax_pool,
};
pub use motion::{Motion, motions};
pub use series::linspace_indices;
pub use spelling::first_spellings;
pub use topreward::{Curve, PROBES, Probe, RewardSettings, Sampling, SignalCheck, wrong_instruction};
pub use trim::{Assessed, Take, trim};
pub use weighting::{Available, Needs, WeightSettings, Weighting, Weights, weights};
