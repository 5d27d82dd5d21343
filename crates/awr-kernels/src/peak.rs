//! The most that this machine can multiply, as a yardstick for `scripts/bench`.

use std::{hint::black_box, time::Instant};

use crate::{
    isa::Isa,
    kernel::Kernel,
    line::{LANES, Line},
    precision::Precision,
    tile::{PANELS, ROWS, Tile},
};

/// Words that keep both operands in the first-level cache.
const DEPTH: usize = 96;
const REPEATS: usize = 20_000;

/// Operations a second over all threads, counting a multiply-add as two, with no memory to wait for.
pub fn peak(precision: Precision) -> f64 {
    let seconds = |_| {
        let start = Instant::now();
        rayon::broadcast(|_| {
            let (a, b) = ([0; ROWS * DEPTH], [Line([0; LANES]); PANELS * DEPTH]);
            let mut c = [Line([0; LANES]); ROWS * PANELS];
            for _ in 0..REPEATS {
                let tile = Tile {
                    a: black_box(&a),
                    a_stride: DEPTH,
                    b: black_box(&b),
                    b_stride: DEPTH,
                    c: black_box(&mut c),
                    c_stride: PANELS,
                    rows: ROWS,
                    panels: PANELS,
                    depth: DEPTH,
                    accumulate: false,
                    ahead: &[],
                };
                Kernel::new(Isa::best(), precision).multiply(tile);
            }
        });
        start.elapsed().as_secs_f64()
    };
    let per_thread = 2 * REPEATS * ROWS * PANELS * LANES * DEPTH * 4 / precision.bytes();
    (per_thread * rayon::current_num_threads()) as f64 / (0..20).map(seconds).fold(f64::MAX, f64::min)
}
