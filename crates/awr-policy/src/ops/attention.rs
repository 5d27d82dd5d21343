//! Grouped-query attention over keys that come in blocks, such as prefix, state and actions.
//!
//! On the CPU the blocks stay apart, so that one can be shared by all weightings while the next takes a gradient.

use std::ops::Range;

use awr_kernels::{Heads, Matrix, Precision, Visible, exp, fold, vectorised};
use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    backend::Backend,
    fused::{Array, record},
    linear::pack_and_matmul,
    rows::Rows,
};

const MAX_BLOCKS: usize = 3;

/// One block of keys and values, each [rows, key heads x head width].
#[derive(Clone)]
pub struct Keys {
    pub k: Tensor<2>,
    pub v: Tensor<2>,
    pub rows: Rows,
}

/// What three queries see of two earlier keys and of their own three.
///
/// ```text
/// Full   x x | x x x      Causal   x x | x . .
///        x x | x x x               x x | x x .
///        x x | x x x               x x | x x x
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mask {
    Full,
    Causal,
}

impl Mask {
    /// How many of the leading keys a query sees.
    pub(super) fn visible(self, query: usize, queries: usize, keys: usize) -> usize {
        match self {
            Self::Full => keys,
            Self::Causal => keys - queries + query + 1,
        }
    }
}

impl Backend {
    /// Each sample's queries attend to that sample's keys in all the blocks.
    pub fn attention(
        &self,
        q: &Tensor<2>,
        rows: &Rows,
        keys: &[Keys],
        heads: Heads,
        mask: Mask,
    ) -> Tensor<2> {
        if self.is_gpu() {
            return self.plain_attention(q, rows, keys, heads, mask);
        }
        assert!(keys.len() <= MAX_BLOCKS);
        let blocks = keys.iter().map(|keys| ([&keys.k, &keys.v].map(Array::of), keys.rows.clone())).collect();
        let fused =
            Fused { q: Array::of(q), rows: rows.clone(), blocks, heads, mask, precision: self.precision };
        let outputs: Vec<_> =
            (0..rows.samples()).into_par_iter().map(|sample| fused.forward(sample)).collect();

        let mut tensors = [q].into_iter().chain(keys.iter().flat_map(|keys| [&keys.k, &keys.v]));
        let inputs: [_; 1 + 2 * MAX_BLOCKS] = std::array::from_fn(|_| tensors.next());
        record(inputs, Array::new(outputs.concat(), fused.q.width()), move |dy, needed| {
            let constant_blocks = needed[1..].chunks(2).take_while(|pair| pair == &[false; 2]).count();
            let mut gradients = fused.backward(&dy, constant_blocks).into_iter();
            std::array::from_fn(|_| gradients.next().flatten())
        })
    }
}

struct Fused {
    q: Array,
    rows: Rows,
    /// Keys and values.
    blocks: Vec<([Array; 2], Rows)>,
    heads: Heads,
    mask: Mask,
    precision: Precision,
}

/// One sample's gradients for one key head: of its group's queries, and of its keys and values.
type HeadGradients = (Vec<f32>, [Vec<f32>; 2]);

fn rows_of(array: &Array, rows: Range<usize>) -> &[f32] {
    &array[rows.start * array.width()..rows.end * array.width()]
}

impl Fused {
    /// A sample's keys and values, with the blocks joined.
    fn keys(&self, sample: usize) -> [Vec<f32>; 2] {
        [0, 1].map(|which| {
            let blocks = self.blocks.iter().map(|(arrays, rows)| rows_of(&arrays[which], rows.of(sample)));
            blocks.collect::<Vec<_>>().concat()
        })
    }

