//! Qwen3-VL: a tower over pairs of frames, whose inner layers also feed the decoder's first ones (DeepStack).

use anyhow::Result;
use awr_core::Role;
use awr_data::Image;
use awr_kernels::Activation;
use candle_core::Tensor;
use serde::Deserialize;

use crate::{
    backbone::{Backbone, Family, ModelSpec, UserTurn, interleaved},
    decoder::{DecoderConfig, Layout},
    encoder::{EncoderConfig, EncoderLayer, EncoderNames},
    ops::{Linear, Mlp, Norm, Rotary},
    patches::{PatchEmbedding, check_side, resample},
    pixels::Pixels,
    sequence::{EncodedSegment, ImageEmbeddings},
    source::Source,
    tokenizer::Tokenizer,
    weights::Weights,
};

pub(super) const FAMILY: Family =
    Family { name: "Qwen3-VL", model_types: &["qwen3_vl", "qwen3_vl_moe"], prompt_version: 1, spec };

/// What TOPReward's authors use: 64 tokens a block.
const USUAL_SIDE: usize = 256;
const LARGEST_SIDE: usize = 1024;
const EPS: f32 = 1e-6;

#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    vision_config: VisionConfig,
}

#[derive(Deserialize)]
struct VisionConfig {
    depth: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_heads: usize,
    patch_size: usize,
    temporal_patch_size: usize,
    spatial_merge_size: usize,
    out_hidden_size: usize,
    num_position_embeddings: usize,
    deepstack_visual_indexes: Vec<usize>,
}

impl VisionConfig {
    fn encoder(&self) -> EncoderConfig {
        EncoderConfig {
            layers: self.depth,
            width: self.hidden_size,
            inner: self.intermediate_size,
            heads: self.num_heads,
            eps: EPS,
            activation: Activation::GeluTanh,
            names: EncoderNames {
                norms: ["norm1", "norm2"],
                qkv: &["attn.qkv"],
                out: "attn.proj",
                mlp: ["mlp.linear_fc1", "mlp.linear_fc2"],
                layer_scales: None,
            },
        }
    }

    fn merged_width(&self) -> usize {
        self.hidden_size * self.spatial_merge_size.pow(2)
    }
}

/// From each square of patches to one token.
struct PatchMerger {
    norm: Norm,
    /// A patch's width or a square's, whichever the norm spans.
    norm_width: usize,
    merged_width: usize,
    mlp: Mlp,
}

impl PatchMerger {
    fn load(weights: &Weights, config: &VisionConfig, norm_width: usize) -> Result<Self> {
        let merged_width = config.merged_width();
        let mlp = Mlp {
            up: Linear::load(weights, merged_width, &[("linear_fc1", merged_width)])?
                .then(Activation::GeluErf),
            down: Linear::load(weights, merged_width, &[("linear_fc2", config.out_hidden_size)])?,
        };
        Ok(Self { norm: Norm::layer(&weights.at("norm"), norm_width, EPS)?, norm_width, merged_width, mlp })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let normed = self.norm.forward(&x.reshape(((), self.norm_width))?)?;
        self.mlp.forward(&normed.reshape(((), self.merged_width))?)
    }
}

struct Tower {
    patch_embed: PatchEmbedding,
    blocks: Vec<EncoderLayer>,
    merger: PatchMerger,
    deepstack_merger_list: Vec<PatchMerger>,
    config: VisionConfig,
}

impl Tower {
    fn load(weights: &Weights, config: VisionConfig, side: usize) -> Result<Self> {
        let (width, patch) = (config.hidden_size, config.patch_size);
        let (grid, trained) = (side / patch, config.num_position_embeddings.isqrt());
        let centres: Vec<_> =
            (0..grid).map(|i| (i * (trained - 1)) as f32 / (grid - 1).max(1) as f32).collect();
        let positions = weights.get("pos_embed.weight", &[trained * trained, width])?;
        let positions = resample(&positions, &centres, |distance| (1. - distance.abs()).max(0.))?;
        let kernel = [width, 3, config.temporal_patch_size, patch, patch];
        let proj =
            Linear::patch_embedding(&weights.in_role(Role::ScoringEnds).at("patch_embed.proj"), &kernel)?;
        let deep =
            |i| PatchMerger::load(&weights.at("deepstack_merger_list").at(i), &config, config.merged_width());
        Ok(Self {
            patch_embed: PatchEmbedding::new(
                proj,
                &positions,
                patch,
                config.spatial_merge_size,
                &weights.backend,
            )?,
            blocks: config.encoder().load(&weights.at("blocks"))?,
            merger: PatchMerger::load(&weights.at("merger"), &config, width)?,
            deepstack_merger_list: (0..config.deepstack_visual_indexes.len())
                .map(deep)
                .collect::<Result<_>>()?,
            config,
        })
    }

