//! Attention, a few queries at a time, so that the scores never leave the cache and hidden keys cost nothing.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::{
    activation::{exp, rough_exp2},
    epilogue::Shared,
    isa::{Isa, vectorised},
    kernel::Kernel,
    line::{LANES, Line},
    matrix::Matrix,
    pack::Packed,
    precision::Precision,
    rounding::{LARGEST, encode, int16_step, round, to_bf16, to_int16},
    rows::{fold, join_lanes, larger},
    tile::{PANELS, ROWS, Tile},
};

/// Queries scored together.
const BLOCK: usize = 4 * ROWS;

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    /// Divides `query`; neighbouring query heads share a key head.
    pub key_value: usize,
    pub dim: usize,
}

/// The keys that one query attends to: the first `shared`, and those in `own`.
///
/// ```text
/// causal, query 2            shared 3, own 3..3     x x x . . .
/// second of two images       shared 0, own 3..6     . . . x x x
/// a tail after two keys      shared 2, own 4..5     x x . . x .
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Visible {
    pub shared: usize,
    pub own: Range<usize>,
}

impl Visible {
    pub fn first(shared: usize) -> Self {
        Self { shared, own: shared..shared }
    }

    pub fn contains(&self, key: usize) -> bool {
        key < self.shared || self.own.contains(&key)
    }
}

/// `softmax(q k' / sqrt(dim)) v`, as [queries, heads.query * dim].
///
/// `q` has that shape too, and `k` and `v` are [keys, heads.key_value * dim]. Each query has an entry in
/// `visible`, with at least one key. Scores are too sensitive for `Int8`, which uses more bits.
pub fn attention(
    q: Matrix,
    k: Matrix,
    v: Matrix,
    heads: Heads,
    visible: &[Visible],
    precision: Precision,
) -> Vec<f32> {
    assert!(heads.query.is_multiple_of(heads.key_value), "query heads must divide by KV heads: {heads:?}");
    assert!(q.rows() == visible.len() && q.cols() == heads.query * heads.dim);
    assert!(k.rows() == v.rows() && k.cols() == heads.key_value * heads.dim && v.cols() == k.cols());
    assert!(visible.iter().all(|keys| keys.shared <= keys.own.start && keys.own.end <= k.rows()));
    let precision = if precision == Precision::Int8 { Precision::fastest_accurate() } else { precision };
    let columns = |head: usize| head * heads.dim..(head + 1) * heads.dim;
    let group = heads.query / heads.key_value;

    let len = q.rows() * q.cols();
    let mut out = Vec::with_capacity(len);
    let shared = Shared(out.spare_capacity_mut().as_mut_ptr());
    (0..heads.key_value).into_par_iter().for_each(|key_head| {
        let keys = Packed::new(k.narrow_cols(columns(key_head)).t(), precision);
        let values = Packed::unrotated(v.narrow_cols(columns(key_head)), precision);
        let jobs = (0..q.rows().div_ceil(BLOCK) * group).into_par_iter().with_min_len(4);
        jobs.for_each_init(Scratch::default, |scratch, job| {
            let (first, head) = (job / group * BLOCK, key_head * group + job % group);
            let rows = first..q.rows().min(first + BLOCK);
            let queries = q.narrow_rows(rows.clone()).narrow_cols(columns(head));
            vectorised(
                #[inline(always)]
                || scratch.attend(queries, &keys, &values, &visible[rows.clone()]),
            );
            for (row, output) in rows.zip(scratch.output.chunks(values.panels())) {
                let output = &cast_slice(output)[..heads.dim];
                // SAFETY: this head of this row is within the result and belongs to this job alone.
                unsafe { shared.write(row * q.cols() + head * heads.dim, output) };
            }
        });
    });
    // SAFETY: the jobs cover every head of every row.
    unsafe { out.set_len(len) };
    out
}

#[derive(Default)]
struct Scratch {
    rotated: Vec<f32>,
    queries: Vec<u32>,
    scores: Vec<Line>,
    weights: Vec<u32>,
    output: Vec<Line>,
}

