//! Intervals and tests for a few bounded scores.
//!
//! Ten equal scores have no variance, and Student's interval would call them certain. So each sample is
//! padded with imaginary trials at both ends of its range, as Agresti and Caffo do for two proportions and
//! Agresti and Min for matched pairs.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The accepted chance of naming a winner among equal policies.
pub const ALPHA: f64 = 0.05;
/// A gap in score that is too small to matter.
pub const NEGLIGIBLE: f64 = 0.1;
/// The chance of a verdict that further trials are planned for.
const POWER: f64 = 0.8;
/// Enough for a verdict on any gap.
const MOST_TRIALS: usize = 1 << 15;

#[derive(Clone, Copy, Serialize)]
pub struct Interval {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy)]
pub struct Sample {
    size: f64,
    mean: f64,
    /// The sum of squared deviations.
    squares: f64,
}

impl Sample {
    /// Every task counts equally, so that a policy gains nothing from more trials of an easy one. Tasks of
    /// unequal length make the effective size (Kish's) less than the number of values.
    pub fn of(tasks: &[Vec<f64>]) -> Self {
        let weighted = || {
            tasks.iter().flat_map(|task| task.iter().map(|&x| (x, 1. / (task.len() * tasks.len()) as f64)))
        };
        let mean = tasks.iter().map(|task| task.iter().sum::<f64>() / task.len() as f64).sum::<f64>()
            / tasks.len() as f64;
        let size = 1. / weighted().map(|(_, weight)| weight * weight).sum::<f64>();
        Self { size, mean, squares: weighted().map(|(x, weight)| (size * weight * (x - mean)).powi(2)).sum() }
    }

    /// For scores from 0 to 1.
    pub fn interval(self) -> Interval {
        let StudentMean { centre, error, freedom } = self.padded(0., 1.);
        let margin = quantile(freedom, 1. - ALPHA / 2.) * error;
        Interval { mean: self.mean, low: (centre - margin).max(0.), high: (centre + margin).min(1.) }
    }

    /// For scores of 0 or 1.
    pub fn wilson_interval(self) -> Interval {
        let (Self { size, mean, .. }, z) = (self, Normal::standard().inverse_cdf(1. - ALPHA / 2.));
        let centre = (size * mean + z * z / 2.) / (size + z * z);
        let margin = z * (size * mean * (1. - mean) + z * z / 4.).sqrt() / (size + z * z);
        Interval { mean, low: (centre - margin).clamp(0., mean), high: (centre + margin).clamp(mean, 1.) }
    }

    /// With `count` imaginary trials at `least`, and as many at 1.
    fn padded(self, least: f64, count: f64) -> StudentMean {
        let parts = [(self.size, self.mean), (count, least), (count, 1.)];
        let size = self.size + 2. * count;
        let centre = parts.iter().map(|(n, x)| n * x).sum::<f64>() / size;
        let squares = self.squares + parts.iter().map(|(n, x)| n * (x - centre).powi(2)).sum::<f64>();
        StudentMean { centre, error: (squares / (size - 1.) / size).sqrt(), freedom: size - 1. }
    }

    /// As it would be after more trials of the same mean and spread.
    fn grown(self, more: usize) -> Self {
        let size = self.size + more as f64;
        Self { size, squares: self.squares * size / self.size, ..self }
    }
}

/// A mean, with its standard error and degrees of freedom.
struct StudentMean {
    centre: f64,
    error: f64,
    freedom: f64,
}

fn student(freedom: f64) -> StudentsT {
    StudentsT::new(0., 1., freedom).expect("a padded sample has at least one degree of freedom")
}

fn quantile(freedom: f64, probability: f64) -> f64 {
    student(freedom).inverse_cdf(probability)
}

/// One policy's score minus another's.
#[derive(Clone, Copy)]
pub enum Gap {
    /// The differences within pairs.
    Paired(Sample),
    Unpaired(Sample, Sample),
}

impl Gap {
    fn estimate(self, more: usize) -> StudentMean {
        match self {
            Self::Paired(differences) => differences.grown(more).padded(-1., 0.5),
            // Welch's.
            Self::Unpaired(a, b) => {
                let [a, b] = [a, b].map(|sample| sample.grown(more).padded(0., 1.));
                let error = a.error.hypot(b.error);
                let freedom = error.powi(4) / (a.error.powi(4) / a.freedom + b.error.powi(4) / b.freedom);
                StudentMean { centre: a.centre - b.centre, error, freedom }
            }
        }
    }

    pub fn interval(self) -> Interval {
        let mean = match self {
            Self::Paired(differences) => differences.mean,
            Self::Unpaired(a, b) => a.mean - b.mean,
        };
        let StudentMean { centre, error, freedom } = self.estimate(0);
        let margin = quantile(freedom, 1. - ALPHA / 2.) * error;
        Interval { mean, low: (centre - margin).max(-1.), high: (centre + margin).min(1.) }
    }

    /// Two-sided, against no gap.
    pub fn p(self) -> f64 {
        let StudentMean { centre, error, freedom } = self.estimate(0);
        2. * student(freedom).sf(centre.abs() / error)
    }

    /// The further trials of each policy that are likely to show this gap at the level `alpha`, or else to
    /// show that it is negligible, if its size and spread are as seen so far.
    pub fn more_trials(self, alpha: f64) -> usize {
        let enough = |more| {
            let StudentMean { centre, error, freedom } = self.estimate(more);
            let reach = |alpha: f64| (quantile(freedom, 1. - alpha / 2.) + quantile(freedom, POWER)) * error;
            centre.abs() >= reach(alpha) || centre.abs() + reach(ALPHA) <= NEGLIGIBLE
        };
        Vec::from_iter(1..MOST_TRIALS).partition_point(|&more| !enough(more)) + 1
    }
}

/// A p-value corrected for the others that were taken with it.
#[derive(Clone, Copy, Default)]
pub struct Corrected {
    pub p: f64,
    /// What the uncorrected one has to be below.
    pub alpha: f64,
}

/// Holm's step-down method.
pub fn holm(ps: &[f64]) -> Vec<Corrected> {
    let mut order = Vec::from_iter(0..ps.len());
    order.sort_by(|&i, &j| ps[i].total_cmp(&ps[j]));
    let (mut corrected, mut p) = (vec![Corrected::default(); ps.len()], 0f64);
    for (rank, i) in order.into_iter().enumerate() {
        let left = (ps.len() - rank) as f64;
        p = p.max(left * ps[i]).min(1.);
        corrected[i] = Corrected { p, alpha: ALPHA / left };
    }
    corrected
}
