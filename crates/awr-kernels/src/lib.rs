//! Fused, threaded CPU kernels on plain `f32` slices, shared by annotation and training.
//!
//! Vector code is chosen at run time. Each kernel is tested against a plain version beside it, and no
//! result depends on the number of threads.
#![allow(unsafe_code)]

mod activation;
mod attention;
mod epilogue;
mod isa;
mod kernel;
mod line;
mod matmul;
mod matrix;
mod pack;
mod peak;
mod precision;
mod rotation;
mod rounding;
mod rows;
mod tile;

pub use activation::{Activation, exp, sigmoid};
pub use attention::{Heads, Visible, attention};
pub use epilogue::Epilogue;
pub use isa::vectorised;
pub use matmul::matmul;
pub use matrix::Matrix;
pub use pack::Packed;
pub use peak::peak;
pub use precision::Precision;
pub use rows::{fold, layer_norm, rms_norm, rms_norm_heads, rope};

/// Reproducible values in [-1, 1).
#[cfg(test)]
fn noise(len: usize, seed: u32) -> Vec<f32> {
    let mut state = seed.wrapping_mul(2_654_435_761) | 1;
    let mut next = move || {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        (state >> 8) as f32 / (1 << 23) as f32 - 1.
    };
    (0..len).map(|_| next()).collect()
}

/// The distance between two vectors, as a share of the second's length.
#[cfg(test)]
fn relative_error(got: &[f32], want: &[f32]) -> f32 {
    assert_eq!(got.len(), want.len());
    let distance: f32 = got.iter().zip(want).map(|(a, b)| (a - b).powi(2)).sum();
    (distance / want.iter().map(|x| x * x).sum::<f32>()).sqrt()
}
