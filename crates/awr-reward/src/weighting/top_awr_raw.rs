//! TOPReward's reward on raw log-probabilities, as the paper's second version is reported to have it.

use super::method::{Needs, Weighting};

pub const WEIGHTING: Weighting = Weighting {
    name: "top-awr-raw",
    needs: |_| Needs::Curves,
    weigh: |inputs| inputs.each(|episode| Ok(episode.annotated_curve()?.raw_rewards(episode.length))),
    normalised: false,
};
