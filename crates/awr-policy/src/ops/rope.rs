//! Rotary positions, pairing the two halves of each head.

use burn::tensor::{Int, Tensor};

use super::{
    autodiff::{untracked, with_backward},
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

/// Cosines and sines for each row of a tensor: [rows, head width / 2], or for a GPU [rows, head width] with the
/// first half's sines negated.
#[derive(Clone)]
pub struct Angles {
    cos: Tensor<2>,
    sin: Tensor<2>,
    /// For a GPU, the place in a head that each is paired with.
    partners: Option<Tensor<1, Int>>,
}

impl Rope {
    pub fn new(head_width: usize, positions: usize) -> Self {
        let half = head_width / 2;
        let angle = |at: usize| (at / half) as f32 / MAX_WAVELENGTH.powf((at % half) as f32 / half as f32);
        let (sin, cos) = (0..positions * half).map(|at| angle(at).sin_cos()).unzip();
        Self { half, cos, sin }
    }

    pub fn angles(&self, backend: &Backend, positions: impl Iterator<Item = usize>) -> Angles {
        let (mut cos, mut sin, half) = (Vec::new(), Vec::new(), self.half);
        let signs: &[f32] = if backend.is_gpu() { &[-1., 1.] } else { &[1.] };
        for position in positions {
            for sign in signs {
                cos.extend_from_slice(&self.cos[position * half..][..half]);
                sin.extend(self.sin[position * half..][..half].iter().map(|sin| sign * sin));
            }
        }
        let [cos, sin] = [cos, sin].map(|table| backend.tensor(table, signs.len() * half));
        Angles {
            cos,
            sin,
            partners: backend.is_gpu().then(|| backend.indices((half..2 * half).chain(0..half))),
        }
    }
}

impl Backend {
    pub fn rope(&self, x: &Tensor<2>, angles: &Angles) -> Tensor<2> {
        let [rows, width] = x.dims();
        if let Angles { cos, sin, partners: Some(partners) } = angles.clone() {
            let [dim] = partners.dims();
            let [cos, sin] = [cos, sin].map(|table| table.reshape([rows, 1, dim]));
            let turn = move |x: Tensor<2>, direction: f32| {
                let x = x.reshape([rows, width / dim, dim]);
                let turned =
                    x.clone().select(2, partners.clone()) * sin.clone() * direction + x * cos.clone();
                turned.reshape([rows, width])
            };
            return with_backward([Some(x)], turn(untracked(x), 1.), move |dy, _| [Some(turn(dy, -1.))]);
        }
        let [_, half] = angles.cos.dims();
        let heads = width / (2 * half);
        let (mut y, cos, sin) = (Array::of(x), Array::of(&angles.cos), Array::of(&angles.sin));
        awr_kernels::rope(y.values_mut(), heads, 2 * half, &cos, &sin);
        record([Some(x)], y, move |mut dy, _| {
            let back: Vec<f32> = sin.iter().map(|sin| -sin).collect();
            awr_kernels::rope(dy.values_mut(), heads, 2 * half, &cos, &back);
            [Some(dy)]
        })
    }
}
