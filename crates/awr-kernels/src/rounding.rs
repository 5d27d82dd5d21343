//! From floats to the 32-bit words that the multiply instructions read: one `f32`, two `bf16` or `int16`, or
//! four `int8` values each.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{
    activation::ROUND,
    isa::Isa,
    precision::Precision,
    rotation::{GAIN, rotate},
    rows::{fold, larger},
};

/// The largest `int16` operand. Winograd's inner product adds two.
pub(crate) const LARGEST: f32 = (i16::MAX / 2) as f32;

#[inline(always)]
pub(crate) fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
}

#[inline(always)]
pub(crate) fn to_int16(value: f32, per_step: f32) -> u16 {
    value.mul_add(per_step, ROUND).to_bits() as u16
}

/// The finest step, from `least` up, at which no sum can overflow an `i32`. By Cauchy and Schwarz, none does
/// if both operands are shorter than its root.
#[inline(always)]
pub(crate) fn int16_step(count: usize, sum_of_squares: f32, least: f32) -> f32 {
    let longest = 46_340. - (count as f32).sqrt();
    larger(sum_of_squares.sqrt() / longest, least) + f32::MIN_POSITIVE
}

/// The largest magnitude, or a NaN if there is one: as integers, magnitudes keep their order and NaNs are last.
#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max))
}

/// Writes `values` as `words`, padded with zeros.
#[inline(always)]
pub(crate) fn round<T: bytemuck::Pod>(values: &[f32], words: &mut [u32], round: impl Fn(f32) -> T) {
    let (parts, padding) = cast_slice_mut(words).split_at_mut(values.len());
    for (part, &value) in parts.iter_mut().zip(values) {
        *part = round(value);
    }
    padding.fill(T::zeroed());
}

/// Writes a row or column as `words`, and returns what they must be multiplied by.
#[inline(always)]
pub(crate) fn encode(precision: Precision, values: &[f32], words: &mut [u32], rotated: &mut Vec<f32>) -> f32 {
    if precision.is_integer() {
        rotated.resize(values.len(), 0.);
        rotate(Isa::best(), values, rotated);
    }
    match precision {
        Precision::F32 => words.copy_from_slice(cast_slice(values)),
        Precision::Bf16 => round(values, words, to_bf16),
        Precision::Int16 => {
            let squares = fold(rotated, 0., |value| value * value, |a, b| a + b);
            let step = int16_step(values.len(), squares, largest(rotated) / LARGEST);
            let per_step = 1. / step;
            round(rotated, words, |value| to_int16(value, per_step));
            return step / GAIN;
        }
        Precision::Int8 => {
            let step = largest(rotated) / 127. + f32::MIN_POSITIVE;
            let per_step = 1. / step;
            round(rotated, words, |value| to_int16(value, per_step) as u8);
            return step / GAIN;
        }
    }
    1.
}
