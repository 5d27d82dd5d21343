//! SiLU and GELU, alone or as the gate of an MLP.

use awr_kernels::{sigmoid, vectorised};
use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    autodiff::{untracked, with_backward},
    backend::Backend,
    fused::{Array, record, rows_per_job},
};

/// `x sigmoid(x (linear + cubic x²))`.
#[derive(Clone, Copy, Debug)]
pub struct Activation {
    linear: f32,
    cubic: f32,
}

impl Activation {
    pub const SILU: Self = Self { linear: 1., cubic: 0. };
    /// The tanh approximation, since `(1 + tanh(u)) / 2 = sigmoid(2u)`.
    pub const GELU: Self = Self { linear: 1.595_769_2, cubic: 0.071_354_814 };

    /// The value and the slope.
    #[inline(always)]
    fn at(self, x: f32) -> (f32, f32) {
        let s = sigmoid(x * (self.linear + self.cubic * x * x));
        (x * s, s + x * s * (1. - s) * (self.linear + 3. * self.cubic * x * x))
    }
}

impl Backend {
    /// `f(x)`, times `up` if there is one.
    pub fn activate(&self, x: &Tensor<2>, up: Option<&Tensor<2>>, f: Activation) -> Tensor<2> {
        if self.is_gpu() {
            return plain(x, up, f);
        }
        let (input, factor) = (Array::of(x), up.map(Array::of));
        let width = input.width();
        let y = match &factor {
            Some(up) => map([&input, up], |[x, up]| f.at(x).0 * up),
            None => map([&input], |[x]| f.at(x).0),
        };
        record([Some(x), up], Array::new(y, width), move |dy, _| {
            let dx = match &factor {
                Some(up) => map([&input, up, &dy], |[x, up, dy]| f.at(x).1 * up * dy),
                None => map([&input, &dy], |[x, dy]| f.at(x).1 * dy),
            };
            let dup = factor.map(|_| Array::new(map([&input, &dy], |[x, dy]| f.at(x).0 * dy), width));
            [Some(Array::new(dx, width)), dup]
        })
    }
}

fn plain(x: &Tensor<2>, up: Option<&Tensor<2>>, f: Activation) -> Tensor<2> {
    let (input, factor) = (untracked(x), up.map(untracked));
    // Past 80 the exponential would overflow, and the result is 0 already.
    let gate = move |x: &Tensor<2>| {
        ((x.clone() * (x.clone().square() * -f.cubic - f.linear)).clamp(-80., 80.).exp() + 1.).recip()
    };
    let y = factor.iter().fold(gate(&input) * input.clone(), |y, up| y * up.clone());
    with_backward([Some(x), up], y, move |dy, _| {
        let s = gate(&input);
        let value = input.clone() * s.clone();
        let slope = value.clone() * (s.clone() * -1. + 1.) * (input.square() * (3. * f.cubic) + f.linear) + s;
        let dx = factor.iter().fold(slope * dy.clone(), |dx, up| dx * up.clone());
        [Some(dx), factor.map(|_| value * dy)]
    })
}

/// `f` of the inputs' elements.
fn map<const N: usize>(inputs: [&[f32]; N], f: impl Fn([f32; N]) -> f32 + Sync + Copy) -> Vec<f32> {
    let (mut out, job) = (vec![0.; inputs[0].len()], rows_per_job(1));
    out.par_chunks_mut(job).enumerate().for_each(|(index, out)| {
        vectorised(
            #[inline(always)]
            move || {
                let len = out.len();
                let mut parts = inputs;
                for part in &mut parts {
                    *part = &part[index * job..][..len];
                }
                for i in 0..len {
                    let mut values = [0.; N];
                    for n in 0..N {
                        values[n] = parts[n][i];
                    }
                    out[i] = f(values);
                }
            },
        )
    });
    out
}
