//! Operands laid out for the tiles.
//!
//! Every precision is handled as 32-bit words along the summed dimension. The left operand is rows of words;
//! the right one is panels of 16 columns.

use std::{array::from_fn, mem::MaybeUninit, ops::Range};

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::{
    isa::{Isa, vectorised},
    kernel::Kernel,
    line::{LANES, Line},
    matrix::Matrix,
    precision::Precision,
    rounding::{LARGEST, encode, int16_step, to_bf16, to_int16},
    rows::larger,
};

/// Values that are worth handing to another thread.
const JOB: usize = 32_768;

/// The lines to give a row of words. An odd number keeps the rows out of each other's cache sets.
fn row_lines(words: usize) -> usize {
    words.div_ceil(LANES) | 1
}

/// `each` lines for every part, which `fill` is given cleared, with the part and its number. At least `job`
/// parts go to a thread. Mark `fill` as [`vectorised`] asks.
fn filled<T: Send>(
    each: usize,
    parts: &mut [T],
    job: usize,
    fill: impl Fn(usize, &mut T, &mut [Line]) + Sync,
) -> Vec<Line> {
    let len = each * parts.len();
    let mut lines = Vec::with_capacity(len);
    let chunks = lines.spare_capacity_mut()[..len].par_chunks_mut(each).zip(parts).enumerate();
    chunks.with_min_len(job).for_each(|(index, (lines, part))| {
        vectorised(
            #[inline(always)]
            || {
                // Clearing each chunk just before it is filled costs less than a pass over all of them.
                lines.fill(MaybeUninit::zeroed());
                // SAFETY: just initialised.
                fill(index, part, unsafe { lines.assume_init_mut() })
            },
        )
    });
    // SAFETY: every chunk was initialised.
    unsafe { lines.set_len(len) };
    lines
}

/// The left operand of a matmul.
pub(crate) struct Rows {
    lines: Vec<Line>,
    /// In words.
    pub stride: usize,
    pub scales: Vec<f32>,
    pub excess: Vec<i32>,
}

impl Rows {
    pub fn new(a: Matrix, kernel: Kernel) -> Self {
        let (depth, mut scales, mut excess) =
            (kernel.precision.words(a.cols()), vec![1.; a.rows()], vec![0; a.rows()]);
        let stride = row_lines(depth) * LANES;
        let lines = filled(
            LANES * row_lines(depth),
            &mut Vec::from_iter(scales.chunks_mut(LANES).zip(excess.chunks_mut(LANES))),
            JOB.div_ceil(LANES * a.cols()),
            #[inline(always)]
            |group, (scales, excess), lines| {
                let mut scratch = Vec::new();
                a.narrow_rows(group * LANES..group * LANES + scales.len()).for_each_row(
                    #[inline(always)]
                    |i, row| {
                        let words = &mut cast_slice_mut(lines)[i * stride..][..depth];
                        scales[i] = encode(kernel.precision, row, words, &mut scratch);
                        excess[i] = kernel.row_excess(words);
                    },
                )
            },
        );
        Self { lines, stride, scales, excess }
    }

    pub fn words(&self) -> &[u32] {
        cast_slice(&self.lines)
    }
}

