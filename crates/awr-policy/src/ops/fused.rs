//! Tensors as the CPU's kernels take them.

use std::ops::Deref;

use awr_kernels::{Matrix, vectorised};
use burn::{
    backend::{Flex, TensorMetadata, flex::FlexTensor},
    tensor::{Tensor, TensorData},
};

use super::autodiff::with_backward;

/// The values of a CPU tensor, row-major and shared with it.
#[derive(Clone)]
pub struct Array(FlexTensor);

impl Array {
    pub fn of(tensor: &Tensor<2>) -> Self {
        Self::take(tensor.clone())
    }

    /// Unlike [`Array::of`], this leaves the array the only owner, so that it can change in place.
    pub fn take(tensor: Tensor<2>) -> Self {
        Self(tensor.without_autodiff().try_into_primitive::<Flex>().expect("a CPU tensor").to_contiguous())
    }

    pub fn new(values: Vec<f32>, width: usize) -> Self {
        let shape = [values.len() / width, width];
        Self(FlexTensor::from_data(TensorData::new(values, shape)))
    }

    pub fn width(&self) -> usize {
        self.0.shape()[1]
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(self, self.len() / self.width(), self.width())
    }

    /// Copies first if the values are shared.
    pub fn values_mut(&mut self) -> &mut [f32] {
        self.0.storage_mut()
    }

    pub fn into_tensor(self) -> Tensor<2> {
        Tensor::from_primitive::<Flex>(self.0)
    }

    pub fn column_sums(&self) -> Self {
        Self::new(column_sums(self, self.width()), self.width())
    }
}

impl Deref for Array {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.0.storage()
    }
}

/// Rows that are worth handing to another thread.
pub fn rows_per_job(width: usize) -> usize {
    32_768usize.div_ceil(width)
}

pub fn column_sums(values: &[f32], width: usize) -> Vec<f32> {
    let mut sums = vec![0.; width];
    vectorised(
        #[inline(always)]
        || {
            for row in values.chunks_exact(width) {
                for (sum, value) in sums.iter_mut().zip(row) {
                    *sum += value;
                }
            }
        },
    );
    sums
}

/// [`with_backward`], for a CPU kernel.
pub fn record<const N: usize>(
    inputs: [Option<&Tensor<2>>; N],
    output: Array,
    backward: impl FnOnce(Array, [bool; N]) -> [Option<Array>; N] + Send + 'static,
) -> Tensor<2> {
    with_backward(inputs, output.into_tensor(), |dy, needed| {
        backward(Array::take(dy), needed).map(|gradient| gradient.map(Array::into_tensor))
    })
}
