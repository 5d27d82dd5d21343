//! LeRobot's reward-aligned behaviour cloning (RA-BC), on the TOPReward curve or an outside one.

use anyhow::Result;
use awr_stats::{mean, std_dev};

use super::method::{FrameWeights, Inputs, Needs, Weighting};

pub const WEIGHTING: Weighting = Weighting {
    name: "rabc",
    needs: |has| if has.outside_progress { Needs::Nothing } else { Needs::Curves },
    weigh,
    normalised: true,
};

/// Any gain above this has full weight.
const KAPPA: f32 = 0.01;
const EPSILON: f32 = 1e-6;

fn weigh(inputs: &mut Inputs) -> Result<FrameWeights> {
    let progress = match inputs.settings.progress {
        Some(_) => inputs.fits()?.iter().map(|fit| fit.progress.clone()).collect(),
        None => inputs.each(|episode| Ok(episode.annotated_curve()?.frame_progress(episode.length)))?,
    };
    let mut weights = from_gains(&progress, inputs.settings.chunk_size);
    let episodes = weights.iter_mut().zip(inputs.evidence.episodes);
    episodes.filter(|(_, episode)| episode.failed == Some(true)).for_each(|(weights, _)| weights.fill(0.0));
    Ok(weights)
}

/// From the gain in `progress` over one action chunk.
fn from_gains(progress: &[Vec<f32>], chunk_size: usize) -> FrameWeights {
    let gains = |progress: &Vec<f32>| {
        let ahead = |frame: usize| progress[frame.saturating_add(chunk_size).min(progress.len() - 1)];
        (0..progress.len()).map(|frame| ahead(frame) - progress[frame]).collect()
    };
    let gains: Vec<Vec<f32>> = progress.iter().map(gains).collect();
    let all = gains.concat();
    let (mu, sigma) = (mean(&all).max(0.0), std_dev(&all).max(EPSILON));
    let weight = |&gain: &f32| match gain {
        _ if gain > KAPPA => 1.0,
        _ if gain < 0.0 => 0.0,
        _ => ((gain - (mu - 2.0 * sigma)) / (4.0 * sigma + EPSILON)).clamp(0.0, 1.0),
    };
    gains.iter().map(|gains| gains.iter().map(weight).collect()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn weights_equal_the_arithmetic() {
        // Gains of 0.4, -0.2, 0 and 0: mu = 0.05, sigma = 0.217945, and no gain gives 0.5 - mu / (4 sigma).
        let weights = &super::from_gains(&[vec![0.0, 0.4, 0.2, 0.2]], 1)[0];
        assert_eq!(weights[..2], [1.0, 0.0]);
        assert!(weights[2..].iter().all(|weight| (weight - 0.442646).abs() < 1e-5), "{weights:?}");
    }
}
