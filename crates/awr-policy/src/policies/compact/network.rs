//! Keypoints from each camera, and a residual MLP from those and the state to the velocity.

use anyhow::Result;
use awr_core::Array2;
use burn::tensor::Tensor;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rand_distr::StandardNormal;

use super::{CHANNELS, Settings};
use crate::{
    architecture::{Architecture, Widths, check_size},
    chunk::Chunking,
    network::{Conditioning, Inputs, Network, Observations, Sizes},
    nn::layers::{Linear, NormLayer},
    ops::{Activation, Backend, repeat},
    parameters::{Builder, Init, Slot},
};

/// The flow time enters as the sine and cosine of itself times 1/2, 1, 2, and so on.
const OCTAVES: usize = 8;
/// About one over the deviation of the encoder's features.
const FEATURE_GAIN: f32 = 0.6;
/// These bring a keypoint's x, y and presence to about the size of the normalised state.
const KEYPOINT_GAINS: [f32; 3] = [2., 2., 0.2];
/// A camera on the arm is screwed on, and the grasp depends on it. It gets this share of `camera_shift`.
const SHIFT_ON_THE_ARM: f32 = 0.2;

struct Block {
    norm: NormLayer,
    fc1: Linear,
    fc2: Linear,
}

pub struct Compact {
    settings: Settings,
    widths: Widths,
    sizes: Sizes,
    keypoints: Option<Slot>,
    input: Linear,
    blocks: Vec<Block>,
    output: Linear,
}

impl Compact {
    pub fn new(settings: &Settings, builder: &mut Builder, widths: Widths) -> Result<Self> {
        let Settings { width, blocks, noise_draws, .. } = *settings;
        let (points, chunk) = (
            widths.cameras * settings.keypoints,
            Chunking { size: settings.chunk_size, stride: settings.stride }.knots() * widths.action,
        );
        let (features, seen) = match settings.feature_map() {
            Some([cells, channels]) => (widths.cameras * cells * channels, 3 * points),
            None => (widths.features, widths.features),
        };
        let inputs = widths.state + widths.environment + widths.tasks + seen + chunk + 2 * OCTAVES;
        check_size(width * (inputs + 2 * width * blocks + chunk), "width, blocks and chunk_size")?;
        let heat_maps = features / CHANNELS * settings.keypoints;
        let floats_per_sample = heat_maps + noise_draws * (2 * inputs + 4 * width * (blocks + 1));

        let input = Linear::biased(builder, "input", [inputs, width])?.exact();
        let block = |i| {
            Ok(Block {
                norm: NormLayer::layer(builder, &format!("blocks.{i}.norm"), width)?,
                fc1: Linear::biased(builder, &format!("blocks.{i}.fc1"), [width, width])?,
                fc2: Linear::biased(builder, &format!("blocks.{i}.fc2"), [width, width])?,
            })
        };
        let blocks = (0..blocks).map(block).collect::<Result<_>>()?;
        let output = Linear::biased(builder, "output", [width, chunk])?.exact();
        let keypoints = || builder.parameter("keypoints.weight", &[points, CHANNELS], Init::FanIn(CHANNELS));
        let keypoints = (points > 0).then(keypoints).transpose()?;
        let sizes = Sizes {
            features,
            action_width: widths.action,
            floats_per_sample,
            backward_through_frozen: false,
        };
        Ok(Self { settings: settings.clone(), widths, sizes, keypoints, input, blocks, output })
    }

    /// What one sample's keypoints are multiplied by, and then what is added. Moving all of a camera's keypoints
    /// together is what a nudge to that camera does, and needs no new features.
    fn perturbation(&self, mut rng: Option<&mut ChaCha8Rng>, on_arm: &[bool]) -> Vec<f32> {
        let Settings { keypoints, camera_shift, dropout, .. } = self.settings;
        let (mut scales, mut offsets) = (vec![], vec![]);
        for camera in 0..self.widths.cameras {
            let shift =
                camera_shift as f32 * if on_arm.get(camera) == Some(&true) { SHIFT_ON_THE_ARM } else { 1. };
            let [zoom, x, y] = [0.5, 1., 1.].map(|share| share * shift * normal(&mut rng));
            for (gain, [scale, offset]) in
                KEYPOINT_GAINS.into_iter().zip([[1. + zoom, x], [1. + zoom, y], [1., 0.]])
            {
                for _ in 0..keypoints {
                    let kept = rng
                        .as_mut()
                        .map_or(1., |rng| f32::from(!rng.random_bool(dropout)) / (1. - dropout as f32));
                    scales.push(kept * gain * scale);
                    offsets.push(kept * gain * offset);
                }
            }
        }
        [scales, offsets].concat()
    }
}

