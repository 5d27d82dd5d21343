//! A control: `calibrated`'s weights, on the wrong frames.

use anyhow::Result;
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};

use super::{
    calibrated,
    method::{FrameWeights, Inputs, Needs, Weighting},
};

pub const WEIGHTING: Weighting = Weighting {
    name: "shuffled",
    needs: |has| if has.outside_progress { Needs::Nothing } else { Needs::Features },
    weigh,
    normalised: true,
};

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let mut weights = calibrated::weigh(inputs)?;
    // Labels are the user's knowledge and not ours, so the control keeps them.
    let episodes = weights.iter_mut().zip(inputs.evidence.episodes);
    let mut free: Vec<&mut f32> =
        episodes.filter(|(_, e)| e.failed != Some(true)).flat_map(|(w, _)| w).collect();
    let mut values: Vec<f32> = free.iter().map(|weight| **weight).collect();
    values.shuffle(&mut ChaCha8Rng::seed_from_u64(inputs.settings.seed));
    free.iter_mut().zip(values).for_each(|(weight, value)| **weight = value);
    Ok(weights)
}
