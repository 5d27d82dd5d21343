//! The TOPReward paper's reward.

use super::method::{Needs, Weighting};

pub const WEIGHTING: Weighting = Weighting {
    name: "top-awr",
    needs: |_| Needs::Curves,
    weigh: |inputs| inputs.each(|e| Ok(e.annotated_curve()?.rewards(e.length, inputs.settings.reward))),
    normalised: false,
};
