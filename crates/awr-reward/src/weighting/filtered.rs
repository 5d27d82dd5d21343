//! Failed episodes dropped.

use anyhow::Result;

use super::method::{FrameWeights, Inputs, Weighting};
use crate::calibration::suspects;

pub const WEIGHTING: Weighting = Weighting {
    name: "filtered",
    needs_annotations: |has| !has.labels && !has.outside_progress,
    weigh,
    normalised: true,
};

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let evidence = inputs.evidence;
    let labelled = evidence.episodes.iter().all(|episode| episode.failed.is_some());
    let mut low = if labelled { vec![] } else { suspects(evidence, inputs.fits()?) };
    low.sort_unstable();
    if !low.is_empty() {
        let names = Vec::from_iter(low.iter().map(|&i| evidence.episodes[i].name.to_string())).join(",");
        inputs.notes.push(format!("`filtered` drops the unlabelled episodes that end low: {names}."));
    }
    let dropped = |i: usize| evidence.episodes[i].failed == Some(true) || low.binary_search(&i).is_ok();
    Ok(evidence
        .episodes
        .iter()
        .enumerate()
        .map(|(i, e)| vec![if dropped(i) { 0.0 } else { 1.0 }; e.length])
        .collect())
}
