//! The TOPReward paper's reward.

use super::method::Weighting;

pub const WEIGHTING: Weighting = Weighting {
    name: "top-awr",
    needs_annotations: |_| true,
    weigh: |inputs| inputs.each(|e| Ok(e.annotated_curve()?.rewards(e.length, inputs.settings.reward))),
    normalised: false,
};
