//! A borrowed matrix that can be transposed and narrowed without a copy.

use std::ops::Range;

use crate::{isa::prefetch, line::LANES};

/// Reading a row asks for the first `SHORT` values of the one `AHEAD` rows on.
const SHORT: usize = 128;
const AHEAD: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    data: &'a [f32],
    rows: usize,
    cols: usize,
    /// From one row to the next or, if transposed, from one column to the next.
    stride: usize,
    transposed: bool,
}

impl<'a> Matrix<'a> {
    /// Row-major.
    pub fn new(data: &'a [f32], rows: usize, cols: usize) -> Self {
        assert_eq!(data.len(), rows * cols, "not a {rows} x {cols} matrix");
        Self { data, rows, cols, stride: cols, transposed: false }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn t(self) -> Self {
        Self { rows: self.cols, cols: self.rows, transposed: !self.transposed, ..self }
    }

    pub fn narrow_rows(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.rows, "rows {range:?} of {}", self.rows);
        let start = if self.transposed { range.start } else { range.start * self.stride };
        Self { data: &self.data[start.min(self.data.len())..], rows: range.len(), ..self }
    }

    pub fn narrow_cols(self, range: Range<usize>) -> Self {
        self.t().narrow_rows(range).t()
    }

    pub fn at(&self, row: usize, col: usize) -> f32 {
        self.data[if self.transposed { col * self.stride + row } else { row * self.stride + col }]
    }

    /// One row, unless its values lie apart.
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> Option<&'a [f32]> {
        if self.transposed {
            return None;
        }
        // A CPU does not foresee the jumps from one short row to the next, such as a head's.
        for col in (0..self.cols.min(SHORT)).step_by(LANES) {
            prefetch(self.data.as_ptr().wrapping_add((row + AHEAD) * self.stride + col));
        }
        Some(&self.data[row * self.stride..][..self.cols])
    }

    /// Visits the rows in order, gathering them first if their values lie apart. Meant for a few rows.
    #[inline(always)]
    pub(crate) fn for_each_row(&self, mut visit: impl FnMut(usize, &[f32])) {
        let mut gathered = Vec::new();
        // The odd stride keeps the rows out of each other's cache sets.
        let stride = self.cols.next_multiple_of(32) + 16;
        if self.transposed {
            gathered.resize(self.rows * stride, 0.);
            for col in 0..self.cols {
                let column = &self.data[col * self.stride..][..self.rows];
                for (row, &value) in gathered.chunks_exact_mut(stride).zip(column) {
                    row[col] = value;
                }
            }
        }
        for i in 0..self.rows {
            visit(i, self.row(i).unwrap_or_else(|| &gathered[i * stride..][..self.cols]));
        }
    }
}
