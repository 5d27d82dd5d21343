//! The rotation that `Int8` applies before it rounds: an unscaled Walsh-Hadamard transform of each block.
//!
//! Rotating both operands leaves their product alone, and spreads an outlier that would otherwise set the
//! whole row's scale.

use crate::isa::Isa;

/// The values that are mixed with each other.
pub(crate) const ROTATION: usize = 64;

type Block = [f32; ROTATION];

/// `values` is padded with zeros to fill `rotated`.
pub(crate) fn rotate(isa: Isa, values: &[f32], rotated: &mut [Block]) {
    let (whole, rest) = values.as_chunks();
    let mut last = [0.; ROTATION];
    last[..rest.len()].copy_from_slice(rest);
    for (i, out) in rotated.iter_mut().enumerate() {
        let block = whole.get(i).unwrap_or(&last);
        match isa {
            // SAFETY: every such `Isa` vouches for AVX2.
            #[cfg(target_arch = "x86_64")]
            _ if isa >= Isa::Avx2 => unsafe { avx2(block, out) },
            _ => {
                *out = *block;
                butterflies(out, |a, b| (a + b, a - b));
            }
        }
    }
}

/// Replaces by their sum and difference the values 1 apart, then those 2 apart, 4 apart, and so on.
#[inline(always)]
fn butterflies<T: Copy, const N: usize>(x: &mut [T; N], mix: impl Fn(T, T) -> (T, T)) {
    for span in (0..N.ilog2()).map(|stage| 1 << stage) {
        for pair in 0..N / 2 {
            let i = pair / span * 2 * span + pair % span;
            (x[i], x[i + span]) = mix(x[i], x[i + span]);
        }
    }
}

/// The compiler does not find the shuffles for the stages within a register.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2(block: &Block, out: &mut Block) {
    use std::arch::x86_64::*;

    let mut registers: [__m256; ROTATION / 8] = bytemuck::cast(*block);
    for x in &mut registers {
        let signs = _mm256_setr_ps(1., -1., 1., -1., 1., -1., 1., -1.);
        *x = _mm256_fmadd_ps(*x, signs, _mm256_permute_ps(*x, 0b10_11_00_01));
        let signs = _mm256_setr_ps(1., 1., -1., -1., 1., 1., -1., -1.);
        *x = _mm256_fmadd_ps(*x, signs, _mm256_permute_ps(*x, 0b01_00_11_10));
        let signs = _mm256_setr_ps(1., 1., 1., 1., -1., -1., -1., -1.);
        *x = _mm256_fmadd_ps(*x, signs, _mm256_permute2f128_ps(*x, *x, 1));
    }
    butterflies(&mut registers, |a, b| (_mm256_add_ps(a, b), _mm256_sub_ps(a, b)));
    *out = bytemuck::cast(registers);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_multiplies_by_hadamards_matrix() {
        let x: Block = std::array::from_fn(|i| (i * i % 23) as f32);
        let sign = |i: usize, j: usize| if (i & j).count_ones().is_multiple_of(2) { 1. } else { -1. };
        let want = std::array::from_fn(|i| (0..ROTATION).map(|j| sign(i, j) * x[j]).sum::<f32>());
        for isa in Isa::available() {
            let mut got = [[0.; ROTATION]];
            rotate(isa, &x, &mut got);
            assert_eq!(got, [want], "{isa:?}");
        }
    }
}