/// 0 outside training.
fn normal(rng: &mut Option<&mut ChaCha8Rng>) -> f32 {
    rng.as_mut().map_or(0., |rng| rng.sample(StandardNormal))
}

fn embed_time(backend: &Backend, times: &[f32]) -> Tensor<2> {
    let waves =
        times.iter().flat_map(|time| (0..OCTAVES).map(move |i| (time * 0.5 * (1 << i) as f32).sin_cos()));
    backend.tensor(waves.flat_map(<[f32; 2]>::from).collect(), 2 * OCTAVES)
}

impl Network for Compact {
    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn lay_out(&self, observations: Observations) -> Result<Inputs> {
        let Observations { state, environment, features, tasks, seeds, on_arm } = observations;
        let (mut values, mut perturbations, samples) = (vec![], vec![], state.rows());
        for (sample, task) in tasks.iter().enumerate() {
            let mut rng = seeds.get(sample).map(|&seed| ChaCha8Rng::seed_from_u64(!seed));
            // With exact joints, a network learns to continue the motion and to ignore the cameras.
            let noise = self.settings.state_noise as f32;
            values.extend(state.row(sample).iter().map(|joint| joint + noise * normal(&mut rng.as_mut())));
            values.extend(environment.row(sample));
            values.extend((0..self.widths.tasks as u32).map(|known| f32::from(task[..] == [known])));
            perturbations.extend(self.perturbation(rng.as_mut(), &on_arm));
        }
        let [state, perturbations] =
            [values, perturbations].map(|values| Array2 { width: values.len() / samples, values });
        Ok(Inputs { tokens: features, lengths: vec![1; samples], state, perturbations })
    }

    fn observe(&self, backend: &Backend, inputs: Inputs) -> Conditioning<'_> {
        let upload = |array: Array2, copies| (array.width > 0).then(|| repeat(backend.array(array), copies));
        let state = repeat(backend.array(inputs.state), backend.stack);
        let features = upload(inputs.tokens, if self.keypoints.is_some() { 1 } else { backend.stack });
        let perturbations = upload(inputs.perturbations, backend.stack).map(|both| both.chunk(2, 1));
        Box::new(move |ctx| {
            let seen = features.clone().map(|features| match self.keypoints.zip(perturbations.as_deref()) {
                Some((weight, [scale, offset])) => {
                    let weight = ctx[weight].clone() * FEATURE_GAIN;
                    ctx.backend.keypoints(&features, &weight, self.widths.cameras) * scale.clone()
                        + offset.clone()
                }
                _ => features,
            });
            let observed = Tensor::cat([state.clone()].into_iter().chain(seen).collect(), 1);
            Box::new(move |x_t, times| {
                let observed = match times.len() / observed.dims()[0] {
                    1 => observed.clone(),
                    draws => {
                        let by_weighting = observed.clone().reshape([ctx.backend.stack as i64, -1]);
                        Tensor::cat(vec![by_weighting; draws], 1).reshape([times.len(), observed.dims()[1]])
                    }
                };
                let x = Tensor::cat(vec![observed, x_t, embed_time(&ctx.backend, times)], 1);
                let x = self.blocks.iter().fold(self.input.forward(&ctx, &x), |x, block| {
                    let hidden = block.fc1.forward(&ctx, &block.norm.forward(&ctx, &x));
                    block.fc2.onto(&ctx, &ctx.backend.activate(&hidden, None, Activation::SILU), Some(&x))
                });
                self.output.forward(&ctx, &x)
            })
        })
    }
}
