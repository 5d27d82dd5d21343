//! Operands in the form that the multiply instructions read.
//!
//! Every precision is handled as 32-bit words along the summed dimension: one `f32`, two `bf16` or
//! `int16`, or four `int8` values. The left operand is rows of words; the right one is panels of 16 columns.

use std::{array::from_fn, sync::OnceLock};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::{
    Matrix, Precision,
    activation::ROUND,
    fold,
    isa::Isa,
    kernel::Kernel,
    rotation::{ROTATION, rotate},
    rows::larger,
    vectorised,
};

pub(crate) const LANES: usize = 16;

/// Values that are worth handing to another thread.
const JOB: usize = 32_768;

/// One word of each of a panel's columns: a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [u32; LANES]);

// SAFETY: sixteen integers fill the 64 bytes.
unsafe impl Zeroable for Line {}
unsafe impl Pod for Line {}

#[inline(always)]
pub(crate) fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
}

#[inline(always)]
fn to_int16(value: f32, per_step: f32) -> u16 {
    value.mul_add(per_step, ROUND).to_bits() as u16
}

/// By Cauchy and Schwarz, no sum overflows an `i32` if both operands are shorter than its root. Values
/// keep to half of an `i16`, since Winograd's product adds two.
#[inline(always)]
pub(crate) fn int16_step(count: usize, sum_of_squares: f32, largest: f32) -> f32 {
    let longest = 46_340. - (count as f32).sqrt();
    larger(sum_of_squares.sqrt() / longest, largest / f32::from(i16::MAX / 2)) + f32::MIN_POSITIVE
}

#[inline(always)]
pub(crate) fn encode_int16(values: &[f32], step: f32, words: &mut [u32]) {
    let (halves, padding) = cast_slice_mut::<_, u16>(words).split_at_mut(values.len());
    let per_step = 1. / step;
    for (half, value) in halves.iter_mut().zip(values) {
        *half = to_int16(*value, per_step);
    }
    padding.fill(0);
}

/// The largest magnitude, or a NaN if there is one: as integers, magnitudes keep their order and NaNs are last.
#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max))
}

/// Writes `values` as `words`, padded with zeros, and returns what the words must be multiplied by.
#[inline(always)]
pub(crate) fn encode(precision: Precision, values: &[f32], words: &mut [u32], scratch: &mut Vec<f32>) -> f32 {
    match precision {
        Precision::F32 => words.copy_from_slice(cast_slice(values)),
        Precision::Bf16 => {
            let (halves, padding) = cast_slice_mut::<_, u16>(words).split_at_mut(values.len());
            for (half, &value) in halves.iter_mut().zip(values) {
                *half = to_bf16(value);
            }
            padding.fill(0);
        }
        Precision::Int16 => {
            let squares = fold(values, 0., |value| value * value, |a, b| a + b);
            let step = int16_step(values.len(), squares, largest(values));
            encode_int16(values, step, words);
            return step;
        }
        Precision::Int8 => {
            scratch.resize(words.len() * 4, 0.);
            rotate(Isa::best(), values, scratch.as_chunks_mut().0);
            let step = largest(scratch) / 127. + f32::MIN_POSITIVE;
            let per_step = 1. / step;
            for (byte, value) in cast_slice_mut::<_, u8>(words).iter_mut().zip(scratch.iter()) {
                *byte = value.mul_add(per_step, ROUND).to_bits() as u8;
            }
            return step / (ROTATION as f32).sqrt();
        }
    }
    1.
}

/// The left operand of a product.
pub(crate) struct Rows {
    lines: Vec<Line>,
    /// In words.
    pub stride: usize,
    pub scales: Vec<f32>,
    pub excess: Vec<i32>,
}

impl Rows {
    pub fn new(a: Matrix, kernel: Kernel) -> Self {
        let depth = kernel.precision.words(a.cols());
        // An odd number of lines keeps the rows out of each other's cache sets.
        let row_lines = depth.div_ceil(LANES) | 1;
        let mut lines = Vec::<Line>::with_capacity(a.rows() * row_lines);
        let mut scales = vec![1.; a.rows()];
        let mut excess = vec![0; a.rows()];
        lines.spare_capacity_mut()[..a.rows() * row_lines]
            .par_chunks_mut(LANES * row_lines)
            .zip(scales.par_chunks_mut(LANES).zip(excess.par_chunks_mut(LANES)))
            .enumerate()
            .with_min_len(JOB.div_ceil(LANES * a.cols()))
            .for_each(|(group, (lines, (scales, excess)))| {
                let words: &mut [u32] = cast_slice_mut(zeroed(lines));
                let mut scratch = Vec::new();
                vectorised(
                    #[inline(always)]
                    || {
                        a.narrow_rows(group * LANES..group * LANES + scales.len()).for_each_row(
                            #[inline(always)]
                            |i, row| {
                                let words = &mut words[i * row_lines * LANES..][..depth];
                                scales[i] = encode(kernel.precision, row, words, &mut scratch);
                                excess[i] = kernel.row_excess(words);
                            },
                        )
                    },
                )
            });
        // SAFETY: `zeroed` initialised every chunk.
        unsafe { lines.set_len(a.rows() * row_lines) };
        Self { lines, stride: row_lines * LANES, scales, excess }
    }

    pub fn words(&self) -> &[u32] {
        cast_slice(&self.lines)
    }
}

/// Clearing each chunk just before it is filled costs less than a pass of its own over all of them.
fn zeroed(lines: &mut [std::mem::MaybeUninit<Line>]) -> &mut [Line] {
    lines.fill(std::mem::MaybeUninit::zeroed());
    // SAFETY: just initialised.
    unsafe { lines.assume_init_mut() }
}

