//! TOPReward (arXiv 2602.19313). `curve` is the paper's method, and `signal` checks whether it means anything.

mod curve;
mod signal;

pub use curve::{Curve, RewardSettings, Sampling};
pub use signal::{Probe, SignalCheck, PROBES, wrong_instruction};