/// Where the keys that some queries see lie in their rows of scores, and of weights.
struct Layout {
    /// Two spans of keys that hold all those seen. Each starts a panel.
    spans: [Range<usize>; 2],
    /// The panel of a row at which each span starts: they lie side by side.
    offsets: [usize; 2],
    panels: usize,
    /// In lines.
    score_stride: usize,
    /// In words.
    weight_stride: usize,
}

impl Layout {
    fn new(visible: &[Visible], precision: Precision) -> Self {
        let shared = visible.iter().map(|keys| keys.shared).max().unwrap_or(0);
        let own = visible.iter().map(|keys| &keys.own).filter(|own| !own.is_empty());
        let start = own.clone().map(|own| own.start / LANES * LANES).min().unwrap_or(0);
        let end = own.map(|own| own.end).max().unwrap_or(0);
        let spans = if start <= shared { [0..shared.max(end), 0..0] } else { [0..shared, start..end] };
        let offsets = [0, spans[0].len().div_ceil(LANES)];
        let panels = offsets[1] + spans[1].len().div_ceil(LANES);
        let weight_stride = precision.words(panels * LANES) + LANES;
        Self { spans, offsets, panels, score_stride: panels | 1, weight_stride }
    }

    /// With their offsets.
    fn spans(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.spans.iter().cloned().zip(self.offsets).filter(|(span, _)| !span.is_empty())
    }

    /// Gives no weight to the keys that a query does not see.
    #[inline(always)]
    fn hide(&self, scores: &mut [f32], seen: &Visible) {
        let skipped = self.spans[1].start.saturating_sub(self.offsets[1] * LANES);
        let own = match seen.own.is_empty() {
            true => seen.shared..seen.shared,
            false => seen.own.start - skipped..seen.own.end - skipped,
        };
        scores[seen.shared..own.start].fill(f32::NEG_INFINITY);
        scores[own.end..].fill(f32::NEG_INFINITY);
    }
}

impl Scratch {
    /// Leaves the result in `output`.
    #[inline(always)]
    fn attend(&mut self, queries: Matrix, keys: &Packed, values: &Packed, visible: &[Visible]) {
        let (precision, rows) = (keys.precision(), queries.rows());
        let (layout, kernel) = (Layout::new(visible, precision), Kernel::new(Isa::best(), precision));
        let (scales, excess) = self.score(kernel, queries, keys, &layout);

        let mut totals = [0.; BLOCK];
        self.weights.resize(rows * layout.weight_stride, 0);
        for (row, seen) in visible.iter().enumerate() {
            let scores = cast_slice_mut(&mut self.scores[row * layout.score_stride..][..layout.panels]);
            if precision.is_integer() {
                for (span, offset) in layout.spans() {
                    let of_keys = keys.excess(kernel).get(span.clone()).unwrap_or_default();
                    to_floats(&mut scores[offset * LANES..], excess[row], of_keys, &keys.scales[span]);
                }
            }
            layout.hide(scores, seen);
            let weights = &mut self.weights[row * layout.weight_stride..][..precision.words(scores.len())];
            totals[row] = exponentiate(precision, scores, scales[row], weights);
        }

        let sees_all = layout.spans[0].len() == values.rows();
        self.weigh_values(
            if sees_all { kernel } else { kernel.unpaired() },
            values,
            &layout,
            &totals[..rows],
        );
    }

