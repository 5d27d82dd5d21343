//! The language model of every backbone. It takes embeddings, positions and a mask, and knows no prompts.

mod config;
mod experts;
mod layer;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use awr_core::{Role, safetensors::LazyTensor};
use candle_core::{D, DType, Tensor};
pub(crate) use config::{DecoderConfig, Layout};

use self::layer::DecoderLayer;
use crate::{
    backend::Backend,
    ops::{LayerKvCache, Linear, Mask, Norm, Rotary},
    sequence::Sequence,
    weights::{Weights, load},
};

/// Rows of the output layer converted at a time, so that loading never holds all of it as `f32`.
const HEAD_ROWS: usize = 16_384;
/// Tokens whose scores over the whole vocabulary are held at a time.
const LOGIT_ROWS: usize = 64;

/// The keys and values of the tokens so far, by layer.
#[derive(Default)]
pub(crate) struct KvCache(Vec<LayerKvCache>);

impl KvCache {
    pub fn truncate(&mut self, tokens: usize) -> Result<()> {
        self.0.iter_mut().try_for_each(|layer| layer.truncate(tokens))
    }
}

pub(crate) struct Decoder {
    /// In one or two parts. It stays on disk, since a prompt needs few of its rows.
    embed_tokens: Vec<LazyTensor>,
    layers: Vec<DecoderLayer>,
    norm: Norm,
    lm_head: Vec<Linear>,
    config: DecoderConfig,
    backend: Backend,
}

impl Decoder {
    pub fn load(root: &Weights, layout: Layout, config: DecoderConfig) -> Result<Self> {
        let (vocabulary, width) = (config.vocab_size, config.hidden_size);
        let (weights, layers, norm) = match layout {
            Layout::Llama(name) => (root.at(name), "layers", "norm"),
            Layout::Molmo => (root.at("model.transformer"), "blocks", "ln_f"),
        };
        let table = |name, rows| weights.lazy(name, &[rows, width]).cloned();
        let embed_tokens = match layout {
            Layout::Llama(_) => vec![table("embed_tokens.weight", vocabulary)?],
            Layout::Molmo => {
                // Published files split the table where the vocabulary ends, and transformers in the middle.
                let all = vocabulary + config.additional_vocab_size;
                let first = table("wte.embedding", vocabulary)
                    .or_else(|_| table("wte.embedding", all.div_ceil(2)))?;
                vec![first.clone(), table("wte.new_embedding", all - first.shape[0])?]
            }
        };
        let head = match config.tie_word_embeddings {
            true => &embed_tokens[0],
            false => root.lazy("lm_head.weight", &[vocabulary, width])?,
        };
        let ends = root.backend.in_role(Role::ScoringEnds);
        let head_part = |first: usize| {
            Linear::new(&load(&head.rows(first..vocabulary.min(first + HEAD_ROWS))?)?, None, &ends)
        };
        let layer = |i| DecoderLayer::load(&weights.at(layers).at(i), layout, &config);
        Ok(Self {
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: Norm::rms(&weights.at(norm), width, config.rms_norm_eps)?,
            lm_head: (0..vocabulary).step_by(HEAD_ROWS).map(head_part).collect::<Result<_>>()?,
            embed_tokens,
            config,
            backend: root.backend.clone(),
        })
    }

    /// What `take` makes of each of `sequence.outputs`, given its place there and the log-probability of every
    /// token following it. `cache` holds the tokens that the sequence comes after, and gains the sequence's.
    pub fn log_probs<T>(
        &self,
        sequence: &Sequence,
        cache: Option<&mut KvCache>,
        take: impl Fn(usize, &[f32]) -> T,
    ) -> Result<Vec<T>> {
        let (hidden, mut taken) = (self.forward(sequence, cache)?, vec![]);
        for first in (0..sequence.outputs.len()).step_by(LOGIT_ROWS) {
            let x = hidden.narrow(0, first, LOGIT_ROWS.min(sequence.outputs.len() - first))?;
            let logits = self.lm_head.iter().map(|part| part.forward(&x)).collect::<Result<Vec<_>>>()?;
            let logits = Tensor::cat(&logits, 1)?.to_dtype(DType::F32)?;
            for log_p in candle_nn::ops::log_softmax(&logits, D::Minus1)?.to_vec2::<f32>()? {
                ensure!(
                    log_p.iter().all(|p| p.is_finite()),
                    "the scores are not finite; the model's weights are damaged"
                );
                taken.push(take(taken.len(), &log_p));
            }
        }
        Ok(taken)
    }

    /// [outputs, width].
    fn forward(&self, sequence: &Sequence, cache: Option<&mut KvCache>) -> Result<Tensor> {
        let needed = sequence.tokens.iter().map(|token| token.position[0] + 1).max().unwrap_or(0);
        let limit = self.config.max_position_embeddings;
        ensure!(
            needed <= limit,
            "the video and task take {needed} tokens, but the model reads at most {limit}; lower --max-frames"
        );
        let pairs = self.config.rotary_pairs();
        let angles = sequence
            .tokens
            .iter()
            .flat_map(|token| pairs.iter().map(|&(axis, frequency)| token.position[axis] as f32 * frequency));
        let rotary = Rotary::new(&angles.collect::<Vec<_>>(), self.config.head_dim, &self.backend)?;
        let all = Mask::new(sequence.visible.clone(), &self.backend)?;
        // Nothing attends to the last layer's output, so only the outputs need it.
        let outputs = all.only(&sequence.outputs, &self.backend)?;

        let ids: Vec<_> =
            BTreeSet::from_iter(sequence.tokens.iter().filter_map(|token| token.id)).into_iter().collect();
        let mut x =
            self.gather(sequence, 0, self.embed(&ids)?, |id| ids.partition_point(|&other| other < id))?;
        let mut caches = cache.into_iter().flat_map(|KvCache(caches)| {
            caches.resize_with(self.layers.len(), LayerKvCache::default);
            caches
        });
        for (done, layer) in (1..).zip(&self.layers) {
            let last = done == self.layers.len();
            x = layer.forward(&x, &rotary, if last { &outputs } else { &all }, caches.next())?;
            if !last && sequence.images.first().is_some_and(|image| done < image.levels.len()) {
                let nothing = x.narrow(0, 0, 1)?.zeros_like()?;
                x = (x + self.gather(sequence, done, nothing, |_| 0)?)?;
            }
        }
        self.norm.forward(&x)
    }

    /// [ids, width].
    pub fn embed(&self, ids: &[u32]) -> Result<Tensor> {
        let row = |&id: &u32| {
            let (table, row) =
                match (&self.embed_tokens[..], (id as usize).checked_sub(self.embed_tokens[0].shape[0])) {
                    ([_, added], Some(row)) => (added, row),
                    (tables, _) => (&tables[0], id as usize),
                };
            load(&table.rows(row..row + 1)?)
        };
        self.backend.place(&Tensor::cat(&ids.iter().map(row).collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// A row per token: from this level of its image, or else from `words`.
    fn gather(
        &self,
        sequence: &Sequence,
        level: usize,
        words: Tensor,
        row: impl Fn(u32) -> usize,
    ) -> Result<Tensor> {
        let mut image_rows = words.dim(0)?..;
        let rows =
            sequence.tokens.iter().filter_map(|token| token.id.map(&row).or_else(|| image_rows.next()));
        let images = sequence.images.iter().map(|image| image.levels[level].clone());
        let table = Tensor::cat(&[words].into_iter().chain(images).collect::<Vec<_>>(), 0)?;
        Ok(table.index_select(&self.backend.indices(rows)?, 0)?)
    }
}
