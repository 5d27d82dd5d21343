//! RMS norm and layer norm.

use awr_kernels::{fold, layer_norm, rms_norm, vectorised};
use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    autodiff::{untracked, with_backward},
    backend::{Backend, split},
    fused::{Array, column_sums, record, rows_per_job},
};

#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub eps: f32,
    /// Added to the weight: Gemma stores its gains less one.
    pub offset: f32,
}

impl Backend {
    /// `(x - mean) / deviation * (offset + weight) + bias`, where the mean is zero unless there is a bias.
    pub fn norm(&self, x: &Tensor<2>, weight: &Tensor<2>, bias: Option<&Tensor<2>>, norm: Norm) -> Tensor<2> {
        if self.is_gpu() {
            return plain(x, weight, bias, norm);
        }
        let input = Array::of(x);
        let gain: Vec<f32> = Array::of(weight).iter().map(|weight| weight + norm.offset).collect();
        let y = match bias {
            Some(bias) => layer_norm(&input, &gain, &Array::of(bias), norm.eps),
            None => rms_norm(&input, &gain, norm.eps),
        };
        let (width, centred) = (gain.len(), bias.is_some());
        record([Some(x), Some(weight), bias], Array::new(y, width), move |dy, [_, _, of_bias]| {
            let (dx, dgain) = backward(&input, &gain, &dy, centred, norm.eps);
            [Some(Array::new(dx, width)), Some(Array::new(dgain, width)), of_bias.then(|| dy.column_sums())]
        })
    }
}

fn plain(x: &Tensor<2>, weight: &Tensor<2>, bias: Option<&Tensor<2>>, norm: Norm) -> Tensor<2> {
    let ([parts, _], centred) = (weight.dims(), bias.is_some());
    let centre = move |x: Tensor<2>| if centred { x.clone() - x.mean_dim(1) } else { x };
    let (input, weights) = (centre(untracked(x)), split(untracked(weight), parts));
    let gain = if norm.offset == 0. { weights } else { weights + norm.offset };
    // Broadcast first, its root is taken in the kernel that divides by it.
    let (variance, input) = (split(input.clone().square().mean_dim(1), parts), split(input, parts));
    let variance = variance.expand(input.shape());
    let deviation = move || (variance.clone() + norm.eps).sqrt();
    let z = input / deviation();
    let y = bias.into_iter().fold(z.clone() * gain.clone(), |y, bias| y + split(untracked(bias), parts));
    with_backward([Some(x), Some(weight), bias], y.flatten(0, 1), move |dy, [of_x, of_weight, of_bias]| {
        let dy = split(dy, parts);
        let dx = of_x.then(|| {
            let dz = dy.clone() * gain;
            let along = (dz.clone() * z.clone()).mean_dim(2);
            centre(((dz - z.clone() * along) / deviation()).flatten(0, 1))
        });
        let dgain = of_weight.then(|| (dy.clone() * z).sum_dim(1).flatten(0, 1));
        [dx, dgain, of_bias.then(|| dy.sum_dim(1).flatten(0, 1))]
    })
}

/// With `z` the normalised row and `dz = dy gain`: `dx = (dz - mean(dz) - z mean(dz z)) / deviation`.
fn backward(x: &[f32], gain: &[f32], dy: &[f32], centred: bool, eps: f32) -> (Vec<f32>, Vec<f32>) {
    let width = gain.len();
    let job = rows_per_job(width) * width;
    let mut dx = vec![0.; x.len()];
    // Each job has its own sum, so that the total does not depend on the threads.
    let mut dgains = vec![0.; x.len().div_ceil(job) * width];
    let jobs = (dx.par_chunks_mut(job), dgains.par_chunks_mut(width), x.par_chunks(job), dy.par_chunks(job));
    jobs.into_par_iter().for_each(|(dx, dgain, x, dy)| {
        let mut z = vec![0.; width];
        vectorised(
            #[inline(always)]
            || {
                for ((dx, x), dy) in dx.chunks_mut(width).zip(x.chunks(width)).zip(dy.chunks(width)) {
                    let (dx, x, dy, z) = (&mut dx[..width], &x[..width], &dy[..width], &mut z[..width]);
                    let (gain, dgain) = (&gain[..width], &mut dgain[..width]);
                    let centre = if centred { mean(x, |x| x) } else { 0. };
                    let scale = 1. / (mean(x, |x| (x - centre) * (x - centre)) + eps).sqrt();
                    for i in 0..width {
                        z[i] = (x[i] - centre) * scale;
                        dgain[i] += dy[i] * z[i];
                        dx[i] = dy[i] * gain[i] * z[i];
                    }
                    let along = mean(dx, |product| product);
                    for i in 0..width {
                        dx[i] = (dy[i] * gain[i] - z[i] * along) * scale;
                    }
                    // The mean of `z` is zero, so this is `mean(dz) / deviation`.
                    let shift = if centred { mean(dx, |dx| dx) } else { 0. };
                    for dx in dx {
                        *dx -= shift;
                    }
                }
            },
        )
    });
    (dx, column_sums(&dgains, width))
}

#[inline(always)]
fn mean(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold(row, 0., term, |a, b| a + b) / row.len() as f32
}
