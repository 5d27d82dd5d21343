//! Activations, written so that loops over them vectorise.

/// Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
pub(crate) const ROUND: f32 = 12_582_912.;

/// e^x to about one unit in the last place, for x clamped to [-87, 87].
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LN2_HIGH: f32 = 355. / 512.;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    let x = x.clamp(-87., 87.);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let n = shifted - ROUND;
    let r = n.mul_add(-LN2_LOW, n.mul_add(-LN2_HIGH, x));
    let series = polynomial(r, [1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.]);
    series * f32::from_bits((shifted.to_bits() << 23).wrapping_add(1f32.to_bits()))
}

/// 2^x within 1e-4, for x in [-126, 127]. It is for results that are then rounded to 16 bits.
#[inline(always)]
pub(crate) fn rough_exp2(x: f32) -> f32 {
    let shifted = x + ROUND;
    let series = polynomial(x - (shifted - ROUND), [0.055_171_66, 0.242_611_12, 0.693_261, 0.999_928_06]);
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// Highest power first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1. / (1. + exp(-x))
}

#[inline(always)]
fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(x * (x * x).mul_add(0.071_354_814, 1.595_769_2))
}

/// With erfc by Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
#[inline(always)]
fn gelu_erf(x: f32) -> f32 {
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let t = 1. / z.mul_add(0.327_591_1, 1.);
    let series = polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.]);
    let tail = 0.5 * series * exp(-z * z);
    x * if x < 0. { tail } else { 1. - tail }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activation {
    #[default]
    Identity,
    GeluTanh,
    GeluErf,
    Silu,
}

impl Activation {
    /// In place. Call it inside [`crate::vectorised`].
    #[inline(always)]
    pub fn apply(self, values: &mut [f32]) {
        match self {
            Self::Identity => {}
            Self::GeluTanh => {
                for x in values {
                    *x = gelu_tanh(*x);
                }
            }
            Self::GeluErf => {
                for x in values {
                    *x = gelu_erf(*x);
                }
            }
            Self::Silu => {
                for x in values {
                    *x *= sigmoid(*x);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_follows_the_standard_library() {
        for x in (-800..800).map(|i| i as f32 / 10.) {
            assert!((exp(x) / x.exp() - 1.).abs() < 4e-7, "exp({x})");
            assert!((rough_exp2(x) / x.exp2() - 1.).abs() < 1e-4, "exp2({x})");
        }
    }

    #[test]
    fn gelu_matches_pytorch() {
        // `torch.nn.functional.gelu` in f64, with `approximate="tanh"` and without.
        for (x, tanh, erf) in [
            (-4.0, -0.000070246, -0.000126685),
            (-2.0, -0.045402306, -0.045500264),
            (-0.5, -0.154285990, -0.154268769),
            (0.0, 0.000000000, 0.000000000),
            (0.5, 0.345714010, 0.345731231),
            (1.0, 0.841191991, 0.841344746),
            (2.0, 1.954597694, 1.954499736),
        ] {
            assert!((f64::from(gelu_tanh(x)) - tanh).abs() < 3e-7, "gelu_tanh({x})");
            assert!((f64::from(gelu_erf(x)) - erf).abs() < 3e-7, "gelu_erf({x})");
        }
    }

    #[test]
    fn nan_is_not_hidden() {
        assert!(exp(f32::NAN).is_nan() && rough_exp2(f32::NAN).is_nan());
    }
}
