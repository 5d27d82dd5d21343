//! The rotation that integers apply before they round: an unscaled Walsh-Hadamard transform of each block.
//!
//! Rotating both operands leaves their matmul alone, and spreads an outlier that would otherwise set the
//! whole row's scale.

use crate::isa::Isa;

/// The values that are mixed with each other.
const ROTATION: usize = 64;
/// How many times as long a rotation makes a row.
pub(crate) const GAIN: f32 = ROTATION.isqrt() as f32;

type Block = [f32; ROTATION];

/// Values after the last whole block are only scaled.
#[inline(always)]
pub(crate) fn rotate(isa: Isa, values: &[f32], rotated: &mut [f32]) {
    let ((blocks, rest), (outs, rest_out)) = (values.as_chunks(), rotated.as_chunks_mut());
    match isa {
        // SAFETY: such an `Isa` vouches for these instructions.
        #[cfg(target_arch = "x86_64")]
        _ if isa >= Isa::Avx512Bw => unsafe { avx512(blocks, outs) },
        #[cfg(target_arch = "x86_64")]
        _ if isa >= Isa::Avx2 => unsafe { avx2(blocks, outs) },
        _ => {
            outs.copy_from_slice(blocks);
            outs.iter_mut().for_each(|out: &mut Block| butterflies(out, |a, b| (a + b, a - b)));
        }
    }
    for (out, value) in rest_out.iter_mut().zip(rest) {
        *out = value * GAIN;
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

/// For values `span` apart in a register: 1 where their sum goes, and -1 where their difference does.
#[cfg(target_arch = "x86_64")]
const fn signs<const N: usize>(span: usize) -> [f32; N] {
    let (mut signs, mut lane) = ([1.; N], 0);
    while lane < N {
        if lane & span != 0 {
            signs[lane] = -1.;
        }
        lane += 1;
    }
    signs
}

/// The compiler does not find the shuffles for the stages within a register.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2(blocks: &[Block], outs: &mut [Block]) {
    use std::arch::x86_64::*;

    let signs: [__m256; 3] = bytemuck::cast(const { [signs::<8>(1), signs(2), signs(4)] });
    for (block, out) in blocks.iter().zip(outs) {
        let mut registers: [__m256; ROTATION / 8] = bytemuck::cast(*block);
        for x in &mut registers {
            *x = _mm256_fmadd_ps(*x, signs[0], _mm256_permute_ps(*x, 0b10_11_00_01));
            *x = _mm256_fmadd_ps(*x, signs[1], _mm256_permute_ps(*x, 0b01_00_11_10));
            *x = _mm256_fmadd_ps(*x, signs[2], _mm256_permute2f128_ps(*x, *x, 1));
        }
        butterflies(&mut registers, |a, b| (_mm256_add_ps(a, b), _mm256_sub_ps(a, b)));
        *out = bytemuck::cast(registers);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512(blocks: &[Block], outs: &mut [Block]) {
    use std::{arch::x86_64::*, mem::transmute};

    // SAFETY: here and below, both types are the same number of floats.
    let signs = unsafe {
        transmute::<[[f32; 16]; 4], [__m512; 4]>(const { [signs(1), signs(2), signs(4), signs(8)] })
    };
    for (block, out) in blocks.iter().zip(outs) {
        // Rows mostly come from another core's cache, and are not foreseen soon enough.
        for line in 0..ROTATION / 16 {
            crate::isa::prefetch(block.as_ptr().wrapping_add(1024 + 16 * line));
        }
        let mut registers = unsafe { transmute::<Block, [__m512; ROTATION / 16]>(*block) };
        for x in &mut registers {
            *x = _mm512_fmadd_ps(*x, signs[0], _mm512_permute_ps(*x, 0b10_11_00_01));
            *x = _mm512_fmadd_ps(*x, signs[1], _mm512_permute_ps(*x, 0b01_00_11_10));
            *x = _mm512_fmadd_ps(*x, signs[2], _mm512_shuffle_f32x4(*x, *x, 0b10_11_00_01));
            *x = _mm512_fmadd_ps(*x, signs[3], _mm512_shuffle_f32x4(*x, *x, 0b01_00_11_10));
        }
        butterflies(&mut registers, |a, b| (_mm512_add_ps(a, b), _mm512_sub_ps(a, b)));
        *out = unsafe { transmute::<[__m512; ROTATION / 16], Block>(registers) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_multiplies_by_hadamards_matrix() {
        let x: [f32; ROTATION + 1] = std::array::from_fn(|i| (i * i % 23) as f32);
        let sign = |i: usize, j: usize| if (i & j).count_ones().is_multiple_of(2) { 1. } else { -1. };
        let mut want: Vec<f32> =
            (0..ROTATION).map(|i| (0..ROTATION).map(|j| sign(i, j) * x[j]).sum()).collect();
        want.push(GAIN * x[ROTATION]);
        for isa in Isa::available() {
            let mut got = vec![0.; x.len()];
            rotate(isa, &x, &mut got);
            assert_eq!(got, want, "{isa:?}");
        }
    }
}
