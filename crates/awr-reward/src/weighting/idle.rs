//! Still frames dropped.

use anyhow::Result;

use super::method::{FrameWeights, Inputs, Needs, Weighting};
use crate::motion::motions;

pub const WEIGHTING: Weighting =
    Weighting { name: "idle", needs: |_| Needs::Nothing, weigh, normalised: true };

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let motions = motions(inputs.evidence.episodes, inputs.evidence.fps);
    Ok(motions
        .iter()
        .map(|motion| motion.moving.iter().map(|&share| f32::from(share > 0.0)).collect())
        .collect())
}
