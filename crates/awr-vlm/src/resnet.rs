//! The first two stages of timm's ResNet-18, whose features say where things are.
//!
//! They cost so little that they always run on the CPU, in `f32`. A policy then sees the same on any machine.

use anyhow::{Context, Result};
use awr_core::{Compute, Precision, Role};
use awr_data::Image;
use awr_kernels::{Epilogue, Matrix, Packed, matmul};
use rayon::prelude::*;

use crate::{
    backend::Backend,
    encoder::ImageEncoder,
    ops::to_host,
    pixels::{IMAGENET, Pixels},
    source::Source,
    weights::Weights,
};

const WIDTHS: [usize; 2] = [64, 128];
const STRIDE: usize = 8;
/// Output pixels whose patches are unfolded at a time, so that they stay in cache.
const BAND: usize = 96;

/// [side, side, channels].
struct FeatureMap {
    side: usize,
    values: Vec<f32>,
}

impl FeatureMap {
    fn channels(&self) -> usize {
        self.values.len() / self.side.pow(2)
    }

    fn relu(mut self) -> Self {
        self.values.iter_mut().for_each(|value| *value = value.max(0.));
        self
    }

    /// Appends the square of `size` about a pixel, row by row, with zeros past the edges.
    fn unfold(&self, [y, x]: [usize; 2], size: usize, patches: &mut Vec<f32>) {
        let (reach, channels) = (size / 2, self.channels());
        let (left, right) = (x.saturating_sub(reach), self.side.min(x + reach + 1));
        for row in (y..y + size).map(|row| row.wrapping_sub(reach)) {
            let end = patches.len() + size * channels;
            if row < self.side {
                patches.resize(patches.len() + (left + reach - x) * channels, 0.);
                let [start, stop] = [left, right].map(|column| (row * self.side + column) * channels);
                patches.extend_from_slice(&self.values[start..stop]);
            }
            patches.resize(end, 0.);
        }
    }

    /// The ReLU, and then the maximum of every second 3 x 3 square.
    fn max_pool(&self) -> Self {
        let (side, channels, mut patch) = (self.side.div_ceil(2), self.channels(), vec![]);
        let mut values = vec![0f32; side * side * channels];
        for (at, out) in values.chunks_mut(channels).enumerate() {
            patch.clear();
            self.unfold([at / side * 2, at % side * 2], 3, &mut patch);
            for pixel in patch.chunks(channels) {
                out.iter_mut().zip(pixel).for_each(|(most, &value)| *most = most.max(value));
            }
        }
        Self { side, values }
    }
}

/// With its batch norm folded in.
struct Conv {
    weight: Packed,
    bias: Vec<f32>,
    size: usize,
    stride: usize,
}

impl Conv {
    fn load(weights: &Weights, names: [&str; 2], shape: [usize; 3], stride: usize) -> Result<Self> {
        let ([conv, norm], [inputs, outputs, size]) = (names.map(|name| weights.at(name)), shape);
        let vector = |name| norm.get(name, &[outputs]);
        let gain = (vector("weight")? / (vector("running_var")? + 1e-5)?.sqrt()?)?;
        let weight = conv.get("weight", &[outputs, inputs, size, size])?.permute((0, 2, 3, 1))?;
        let weight = to_host(&weight.flatten_from(1)?.broadcast_mul(&gain.unsqueeze(1)?)?)?;
        Ok(Self {
            weight: Packed::new(Matrix::new(&weight, outputs, inputs * size * size).t(), Precision::F32),
            bias: to_host(&(vector("bias")? - (gain * vector("running_mean")?)?)?)?,
            size,
            stride,
        })
    }

    fn forward(&self, x: &FeatureMap, residual: Option<&FeatureMap>) -> FeatureMap {
        let (side, depth, outputs) = (x.side.div_ceil(self.stride), self.weight.rows(), self.weight.cols());
        let (mut values, mut patches) = (Vec::with_capacity(side * side * outputs), vec![]);
        for first in (0..side * side).step_by(BAND) {
            let count = BAND.min(side * side - first);
            patches.clear();
            for at in first..first + count {
                x.unfold([at / side, at % side].map(|place| place * self.stride), self.size, &mut patches);
            }
            let residual = residual.map(|it| &it.values[first * outputs..][..count * outputs]);
            let epilogue = Epilogue { bias: Some(&self.bias), residual, ..Epilogue::default() };
            values.extend(matmul(Matrix::new(&patches, count, depth), &self.weight, epilogue));
        }
        FeatureMap { side, values }
    }
}

struct BasicBlock {
    conv1: Conv,
    conv2: Conv,
    downsample: Option<Conv>,
}

impl BasicBlock {
    fn load(weights: &Weights, inputs: usize, outputs: usize) -> Result<Self> {
        let stride = outputs / inputs;
        let downsample =
            || Conv::load(weights, ["downsample.0", "downsample.1"], [inputs, outputs, 1], stride);
        Ok(Self {
            conv1: Conv::load(weights, ["conv1", "bn1"], [inputs, outputs, 3], stride)?,
            conv2: Conv::load(weights, ["conv2", "bn2"], [outputs, outputs, 3], 1)?,
            downsample: (stride > 1).then(downsample).transpose()?,
        })
    }

    fn forward(&self, x: FeatureMap) -> FeatureMap {
        let shortcut = self.downsample.as_ref().map(|conv| conv.forward(&x, None));
        self.conv2.forward(&self.conv1.forward(&x, None).relu(), shortcut.as_ref().or(Some(&x))).relu()
    }
}

/// Gives a token for every 8 x 8 pixels of a frame that is stretched to a square, row by row.
pub struct ResNet {
    conv1: Conv,
    blocks: Vec<BasicBlock>,
    side: usize,
}

impl ResNet {
    pub fn load(source: Source, side: usize) -> Result<Self> {
        let weights = source.weights(Backend::new(Compute::cpu(Precision::F32), Role::SmallPolicyActing)?)?;
        let load = || {
            let (mut blocks, mut inputs) = (vec![], WIDTHS[0]);
            for (stage, outputs) in (1..).zip(WIDTHS) {
                let stage = (0..).map(|block| weights.at(format!("layer{stage}.{block}")));
                for block in stage.take_while(|block| block.has("conv1.weight")) {
                    blocks.push(BasicBlock::load(&block, inputs, outputs)?);
                    inputs = outputs;
                }
            }
            anyhow::Ok(Self {
                conv1: Conv::load(&weights, ["conv1", "bn1"], [3, WIDTHS[0], 7], 2)?,
                blocks,
                side,
            })
        };
        load().with_context(|| format!("{} is not a ResNet-18 as timm stores one", source.name))
    }
}

impl ImageEncoder for ResNet {
    fn shape(&self) -> [usize; 2] {
        [self.side.div_ceil(STRIDE).pow(2), WIDTHS[1]]
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::normalised(&image.bilinear(self.side, self.side), IMAGENET)
    }

    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        let encode = |Pixels { side, values }: &Pixels| {
            let x = self.conv1.forward(&FeatureMap { side: *side, values: values.clone() }, None).max_pool();
            self.blocks.iter().fold(x, |x, block| block.forward(x)).values
        };
        Ok(images.par_iter().map(encode).collect::<Vec<_>>().concat())
    }
}
