//! Molmo2: a SigLIP tower, and squares of patches pooled by attention.
//!
//! It is asked as TOPReward's authors ask it: in words of its own, with frames a second apart whatever their
//! times. They run it with FlashAttention, which ignores the mask that would let frames see later ones.

use anyhow::{Result, ensure};
use awr_core::Role;
use awr_data::Image;
use awr_kernels::{Activation, Heads};
use candle_core::Tensor;
use serde::Deserialize;

use crate::{
    backbone::{Backbone, Family, ModelSpec, UserTurn},
    decoder::{Decoder, DecoderConfig, Layout},
    encoder::{EncoderConfig, EncoderLayer, EncoderNames},
    ops::{Attention, Linear, Mask, Mlp},
    patches::PatchEmbedding,
    pixels::Pixels,
    scorer::{PromptSegment, QUESTION},
    sequence::{EncodedSegment, ImageEmbeddings},
    source::Source,
    tokenizer::Tokenizer,
    weights::Weights,
};

pub(super) const FAMILY: Family =
    Family { name: "Molmo2", model_types: &["molmo2"], prompt_version: 2, spec };

/// The side of the squares of patches that a video's frames are pooled over.
const POOL: usize = 3;

/// The aliases are the names in the published files.
#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    #[serde(alias = "vit_config")]
    vision_config: VisionConfig,
    adapter_config: AdapterConfig,
}

#[derive(Deserialize)]
struct VisionConfig {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f32,
    #[serde(alias = "image_default_input_size")]
    image_size: [usize; 2],
    #[serde(alias = "image_patch_size")]
    patch_size: usize,
}

#[derive(Deserialize)]
struct AdapterConfig {
    /// Negative ones count from the end.
    #[serde(alias = "vit_layers")]
    vision_feature_layer: Vec<isize>,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    head_dim: usize,
}

#[derive(Default, Deserialize)]
struct ProcessorConfig {
    use_frame_special_tokens: Option<bool>,
    #[serde(default)]
    video_use_col_tokens: bool,
}

impl Config {
    /// The layers whose outputs are pooled, side by side in this order.
    fn taps(&self) -> Vec<usize> {
        let layers = self.vision_config.num_hidden_layers.max(1) as isize;
        self.adapter_config
            .vision_feature_layer
            .iter()
            .map(|layer| layer.rem_euclid(layers) as usize)
            .collect()
    }

    fn encoder(&self) -> EncoderConfig {
        let vision = &self.vision_config;
        EncoderConfig {
            layers: self.taps().into_iter().max().map_or(0, |last| last + 1),
            width: vision.hidden_size,
            inner: vision.intermediate_size,
            heads: vision.num_attention_heads,
            eps: vision.layer_norm_eps,
            activation: Activation::GeluTanh,
            names: EncoderNames {
                norms: ["attention_norm", "ffn_norm"],
                qkv: &["attention.wq", "attention.wk", "attention.wv"],
                out: "attention.wo",
                mlp: ["feed_forward.w1", "feed_forward.w2"],
                layer_scales: None,
            },
        }
    }
}

/// From each square of patches to one token: the square's mean is the query, and its patches the keys.
struct Adapter {
    wq: Linear,
    wkv: Linear,
    attention: Attention,
    wo: Linear,
    image_projector: Mlp,
}

impl Adapter {
    fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let AdapterConfig {
            hidden_size, intermediate_size, num_attention_heads: heads, head_dim: dim, ..
        } = config.adapter_config;
        let (pooling, inputs) =
            (weights.at("image_pooling_2d"), config.vision_config.hidden_size * config.taps().len());
        let sizes = [hidden_size, intermediate_size, config.text_config.hidden_size];
        let (inner, heads) = (heads * dim, Heads { query: heads, key_value: heads, dim });
        Ok(Self {
            wq: Linear::load(&pooling, inputs, &[("wq", inner)])?,
            wkv: Linear::load(&pooling, inputs, &[("wk", inner), ("wv", inner)])?,
            attention: Attention { heads, norms: None, backend: weights.backend.clone() },
            wo: Linear::load(&pooling, inner, &[("wo", hidden_size)])?,
            image_projector: Mlp::gated(&weights.at("image_projector"), ["w1", "w3", "w2"], sizes)?,
        })
    }

    fn forward(&self, patches: &Tensor) -> Result<Tensor> {
        let (area, squares) = (POOL * POOL, patches.dim(0)? / (POOL * POOL));
        let q = self.wq.forward(&patches.reshape((squares, area, ()))?.mean(1)?)?;
        // As self-attention: every patch of a square has the square's query, and one output is kept.
        let q = q.unsqueeze(1)?.repeat((1, area, 1))?.reshape((squares * area, ()))?;
        let qkv = Tensor::cat(&[q, self.wkv.forward(patches)?], 1)?.contiguous()?;
        let outputs = self.attention.forward(qkv, None, &Mask::images(squares, area), None)?;
        let pooled = outputs.reshape((squares, area, ()))?.narrow(1, 0, 1)?.squeeze(1)?;
        self.image_projector.forward(&self.wo.forward(&pooled)?)
    }
}

struct Tower {
    patch_embedding: PatchEmbedding,
    resblocks: Vec<EncoderLayer>,
    adapter: Adapter,
    /// The embeddings of the tokens that start a frame, lie under each of its tokens, and end it.
    markers: Vec<Tensor>,
    config: Config,
}

