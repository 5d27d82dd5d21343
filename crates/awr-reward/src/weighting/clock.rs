//! A control: `calibrated` without the vision-language model's curves.

use anyhow::Result;

use super::{
    advantage, calibrated,
    method::{FrameWeights, Inputs, Weighting},
};
use crate::{calibration::fit_tasks, evidence::Evidence};

pub const WEIGHTING: Weighting =
    Weighting { name: "clock", needs_annotations: |_| true, weigh, normalised: true };

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    if !inputs.evidence.sees_task && inputs.settings.progress.is_none() {
        inputs
            .notes
            .push("The signal check failed, so `clock` and `calibrated` have the same weights.".into());
        return calibrated::weigh(inputs);
    }
    let (fits, _) = fit_tasks(&Evidence { sees_task: false, ..*inputs.evidence })?;
    Ok(advantage::weigh(inputs.evidence, &fits, inputs.settings.reward))
}
