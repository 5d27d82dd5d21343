//! How much each frame's step adds to the task, from 0 to 1.

use awr_stats::{mean, quantile};

use crate::motion::Motion;
use crate::series::steps;

/// A step earns full credit from this quantile of the steps that gain. Careful is not worse than fast.
const FULL_PACE: f32 = 0.3;
/// Waits are compared between episodes in this many bins of stage, each with `NEAR` neighbours a side.
const BINS: usize = 40;
const NEAR: usize = 2;
/// A wait belongs to the task if all but this share of the episodes make it.
const EXCEPTIONS: f32 = 0.25;

/// `stages` holds a value per episode and frame, and so does the result.
pub fn credit(stages: &[Vec<f32>], motions: &[Motion], fps: f64) -> Vec<Vec<f32>> {
    let kept: Vec<Vec<f32>> = stages.iter().map(|stages| lasting(stages)).collect();
    // A slow step counts as it would at the usual pace.
    let gains = |(kept, Motion { clock, moving, .. }): (&Vec<f32>, &Motion)| {
        let slowness =
            steps(clock).into_iter().zip(moving).map(|(tick, moving)| moving / (tick * fps as f32).max(1e-3));
        steps(kept).iter().zip(slowness).map(|(gain, slowness)| gain * slowness.max(1.0)).collect()
    };
    let mut credit: Vec<Vec<f32>> = kept.iter().zip(motions).map(gains).collect();
    let mut gains = credit.concat();
    let least = 0.1 * mean(&gains);
    gains.retain(|&gain| gain > least);
    let full = quantile(&gains, FULL_PACE).max(1e-9);

    let still: Vec<Vec<f32>> =
        motions.iter().map(|it| it.moving.iter().map(|moving| 1.0 - moving).collect()).collect();
    let waits: Vec<Vec<f32>> =
        stages.iter().zip(&still).map(|(stages, still)| waits(stages, still)).collect();
    let needed: Vec<f32> = (0..BINS)
        .map(|bin| quantile(&waits.iter().map(|waits| waits[bin]).collect::<Vec<_>>(), EXCEPTIONS))
        .collect();

    for (episode, credit) in credit.iter_mut().enumerate() {
        for (frame, credit) in credit.iter_mut().enumerate() {
            let here = bin(stages[episode][frame]);
            // Every operator waits before starting, and no policy should.
            let excused = match here > NEAR && here <= bin(kept[episode][frame]) + NEAR {
                true => (needed[here] / waits[episode][here].max(1.0)).min(1.0),
                false => 0.0,
            };
            *credit = (*credit / full + excused * still[episode][frame]).min(1.0);
        }
    }
    credit
}

/// The lowest stage still to come. A gain that is later lost, such as the descent to a grasp that
/// misses, does not show in it:  0 1 2 3 1 2 3 4  becomes  0 1 1 1 1 2 3 4.
fn lasting(stages: &[f32]) -> Vec<f32> {
    let mut lowest = stages.to_vec();
    for frame in (1..lowest.len()).rev() {
        lowest[frame - 1] = lowest[frame - 1].min(lowest[frame]);
    }
    lowest
}

/// How many frames an episode waits near each stage: for a gripper to close, say, or a cup to fill.
fn waits(stages: &[f32], still: &[f32]) -> Vec<f32> {
    let mut waits = vec![0.0; BINS];
    for (&stage, still) in stages.iter().zip(still) {
        let here = bin(stage);
        waits[here.saturating_sub(NEAR)..BINS.min(here + NEAR + 1)]
            .iter_mut()
            .for_each(|wait| *wait += still);
    }
    waits
}

fn bin(stage: f32) -> usize {
    ((stage * BINS as f32) as usize).min(BINS - 1)
}
