//! A control: `calibrated` without the vision-language model.

use anyhow::Result;

use super::{
    advantage,
    method::{FrameWeights, Inputs, Needs, Weighting},
};
use crate::{
    calibration::fit_tasks,
    evidence::{Demonstration, Evidence},
};

pub const WEIGHTING: Weighting =
    Weighting { name: "clock", needs: |_| Needs::Features, weigh, normalised: true };

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let episodes =
        Vec::from_iter(inputs.evidence.episodes.iter().map(|&it| Demonstration { answers: &[], ..it }));
    let (fits, _) = fit_tasks(&Evidence { episodes: &episodes, sees_task: false, ..*inputs.evidence })?;
    Ok(advantage::weigh(inputs.evidence, &fits, inputs.settings))
}
