//! Means, deviations and quantiles.

/// 0 for no values.
pub fn mean(values: &[f32]) -> f32 {
    (values.iter().map(|&v| f64::from(v)).sum::<f64>() / values.len().max(1) as f64) as f32
}

/// The population's standard deviation.
pub fn std_dev(values: &[f32]) -> f32 {
    let centre = mean(values);
    mean(&values.iter().map(|v| (v - centre).powi(2)).collect::<Vec<_>>()).sqrt()
}

/// The value that `share` of the values lie below, interpolated. 0 for no values.
pub fn quantile(values: &[f32], share: f32) -> f32 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f32::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else { return 0.0 };
    let position = share * last as f32;
    let below = position as usize;
    sorted[below] + position.fract() * (sorted[last.min(below + 1)] - sorted[below])
}

/// Kish's effective sample size, as a share of the samples: 1 for equal weights.
pub fn effective_sample_size(weights: &[f32]) -> f64 {
    let sum: f64 = weights.iter().map(|&w| f64::from(w)).sum();
    let squares: f64 = weights.iter().map(|&w| f64::from(w).powi(2)).sum();
    if squares > 0.0 { sum * sum / squares / weights.len() as f64 } else { 0.0 }
}

/// Each column's mean and standard deviation, by Welford's update: a joint may sit far from zero and barely
/// move, and a constant one gets a deviation of exactly zero.
pub struct Welford {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Welford {
    pub fn of(width: usize, rows: impl Iterator<Item = impl AsRef<[f32]>>) -> Self {
        let (mut count, mut columns) = (0f64, vec![(0f64, 0f64); width]);
        for row in rows {
            count += 1.;
            for ((mean, squares), &value) in columns.iter_mut().zip(row.as_ref()) {
                let offset = f64::from(value) - *mean;
                *mean += offset / count;
                *squares += offset * (f64::from(value) - *mean);
            }
        }
        let column = |&(mean, squares): &(f64, f64)| (mean as f32, (squares / count.max(1.)).sqrt() as f32);
        let (mean, std) = columns.iter().map(column).unzip();
        Self { mean, std }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn effective_sample_size_is_a_share() {
        assert_eq!(effective_sample_size(&[2.0; 5]), 1.0);
        assert_eq!(effective_sample_size(&[3.0, 1.0, 0.0, 0.0]), 0.4);
        assert_eq!(effective_sample_size(&[0.0; 3]), 0.0);
    }
}
