//! Joins an operation and its own backward pass to burn's autodiff graph.

use std::fmt;

use burn::{
    backend::{
        self, Autodiff, DispatchKindConversion, DispatchTensor, Flex,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, Ops},
        },
        tensor::FloatTensor,
    },
    tensor::Tensor,
};

/// Makes `output`, which is not tracked, a function of `inputs`, of which some may be absent.
///
/// `backward` takes the output's gradient and which inputs need theirs, and gives at least those.
pub fn with_backward<const N: usize>(
    inputs: [Option<&Tensor<2>>; N],
    output: Tensor<2>,
    backward: impl FnOnce(Tensor<2>, [bool; N]) -> [Option<Tensor<2>>; N] + Send + 'static,
) -> Tensor<2> {
    let needed = inputs.map(|input| input.is_some_and(Tensor::is_tracked));
    let Some(stand_in) = inputs.into_iter().flatten().find(|input| input.is_tracked()) else { return output };
    // The graph wants a parent in every place; one that is named twice gets its gradient once.
    let parents = std::array::from_fn(|i| inputs[i].filter(|_| needed[i]).unwrap_or(stand_in).clone());
    let step = Step { needed, backward: Box::new(backward) };
    #[cfg(feature = "cubecl")]
    if output.device() != burn::tensor::Device::flex() {
        return step.join::<backend::Cube>(parents, output);
    }
    step.join::<Flex>(parents, output)
}

/// The same values, outside the graph.
pub fn untracked(x: &Tensor<2>) -> Tensor<2> {
    x.clone().without_autodiff()
}

type BackwardFn<const N: usize> = dyn FnOnce(Tensor<2>, [bool; N]) -> [Option<Tensor<2>>; N] + Send;

struct Step<const N: usize> {
    needed: [bool; N],
    backward: Box<BackwardFn<N>>,
}

fn primitive<B: backend::Backend>(x: Tensor<2>) -> FloatTensor<B>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    x.try_into_primitive::<B>().expect("an operation's tensors are on one device")
}

impl<const N: usize> Step<N> {
    fn join<B: backend::Backend>(self, parents: [Tensor<2>; N], output: Tensor<2>) -> Tensor<2>
    where
        DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
    {
        let parents = parents.map(|parent| primitive::<Autodiff<B>>(parent).node());
        let prepared = <Self as Backward<B, N>>::prepare::<NoCheckpointing>(self, parents).compute_bound();
        Tensor::from_primitive::<Autodiff<B>>(prepared.stateless(primitive::<B>(output)))
    }
}

impl<const N: usize> fmt::Debug for Step<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an operation of awr's")
    }
}

impl<B: backend::Backend, const N: usize> Backward<B, N> for Step<N>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let of_output = Tensor::from_primitive::<B>(gradients.consume::<B>(&ops.node));
        let of_inputs = (self.backward)(of_output, self.needed);
        for ((parent, gradient), needed) in ops.parents.into_iter().zip(of_inputs).zip(self.needed) {
            if let Some(parent) = parent.filter(|_| needed) {
                gradients.register::<B>(parent.id, primitive::<B>(gradient.expect("a needed gradient")));
            }
        }
    }
}
