//! Behaviour cloning: every frame alike.

use super::method::{Needs, Weighting};

pub const WEIGHTING: Weighting = Weighting {
    name: "bc",
    needs: |_| Needs::Nothing,
    weigh: |inputs| inputs.each(|episode| Ok(vec![1.0; episode.length])),
    normalised: true,
};
