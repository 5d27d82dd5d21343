//! What follows a matmul in a layer, done while a tile's sums are still in cache.

use std::{array::from_fn, mem::MaybeUninit, ops::Range};

use bytemuck::cast_slice_mut;

use crate::{
    activation::Activation,
    isa::{prefetch, vectorised},
    line::{LANES, Line},
    pack::Packed,
    tile::{PANELS, ROWS},
};

/// The columns of a tile.
pub(crate) const STRIP: usize = PANELS * LANES;
/// What a gate leaves of them.
const HALF: usize = STRIP / 2;

/// `activation(matmul + bias) + residual`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value per column. A gated matmul takes none.
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
    /// Row-major, as large as the result.
    pub residual: Option<&'a [f32]>,
}

/// A buffer of which each job writes its own part.
pub(crate) struct Shared(pub *mut MaybeUninit<f32>);

// SAFETY: see `write`.
unsafe impl Sync for Shared {}

impl Shared {
    /// The span must lie within the buffer, and no other thread may touch it.
    #[inline(always)]
    pub unsafe fn write(&self, offset: usize, values: &[f32]) {
        unsafe { self.0.add(offset).cast::<f32>().copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }
}

/// The result of a matmul with `b`.
pub(crate) struct Output<'a> {
    pub b: &'a Packed,
    pub epilogue: Epilogue<'a>,
    pub values: Shared,
}

impl Output<'_> {
    /// `excess` is that of every column of `b`, or empty.
    pub fn strip(&self, panels: Range<usize>, excess: &[i32]) -> Strip<'_> {
        let parts = if self.b.gated { 2 } else { 1 };
        let columns = panels.start * LANES..panels.end * LANES;
        let first = columns.start / parts;
        let width = (columns.len() / parts).min(self.b.cols() - first);
        Strip {
            bias: padded(self.epilogue.bias.map_or(&[], |bias| &bias[first..][..width])),
            scales: padded(&self.b.scales[columns.clone()]),
            excess: padded(excess.get(columns).unwrap_or_default()),
            output: self,
            first,
            width,
        }
    }
}

fn padded<T: Copy + Default>(values: &[T]) -> [T; STRIP] {
    let mut padded = [T::default(); STRIP];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// A tile's width of the result.
#[repr(C, align(64))]
pub(crate) struct Strip<'a> {
    bias: [f32; STRIP],
    scales: [f32; STRIP],
    excess: [i32; STRIP],
    output: &'a Output<'a>,
    first: usize,
    width: usize,
}

impl Strip<'_> {
    /// Asks for the memory that `finish` will touch, so that it arrives while the tile is summed.
    #[inline(always)]
    pub fn prefetch(&self, rows: Range<usize>) {
        let Output { b, epilogue, values } = self.output;
        let of = |all: *const f32| {
            for row in rows.clone() {
                let start = all.wrapping_add(row * b.cols() + self.first);
                for column in [0, LANES, 2 * LANES, 3 * LANES, STRIP] {
                    prefetch(start.wrapping_add(column.min(self.width - 1)));
                }
            }
        };
        of(values.0.cast());
        epilogue.residual.inspect(|residual| of(residual.as_ptr()));
    }

    /// Turns a tile's sums into the results of the rows from `row` on, which have these scales and excesses.
    ///
    /// The rows must lie within the result, and no other thread may finish the same ones of this strip.
    pub unsafe fn finish(&self, sums: &mut [Line], row: usize, scales: &[f32], excess: &[i32]) {
        vectorised(
            #[inline(always)]
            || {
                let sums = &mut cast_slice_mut(sums).as_chunks_mut().0[..scales.len()];
                self.scale(sums, scales, excess);
                let mut gated = MaybeUninit::uninit();
                let values = self.activate(sums.as_flattened_mut(), &mut gated);
                for (row, values) in (row..).zip(values.chunks_exact_mut(values.len() / scales.len())) {
                    unsafe {
                        // With a known length this is a few vector instructions.
                        match self.width {
                            STRIP => self.store(row, &mut values[..STRIP]),
                            HALF => self.store(row, &mut values[..HALF]),
                            width => self.store(row, &mut values[..width]),
                        }
                    }
                }
            },
        )
    }

    #[inline(always)]
    fn scale(&self, sums: &mut [[f32; STRIP]], scales: &[f32], excess: &[i32]) {
        for ((values, scale), &excess) in sums.iter_mut().zip(scales).zip(excess) {
            if self.output.b.precision().is_integer() {
                *values = from_fn(|i| {
                    let sum = (values[i].to_bits() as i32).wrapping_sub(excess).wrapping_sub(self.excess[i]);
                    (sum as f32 * scale).mul_add(self.scales[i], self.bias[i])
                });
            } else if self.output.epilogue.bias.is_some() {
                *values = from_fn(|i| values[i] + self.bias[i]);
            }
        }
    }

    #[inline(always)]
    fn activate<'v>(
        &self,
        values: &'v mut [f32],
        gated: &'v mut MaybeUninit<[f32; ROWS * HALF]>,
    ) -> &'v mut [f32] {
        let activation = self.output.epilogue.activation;
        if !self.output.b.gated {
            activation.apply(values);
            return values;
        }
        let (gated, lines) =
            (&mut gated.write([0.; ROWS * HALF])[..values.len() / 2], values.as_chunks::<LANES>().0);
        for (gate, pair) in gated.as_chunks_mut().0.iter_mut().zip(lines.as_chunks::<2>().0) {
            *gate = pair[0];
        }
        activation.apply(gated);
        for (gate, pair) in gated.as_chunks_mut::<LANES>().0.iter_mut().zip(lines.as_chunks::<2>().0) {
            *gate = from_fn(|i| gate[i] * pair[1][i]);
        }
        gated
    }

    #[inline(always)]
    unsafe fn store(&self, row: usize, values: &mut [f32]) {
        let offset = row * self.output.b.cols() + self.first;
        if let Some(residual) = self.output.epilogue.residual {
            let residual = &residual[offset..][..values.len()];
            for i in 0..values.len() {
                values[i] += residual[i];
            }
        }
        unsafe { self.output.values.write(offset, values) }
    }
}
