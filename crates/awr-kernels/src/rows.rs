//! Kernels that treat each row alone: norms and rotary positions.

use rayon::prelude::*;

use crate::isa::vectorised;

/// Folds `term` of every value with `join`, in lanes so that it vectorises. Call it inside [`vectorised`].
#[inline(always)]
pub fn fold(values: &[f32], zero: f32, term: impl Fn(f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [zero; 32];
    let (chunks, rest) = values.as_chunks::<32>();
    for chunk in chunks {
        for i in 0..32 {
            lanes[i] = join(lanes[i], term(chunk[i]));
        }
    }
    let mut total = join_lanes(lanes, &join);
    for &value in rest {
        total = join(total, term(value));
    }
    total
}

/// `N` is a power of two.
#[inline(always)]
pub(crate) fn join_lanes<const N: usize>(lanes: [f32; N], join: impl Fn(f32, f32) -> f32) -> f32 {
    // Hiding the lanes from the optimiser stops it from narrowing the loop that made them to suit this one.
    let mut lanes = std::hint::black_box(lanes);
    for half in [16, 8, 4, 2, 1] {
        for i in 0..if half < N { half } else { 0 } {
            lanes[i] = join(lanes[i], lanes[i + half]);
        }
    }
    lanes[0]
}

#[inline(always)]
pub(crate) fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

/// Rows that are worth handing to another thread.
fn rows_per_job(width: usize) -> usize {
    (32_768 / width).max(1)
}

/// `(x - mean) / deviation * weight + bias`, where the mean is zero unless there is a bias.
fn norm(x: &[f32], weight: &[f32], bias: Option<&[f32]>, eps: f32) -> Vec<f32> {
    let width = weight.len();
    assert!(x.len().is_multiple_of(width) && bias.is_none_or(|bias| bias.len() == width));
    let mut out = Vec::with_capacity(x.len());
    let rows = out.spare_capacity_mut()[..x.len()].par_chunks_mut(width).zip(x.par_chunks(width));
    rows.with_min_len(rows_per_job(width)).for_each(|(out, x)| {
        vectorised(
            #[inline(always)]
            || {
                let add = |a, b| a + b;
                let mean = if bias.is_some() { fold(x, 0., |v| v, add) / width as f32 } else { 0. };
                let variance = fold(x, 0., |v| (v - mean) * (v - mean), add) / width as f32;
                let scale = 1. / (variance + eps).sqrt();
                let (out, x) = (&mut out[..width], &x[..width]);
                let bias = bias.map(|bias| &bias[..width]);
                for i in 0..width {
                    out[i].write((x[i] - mean) * scale * weight[i] + bias.map_or(0., |bias| bias[i]));
                }
            },
        )
    });
    // SAFETY: every row was written whole.
    unsafe { out.set_len(x.len()) };
    out
}

/// Over rows as wide as `weight`.
pub fn rms_norm(x: &[f32], weight: &[f32], eps: f32) -> Vec<f32> {
    norm(x, weight, None, eps)
}

/// Over rows as wide as `weight`.
pub fn layer_norm(x: &[f32], weight: &[f32], bias: &[f32], eps: f32) -> Vec<f32> {
    norm(x, weight, Some(bias), eps)
}

/// RMS-normalises, in place, each head that `weight` covers at the start of every row of `x`.
pub fn rms_norm_heads(x: &mut [f32], width: usize, head_dim: usize, weight: &[f32], eps: f32) {
    x.par_chunks_mut(width).with_min_len(rows_per_job(width)).for_each(|row| {
        vectorised(
            #[inline(always)]
            || {
                for (head, weight) in row.chunks_exact_mut(head_dim).zip(weight.chunks_exact(head_dim)) {
                    let scale = 1. / (fold(head, 0., |v| v * v, |a, b| a + b) / head_dim as f32 + eps).sqrt();
                    for (value, weight) in head.iter_mut().zip(weight) {
                        *value *= scale * weight;
                    }
                }
            },
        )
    });
}

/// Rotates, in place, the first `heads` heads of each row of `x`, pairing the two halves of a head.
///
/// `cos` and `sin` are [rows, head_dim / 2].
pub fn rope(x: &mut [f32], heads: usize, head_dim: usize, cos: &[f32], sin: &[f32]) {
    let half = head_dim / 2;
    let width = x.len() / (cos.len() / half);
    let rows = x.par_chunks_mut(width).zip(cos.par_chunks(half).zip(sin.par_chunks(half)));
    rows.with_min_len(rows_per_job(width)).for_each(|(row, (cos, sin))| {
        vectorised(
            #[inline(always)]
            || {
                for head in row[..heads * head_dim].chunks_exact_mut(head_dim) {
                    let (first, second) = head.split_at_mut(half);
                    for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
                        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                    }
                }
            },
        )
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{noise, relative_error};

    #[test]
    fn norms_follow_their_definitions() {
        let (x, weight, bias) = (noise(3 * 75, 1), noise(75, 2), noise(75, 3));
        let mean = |row: &[f32], term: &dyn Fn(f32) -> f32| row.iter().map(|&v| term(v)).sum::<f32>() / 75.;
        let (mut rms, mut layer) = (vec![], vec![]);
        for row in x.chunks(75) {
            let (centre, square) = (mean(row, &|v| v), mean(row, &|v| v * v));
            let deviation = (square - centre * centre + 1e-5).sqrt();
            rms.extend((0..75).map(|i| row[i] / (square + 1e-5).sqrt() * weight[i]));
            layer.extend((0..75).map(|i| (row[i] - centre) / deviation * weight[i] + bias[i]));
        }
        assert!(relative_error(&rms_norm(&x, &weight, 1e-5), &rms) < 1e-6);
        assert!(relative_error(&layer_norm(&x, &weight, &bias, 1e-5), &layer) < 1e-6);
    }

    #[test]
    fn only_the_weighted_heads_are_normalised() {
        let mut x = [2., -2., 5., 5., 3., 4.];
        rms_norm_heads(&mut x, 6, 2, &[1., 2., 3., 4.], 0.);
        assert_eq!(x, [1., -2., 3., 4., 3., 4.]);
    }

    #[test]
    fn rope_turns_the_leading_heads_only() {
        let mut x = [1., 2., 3., 4., 5., 6., 7., 8.];
        rope(&mut x, 1, 4, &[0., 1.], &[1., 0.]);
        assert_eq!(x, [-3., 2., 1., 4., 5., 6., 7., 8.]);
    }
}
