//! The distribution of each weighting's weights.

use awr_run::tables::Weights;
use awr_stats::effective_sample_size;
use serde::Serialize;

const BINS: usize = 40;

#[derive(Serialize)]
pub struct Distribution {
    weighting: String,
    effective_sample_size: f64,
    /// The bins divide 0 to this evenly.
    largest: f32,
    shares: Vec<f32>,
}

/// Each weighting's name and weights, but for `bc`, which has nothing to show.
pub fn columns(weights: Option<&Weights>) -> Vec<(&str, &[f32])> {
    let all = weights.iter().flat_map(|weights| &weights.columns);
    all.filter(|column| column.name != "bc").map(|column| (&*column.name, &*column.weights)).collect()
}

pub fn distributions(columns: &[(&str, &[f32])]) -> Vec<Distribution> {
    let largest = columns.iter().flat_map(|column| column.1).copied().fold(1., f32::max);
    let distribution = |&(name, all): &(&str, &[f32])| {
        let mut counts = [0_usize; BINS];
        for weight in all {
            counts[((weight / largest * BINS as f32) as usize).min(BINS - 1)] += 1;
        }
        let shares = counts.iter().map(|&count| count as f32 / all.len() as f32).collect();
        Distribution {
            weighting: name.into(),
            effective_sample_size: effective_sample_size(all),
            largest,
            shares,
        }
    };
    columns.iter().map(distribution).collect()
}
