//! Behaviour cloning: every frame alike.

use super::method::Weighting;

pub const WEIGHTING: Weighting = Weighting {
    name: "bc",
    needs_annotations: |_| false,
    weigh: |inputs| inputs.each(|episode| Ok(vec![1.0; episode.length])),
    normalised: true,
};
