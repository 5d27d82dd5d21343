//! Kernel ridge regression that predicts every episode from a fit to all the others.

use std::ops::Range;

use anyhow::{Context, Result};
use nalgebra::{Cholesky, DMatrix, DMatrixView, Dyn};

use crate::series::linspace_indices;

/// The fit is a sum over at most this many rows (Nystrom's method), so its cost is linear in the rest.
const LANDMARKS: usize = 1024;
const RIDGE: f64 = 1.0;
/// Rows worked on at a time, so that nothing as large as the basis is held beside it.
const BLOCK: usize = 128;

/// The part of the fit that depends on the inputs alone. It then serves any number of targets.
pub struct Regression {
    /// Z, `[landmarks, rows]`: the fit to all episodes predicts Z'Z y.
    basis: DMatrix<f64>,
    /// Each episode's rows, and I - Z'Z on them, which turns its residuals into held-out ones.
    episodes: Vec<(Range<usize>, Cholesky<f64, Dyn>)>,
}

impl Regression {
    /// `inputs` has centred columns, and `episodes` divides its rows.
    pub fn new(inputs: DMatrixView<f32>, episodes: &[Range<usize>]) -> Result<Self> {
        let factor = |matrix| Cholesky::new(matrix).context("calibration met a singular matrix");
        let landmarks = linspace_indices(0, inputs.nrows() - 1, LANDMARKS.min(inputs.nrows()));
        let mut basis = kernel(inputs, &landmarks);
        // Landmarks may repeat, and distances are in f32: the small diagonal outweighs their rounding.
        let mut system = basis.select_columns(&landmarks) * RIDGE;
        system.set_diagonal(&system.diagonal().add_scalar(1e-3 * RIDGE));
        for rows in blocks(inputs.nrows()) {
            let block = basis.columns_range(rows);
            system.gemm(1.0, &block, &block.transpose(), 1.0);
        }
        let mut whitening = DMatrix::identity(landmarks.len(), landmarks.len());
        factor(system)?.l_dirty().solve_lower_triangular_unchecked_mut(&mut whitening);
        for rows in blocks(inputs.nrows()) {
            let block = &whitening * basis.columns_range(rows.clone());
            basis.columns_range_mut(rows).copy_from(&block);
        }
        let held_out = |rows: &Range<usize>| {
            let own = basis.columns_range(rows.clone());
            Ok((rows.clone(), factor(DMatrix::identity(rows.len(), rows.len()) - own.transpose() * own)?))
        };
        let episodes = episodes.iter().map(held_out).collect::<Result<_>>()?;
        Ok(Self { basis, episodes })
    }

    /// `targets` is `[outputs, rows]`, and so is the result. No episode's targets affect its own predictions.
    pub fn predict(&self, targets: &DMatrix<f64>) -> DMatrix<f64> {
        let coefficients = (&self.basis * targets.transpose()).transpose();
        let mut residuals = (targets - coefficients * &self.basis).transpose();
        for (rows, held_out) in &self.episodes {
            held_out.solve_mut(&mut residuals.rows_range_mut(rows.clone()));
        }
        targets - residuals.transpose()
    }

    /// [`predict`](Self::predict), for one output.
    pub fn predict_one(&self, targets: &[f32]) -> Vec<f32> {
        let targets = DMatrix::from_iterator(1, targets.len(), targets.iter().map(|&target| target.into()));
        self.predict(&targets).iter().map(|&prediction| prediction as f32).collect()
    }
}

/// `[landmarks, rows]`: a Gaussian as wide as the mean squared distance, plus 1 for an intercept.
fn kernel(inputs: DMatrixView<f32>, landmarks: &[usize]) -> DMatrix<f64> {
    let mut norms = vec![0.0; inputs.nrows()];
    for column in inputs.column_iter() {
        norms.iter_mut().zip(&column).for_each(|(norm, &value)| *norm += f64::from(value).powi(2));
    }
    let width = (2.0 * norms.iter().sum::<f64>() / norms.len() as f64).max(1e-12);
    let (chosen, mut kernel) = (inputs.select_rows(landmarks), DMatrix::zeros(landmarks.len(), norms.len()));
    for rows in blocks(norms.len()) {
        let products = &chosen * inputs.rows_range(rows.clone()).transpose();
        let block = products.map_with_location(|landmark, row, product| {
            let distance = norms[landmarks[landmark]] + norms[rows.start + row] - 2.0 * f64::from(product);
            (-distance.max(0.0) / width).exp() + 1.0
        });
        kernel.columns_range_mut(rows).copy_from(&block);
    }
    kernel
}

fn blocks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(BLOCK).map(move |first| first..rows.min(first + BLOCK))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn equals_a_plain_fit_without_the_episode() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let inputs = DMatrix::from_fn(BLOCK + 30, 8, |_, _| random.random_range(-1.0..1.0));
        let targets: Vec<f32> = inputs.column(0).iter().map(|x: &f32| x.abs()).collect();
        let found =
            Regression::new(inputs.as_view(), &[0..7, 7..20, 20..BLOCK + 30]).unwrap().predict_one(&targets);

        let all = kernel(inputs.as_view(), &(0..BLOCK + 30).collect::<Vec<_>>());
        let system =
            all.view((7, 7), (BLOCK + 23, BLOCK + 23)) + DMatrix::identity(BLOCK + 23, BLOCK + 23) * RIDGE;
        let others = DMatrix::from_fn(BLOCK + 23, 1, |row, _| f64::from(targets[7 + row]));
        let expected = all.view((0, 7), (7, BLOCK + 23)) * system.try_inverse().unwrap() * others;
        for (found, expected) in found.iter().zip(&expected) {
            assert!((f64::from(*found) - expected).abs() < 2e-3, "{found} != {expected}");
        }
    }

    #[test]
    fn an_episode_never_sees_its_own_targets() {
        let inputs = DMatrix::from_fn(20, 2, |row, column| ((row * (column + 1)) as f32).sin());
        let regression = Regression::new(inputs.as_view(), &[0..5, 5..20]).unwrap();
        let predictions = regression.predict_one(&[[100.0; 5], [0.0; 5], [0.0; 5], [0.0; 5]].concat());
        assert!(predictions[..5].iter().all(|prediction| prediction.abs() < 1e-4), "{predictions:?}");
        assert!(predictions[5..].iter().any(|&prediction| prediction > 10.0));
    }
}
