//! The advantage under calibrated progress, or under an outside curve.

use anyhow::Result;

use super::{
    advantage,
    method::{FrameWeights, Inputs, Needs, Weighting},
};

pub const WEIGHTING: Weighting = Weighting {
    name: "calibrated",
    needs: |has| if has.outside_progress { Needs::Nothing } else { Needs::Features },
    weigh,
    normalised: true,
};

pub fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let (evidence, settings) = (inputs.evidence, inputs.settings);
    Ok(advantage::weigh(evidence, inputs.fits()?, settings))
}
