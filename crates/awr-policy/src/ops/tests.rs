//! Each fused kernel against plain burn, and their backward passes against finite differences.

use std::sync::Arc;

use awr_kernels::{Heads, Precision};
use burn::tensor::{Device, Tensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;

fn fused_and_plain() -> [Backend; 2] {
    [Backend::cpu(Precision::F32), Backend::gpu(Device::flex(), Precision::F32).unwrap()]
}

fn noise(backend: &Backend, [rows, width]: [usize; 2], seed: usize) -> Tensor<2> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
    backend.tensor((0..rows * width).map(|_| rng.random_range(-2.0..2.0)).collect(), width)
}

fn assert_close(got: &Tensor<2>, want: &Tensor<2>, what: &str) {
    assert_eq!(got.dims(), want.dims(), "{what}");
    let [_, plain] = fused_and_plain();
    let error = to_vec(&(plain.global_norm([&(got.clone() - want.clone())]) / plain.global_norm([want])))[0];
    assert!(error < 1e-5, "{what} is off by {error}");
}

/// Compares the output, and the gradient of every input but the `constant` ones.
fn check(shapes: &[[usize; 2]], constant: &[usize], op: impl Fn(&Backend, &[Tensor<2>]) -> Tensor<2>) {
    let [got, want] = fused_and_plain().map(|backend| {
        let input = |(i, &shape)| match noise(&backend, shape, i) {
            x if constant.contains(&i) => x,
            x => x.autodiff().require_grad(),
        };
        let inputs: Vec<_> = shapes.iter().enumerate().map(input).collect();
        let y = op(&backend, &inputs);
        let gradients = (y.clone() * noise(&backend, y.dims(), 99)).sum().backward();
        let gradients = Vec::from_iter(inputs.iter().filter_map(|x| x.grad(&gradients)));
        for (i, gradient) in (0..shapes.len()).filter(|i| !constant.contains(i)).zip(&gradients) {
            // Along the gradient, the slope is its length.
            let length = to_vec(&backend.global_norm([gradient]))[0];
            let [before, after] = [-0.05, 0.05].map(|step| {
                let mut moved = Vec::from_iter(inputs.iter().map(|x| x.clone().without_autodiff()));
                moved[i] = moved[i].clone() + gradient.clone() * (step / length);
                op(&backend, &moved)
            });
            let slope: f32 = ((after - before) * noise(&backend, y.dims(), 99) / 0.1).sum().into_scalar();
            assert!((slope / length - 1.).abs() < 0.01, "input {i} has the slope {slope}, not {length}");
        }
        [y.without_autodiff()].into_iter().chain(gradients).collect::<Vec<_>>()
    });
    assert_eq!([got.len(), want.len()], [1 + shapes.len() - constant.len(); 2]);
    for (i, (got, want)) in got.iter().zip(&want).enumerate() {
        assert_close(got, want, &format!("result {i}"));
    }
}

#[test]
fn linear() {
    for constant in [&[][..], &[0], &[1, 3]] {
        check(&[[7, 33], [20, 33], [1, 20], [7, 20]], constant, |backend, x| {
            backend.linear(&x[0], Matrix::Trained(&x[1]), Some(&x[2]), Some(&x[3]))
        });
    }
    check(&[[7, 33], [7, 20]], &[], |backend, x| {
        let weight = to_vec(&noise(backend, [20, 33], 5));
        let weight = Arc::new(FrozenMatrix::new(33, move || weight.clone()));
        backend.linear(&x[0], Matrix::Frozen(&weight), None, Some(&x[1]))
    });
}

#[test]
fn keypoints() {
    check(&[[5, 2 * 9 * 6], [2 * 19, 6]], &[0], |backend, x| backend.keypoints(&x[0], &x[1], 2));
}

#[test]
fn norms() {
    let shapes = [[500, 75], [1, 75], [1, 75]];
    check(&shapes, &[], |backend, x| backend.norm(&x[0], &x[1], Some(&x[2]), Norm { eps: 1e-5, offset: 0. }));
    check(&shapes[..2], &[], |backend, x| backend.norm(&x[0], &x[1], None, Norm { eps: 0.1, offset: 1. }));
}

#[test]
fn activations() {
    for f in [Activation::SILU, Activation::GELU] {
        check(&[[500, 75]], &[], |backend, x| backend.activate(&x[0], None, f));
        check(&[[5, 75]; 2], &[], |backend, x| backend.activate(&x[0], Some(&x[1]), f));
    }
}

#[test]
fn activations_follow_their_definitions() {
    let (backend, xs) = (Backend::cpu(Precision::F32), [-3f32, -0.7, 0.2, 1., 2.5]);
    let gelu =
        xs.map(|x| x / 2. * (1. + ((2. / std::f32::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()));
    for (f, want) in [(Activation::GELU, gelu), (Activation::SILU, xs.map(|x| x / (1. + (-x).exp())))] {
        let [x, want] = [xs, want].map(|values| backend.tensor(values.into(), 5));
        assert_close(&backend.activate(&x, None, f), &want, "the activation");
    }
}

#[test]
fn rope() {
    check(&[[4, 24]], &[], |backend, x| {
        backend.rope(&x[0], &Rope::new(8, 10).angles(backend, [9, 0, 3, 3].into_iter()))
    });
}

#[test]
fn attention_over_ragged_blocks() {
    let heads = Heads { query: 6, key_value: 2, dim: 8 };
    let rows = [Rows::new([37, 4]), Rows::uniform(2, 1), Rows::new([3, 5])];
    let shapes = [[8, 48], [41, 16], [41, 16], [2, 16], [2, 16], [8, 16], [8, 16]];
    for mask in [Mask::Full, Mask::Causal] {
        for constant in [&[][..], &[1, 2], &[0, 3, 4], &[1, 2, 3, 4, 5, 6]] {
            check(&shapes, constant, |backend, x| {
                let block = |i: usize| Keys {
                    k: x[1 + 2 * i].clone(),
                    v: x[2 + 2 * i].clone(),
                    rows: rows[i].clone(),
                };
                backend.attention(&x[0], &rows[2], &[0, 1, 2].map(block), heads, mask)
            });
        }
    }
}

#[test]
fn adamw() {
    let step = AdamStep {
        betas: [0.9, 0.95],
        rates: [0.1, 0.05],
        eps: 0.01,
        keep: 0.99,
        size: 0.3,
        root_correction: 2.,
    };
    let [got, want] = fused_and_plain().map(|backend| {
        let [parameter, first, second, gradient] = [0, 1, 2, 3].map(|seed| noise(&backend, [500, 75], seed));
        (
            to_vec(&backend.global_norm([&gradient, &first]))[0],
            backend.adamw([parameter, first, second.abs()], gradient, &backend.tensor(vec![0.5], 1), step),
        )
    });
    assert!((got.0 / want.0 - 1.).abs() < 1e-5);
    got.1.iter().zip(&want.1).for_each(|(got, want)| assert_close(got, want, "the state"));
}
