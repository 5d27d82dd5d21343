//! The arithmetic of gradient clipping and AdamW, as PyTorch has it.

use std::collections::BTreeMap;

use awr_kernels::{fold, vectorised};
use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    backend::Backend,
    fused::{Array, rows_per_job},
};

/// The constants of one update.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    pub betas: [f32; 2],
    /// One less each beta, subtracted before rounding.
    pub rates: [f32; 2],
    pub eps: f32,
    /// Multiplies the parameter: the weight decay.
    pub keep: f32,
    /// The learning rate over the first moment's bias correction.
    pub size: f32,
    /// Multiplies the root of the second moment: its bias correction.
    pub root_correction: f32,
}

impl Backend {
    /// [stack, 1]: the L2 norm of all of each weighting's tensors together.
    pub fn global_norm<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor<2>>) -> Tensor<2> {
        if self.is_gpu() {
            // Tensors of one shape are squared and added in one kernel, and only their sum is reduced.
            let mut by_shape = BTreeMap::<_, Vec<_>>::new();
            tensors.into_iter().for_each(|x| by_shape.entry(x.dims()).or_default().push(x));
            let by_row = by_shape.into_values().filter_map(|alike| {
                let squares = alike.into_iter().map(|x| x.clone().square()).reduce(|sum, next| sum + next)?;
                Some(squares.sum_dim(1).reshape([self.stack as i64, -1]))
            });
            return Tensor::cat(by_row.collect(), 1).sum_dim(1).sqrt();
        }
        let sum = |part: &[f32]| {
            f64::from(vectorised(
                #[inline(always)]
                || fold(part, 0., |x| x * x, |a, b| a + b),
            ))
        };
        // Added in order, so that the total does not depend on the threads.
        let sums = |x| Array::of(x).par_chunks(rows_per_job(1)).map(sum).collect::<Vec<_>>();
        self.tensor(vec![tensors.into_iter().flat_map(sums).sum::<f64>().sqrt() as f32], 1)
    }

    /// Takes and gives a parameter and its two moments. `clip` is [stack, 1], and multiplies the gradient.
    pub fn adamw(
        &self,
        state: [Tensor<2>; 3],
        gradient: Tensor<2>,
        clip: &Tensor<2>,
        step: AdamStep,
    ) -> [Tensor<2>; 3] {
        let AdamStep { betas, rates, eps, keep, size, root_correction } = step;
        if self.is_gpu() {
            let (shape, by_weighting) = (gradient.dims(), |x: Tensor<2>| x.reshape([self.stack as i64, -1]));
            let [parameter, first, second] = state.map(by_weighting);
            let gradient = by_weighting(gradient) * clip.clone();
            let first = first * betas[0] + gradient.clone() * rates[0];
            let second = second * betas[1] + gradient.square() * rates[1];
            let change = first.clone() * size / (second.clone().sqrt() * root_correction + eps);
            return [parameter * keep - change, first, second].map(|x| x.reshape(shape));
        }
        let clip = Array::of(clip)[0];
        let (mut state, gradient, job) = (state.map(Array::take), Array::take(gradient), rows_per_job(1));
        let [parameter, first, second] = state.each_mut().map(|array| array.values_mut().par_chunks_mut(job));
        (parameter, first, second, gradient.par_chunks(job)).into_par_iter().for_each(|(p, m, v, g)| {
            vectorised(
                #[inline(always)]
                move || {
                    for (((p, m), v), g) in p.iter_mut().zip(m).zip(v).zip(g) {
                        let g = g * clip;
                        *m = *m * betas[0] + g * rates[0];
                        *v = *v * betas[1] + g * g * rates[1];
                        *p = *p * keep - *m * size / (v.sqrt() * root_correction + eps);
                    }
                },
            )
        });
        state.map(Array::into_tensor)
    }
}