impl Tower {
    fn load(weights: &Weights, config: Config, markers: Tensor) -> Result<Self> {
        let VisionConfig { hidden_size: width, patch_size: patch, image_size: [side, _], .. } =
            config.vision_config;
        let (vit, backend, grid) = (weights.at("image_vit"), &weights.backend, side / patch);
        let positions = vit.get("positional_embedding", &[grid * grid, width])?;
        let projection =
            Linear::load(&vit.in_role(Role::ScoringEnds), 3 * patch * patch, &[("patch_embedding", width)])?;
        Ok(Self {
            patch_embedding: PatchEmbedding::new(projection, &positions, patch, POOL, backend)?,
            resblocks: config.encoder().load(&vit.at("transformer.resblocks"))?,
            adapter: Adapter::load(weights, &config)?,
            markers: markers.chunk(3, 0)?,
            config,
        })
    }

    fn forward(&self, frames: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>> {
        let (count, taps) = (frames.len(), self.config.taps());
        let (mut x, mask) = self.patch_embedding.forward(frames)?;
        let mut tapped = vec![x.clone(); taps.len()];
        for (i, block) in self.resblocks.iter().enumerate() {
            x = block.forward(&x, None, &mask)?;
            taps.iter()
                .zip(&mut tapped)
                .filter(|(tap, _)| **tap == i)
                .for_each(|(_, kept)| *kept = x.clone());
        }
        let tokens =
            self.adapter.forward(&Tensor::cat(&tapped, 1)?.contiguous()?)?.broadcast_add(&self.markers[1])?;
        let framed = |tokens: &Tensor| Tensor::cat(&[&self.markers[0], tokens, &self.markers[2]], 0);
        tokens
            .chunk(count, 0)?
            .iter()
            .map(|tokens| Ok(ImageEmbeddings { levels: vec![framed(tokens)?], grid: None }))
            .collect()
    }
}

impl Backbone for Tower {
    fn prepare(&self, image: &Image) -> Pixels {
        let side = self.patch_embedding.side;
        let mut pixels = Pixels::interpolated(image, side, [side; 2], [0; 2]);
        // Its processor goes back to whole levels after resizing.
        pixels
            .values
            .iter_mut()
            .for_each(|value| *value = ((*value + 1.) * 127.5).round_ties_even() / 127.5 - 1.);
        pixels
    }

    fn encode(&self, blocks: &[Vec<&Pixels>]) -> Result<Vec<ImageEmbeddings>> {
        self.patch_embedding.in_batches(blocks, |frames| self.forward(frames))
    }

    /// The prompt starts with the end-of-turn token, and the video comes before the user's turn.
    fn around_block(&self, tokenizer: &Tokenizer, index: usize, _: &[f64]) -> Result<[Vec<u32>; 2]> {
        let before = match index {
            0 => tokenizer.encode_after("<|im_end|>", "0.0 ")?,
            _ => tokenizer.encode(&format!(" {index}.0 "))?,
        };
        Ok([before, vec![]])
    }

    fn lead_in(&self) -> &'static str {
        "The above video shows a complete robot manipulation trajectory of the following task with all the \
         motion:"
    }

    fn statement(&self, task: &str) -> String {
        format!("{} {}\n {QUESTION}", self.lead_in(), task.trim())
    }

    fn ending(&self, tokenizer: &Tokenizer, statement: &str) -> Result<Vec<u32>> {
        tokenizer.encode_after("<|im_start|>", &format!("user\n{statement}"))
    }

    /// Molmo2 takes no image within a turn. They go before it as a video, and the words name each by its time.
    fn user_turn(&self, tokenizer: &Tokenizer, prompt: UserTurn) -> Result<Vec<EncodedSegment>> {
        let (mut segments, mut words, mut second) = (vec![], String::new(), 0);
        for segment in prompt {
            match segment {
                PromptSegment::Text(more) => words += &more,
                PromptSegment::Image(image) => {
                    let [before, _] = self.around_block(tokenizer, second, &[])?;
                    segments.extend([PromptSegment::Text(before), PromptSegment::Image(image)]);
                    words += &format!(" the video at {second}.0 s.");
                    second += 1;
                }
            }
        }
        segments.push(PromptSegment::Text(self.ending(tokenizer, &words)?));
        Ok(segments)
    }
}

fn spec(source: Source, side: Option<usize>) -> Result<ModelSpec> {
    let (config, processor): (Config, ProcessorConfig) =
        (source.config()?, source.optional("processor_config.json")?);
    let VisionConfig { image_size: [height, width], patch_size, .. } = config.vision_config;
    ensure!(
        side.is_none_or(|side| side == width),
        "Molmo2 reads {width} px images only; leave out --image-size"
    );
    let is_usual =
        height == width && width > 0 && width.is_multiple_of(POOL * patch_size) && !config.taps().is_empty();
    ensure!(
        is_usual && !processor.video_use_col_tokens,
        "{} lays out frames in a way that awr does not",
        source.name
    );
    let markers = match processor.use_frame_special_tokens.unwrap_or(true) {
        true => ["<frame_start>", "<im_patch>", "<frame_end>"],
        false => ["<im_start>", "<im_patch>", "<im_end>"],
    };
    let adapter = &config.adapter_config;
    let projector = adapter.intermediate_size * (2 * adapter.hidden_size + config.text_config.hidden_size);
    Ok(ModelSpec {
        decoder: config.text_config.clone(),
        layout: Layout::Molmo,
        tower_parameters: config.encoder().parameters() + projector,
        backbone: Box::new(move |weights: &Weights, decoder: &Decoder, tokenizer: &Tokenizer| {
            let ids = markers.iter().map(|marker| tokenizer.special(marker)).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(Tower::load(&weights.at("model.vision_backbone"), config, decoder.embed(&ids)?)?))
        }),
    })
}
