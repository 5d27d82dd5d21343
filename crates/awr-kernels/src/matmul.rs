//! Matmuls, a strip of columns at a time.

use std::{cell::RefCell, ops::Range};

use rayon::prelude::*;

use crate::{
    epilogue::{Epilogue, Output, STRIP, Shared},
    isa::Isa,
    kernel::Kernel,
    line::{LANES, Line},
    matrix::Matrix,
    pack::{Packed, Rows},
    tile::{GROUP, PANELS, ROWS, Tile},
};

/// The most rows of one job. Their words stay in cache while the strips go by.
const BLOCK: usize = 48 * ROWS;
/// Multiply-adds that are worth handing to another thread.
const JOB: usize = 1 << 21;

/// [m, k] times [k, n], row-major, in `b`'s precision.
pub fn matmul(a: Matrix, b: &Packed, epilogue: Epilogue) -> Vec<f32> {
    matmul_on(Isa::best(), a, b, epilogue)
}

fn matmul_on(isa: Isa, a: Matrix, b: &Packed, epilogue: Epilogue) -> Vec<f32> {
    let (m, n) = (a.rows(), b.cols());
    assert_eq!(a.cols(), b.rows(), "cannot multiply {m} x {} by {} x {n}", a.cols(), b.rows());
    assert!(epilogue.residual.is_none_or(|residual| residual.len() == m * n));
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == n && !b.gated));
    let mut out = Vec::with_capacity(m * n);
    if m * n == 0 {
        return out;
    }
    let kernel = Kernel::new(isa, b.precision());
    let output = Output { b, epilogue, values: Shared(out.spare_capacity_mut().as_mut_ptr()) };
    let (a, strips) = (Rows::new(a, kernel), b.panels().div_ceil(PANELS));
    let block = m.div_ceil(m.div_ceil(BLOCK)).next_multiple_of(ROWS);
    let jobs = (0..m.div_ceil(block) * strips).into_par_iter();
    jobs.with_min_len(JOB.div_ceil(block * STRIP * b.rows())).for_each(|index| {
        let (row, panel) = (index / strips * block, index % strips * PANELS);
        job(kernel, &a, &output, row..m.min(row + block), panel..b.panels().min(panel + PANELS));
    });
    // SAFETY: the jobs cover every row and column.
    unsafe { out.set_len(m * n) };
    out
}

fn job(kernel: Kernel, a: &Rows, output: &Output, rows: Range<usize>, panels: Range<usize>) {
    thread_local! {
        static SUMS: RefCell<Vec<Line>> = RefCell::new(vec![Line([0; LANES]); BLOCK * PANELS]);
    }
    let b = output.b;
    let strip = output.strip(panels.clone(), b.excess(kernel));
    let step = b.depth.div_ceil(b.depth.div_ceil(kernel.depth())).next_multiple_of(GROUP);
    let mut ahead =
        b.ahead(panels.end..panels.end + PANELS, rows.len().div_ceil(ROWS) * b.depth.div_ceil(step));
    SUMS.with_borrow_mut(|sums| {
        for word in (0..b.depth).step_by(step) {
            for row in rows.clone().step_by(ROWS) {
                let tile_rows = row..rows.end.min(row + ROWS);
                // A matmul summed in one go needs room for one tile only.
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
                    ahead: ahead(),
                };
                let is_last = word + step >= b.depth;
                if is_last {
                    strip.prefetch(tile_rows.clone());
                }
                kernel.multiply(tile);
                if is_last {
                    // SAFETY: these rows of this strip belong to this job alone.
                    unsafe { strip.finish(sums, row, &a.scales[tile_rows.clone()], &a.excess[tile_rows]) };
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{activation::Activation, noise, precision::Precision, relative_error};

    /// Words that no kernel sums in one go.
    const DEPTH: usize = 1600;
    const TOLERANCES: [(Precision, f32); 4] =
        [(Precision::F32, 2e-6), (Precision::Int16, 8e-4), (Precision::Bf16, 5e-3), (Precision::Int8, 2e-2)];

    fn plain(a: Matrix, b: Matrix) -> Vec<f32> {
        let entry = |i, j| (0..a.cols()).map(|k| f64::from(a.at(i, k)) * f64::from(b.at(k, j))).sum::<f64>();
        (0..a.rows() * b.cols()).map(|at| entry(at / b.cols(), at % b.cols()) as f32).collect()
    }

    #[test]
    fn every_instruction_set_layout_and_precision_matches_the_plain_matmul() {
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
    fn integer_matmuls_are_the_same_on_every_instruction_set() {
        for (m, k, n) in [(1, 9, 1), (3, 10, 17), (5, 21, 40), (7, 2 * DEPTH + 1, 70), (4, 6 * DEPTH + 7, 64)]
        {
            let (mut a, mut b) = (noise(m * k, 1), noise(k * n, 2));
            // Once rotated, these are as large as their operands allow, and Winograd's inner product adds them.
            a[..k.min(64)].fill(1e3);
            (0..k.min(64)).for_each(|i| b[i * n] = if i & 2 == 0 { 1e3 } else { -1e3 });
            let (a, b) = (Matrix::new(&a, m, k), Matrix::new(&b, k, n));
            for b in [Precision::Int16, Precision::Int8].map(|precision| Packed::new(b, precision)) {
                let on = |isa| matmul_on(isa, a, &b, Epilogue::default());
                for isa in Isa::available() {
                    assert!(on(isa) == on(Isa::Portable), "{m}x{k}x{n} {isa:?} {}", b.precision());
                }
            }
        }
    }

    #[test]
    fn int16_is_closer_than_bf16_whatever_the_outliers() {
        let (m, k, n) = (8, 2048, 32);
        for (outlier, columns) in [(1., 0), (30., 20), (1e3, 1), (1e5, 3)] {
            let (mut a, b) = (noise(m * k, 1), noise(k * n, 2));
            for row in a.chunks_mut(k) {
                row.iter_mut().step_by(37).take(columns).for_each(|value| *value *= outlier);
            }
            let (a, b) = (Matrix::new(&a, m, k), Matrix::new(&b, k, n));
            let [int16, bf16] = [Precision::Int16, Precision::Bf16].map(|precision| {
                relative_error(&matmul(a, &Packed::new(b, precision), Epilogue::default()), &plain(a, b))
            });
            assert!(int16 < bf16 / 4., "{columns} of {outlier}: {int16} against {bf16}");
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
