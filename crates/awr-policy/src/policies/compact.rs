//! A residual MLP on the state and, if wanted, cheap image features.

use std::path::Path;

use anyhow::{Result, ensure};
use awr_core::{Array2, Role};
use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

use crate::{
    architecture::{Architecture, EncoderSpec, PolicyInfo, Widths, check_size},
    network::{Conditioning, Inputs, Network, Observations, Sizes},
    nn::layers::{Linear, NormLayer},
    ops::{Activation, Backend},
    optimizer::Optimizer,
    parameters::Builder,
};

pub const INFO: PolicyInfo = PolicyInfo {
    name: "compact",
    base: None,
    needs_base: false,
    acting: Role::SmallPolicyActing,
    in_lerobot: false,
    steps: 6000,
    batch_size: 128,
    optimizer: Optimizer {
        optimizer_lr: 2e-3,
        optimizer_betas: [0.9, 0.999],
        optimizer_weight_decay: 1e-2,
        scheduler_warmup_steps: 5000,
        scheduler_decay_steps: 100_000,
        scheduler_decay_lr: 0.,
        ..Optimizer::DEFAULT
    },
    shaping: &["width", "blocks", "vision_model"],
    models: &[],
    counts: &["num_steps", "image_size"],
    has_relative_steps: false,
    aliases: &[],
};

/// The flow time enters as the sine and cosine of itself times 1/2, 1, 2, and so on.
const OCTAVES: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    chunk_size: usize,
    n_action_steps: usize,
    /// Of the sampler.
    num_steps: usize,
    width: usize,
    blocks: usize,
    /// Where the dataset has one.
    use_environment_state: bool,
    use_images: bool,
    vision_model: String,
    image_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            chunk_size: 8,
            n_action_steps: 4,
            num_steps: 10,
            width: 192,
            blocks: 2,
            use_environment_state: true,
            use_images: false,
            vision_model: "facebook/dinov2-small".into(),
            image_size: 126,
        }
    }
}

impl Architecture for Settings {
    fn check(&self) -> Result<()> {
        let Self { width, blocks, .. } = *self;
        ensure!((1..=8192).contains(&width), "width is {width}, but must be from 1 to 8192");
        ensure!(blocks <= 64, "blocks is {blocks}, but must be at most 64");
        Ok(())
    }

    fn build(&self, builder: &mut Builder, widths: Widths, _: Option<&Path>) -> Result<Box<dyn Network>> {
        let Self { width, blocks, .. } = *self;
        let chunk = self.chunk_size * widths.action;
        let inputs = widths.state + widths.environment + widths.features + chunk + 2 * OCTAVES;
        check_size(width * (inputs + 2 * width * blocks + chunk), "width, blocks and chunk_size")?;
        let floats_per_sample = 2 * inputs + 4 * width * (blocks + 1);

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
        let sizes = Sizes {
            features: widths.features,
            action_width: widths.action,
            floats_per_sample,
            backward_through_frozen: false,
        };
        Ok(Box::new(Compact { sizes, input, blocks, output }))
    }

    fn image_encoder(&self, _: Option<&Path>) -> Result<EncoderSpec> {
        Ok(EncoderSpec::Dinov2 { model: self.vision_model.clone(), size: self.image_size })
    }

    fn uses_images(&self) -> bool {
        self.use_images
    }

    fn uses_environment_state(&self) -> bool {
        self.use_environment_state
    }
}

struct Block {
    norm: NormLayer,
    fc1: Linear,
    fc2: Linear,
}

struct Compact {
    sizes: Sizes,
    input: Linear,
    blocks: Vec<Block>,
    output: Linear,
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

    /// One token per sample, holding all that was observed.
    fn lay_out(&self, observations: &Observations) -> Result<Inputs> {
        let Observations { state, environment, features, .. } = observations;
        let rows: Vec<_> =
            (0..state.rows()).flat_map(|i| [state.row(i), environment.row(i), features.row(i)]).collect();
        let tokens =
            Array2 { width: state.width + environment.width + features.width, values: rows.concat() };
        Ok(Inputs { tokens, lengths: vec![1; state.rows()], state: Array2::default() })
    }

    fn observe(&self, backend: &Backend, inputs: Inputs) -> Conditioning<'_> {
        let observed = backend.array(inputs.tokens);
        Box::new(move |ctx| {
            let observed = observed.clone();
            Box::new(move |x_t, times| {
                let x = Tensor::cat(vec![observed.clone(), x_t, embed_time(&ctx.backend, times)], 1);
                let x = self.blocks.iter().fold(self.input.forward(&ctx, &x), |x, block| {
                    let hidden = block.fc1.forward(&ctx, &block.norm.forward(&ctx, &x));
                    block.fc2.onto(&ctx, &ctx.backend.activate(&hidden, None, Activation::SILU), Some(&x))
                });
                self.output.forward(&ctx, &x)
            })
        })
    }
}
