//! Joins a CPU kernel and its backward pass to burn's autodiff graph.

use std::{fmt, ops::Deref};

use awr_kernels::{Matrix, vectorised};
use burn::{
    backend::{
        Autodiff, Flex, TensorMetadata,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, Ops},
        },
        flex::FlexTensor,
    },
    tensor::{Tensor, TensorData},
};

/// The values of a CPU tensor, row-major and shared with it.
#[derive(Clone)]
pub struct Array(FlexTensor);

impl Array {
    pub fn of(tensor: &Tensor<2>) -> Self {
        Self::take(tensor.clone())
    }

    /// Unlike [`Array::of`], this leaves the array the only owner, so that it can change in place.
    pub fn take(tensor: Tensor<2>) -> Self {
        Self::contiguous(tensor.without_autodiff().try_into_primitive::<Flex>().expect("a CPU tensor"))
    }

    fn contiguous(tensor: FlexTensor) -> Self {
        Self(tensor.to_contiguous())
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

/// Makes `output` a function of `inputs`, of which some may be absent.
///
/// `backward` takes the output's gradient and which inputs need theirs, and gives at least those.
pub fn record<const N: usize>(
    inputs: [Option<&Tensor<2>>; N],
    output: Array,
    backward: impl FnOnce(Array, [bool; N]) -> [Option<Array>; N] + Send + 'static,
) -> Tensor<2> {
    let needed = inputs.map(|input| input.is_some_and(Tensor::is_tracked));
    let Some(stand_in) = inputs.into_iter().flatten().find(|input| input.is_tracked()) else {
        return output.into_tensor();
    };
    // The graph wants a parent in every place; one that is named twice gets its gradient once.
    let parents = std::array::from_fn(|i| {
        let parent = inputs[i].filter(|_| needed[i]).unwrap_or(stand_in).clone();
        parent.try_into_primitive::<Autodiff<Flex>>().expect("a CPU tensor").node()
    });
    let step = Step { needed, backward: Box::new(backward) };
    let prepared = step.prepare::<NoCheckpointing>(parents).compute_bound();
    Tensor::from_primitive::<Autodiff<Flex>>(prepared.stateless(output.0))
}

type BackwardFn<const N: usize> = dyn FnOnce(Array, [bool; N]) -> [Option<Array>; N] + Send;

struct Step<const N: usize> {
    needed: [bool; N],
    backward: Box<BackwardFn<N>>,
}

impl<const N: usize> fmt::Debug for Step<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("fused kernel")
    }
}

impl<const N: usize> Backward<Flex, N> for Step<N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let of_output = Array::contiguous(gradients.consume::<Flex>(&ops.node));
        let of_inputs = (self.backward)(of_output, self.needed);
        for ((parent, gradient), needed) in ops.parents.into_iter().zip(of_inputs).zip(self.needed) {
            if let Some(parent) = parent.filter(|_| needed) {
                gradients.register::<Flex>(parent.id, gradient.expect("a needed gradient").0);
            }
        }
    }
}