    /// Multiplies the queries by the keys, and returns each row's scale and excess.
    #[inline(always)]
    fn score(
        &mut self,
        kernel: Kernel,
        queries: Matrix,
        keys: &Packed,
        layout: &Layout,
    ) -> ([f32; BLOCK], [i32; BLOCK]) {
        let rows = queries.rows();
        let (mut scales, mut excess) = ([(queries.cols() as f32).powf(-0.5); BLOCK], [0; BLOCK]);
        self.queries.resize(rows * keys.depth, 0);
        queries.for_each_row(
            #[inline(always)]
            |row, query| {
                let words = &mut self.queries[row * keys.depth..][..keys.depth];
                scales[row] *= encode(kernel.precision, query, words, &mut self.rotated);
                excess[row] = kernel.row_excess(words);
            },
        );
        self.scores.resize(rows * layout.score_stride, Line([0; LANES]));
        for (span, offset) in layout.spans() {
            let (first, count) = (span.start / LANES, span.len().div_ceil(LANES));
            for panel in (0..count).step_by(PANELS) {
                for row in (0..rows).step_by(ROWS) {
                    let tile = Tile {
                        a: &self.queries[row * keys.depth..],
                        a_stride: keys.depth,
                        b: &keys.lines[(first + panel) * keys.depth..],
                        b_stride: keys.depth,
                        c: &mut self.scores[row * layout.score_stride + offset + panel..],
                        c_stride: layout.score_stride,
                        rows: ROWS.min(rows - row),
                        panels: PANELS.min(count - panel),
                        depth: keys.depth,
                        accumulate: false,
                        ahead: &[],
                    };
                    kernel.multiply(tile);
                }
            }
        }
        (scales, excess)
    }

    /// Multiplies the weights by the values, and divides each row by its total.
    #[inline(always)]
    fn weigh_values(&mut self, kernel: Kernel, values: &Packed, layout: &Layout, totals: &[f32]) {
        let (precision, rows) = (kernel.precision, totals.len());
        self.output.clear();
        self.output.resize(rows * values.panels(), Line([0; LANES]));
        for (span, offset) in layout.spans() {
            for panel in (0..values.panels()).step_by(PANELS) {
                for row in (0..rows).step_by(ROWS) {
                    let tile = Tile {
                        a: &self.weights[row * layout.weight_stride + precision.words(offset * LANES)..],
                        a_stride: layout.weight_stride,
                        b: &values.lines[panel * values.depth + precision.words(span.start)..],
                        b_stride: values.depth,
                        c: &mut self.output[row * values.panels() + panel..],
                        c_stride: values.panels(),
                        rows: ROWS.min(rows - row),
                        panels: PANELS.min(values.panels() - panel),
                        depth: precision.words(span.len()),
                        accumulate: true,
                        ahead: &[],
                    };
                    kernel.multiply(tile);
                }
            }
        }
        let weights = self.weights.chunks(layout.weight_stride);
        for ((output, weights), total) in self.output.chunks_mut(values.panels()).zip(weights).zip(totals) {
            let output = cast_slice_mut(output);
            if precision.is_integer() {
                let excess = kernel.row_excess(&weights[..precision.words(layout.spans[0].len())]);
                to_floats(output, excess, values.excess(kernel), &values.scales);
            }
            for value in output {
                *value /= total;
            }
        }
    }
}

/// Replaces each integer sum, held as bits, by its value in its column's steps. `excess` may be empty.
#[inline(always)]
fn to_floats(sums: &mut [f32], row_excess: i32, excess: &[i32], steps: &[f32]) {
    let less =
        |sum: f32, excess: i32| (sum.to_bits() as i32).wrapping_sub(row_excess).wrapping_sub(excess) as f32;
    if excess.is_empty() {
        sums.iter_mut().zip(steps).for_each(|(sum, step)| *sum = less(*sum, 0) * step);
    }
    for ((sum, &excess), step) in sums.iter_mut().zip(excess).zip(steps) {
        *sum = less(*sum, excess) * step;
    }
}

