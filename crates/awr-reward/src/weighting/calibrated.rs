//! The advantage under calibrated progress, or under an outside curve.

use anyhow::Result;

use super::{
    advantage,
    method::{FrameWeights, Inputs, Weighting},
};

pub const WEIGHTING: Weighting =
    Weighting { name: "calibrated", needs_annotations: |has| !has.outside_progress, weigh, normalised: true };

pub fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let (evidence, reward) = (inputs.evidence, inputs.settings.reward);
    Ok(advantage::weigh(evidence, inputs.fits()?, reward))
}
