//! Matrix products, with what follows them in a layer done while the sums are still in cache.

use std::{array::from_fn, cell::RefCell, mem::MaybeUninit, ops::Range};

use bytemuck::cast_slice_mut;
use rayon::prelude::*;

use crate::{
    Activation, Matrix, Packed,
    isa::{Isa, prefetch},
    kernel::Kernel,
    pack::{LANES, Line, Rows},
    tile::{GROUP, PANELS, ROWS, Tile},
    vectorised,
};

/// The columns of one job.
const STRIP: usize = PANELS * LANES;
/// The columns of one job of a gated product's result.
const HALF: usize = STRIP / 2;
/// The most rows of one job. Their words stay in cache while the strips go by.
const BLOCK: usize = 48 * ROWS;
/// Multiply-adds that are worth handing to another thread.
const JOB: usize = 1 << 21;

/// `activation(product + bias) + residual`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value per column. A gated product takes none.
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
    /// Row-major, as large as the result.
    pub residual: Option<&'a [f32]>,
}

/// [m, k] times [k, n], row-major, in `b`'s precision.
pub fn matmul(a: Matrix, b: &Packed, epilogue: Epilogue) -> Vec<f32> {
    matmul_on(Isa::best(), a, b, epilogue)
}

/// [`matmul`], overwriting `out`.
pub fn matmul_into(a: Matrix, b: &Packed, epilogue: Epilogue, out: &mut [f32]) {
    // SAFETY: only initialised values are written through the cast.
    let out = unsafe { &mut *(std::ptr::from_mut(out) as *mut [MaybeUninit<f32>]) };
    fill(Isa::best(), a, b, epilogue, out);
}

fn matmul_on(isa: Isa, a: Matrix, b: &Packed, epilogue: Epilogue) -> Vec<f32> {
    let len = a.rows() * b.cols();
    let mut out = Vec::with_capacity(len);
    fill(isa, a, b, epilogue, &mut out.spare_capacity_mut()[..len]);
    // SAFETY: the jobs of `fill` cover every row and column.
    unsafe { out.set_len(len) };
    out
}

fn fill(isa: Isa, a: Matrix, b: &Packed, epilogue: Epilogue, out: &mut [MaybeUninit<f32>]) {
    let (m, n) = (a.rows(), b.cols());
    assert_eq!(a.cols(), b.rows(), "cannot multiply {m} x {} by {} x {n}", a.cols(), b.rows());
    assert!(out.len() == m * n && epilogue.residual.is_none_or(|residual| residual.len() == m * n));
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == n && !b.gated));
    if out.is_empty() {
        return;
    }
    let (kernel, out) = (Kernel::new(isa, b.precision()), Shared(out.as_mut_ptr()));
    let product = Product { kernel, a: Rows::new(a, kernel), b, epilogue, out };
    let blocks = m.div_ceil(BLOCK);
    let block = m.div_ceil(blocks).next_multiple_of(ROWS);
    let strips = b.panels().div_ceil(PANELS);
    let jobs = (0..m.div_ceil(block) * strips).into_par_iter();
    jobs.with_min_len(JOB.div_ceil(block * STRIP * b.rows())).for_each(|job| {
        let (row, panel) = (job / strips * block, job % strips * PANELS);
        product.job(row..m.min(row + block), panel..b.panels().min(panel + PANELS));
    });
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

struct Product<'a> {
    kernel: Kernel,
    a: Rows,
    b: &'a Packed,
    epilogue: Epilogue<'a>,
    out: Shared,
}

