//! TOPReward (arXiv 2602.19313). `curve` is the paper's method, and `signal` checks whether it means anything.

mod curve;
mod signal;

pub use curve::{Curve, RewardSettings, Sampling};
pub use signal::{PROBES, Probe, SignalCheck, wrong_instruction};
