//! Failed episodes dropped.

use anyhow::Result;

use super::method::{FrameWeights, Inputs, Weighting};
use crate::calibration::suspects;

pub const WEIGHTING: Weighting = Weighting { name: "filtered", needs_annotations: |has| !has.labels && !has.outside_progress, weigh, normalised: true };

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let evidence = inputs.evidence;
    let labelled = evidence.episodes.iter().all(|episode| episode.failed.is_some());
    let mut low = if labelled { vec![] } else { suspects(evidence, inputs.fits()?) };
    low.sort_unstable();
    if !low.is_empty() {
        inputs.notes.push(format!("`filtered` drops the unlabelled episodes that end low: {low:?}."));
    }
    inputs.each(|episode| {
        let dropped = episode.failed == Some(true) || low.binary_search(&episode.id).is_ok();
        Ok(vec![if dropped { 0.0 } else { 1.0 }; episode.length])
    })
}