/// The right operand of a product, [k, n], packed once and used many times.
pub struct Packed {
    /// [panels, depth].
    pub(crate) lines: Vec<Line>,
    /// One for each column of each panel.
    pub(crate) scales: Vec<f32>,
    /// For the plain product and for Winograd's, each worked out on first use.
    excess: [OnceLock<Vec<i32>>; 2],
    /// Words per column.
    pub(crate) depth: usize,
    /// Panels come in pairs, a gate's and then its value's.
    pub(crate) gated: bool,
    k: usize,
    n: usize,
    precision: Precision,
}

impl Packed {
    /// `b` is [k, n]; for a linear layer's [out, in] weight, pass its transpose.
    pub fn new(b: Matrix, precision: Precision) -> Self {
        Self::interleave(&[b], precision)
    }

    /// Both halves of a gated layer. The product is then `activation(a gate) * (a up)`.
    pub fn gated(gate: Matrix, up: Matrix, precision: Precision) -> Self {
        assert_eq!((gate.rows(), gate.cols()), (up.rows(), up.cols()));
        Self::interleave(&[gate, up], precision)
    }

    fn interleave(parts: &[Matrix], precision: Precision) -> Self {
        let (k, n) = (parts[0].rows(), parts[0].cols());
        assert!(k > 0, "a product needs something to sum over");
        let (depth, panels) = (precision.words(k), n.div_ceil(LANES) * parts.len());
        let mut lines = Vec::with_capacity(panels * depth);
        let mut scales = vec![1.; panels * LANES];
        lines.spare_capacity_mut()[..panels * depth]
            .par_chunks_mut(depth)
            .zip(scales.par_chunks_mut(LANES))
            .enumerate()
            .with_min_len(JOB.div_ceil(LANES * k))
            .for_each(|(panel, (lines, scales))| {
                let first = panel / parts.len() * LANES;
                let columns = parts[panel % parts.len()].narrow_cols(first..n.min(first + LANES));
                vectorised(
                    #[inline(always)]
                    || pack_panel(columns, precision, zeroed(lines), scales),
                )
            });
        // SAFETY: `zeroed` initialised every chunk.
        unsafe { lines.set_len(panels * depth) };
        Self { lines, scales, excess: Default::default(), depth, gated: parts.len() == 2, k, n, precision }
    }

    pub fn rows(&self) -> usize {
        self.k
    }

    pub fn cols(&self) -> usize {
        self.n
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Of every column of every panel.
    pub(crate) fn excess(&self, kernel: Kernel) -> &[i32] {
        self.excess[usize::from(kernel.is_paired())].get_or_init(|| {
            self.lines.chunks(self.depth).flat_map(|lines| kernel.column_excess(lines)).collect()
        })
    }

    pub(crate) fn panels(&self) -> usize {
        self.lines.len() / self.depth
    }
}

#[inline(always)]
fn pack_panel(columns: Matrix, precision: Precision, lines: &mut [Line], scales: &mut [f32]) {
    let whole_row = |i: usize| columns.row(i).and_then(|row| <&[f32; LANES]>::try_from(row).ok());
    let row = |i| if i < columns.rows() { whole_row(i) } else { None }.unwrap_or(&[0.; LANES]);
    match (precision, whole_row(0)) {
        (Precision::F32, Some(_)) => {
            for (i, line) in lines.iter_mut().enumerate() {
                line.0 = bytemuck::cast(*row(i));
            }
        }
        (Precision::Bf16, Some(_)) => pack_pairs(lines, row, |value, _| to_bf16(value)),
        (Precision::Int16, Some(_)) => {
            let [mut squares, mut tops] = [[0.; LANES]; 2];
            for values in (0..columns.rows()).map(row) {
                for lane in 0..LANES {
                    squares[lane] += values[lane] * values[lane];
                    tops[lane] = larger(tops[lane], values[lane].abs());
                }
            }
            // As in `join_lanes`.
            let [squares, tops] = [squares, tops].map(std::hint::black_box);
            let steps: [_; LANES] = from_fn(|lane| int16_step(columns.rows(), squares[lane], tops[lane]));
            scales.copy_from_slice(&steps);
            let per_step = steps.map(f32::recip);
            pack_pairs(lines, row, |value, lane| to_int16(value, per_step[lane]));
        }
        _ => {
            let (mut words, mut scratch) = (vec![0; lines.len()], Vec::new());
            // The instructions want one operand unsigned.
            let offset = if precision == Precision::Int8 { 0x8080_8080 } else { 0 };
            columns.t().for_each_row(
                #[inline(always)]
                |lane, column| {
                    scales[lane] = encode(precision, column, &mut words, &mut scratch);
                    for (line, word) in lines.iter_mut().zip(&words) {
                        line.0[lane % LANES] = word ^ offset;
                    }
                },
            );
        }
    }
}

/// Two rows to a line. `half` rounds the value of a lane.
#[inline(always)]
fn pack_pairs<'a>(
    lines: &mut [Line],
    row: impl Fn(usize) -> &'a [f32; LANES],
    half: impl Fn(f32, usize) -> u16,
) {
    for (i, line) in lines.iter_mut().enumerate() {
        let (even, odd) = (row(2 * i), row(2 * i + 1));
        let mut words = [0; LANES];
        for lane in 0..LANES {
            words[lane] = u32::from(half(even[lane], lane)) | u32::from(half(odd[lane], lane)) << 16;
        }
        line.0 = words;
    }
}