impl Product<'_> {
    fn job(&self, rows: Range<usize>, panels: Range<usize>) {
        thread_local! {
            static SUMS: RefCell<Vec<Line>> = RefCell::new(vec![Line([0; LANES]); BLOCK * PANELS]);
        }
        let Self { a, b, .. } = self;
        let step = b.depth.div_ceil(b.depth.div_ceil(self.kernel.depth())).next_multiple_of(GROUP);
        // Each tile asks for a part of the next job's strip, so that it arrives while this one is summed.
        let tiles = rows.len().div_ceil(ROWS) * b.depth.div_ceil(step);
        let next = &b.lines[panels.end * b.depth..b.lines.len().min((panels.end + PANELS) * b.depth)];
        let mut parts = next.chunks((PANELS * b.depth).div_ceil(tiles));
        SUMS.with_borrow_mut(|sums| {
            for word in (0..b.depth).step_by(step) {
                for row in rows.clone().step_by(ROWS) {
                    let tile_rows = row..rows.end.min(row + ROWS);
                    // A product summed in one go needs room for one tile only.
                    let sums = &mut sums[if step >= b.depth { 0 } else { (row - rows.start) * PANELS }..];
                    let tile = Tile {
                        a: &a.words()[row * a.stride + word..],
                        a_stride: a.stride,
                        b: &b.lines[panels.start * b.depth + word..],
                        b_stride: b.depth,
                        c: sums,
                        c_stride: PANELS,
                        rows: tile_rows.len(),
                        panels: panels.len(),
                        depth: step.min(b.depth - word),
                        accumulate: word > 0,
                    };
                    let is_last = word + step >= b.depth;
                    if is_last {
                        self.prefetch(tile_rows.clone(), panels.start);
                    }
                    tile.multiply(self.kernel, parts.next().unwrap_or_default());
                    if is_last {
                        vectorised(
                            #[inline(always)]
                            || self.finish(cast_slice_mut(sums), tile_rows, panels.clone()),
                        );
                    }
                }
            }
        })
    }

    /// Asks for the memory that `finish` will touch, so that it arrives while the tile is summed.
    #[inline(always)]
    fn prefetch(&self, rows: Range<usize>, panel: usize) {
        let parts = if self.b.gated { 2 } else { 1 };
        let residual = self.epilogue.residual.map(<[f32]>::as_ptr);
        for row in rows {
            for line in 0..=PANELS / parts {
                let offset = row * self.b.cols() + (panel / parts + line) * LANES;
                prefetch(self.out.0.wrapping_add(offset));
                residual.inspect(|residual| prefetch(residual.wrapping_add(offset)));
            }
        }
    }

    /// Turns a tile's sums into results.
    #[inline(always)]
    fn finish(&self, sums: &mut [f32], rows: Range<usize>, panels: Range<usize>) {
        let Self { a, b, epilogue, .. } = self;
        let parts = if b.gated { 2 } else { 1 };
        let first = panels.start * LANES / parts;
        let width = (panels.len() * LANES / parts).min(b.cols() - first);
        let bias = padded(epilogue.bias.map_or(&[], |bias| &bias[first..][..width]));
        let columns = panels.start * LANES..panels.end * LANES;
        let scales = padded(&b.scales[columns.clone()]);
        let excess = padded(&b.excess(self.kernel)[columns]);

        let sums = &mut sums.as_chunks_mut::<STRIP>().0[..rows.len()];
        for (row, values) in rows.clone().zip(&mut *sums) {
            if b.precision().is_integer() {
                let (row_excess, scale) = (a.excess[row], a.scales[row]);
                for i in 0..STRIP {
                    let sum =
                        (values[i].to_bits() as i32).wrapping_sub(row_excess).wrapping_sub(excess[i]) as f32;
                    values[i] = (sum * scale).mul_add(scales[i], bias[i]);
                }
            } else if epilogue.bias.is_some() {
                for i in 0..STRIP {
                    values[i] += bias[i];
                }
            }
        }
        let mut gated = [0.; ROWS * HALF];
        let values = sums.as_flattened_mut();
        let values = if b.gated {
            let (gated, lines) = (&mut gated[..values.len() / 2], values.as_chunks::<LANES>().0);
            for (gate, pair) in gated.as_chunks_mut().0.iter_mut().zip(lines.chunks_exact(2)) {
                *gate = pair[0];
            }
            epilogue.activation.apply(gated);
            for (gate, pair) in gated.as_chunks_mut::<LANES>().0.iter_mut().zip(lines.chunks_exact(2)) {
                *gate = from_fn(|i| gate[i] * pair[1][i]);
            }
            gated
        } else {
            epilogue.activation.apply(values);
            values
        };
        for (row, values) in rows.zip(values.chunks_exact_mut(STRIP / parts)) {
            let offset = row * b.cols() + first;
            // SAFETY: these rows and columns are within the result and belong to this job alone.
            unsafe {
                // With a known length this is a few vector instructions.
                match width {
                    STRIP => self.store(offset, &mut values[..STRIP]),
                    HALF => self.store(offset, &mut values[..HALF]),
                    _ => self.store(offset, &mut values[..width]),
                }
            }
        }
    }

    /// Needs what [`Shared::write`] does.
    #[inline(always)]
    unsafe fn store(&self, offset: usize, values: &mut [f32]) {
        if let Some(residual) = self.epilogue.residual {
            let residual = &residual[offset..][..values.len()];
            for i in 0..values.len() {
                values[i] += residual[i];
            }
        }
        unsafe { self.out.write(offset, values) }
    }
}

