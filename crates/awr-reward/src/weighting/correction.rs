//! The weights of an episode in which a person took over from a policy.

use crate::calibration::FAILED;

/// How long a person takes to see that the policy is going wrong, in seconds.
const REACTION: f64 = 1.0;

/// From 0 to 1. The person's frames count in full. The policy's count half while it moves, and next to nothing
/// where their chunk reaches into what made the person take over.
pub fn weigh(interventions: &[bool], moving: &[f32], chunk_size: usize, fps: f64) -> Vec<f32> {
    let (lead, mut takeover) = (chunk_size.saturating_add((REACTION * fps) as usize), None);
    let mut weights = vec![1.0; interventions.len()];
    for (frame, weight) in weights.iter_mut().enumerate().rev() {
        if interventions[frame] {
            takeover = Some(frame);
        } else {
            let is_leading = takeover.is_some_and(|takeover| takeover - frame <= lead);
            *weight = if is_leading { FAILED } else { FAILED.max(0.5 * moving[frame]) };
        }
    }
    weights
}