    fn forward(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>> {
        let PatchEmbedding { cells, backend, .. } = &self.patch_embed;
        let head_dim = self.config.hidden_size / self.config.num_heads;
        // Half of a head's pairs turn with the row, and half with the column.
        let frequencies = &Rotary::frequencies(10_000., head_dim / 2);
        let turn = |at: usize| frequencies.iter().map(move |frequency| at as f32 * frequency);
        let angles: Vec<_> = cells.iter().flat_map(|&(row, column)| turn(row).chain(turn(column))).collect();
        let rotary = Rotary::new(&angles.repeat(blocks.len()), head_dim, backend)?;

        let (mut x, mask) = self.patch_embed.forward(blocks)?;
        let mut levels = vec![];
        for (i, block) in self.blocks.iter().enumerate() {
            x = block.forward(&x, Some(&rotary), &mask)?;
            if let Some(level) = self.config.deepstack_visual_indexes.iter().position(|&index| index == i) {
                levels.push(self.deepstack_merger_list[level].forward(&x)?);
            }
        }
        levels.insert(0, self.merger.forward(&x)?);
        ImageEmbeddings::split(
            &levels,
            blocks.len(),
            Some(cells.len().isqrt() / self.config.spatial_merge_size),
        )
    }
}

impl Backbone for Tower {
    fn frames_per_block(&self) -> usize {
        self.config.temporal_patch_size
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::centred(&image.bicubic(self.patch_embed.side, self.patch_embed.side))
    }

    fn encode(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>> {
        self.patch_embed.in_batches(blocks, |blocks| self.forward(blocks))
    }

    fn around_block(&self, tokenizer: &Tokenizer, index: usize, seconds: &[f64]) -> Result<[Vec<u32>; 2]> {
        let time = format!("<{:.1} seconds>", (seconds[0] + seconds[seconds.len() - 1]) / 2.);
        let mut before = match index {
            0 => tokenizer.encode_after("<|im_start|>", &format!("user\n{time}"))?,
            _ => tokenizer.encode(&time)?,
        };
        before.push(tokenizer.special("<|vision_start|>")?);
        Ok([before, vec![tokenizer.special("<|vision_end|>")?]])
    }

    fn ending(&self, tokenizer: &Tokenizer, statement: &str) -> Result<Vec<u32>> {
        tokenizer.encode(statement)
    }

    fn user_turn(&self, tokenizer: &Tokenizer, prompt: UserTurn) -> Result<Vec<EncodedSegment>> {
        interleaved(tokenizer, "user\n", prompt, [&["<|vision_start|>"], &["<|vision_end|>"]])
    }
}

fn spec(source: Source, side: Option<usize>) -> Result<ModelSpec> {
    let Config { text_config, vision_config: vision } = source.config()?;
    let side =
        check_side(side.unwrap_or(USUAL_SIDE), vision.patch_size * vision.spatial_merge_size, LARGEST_SIDE)?;
    let merger = vision.merged_width() * (vision.merged_width() + vision.out_hidden_size);
    Ok(ModelSpec {
        decoder: text_config,
        layout: Layout::Llama("model.language_model"),
        tower_parameters: vision.encoder().parameters()
            + merger * (1 + vision.deepstack_visual_indexes.len()),
        backbone: Box::new(move |weights, _, _| {
            Ok(Box::new(Tower::load(&weights.at("model.visual"), vision, side)?))
        }),
    })
}
