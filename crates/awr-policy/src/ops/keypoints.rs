//! The spatial softmax: from a map of features to the places where learned patterns lie.

use awr_kernels::{Epilogue, Matrix, Packed, exp, matmul, vectorised};
use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    backend::Backend,
    fused::{Array, column_sums, record},
    linear::pack_and_matmul,
};

/// The x and y of each cell of a square, row by row, from -1 to 1.
fn grid(side: usize) -> Vec<[f32; 2]> {
    let place = |at: usize| (2 * at + 1) as f32 / side as f32 - 1.;
    (0..side * side).map(|cell| [cell % side, cell / side].map(place)).collect()
}

impl Backend {
    /// `features` is [samples, cameras x side² x channels], and `weight` is [cameras x keypoints, channels].
    /// The weightings of a stack share the features.
    ///
    /// A keypoint's heat map is `h = features weightᵀ`. The result has, for each camera, every keypoint's expected x
    /// under `softmax(h)`, then every y, then every `log mean exp(h)`, which tells whether it is in view at all.
    pub fn keypoints(&self, features: &Tensor<2>, weight: &Tensor<2>, cameras: usize) -> Tensor<2> {
        let ([samples, width], [rows, channels]) = (features.dims(), weight.dims());
        let (stack, rows) = (self.stack, rows / self.stack);
        let (points, cells) = (rows / cameras, width / cameras / channels);
        let grid = grid(cells.isqrt());
        if self.is_gpu() {
            let x = features.clone().reshape([1, samples, cameras, cells, channels]);
            let h = self
                .plain_matmul(weight.clone().reshape([stack, 1, cameras, points, channels]), x.transpose());
            let top = h.clone().detach().max_dim(4);
            let heat = (h - top.clone()).exp();
            let total = heat.clone().sum_dim(4);
            let expected = |axis: usize| {
                let places = self.tensor(grid.iter().map(|cell| cell[axis]).collect(), cells);
                (heat.clone() * places.reshape([1, 1, 1, 1, cells])).sum_dim(4) / total.clone()
            };
            let parts = vec![expected(0), expected(1), (total.clone() / cells as f32).log() + top];
            return Tensor::cat(parts, 3).reshape([stack * samples, 3 * rows]);
        }

        let (x, w, precision) = (Array::of(features), Array::of(weight), self.precision);
        let pack = |w| Packed::new(Matrix::new(w, points, channels).t(), precision);
        let packed = Vec::from_iter(w.chunks(points * channels).map(pack));
        let mut y = vec![0.; samples * 3 * rows];
        let images =
            (x.par_chunks(cells * channels), y.par_chunks_mut(3 * points)).into_par_iter().enumerate();
        let softmax = |(image, (x, y))| {
            let mut h =
                matmul(Matrix::new(x, cells, channels), &packed[image % cameras], Epilogue::default());
            forward(&mut h, &grid, y);
            h
        };
        let heats: Vec<_> = images.map(softmax).collect();
        let y = Array::new(y, 3 * rows);
        record([Some(weight)], y.clone(), move |dy, _| {
            let [outputs, gradients] = [&y, &dy].map(|all| all.par_chunks(3 * points));
            let images = (heats, x.par_chunks(cells * channels), outputs, gradients).into_par_iter();
            let of_image = |(mut heat, x, y, dy): (Vec<f32>, _, _, _)| {
                backward(&mut heat, &grid, y, dy);
                pack_and_matmul(
                    Matrix::new(&heat, cells, points).t(),
                    Matrix::new(x, cells, channels),
                    precision,
                )
            };
            let parts = images.map(of_image).collect::<Vec<_>>().concat();
            [Some(Array::new(column_sums(&parts, rows * channels), channels))]
        })
    }
}

/// Turns one image's `h`, [cells, keypoints], into its softmax over the cells.
fn forward(h: &mut [f32], grid: &[[f32; 2]], out: &mut [f32]) {
    let n = out.len() / 3;
    let [mut top, mut total, mut xs, mut ys] = [f32::MIN, 0., 0., 0.].map(|start| vec![start; n]);
    vectorised(
        #[inline(always)]
        || {
            let (top, total, xs, ys) = (&mut top[..n], &mut total[..n], &mut xs[..n], &mut ys[..n]);
            for row in h.chunks_exact(n) {
                for k in 0..n {
                    top[k] = if row[k] > top[k] { row[k] } else { top[k] };
                }
            }
            for row in h.chunks_exact_mut(n) {
                for k in 0..n {
                    row[k] -= top[k];
                }
            }
            for value in h.iter_mut() {
                // Much smaller numbers would be denormal by the backward pass, and slow.
                *value = exp(if *value < -30. { -30. } else { *value });
            }
            for (row, &[x, y]) in h.chunks_exact(n).zip(grid) {
                for k in 0..n {
                    total[k] += row[k];
                    xs[k] += row[k] * x;
                    ys[k] += row[k] * y;
                }
            }
            for k in 0..n {
                (out[k], out[n + k]) = (xs[k] / total[k], ys[k] / total[k]);
                out[2 * n + k] = (total[k] / grid.len() as f32).ln() + top[k];
                total[k] = total[k].recip();
            }
            for row in h.chunks_exact_mut(n) {
                for k in 0..n {
                    row[k] *= total[k];
                }
            }
        },
    )
}

/// Turns the softmax `p` into the gradient of `h`: `p ((x - E x) dx + (y - E y) dy + dlog)`.
fn backward(p: &mut [f32], grid: &[[f32; 2]], out: &[f32], gradient: &[f32]) {
    let n = out.len() / 3;
    let [dx, dy, dlog] = [0, 1, 2].map(|part| &gradient[part * n..][..n]);
    let constant = Vec::from_iter((0..n).map(|k| dlog[k] - out[k] * dx[k] - out[n + k] * dy[k]));
    vectorised(
        #[inline(always)]
        || {
            let (dx, dy, constant) = (&dx[..n], &dy[..n], &constant[..n]);
            for (row, &[x, y]) in p.chunks_exact_mut(n).zip(grid) {
                for k in 0..n {
                    row[k] *= x * dx[k] + y * dy[k] + constant[k];
                }
            }
        },
    )
}