/// The right operand of a matmul, [k, n], packed once and used many times.
pub struct Packed {
    /// [panels, depth].
    pub(crate) lines: Vec<Line>,
    /// One for each column of each panel.
    pub(crate) scales: Vec<f32>,
    /// Likewise for Winograd's inner product, or empty where that is not used.
    excess: Vec<i32>,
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
        Self::interleave(&[b], precision, true)
    }

    /// For attention's values, of which a matmul may take only some rows. It cannot be `Int8`.
    pub(crate) fn unrotated(b: Matrix, precision: Precision) -> Self {
        Self::interleave(&[b], precision, false)
    }

    /// Both halves of a gated layer. The result is then `activation(a gate) * (a up)`.
    pub fn gated(gate: Matrix, up: Matrix, precision: Precision) -> Self {
        assert_eq!((gate.rows(), gate.cols()), (up.rows(), up.cols()));
        Self::interleave(&[gate, up], precision, true)
    }

    fn interleave(parts: &[Matrix], precision: Precision, rotated: bool) -> Self {
        let (k, n) = (parts[0].rows(), parts[0].cols());
        assert!(k > 0, "a matmul needs something to sum over");
        let (depth, panels) = (precision.words(k), n.div_ceil(LANES) * parts.len());
        let mut scales = vec![1.; panels * LANES];
        let lines = filled(
            depth,
            scales.as_chunks_mut().0,
            JOB.div_ceil(LANES * k),
            #[inline(always)]
            |panel, scales, lines| {
                let first = panel / parts.len() * LANES;
                let columns = parts[panel % parts.len()].narrow_cols(first..n.min(first + LANES));
                // A rotation needs whole columns. Floats are read in the order in which they lie.
                let by_column = if precision.is_integer() { rotated } else { columns.row(0).is_none() };
                if by_column {
                    pack_by_column(columns, precision, lines, scales)
                } else {
                    pack_by_row(columns, precision, lines, scales)
                }
            },
        );
        let excess = Kernel::new(Isa::best(), precision).column_excess(&lines, depth);
        Self { lines, scales, excess, depth, gated: parts.len() == 2, k, n, precision }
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

    /// By how much each column's sums come out too large. Empty if they do not.
    pub(crate) fn excess(&self, kernel: Kernel) -> &[i32] {
        if kernel.is_paired() { &self.excess } else { &[] }
    }

    /// These panels in `parts` parts, one a call. Each tile fetches a part of the next job's, so that they arrive
    /// while its own are summed.
    pub(crate) fn ahead<'a>(&'a self, panels: Range<usize>, parts: usize) -> impl FnMut() -> &'a [Line] {
        let lines = &self.lines[panels.start * self.depth..panels.end.min(self.panels()) * self.depth];
        let mut parts = lines.chunks((panels.len() * self.depth).div_ceil(parts));
        move || parts.next().unwrap_or_default()
    }

    pub(crate) fn panels(&self) -> usize {
        self.lines.len() / self.depth
    }
}

#[inline(always)]
fn pack_by_column(columns: Matrix, precision: Precision, lines: &mut [Line], scales: &mut [f32; LANES]) {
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

#[inline(always)]
fn pack_by_row(columns: Matrix, precision: Precision, lines: &mut [Line], scales: &mut [f32; LANES]) {
    match precision {
        Precision::F32 => {
            for (i, line) in lines.iter_mut().enumerate() {
                line.0 = bytemuck::cast(padded_row(columns, i));
            }
        }
        Precision::Bf16 => pack_pairs(columns, lines, |value, _| to_bf16(value)),
        Precision::Int16 => {
            let [mut squares, mut tops] = [[0.; LANES]; 2];
            for i in 0..columns.rows() {
                let values = padded_row(columns, i);
                for lane in 0..LANES {
                    squares[lane] += values[lane] * values[lane];
                    tops[lane] = larger(tops[lane], values[lane].abs());
                }
            }
            // As in `join_lanes`.
            let [squares, tops] = [squares, tops].map(std::hint::black_box);
            *scales = from_fn(|lane| int16_step(columns.rows(), squares[lane], tops[lane] / LARGEST));
            let per_step = scales.map(f32::recip);
            pack_pairs(columns, lines, |value, lane| to_int16(value, per_step[lane]));
        }
        Precision::Int8 => unreachable!("int8 is always rotated"),
    }
}

/// With zeros past the last row and column.
#[inline(always)]
fn padded_row(columns: Matrix, i: usize) -> [f32; LANES] {
    #[cold]
    fn gather(columns: Matrix, i: usize) -> [f32; LANES] {
        from_fn(|lane| if i < columns.rows() && lane < columns.cols() { columns.at(i, lane) } else { 0. })
    }
    let whole = if i < columns.rows() { columns.row(i) } else { None };
    whole.and_then(|row| row.try_into().ok()).unwrap_or_else(|| gather(columns, i))
}

/// Two rows to a line. `half` rounds the value of a lane.
#[inline(always)]
fn pack_pairs(columns: Matrix, lines: &mut [Line], half: impl Fn(f32, usize) -> u16) {
    for (i, line) in lines.iter_mut().enumerate() {
        let (even, odd) = (padded_row(columns, 2 * i), padded_row(columns, 2 * i + 1));
        let mut words = [0; LANES];
        for lane in 0..LANES {
            words[lane] = u32::from(half(even[lane], lane)) | u32::from(half(odd[lane], lane)) << 16;
        }
        line.0 = words;
    }
}
