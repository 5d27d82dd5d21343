//! Whether an episode succeeded, and what that costs it.

use serde::Serialize;

/// What is left of a failed episode's weights.
pub const FAILED: f32 = 0.01;

/// The reason why an episode has no verdict.
pub const CORRECTION: &str = "a correction, not an attempt at the task";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Failed,
    Unsure,
    Succeeded,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["failed", "unsure", "succeeded"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    /// From 0 to 1, which is a good ending.
    pub outcome: f32,
    pub verdict: Verdict,
    pub reason: &'static str,
    /// The share of its weight that the episode keeps.
    pub kept: f32,
}

impl Judgement {
    pub(super) fn new(outcome: f32, verdict: Verdict, reason: &'static str) -> Self {
        Self { outcome: outcome.clamp(0.0, 1.0), verdict, reason, kept: [FAILED, 0.5, 1.0][verdict as usize] }
    }

    pub(super) fn labelled(failed: bool) -> Self {
        match failed {
            true => Self::new(0.0, Verdict::Failed, "labelled as failed"),
            false => Self::new(1.0, Verdict::Succeeded, "labelled as a success"),
        }
    }
}
