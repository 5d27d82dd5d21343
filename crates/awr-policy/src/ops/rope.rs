//! Rotary positions, pairing the two halves of each head.

use burn::tensor::Tensor;

use super::{
    backend::Backend,
    fused::{Array, record},
};

/// LeRobot uses this for SmolVLA too, although SmolVLM2 was trained with 100,000.
const MAX_WAVELENGTH: f32 = 10_000.;

/// Cosines and sines of every position, [positions, head width / 2].
pub struct Rope {
    half: usize,
    cos: Vec<f32>,
    sin: Vec<f32>,
}

/// Cosines and sines for each row of a tensor, [rows, head width / 2].
#[derive(Clone)]
pub struct Angles {
    cos: Tensor<2>,
    sin: Tensor<2>,
}

impl Rope {
    pub fn new(head_width: usize, positions: usize) -> Self {
        let half = head_width / 2;
        let angle = |at: usize| (at / half) as f32 / MAX_WAVELENGTH.powf((at % half) as f32 / half as f32);
        let (sin, cos) = (0..positions * half).map(|at| angle(at).sin_cos()).unzip();
        Self { half, cos, sin }
    }

    pub fn angles(&self, backend: &Backend, positions: impl Iterator<Item = usize>) -> Angles {
        let (mut cos, mut sin) = (Vec::new(), Vec::new());
        for position in positions {
            cos.extend_from_slice(&self.cos[position * self.half..][..self.half]);
            sin.extend_from_slice(&self.sin[position * self.half..][..self.half]);
        }
        Angles { cos: backend.tensor(cos, self.half), sin: backend.tensor(sin, self.half) }
    }
}

impl Backend {
    pub fn rope(&self, x: &Tensor<2>, angles: &Angles) -> Tensor<2> {
        let ([rows, width], [_, half]) = (x.dims(), angles.cos.dims());
        let heads = width / (2 * half);
        if self.is_gpu() {
            let [cos, sin] = [&angles.cos, &angles.sin].map(|table| table.clone().reshape([rows, 1, half]));
            let x = x.clone().reshape([rows, heads, 2 * half]);
            let (a, b) = (x.clone().narrow(2, 0, half), x.narrow(2, half, half));
            let halves = vec![a.clone() * cos.clone() - b.clone() * sin.clone(), b * cos + a * sin];
            return Tensor::cat(halves, 2).reshape([rows, width]);
        }
        let (mut y, cos, sin) = (Array::of(x), Array::of(&angles.cos), Array::of(&angles.sin));
        awr_kernels::rope(y.values_mut(), heads, 2 * half, &cos, &sin);
        record([Some(x)], y, move |mut dy, _| {
            let back: Vec<f32> = sin.iter().map(|sin| -sin).collect();
            awr_kernels::rope(dy.values_mut(), heads, 2 * half, &cos, &back);
            [Some(dy)]
        })
    }
}
