//! Failed episodes dropped.

use anyhow::Result;

use super::method::{FrameWeights, Inputs, Needs, Weighting};
use crate::calibration::Verdict;

pub const WEIGHTING: Weighting = Weighting {
    name: "filtered",
    needs: |has| if has.labels || has.outside_progress { Needs::Nothing } else { Needs::Features },
    weigh,
    normalised: true,
};

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let evidence = inputs.evidence;
    let mut failed = Vec::from_iter(evidence.episodes.iter().map(|episode| episode.failed == Some(true)));
    if evidence.episodes.iter().any(|episode| episode.failed.is_none()) {
        let fits = inputs.fits()?;
        let has_failed =
            |&at: &usize| !failed[at] && fits[at].judgement.is_some_and(|it| it.verdict == Verdict::Failed);
        let found = Vec::from_iter((0..fits.len()).filter(has_failed));
        found.iter().for_each(|&at| failed[at] = true);
        let names = inputs.names(&found);
        inputs
            .notes
            .extend(names.map(|names| format!("`filtered` drops the episodes that look failed: {names}.")));
    }
    Ok(evidence
        .episodes
        .iter()
        .zip(failed)
        .map(|(episode, failed)| vec![f32::from(!failed); episode.length])
        .collect())
}