/// Writes softmax's numerators as `words`, and returns their sum in the same units.
#[inline(always)]
fn exponentiate(precision: Precision, scores: &mut [f32], scale: f32, words: &mut [u32]) -> f32 {
    let top = fold(scores, f32::MIN, |score| score, larger);
    // Stopping far below the top spares the sums from slow subnormal numbers.
    if precision == Precision::F32 {
        for (weight, score) in cast_slice_mut::<_, f32>(words).iter_mut().zip(&*scores) {
            let below = (score - top) * scale;
            *weight = if below < -60. { 0. } else { exp(below) };
        }
        return fold(cast_slice(words), 0., |weight| weight, |a, b| a + b);
    }
    let scale = scale * std::f32::consts::LOG2_E;
    let [mut sums, mut squares] = [[0.; LANES]; 2];
    for line in scores.as_chunks_mut::<LANES>().0 {
        for lane in 0..LANES {
            let weight = rough_exp2(larger((line[lane] - top) * scale, -60.));
            (line[lane], sums[lane], squares[lane]) =
                (weight, sums[lane] + weight, weight.mul_add(weight, squares[lane]));
        }
    }
    let total = |lanes| join_lanes(lanes, |a, b| a + b);
    if precision == Precision::Bf16 {
        round(scores, words, to_bf16);
        return total(sums);
    }
    let per_step = 1. / int16_step(scores.len(), total(squares), 1. / LARGEST);
    round(scores, words, |weight| to_int16(weight, per_step));
    total(sums) * per_step
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{noise, relative_error};

    fn plain(q: Matrix, k: Matrix, v: Matrix, heads: Heads, visible: &[Visible]) -> Vec<f32> {
        let mut out = vec![];
        for (row, seen) in visible.iter().enumerate() {
            for head in 0..heads.query {
                let (at, key_at) = (head * heads.dim, head / (heads.query / heads.key_value) * heads.dim);
                let score =
                    |key| (0..heads.dim).map(|i| q.at(row, at + i) * k.at(key, key_at + i)).sum::<f32>();
                let weights: Vec<_> = (0..k.rows())
                    .filter(|&key| seen.contains(key))
                    .map(|key| (key, (score(key) / (heads.dim as f32).sqrt()).exp()))
                    .collect();
                let total: f32 = weights.iter().map(|(_, weight)| weight).sum();
                let weighted =
                    |i| weights.iter().map(|&(key, weight)| weight * v.at(key, key_at + i)).sum::<f32>();
                out.extend((0..heads.dim).map(|i| weighted(i) / total));
            }
        }
        out
    }

    #[test]
    #[should_panic(expected = "must divide by KV heads")]
    fn heads_that_would_leave_part_of_the_result_unwritten_are_refused() {
        let (q, kv) = (Matrix::new(&[0.; 3], 1, 3), Matrix::new(&[0.; 2], 1, 2));
        attention(q, kv, kv, Heads { query: 3, key_value: 2, dim: 1 }, &[Visible::first(1)], Precision::F32);
    }

    #[test]
    fn every_kind_of_mask_matches_plain_attention() {
        let n = 151;
        let tail = |i: usize| Visible { shared: (i - 70) / 27 * 33 + 1, own: i - (i - 70) % 27..i + 1 };
        let masks: [Vec<Visible>; 5] = [
            (0..n).map(|i| Visible::first(i + 1)).collect(),
            (0..n).map(|i| Visible { shared: 0, own: i / 37 * 37..n.min(i / 37 * 37 + 37) }).collect(),
            (0..n).map(|i| if i < 70 { Visible::first(i + 1) } else { tail(i) }).collect(),
            vec![Visible::first(n); 7],
            vec![tail(96), Visible::first(3), tail(150)],
        ];
        for heads in [Heads { query: 6, key_value: 2, dim: 8 }, Heads { query: 1, key_value: 1, dim: 72 }] {
            let (width, key_width) = (heads.query * heads.dim, heads.key_value * heads.dim);
            let kv = noise(n * 2 * key_width, 2);
            let kv = Matrix::new(&kv, n, 2 * key_width);
            let (k, v) = (kv.narrow_cols(0..key_width), kv.narrow_cols(key_width..2 * key_width));
            for visible in &masks {
                let q: Vec<_> = noise(visible.len() * width, 1).iter().map(|x| 4. * x).collect();
                let q = Matrix::new(&q, visible.len(), width);
                let want = plain(q, k, v, heads, visible);
                for (precision, tolerance) in
                    [(Precision::F32, 2e-6), (Precision::Int16, 5e-4), (Precision::Bf16, 1e-2)]
                {
                    let error = relative_error(&attention(q, k, v, heads, visible, precision), &want);
                    assert!(error < tolerance, "{heads:?} {precision}: {error}");
                }
            }
        }
    }
}
