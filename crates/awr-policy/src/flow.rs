//! Flow matching: the loss and the sampler of every policy.
//!
//! A chunk of actions `a` and noise `ε` are joined by the line `x_t = t ε + (1 - t) a`. The network learns
//! its velocity `u = ε - a`, and the sampler follows that from noise (t = 1) back to actions (t = 0).

use burn::tensor::Tensor;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

use crate::{network::Velocity, ops::Backend};

/// Chunks to learn from. Tensors are [samples, steps x action width].
pub struct Targets {
    pub actions: Tensor<2>,
    /// 1 for real values; 0 for steps past the episode's end and for padded dimensions.
    pub valid: Tensor<2>,
    pub noise: Tensor<2>,
    pub times: Vec<f32>,
    /// The valid values of the whole batch, of which these samples may be a part.
    pub count: usize,
}

/// `Σ w (v(x_t, t) - u)² / count` over the valid values, with one weight `w` per sample. It has a row
/// for each weighting of a stack.
pub fn loss(backend: &Backend, v: &Velocity, targets: &Targets, weights: Vec<f32>) -> Tensor<2> {
    let (a, noise) = (targets.actions.clone(), targets.noise.clone());
    let (t, w) = (backend.tensor(targets.times.clone(), 1), backend.tensor(weights, 1));
    let x_t = t.clone() * noise.clone() + (1. - t) * a.clone();
    let u = noise - a;
    let share = targets.valid.clone() * (w / targets.count as f32);
    ((v(x_t, &targets.times) - u).square() * share).sum_dim(1).reshape([backend.stack as i64, -1]).sum_dim(1)
}

/// Euler's method from `noise` at t = 1 to actions at t = 0.
pub fn sample(v: &Velocity, noise: Tensor<2>, steps: usize) -> Tensor<2> {
    let (samples, dt) = (noise.dims()[0], -1. / steps as f64);
    (0..steps).fold(noise, |x_t, step| {
        let t = 1. + step as f64 * dt;
        x_t.clone() + v(x_t, &vec![t as f32; samples]) * dt
    })
}

pub fn draw_noise(rng: &mut impl Rng, len: usize, temperature: f32) -> Vec<f32> {
    rng.sample_iter(StandardNormal).take(len).map(|value: f32| temperature * value).collect()
}

/// Beta(1.5, 1), which favours noisy chunks, kept a little above 0.
pub fn draw_time(rng: &mut impl Rng) -> f32 {
    rng.random::<f32>().powf(1. / 1.5) * 0.999 + 0.001
}

#[cfg(test)]
mod tests {
    use awr_core::Precision;

    use super::*;
    use crate::ops::to_vec;

    #[test]
    fn loss_is_the_weighted_mean_over_valid_values() {
        let backend = Backend::cpu(Precision::F32);
        let targets = Targets {
            actions: backend.tensor(vec![1., 2., 0., 4., 4., 0.], 3),
            valid: backend.tensor(vec![1., 1., 0., 1., 0., 0.], 3),
            noise: backend.tensor(vec![3., 0., 9., 0., 9., 9.], 3),
            times: vec![0.5, 0.25],
            count: 3,
        };
        // x_t is (2, 1) and (3), and u is (2, -2) and (-4).
        let identity: Velocity = Box::new(|x_t, _| x_t);
        let loss = |weights| loss(&backend, &identity, &targets, weights).into_scalar::<f32>();
        assert!((loss(vec![1., 1.]) - (0. + 9. + 49.) / 3.).abs() < 1e-5);
        assert!((loss(vec![2., 0.5]) - (2. * 9. + 0.5 * 49.) / 3.).abs() < 1e-5);
    }

    #[test]
    fn the_exact_velocity_leads_from_any_noise_to_the_actions() {
        let backend = Backend::cpu(Precision::F32);
        let actions = backend.tensor(vec![0.5, -2.], 2);
        let exact: Velocity = Box::new(|x_t, t| (x_t - actions.clone()) / t[0]);
        let sampled = to_vec(&sample(&exact, backend.tensor(vec![3., 1.], 2), 10));
        assert!((sampled[0] - 0.5).abs() < 1e-5 && (sampled[1] + 2.).abs() < 1e-5, "{sampled:?}");
    }
}