    fn key_matrix<'a>(&self, values: &'a [f32]) -> Matrix<'a> {
        let width = self.heads.key_value * self.heads.dim;
        Matrix::new(values, values.len() / width, width)
    }

    fn forward(&self, sample: usize) -> Vec<f32> {
        let [k, v] = self.keys(sample);
        let (q, k, v) =
            (self.q.matrix().narrow_rows(self.rows.of(sample)), self.key_matrix(&k), self.key_matrix(&v));
        let visible = |query| Visible::first(self.mask.visible(query, q.rows(), k.rows()));
        let visible: Vec<_> = (0..q.rows()).map(visible).collect();
        awr_kernels::attention(q, k, v, self.heads, &visible, self.precision)
    }

    /// The gradients of the queries, then of each block's keys and values. Leading constant blocks get none.
    fn backward(&self, dy: &Array, constant_blocks: usize) -> Vec<Option<Array>> {
        let Heads { query, key_value, dim } = self.heads;
        let by_sample: Vec<Vec<HeadGradients>> = (0..self.rows.samples())
            .into_par_iter()
            .map(|sample| {
                let keys = self.keys(sample);
                let constant =
                    self.blocks.iter().take(constant_blocks).map(|(_, rows)| rows.of(sample).len()).sum();
                (0..key_value).map(|head| self.head_backward(dy, &keys, sample, head, constant)).collect()
            })
            .collect();

        let group_width = query / key_value * dim;
        let mut dq = Vec::with_capacity(self.q.len());
        let mut dkeys = vec![[Vec::new(), Vec::new()]; self.blocks.len()];
        for (sample, heads) in by_sample.iter().enumerate() {
            for row in 0..self.rows.of(sample).len() {
                heads.iter().for_each(|(q, _)| dq.extend_from_slice(&q[row * group_width..][..group_width]));
            }
            let block_of_row = (constant_blocks..self.blocks.len())
                .flat_map(|block| self.blocks[block].1.of(sample).map(move |_| block));
            for (row, block) in block_of_row.enumerate() {
                for (_, keys) in heads {
                    for (all, own) in dkeys[block].iter_mut().zip(keys) {
                        all.extend_from_slice(&own[row * dim..][..dim]);
                    }
                }
            }
        }
        let dkeys =
            dkeys.into_iter().flatten().map(|d| (!d.is_empty()).then(|| Array::new(d, key_value * dim)));
        [Some(Array::new(dq, query * dim))].into_iter().chain(dkeys).collect()
    }

    /// The weights are computed again, which costs less than keeping them.
    fn head_backward(
        &self,
        dy: &Array,
        keys: &[Vec<f32>; 2],
        sample: usize,
        head: usize,
        constant_keys: usize,
    ) -> HeadGradients {
        let (dim, group, precision) =
            (self.heads.dim, self.heads.query / self.heads.key_value, self.precision);
        let queries = self.rows.of(sample).len();
        // The heads of a group become rows: [queries x group, head width].
        let [q, dy] = [&self.q, dy].map(|array| {
            let rows = rows_of(array, self.rows.of(sample)).chunks(array.width());
            rows.map(|row| &row[head * group * dim..][..group * dim]).collect::<Vec<_>>().concat()
        });
        let [q, dy] = [&q, &dy].map(|values| Matrix::new(values, queries * group, dim));
        let [k, v] =
            keys.each_ref().map(|all| self.key_matrix(all).narrow_cols(head * dim..(head + 1) * dim));

        let count = k.rows();
        let (mut weights, mut dscores) =
            (pack_and_matmul(q, k.t(), precision), pack_and_matmul(dy, v.t(), precision));
        vectorised(
            #[inline(always)]
            || {
                for (row, (weights, dscores)) in
                    weights.chunks_mut(count).zip(dscores.chunks_mut(count)).enumerate()
                {
                    let visible = self.mask.visible(row / group, queries, count);
                    softmax_backward(weights, dscores, visible, (dim as f32).powf(-0.5));
                }
            },
        );
        let [weights, dscores] = [&weights, &dscores].map(|values| Matrix::new(values, q.rows(), count));
        let of_keys = [(dscores, q), (weights, dy)].map(|(by_query, rows)| {
            pack_and_matmul(by_query.narrow_cols(constant_keys..count).t(), rows, precision)
        });
        (pack_and_matmul(dscores, k, precision), of_keys)
    }
}

/// Turns scores into softmax weights, and the gradient of those into the gradient of the scores.
#[inline(always)]
fn softmax_backward(scores: &mut [f32], gradient: &mut [f32], visible: usize, scale: f32) {
    scores[visible..].fill(f32::NEG_INFINITY);
    let top = fold(scores, f32::MIN, |score| score, |a, b| if b > a { b } else { a });
    for score in scores.iter_mut() {
        let below = (*score - top) * scale;
        *score = if below < -60. { 0. } else { exp(below) };
    }
    let share = 1. / fold(scores, 0., |weight| weight, |a, b| a + b);
    for (weight, gradient) in scores.iter_mut().zip(gradient.iter_mut()) {
        *weight *= share;
        *gradient *= *weight;
    }
    let mean = fold(gradient, 0., |product| product, |a, b| a + b);
    for (weight, gradient) in scores.iter().zip(gradient) {
        *gradient = (*gradient - weight * mean) * scale;
    }
}