#[inline(always)]
fn padded<T: Copy + Default>(values: &[T]) -> [T; STRIP] {
    values.try_into().unwrap_or_else(|_| {
        let mut padded = [T::default(); STRIP];
        padded[..values.len()].copy_from_slice(values);
        padded
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Precision, noise, relative_error};

    /// Words that no kernel sums in one go.
    const DEPTH: usize = 1600;
    const TOLERANCES: [(Precision, f32); 4] =
        [(Precision::F32, 2e-6), (Precision::Int16, 8e-4), (Precision::Bf16, 5e-3), (Precision::Int8, 2e-2)];

    fn plain(a: Matrix, b: Matrix) -> Vec<f32> {
        let entry = |i, j| (0..a.cols()).map(|k| f64::from(a.at(i, k)) * f64::from(b.at(k, j))).sum::<f64>();
        (0..a.rows() * b.cols()).map(|at| entry(at / b.cols(), at % b.cols()) as f32).collect()
    }

    #[test]
    fn every_instruction_set_layout_and_precision_matches_the_plain_product() {
        for (m, k, n) in [(1, 1, 9), (5, 33, 17), (13, 64, 100), (BLOCK + 3, 7, 48), (8, 2 * DEPTH + 9, 70)] {
            let (a, b) = (noise(m * k, 1), noise(k * n, 2));
            for a in [Matrix::new(&a, m, k), Matrix::new(&a, k, m).t()] {
                for b in [Matrix::new(&b, k, n), Matrix::new(&b, n, k).t()] {
                    let want = plain(a, b);
                    for isa in Isa::available() {
                        for (precision, tolerance) in TOLERANCES {
                            let got = matmul_on(isa, a, &Packed::new(b, precision), Epilogue::default());
                            let error = relative_error(&got, &want);
                            assert!(error < tolerance, "{m}x{k}x{n} {isa:?} {precision}: {error}");
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn epilogue_and_gate_match_separate_steps() {
        let (m, k, n) = (9, 40, 75);
        let (a, gate, up) = (noise(m * k, 1), noise(k * n, 2), noise(k * n, 3));
        let (bias, residual) = (noise(n, 4), noise(m * n, 5));
        let (a, gate, up) = (Matrix::new(&a, m, k), Matrix::new(&gate, k, n), Matrix::new(&up, k, n));
        let (gates, ups) = (plain(a, gate), plain(a, up));
        let silu = |x: f32| x / (1. + (-x).exp());
        let biased: Vec<_> = (0..m * n).map(|i| silu(gates[i] + bias[i % n]) + residual[i]).collect();
        let gated: Vec<_> = (0..m * n).map(|i| silu(gates[i]) * ups[i] + residual[i]).collect();

        let epilogue = Epilogue { bias: None, activation: Activation::Silu, residual: Some(&residual) };
        for (precision, tolerance) in TOLERANCES {
            let got = matmul(a, &Packed::new(gate, precision), Epilogue { bias: Some(&bias), ..epilogue });
            assert!(relative_error(&got, &biased) < tolerance, "{precision}");
            let got = matmul(a, &Packed::gated(gate, up, precision), epilogue);
            assert!(relative_error(&got, &gated) < tolerance, "{precision}");
        }
    }

    #[test]
    fn the_largest_integer_sums_do_not_overflow() {
        for k in [1, 2, 3, 1000, 50_001] {
            let x = noise(k, 1);
            let (row, want) = (Matrix::new(&x, 1, k), x.iter().map(|x| x * x).sum::<f32>());
            for (isa, precision) in
                Isa::available().into_iter().flat_map(|isa| [(isa, Precision::Int16), (isa, Precision::Int8)])
            {
                let got = matmul_on(isa, row, &Packed::new(row.t(), precision), Epilogue::default());
                assert!(relative_error(&got, &[want]) < 1e-2, "{k} {isa:?} {precision}: {got:?}");
            }
        }
    }

    #[test]
    fn integer_products_are_the_same_on_every_instruction_set() {
        for (m, k, n) in [(1, 9, 1), (3, 10, 17), (5, 21, 40), (7, 2 * DEPTH + 1, 70), (4, 6 * DEPTH + 7, 64)]
        {
            let (mut a, mut b) = (noise(m * k, 1), noise(k * n, 2));
            // Winograd's product adds these two, which are as large as their operands allow.
            (a[0], b[2 * n]) = (1e3, 1e3);
            let (a, b) = (Matrix::new(&a, m, k), Matrix::new(&b, k, n));
            for b in [Precision::Int16, Precision::Int8].map(|precision| Packed::new(b, precision)) {
                let product = |isa| matmul_on(isa, a, &b, Epilogue::default());
                for isa in Isa::available() {
                    assert!(product(isa) == product(Isa::Portable), "{m}x{k}x{n} {isa:?} {}", b.precision());
                }
            }
        }
    }

    #[test]
    fn a_nan_reaches_its_row_of_the_result() {
        let (mut a, b) = (noise(2 * 70, 1), noise(70 * 3, 2));
        a[69] = f32::NAN;
        for (precision, _) in TOLERANCES {
            let b = Packed::new(Matrix::new(&b, 70, 3), precision);
            let got = matmul(Matrix::new(&a, 2, 70), &b, Epilogue::default());
            let nan: Vec<_> = got.iter().map(|value| value.is_nan()).collect();
            assert_eq!(nan, [true, true, true, false, false, false], "{precision}");
        }
    }
}
