//! `x Wᵀ + bias + residual`, with `W` stored as [outputs, inputs] like a checkpoint's.

use std::sync::{Arc, OnceLock};

use awr_kernels::{Epilogue, Matrix as Operand, Packed, Precision, matmul};
use burn::tensor::Tensor;

use super::{
    autodiff::{untracked, with_backward},
    backend::{Backend, split},
    fused::{Array, record},
};

/// A weight that never changes. It is read and packed once, on first use, for each direction that runs.
pub struct FrozenMatrix {
    inputs: usize,
    read: Box<dyn Fn() -> Vec<f32> + Send + Sync>,
    forward: OnceLock<Packed>,
    backward: OnceLock<Packed>,
    plain: OnceLock<Tensor<2>>,
}

impl FrozenMatrix {
    pub fn new(inputs: usize, read: impl Fn() -> Vec<f32> + Send + Sync + 'static) -> Self {
        let (forward, backward, plain) = Default::default();
        Self { inputs, read: Box::new(read), forward, backward, plain }
    }

    fn packed(&self, forward: bool, precision: Precision) -> &Packed {
        let cell = if forward { &self.forward } else { &self.backward };
        // Packing runs on rayon, where a waiting thread takes up other work that may want this same
        // cell. So it must not run inside `get_or_init`; at worst it runs twice.
        cell.get().unwrap_or_else(|| {
            let weight = Array::new((self.read)(), self.inputs);
            let packed = Packed::new(if forward { weight.matrix().t() } else { weight.matrix() }, precision);
            cell.get_or_init(|| packed)
        })
    }
}

#[derive(Clone, Copy)]
pub enum Matrix<'a> {
    Trained(&'a Tensor<2>),
    Frozen(&'a Arc<FrozenMatrix>),
}

impl Backend {
    /// `bias` is [1, outputs].
    pub fn linear(
        &self,
        x: &Tensor<2>,
        weight: Matrix,
        bias: Option<&Tensor<2>>,
        residual: Option<&Tensor<2>>,
    ) -> Tensor<2> {
        if !self.is_gpu() {
            return fused(x, weight, bias, residual, self.precision);
        }
        let (trained, w) = match weight {
            Matrix::Trained(weight) => (Some(weight), self.round(split(untracked(weight), self.stack))),
            Matrix::Frozen(w) => (
                None,
                split(w.plain.get_or_init(|| self.round(self.tensor((w.read)(), w.inputs))).clone(), 1),
            ),
        };
        let (backend, [parts, ..]) = (self.clone(), w.dims());
        let input = self.round(split(untracked(x), parts));
        let mut y: Tensor<2> = self.plain_matmul(input.clone(), w.clone().transpose()).flatten(0, 1);
        if let Some(bias) = bias {
            y = (split(y, self.stack) + split(untracked(bias), self.stack)).flatten(0, 1);
        }
        let (y, input) =
            (residual.into_iter().fold(y, |y, term| y + untracked(term)), trained.map(|_| input));
        with_backward([Some(x), trained, bias, residual], y, move |dy, [of_x, of_w, of_bias, _]| {
            let rounded = backend.round(split(dy.clone(), parts));
            let dx = of_x.then(|| backend.plain_matmul(rounded.clone(), w));
            let dw = input.filter(|_| of_w).map(|input| backend.plain_matmul(rounded.transpose(), input));
            let dbias = of_bias.then(|| split(dy.clone(), backend.stack).sum_dim(1));
            let [dx, dw, dbias] = [dx, dw, dbias].map(|gradient| gradient.map(|it| it.flatten(0, 1)));
            [dx, dw, dbias, Some(dy)]
        })
    }
}

pub(super) fn pack_and_matmul(a: Operand, b: Operand, precision: Precision) -> Vec<f32> {
    matmul(a, &Packed::new(b, precision), Epilogue::default())
}

fn fused(
    x: &Tensor<2>,
    weight: Matrix,
    bias: Option<&Tensor<2>>,
    residual: Option<&Tensor<2>>,
    precision: Precision,
) -> Tensor<2> {
    let (input, bias_values, residual_values) = (Array::of(x), bias.map(Array::of), residual.map(Array::of));
    let epilogue = Epilogue {
        bias: bias_values.as_deref(),
        residual: residual_values.as_deref(),
        ..Epilogue::default()
    };
    let forward = |packed: &Packed| Array::new(matmul(input.matrix(), packed, epilogue), packed.cols());
    let inputs = input.width();

    match weight {
        Matrix::Frozen(weight) => {
            let (y, weight) = (forward(weight.packed(true, precision)), weight.clone());
            record([Some(x), bias, residual], y, move |dy, [of_x, of_bias, _]| {
                let dx = || matmul(dy.matrix(), weight.packed(false, precision), Epilogue::default());
                [of_x.then(|| Array::new(dx(), inputs)), of_bias.then(|| dy.column_sums()), Some(dy)]
            })
        }
        Matrix::Trained(weight) => {
            let w = Array::of(weight);
            let y = forward(&Packed::new(w.matrix().t(), precision));
            record([Some(x), Some(weight), bias, residual], y, move |dy, [of_x, of_w, of_bias, _]| {
                let dx =
                    of_x.then(|| Array::new(pack_and_matmul(dy.matrix(), w.matrix(), precision), inputs));
                let dw = of_w
                    .then(|| Array::new(pack_and_matmul(dy.matrix().t(), input.matrix(), precision), inputs));
                [dx, dw, of_bias.then(|| dy.column_sums()), Some(dy)]
            })
        }
    }
}
