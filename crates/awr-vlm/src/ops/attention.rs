//! Self-attention, with rotary positions and a mask.

use anyhow::Result;
use awr_kernels::{Heads, Matrix, Visible};
use candle_core::{DType, Tensor};
use rayon::prelude::*;

use super::{
    host::{modify, read, rows},
    norm::Norm,
};
use crate::backend::{Backend, matmul};

/// Queries that candle scores at once, which bounds the memory for scores.
const QUERIES: usize = 512;

/// The cosines and sines of each token's angles: [tokens, head_dim / 2].
pub(crate) struct Rotary {
    cos: Tensor,
    sin: Tensor,
}

impl Rotary {
    pub fn new(angles: &[f32], head_dim: usize, backend: &Backend) -> Result<Self> {
        let shape = (angles.len() / (head_dim / 2), head_dim / 2);
        let (sin, cos) = angles.iter().map(|angle| angle.sin_cos()).unzip();
        Ok(Self { cos: backend.tensor(cos, shape)?, sin: backend.tensor(sin, shape)? })
    }

    /// How fast each pair of `dim` values turns.
    pub fn frequencies(theta: f32, dim: usize) -> Vec<f32> {
        (0..dim / 2).map(|pair| 1. / theta.powf((2 * pair) as f32 / dim as f32)).collect()
    }
}

/// Which tokens are queries, and which keys each of them sees.
pub(crate) struct Mask {
    visible: Vec<Visible>,
    /// `None` if every token is one.
    queries: Option<Tensor>,
    /// The tokens are images of this many each.
    image: Option<usize>,
    /// For candle, otherwise: what to add to the scores of each `QUERIES` queries, up to their last key.
    biases: Vec<Tensor>,
}

impl Mask {
    /// Each of `count` images sees all of its own tokens.
    pub fn images(count: usize, tokens: usize) -> Self {
        let own =
            |token: usize| Visible { shared: 0, own: token / tokens * tokens..(token / tokens + 1) * tokens };
        Self {
            visible: (0..count * tokens).map(own).collect(),
            queries: None,
            image: Some(tokens),
            biases: vec![],
        }
    }

    pub fn new(visible: Vec<Visible>, backend: &Backend) -> Result<Self> {
        let bias = |queries: &[Visible]| {
            let keys = queries.iter().map(|seen| seen.own.end).max().unwrap_or(0);
            let mut bias = vec![f32::NEG_INFINITY; queries.len() * keys];
            for (row, seen) in bias.chunks_mut(keys).zip(queries) {
                row[..seen.shared].fill(0.);
                row[seen.own.clone()].fill(0.);
            }
            backend.exact().tensor(bias, (queries.len(), keys))
        };
        let biases = if backend.is_fused() {
            vec![]
        } else {
            visible.chunks(QUERIES).map(bias).collect::<Result<_>>()?
        };
        Ok(Self { visible, queries: None, image: None, biases })
    }

    /// The same keys, for these tokens alone.
    pub fn only(&self, tokens: &[usize], backend: &Backend) -> Result<Self> {
        let mask = Self::new(tokens.iter().map(|&token| self.visible[token].clone()).collect(), backend)?;
        Ok(Self { queries: Some(backend.indices(tokens.iter().copied())?), ..mask })
    }

    /// The rows of the queries.
    pub fn select(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match &self.queries {
            Some(queries) => x.contiguous()?.index_select(queries, 0)?,
            None => x.clone(),
        })
    }
}

/// One layer's keys and values, side by side, of the tokens so far.
#[derive(Default)]
pub(crate) struct LayerKvCache(Option<Tensor>);

impl LayerKvCache {
    /// Returns the old rows, then the new.
    fn extend(&mut self, new: &Tensor) -> Result<Tensor> {
        let new = new.contiguous()?;
        let all = self.0.as_ref().map_or(Ok(new.clone()), |old| Tensor::cat(&[old, &new], 0))?;
        Ok(self.0.insert(all).clone())
    }

    pub fn truncate(&mut self, tokens: usize) -> Result<()> {
        self.0 = self.0.take().filter(|_| tokens > 0).map(|all| all.narrow(0, 0, tokens)).transpose()?;
        Ok(())
    }
}

pub(crate) struct Attention {
    pub heads: Heads,
    /// RMS norms over each query head and each key head.
    pub norms: Option<[Norm; 2]>,
    pub backend: Backend,
}

impl Attention {
    /// `qkv` holds each token's queries, keys and values side by side. The mask counts keys from the first of
    /// `cache`, which then gains these tokens' too.
    pub fn forward(
        &self,
        qkv: Tensor,
        rotary: Option<&Rotary>,
        mask: &Mask,
        cache: Option<&mut LayerKvCache>,
    ) -> Result<Tensor> {
        if self.backend.is_fused() {
            return self.fused(qkv, rotary, mask, cache);
        }
        let Heads { query, key_value, dim } = self.heads;
        let qkv = qkv.reshape((qkv.dim(0)?, query + 2 * key_value, dim))?;
        let turned = |first: usize, heads: usize, norm: Option<&Norm>| -> Result<Tensor> {
            let x = qkv.narrow(1, first, heads)?.contiguous()?;
            let x = norm.map_or(Ok(x.clone()), |norm| norm.forward(&x))?;
            let Some(Rotary { cos, sin }) = rotary else { return Ok(x) };
            Ok(candle_nn::rotary_emb::rope_thd(&x.unsqueeze(0)?, cos, sin)?.squeeze(0)?)
        };
        let q = mask.select(&turned(0, query, self.norms.as_ref().map(|norms| &norms[0]))?)?;
        let k = turned(query, key_value, self.norms.as_ref().map(|norms| &norms[1]))?;
        let v = qkv.narrow(1, query + key_value, key_value)?;
        let (k, v) = match cache {
            Some(cache) => {
                let all = cache.extend(&Tensor::cat(&[k, v], 1)?)?;
                (all.narrow(1, 0, key_value)?, all.narrow(1, key_value, key_value)?)
            }
            None => (k, v),
        };

        // [tokens, heads, dim] to [images, heads, tokens of an image, dim].
        let images = mask.image.map_or(1, |tokens| mask.visible.len() / tokens);
        let by_head = |x: &Tensor| {
            x.to_dtype(self.backend.dtype())?
                .reshape((images, (), x.dim(1)?, dim))?
                .transpose(1, 2)?
                .contiguous()
        };
        let (q, k, v) = ((by_head(&q)? * (dim as f64).powf(-0.5))?, by_head(&k)?, by_head(&v)?);
        let attend = |q: &Tensor, bias: Option<&Tensor>| -> candle_core::Result<Tensor> {
            let (queries, keys) = (q.dim(2)?, bias.map_or(k.dim(2), |bias| bias.dim(1))?);
            // The query heads that share a key head go as more queries of that head.
            let q = q.reshape((images, key_value, (), dim))?;
            let mut scores = matmul(&q, &k.narrow(2, 0, keys)?.contiguous()?.t()?)?.to_dtype(DType::F32)?;
            if let Some(bias) = bias {
                let by_query = scores.reshape((query, queries, keys))?.broadcast_add(bias)?;
                scores = by_query.reshape(scores.shape())?;
            }
            let weights = candle_nn::ops::softmax_last_dim(&scores)?;
            let output = matmul(&weights.to_dtype(v.dtype())?, &v.narrow(2, 0, keys)?.contiguous()?)?;
            output
                .to_dtype(qkv.dtype())?
                .reshape((images, query, queries, dim))?
                .transpose(1, 2)?
                .reshape(((), query * dim))
        };
        if mask.image.is_some() {
            return Ok(attend(&q, None)?);
        }
        let part = |(i, bias): (usize, &Tensor)| attend(&q.narrow(2, i * QUERIES, bias.dim(0)?)?, Some(bias));
        Ok(Tensor::cat(&mask.biases.iter().enumerate().map(part).collect::<Result<Vec<_>, _>>()?, 0)?)
    }

    fn fused(
        &self,
        qkv: Tensor,
        rotary: Option<&Rotary>,
        mask: &Mask,
        cache: Option<&mut LayerKvCache>,
    ) -> Result<Tensor> {
        let Heads { query, key_value, dim } = self.heads;
        let width = qkv.dim(1)?;
        if let Some([q_norm, k_norm]) = &self.norms {
            let mut weight = q_norm.weight.to_vec1()?.repeat(query);
            weight.extend(k_norm.weight.to_vec1::<f32>()?.repeat(key_value));
            modify(&qkv, |qkv| awr_kernels::rms_norm_heads(qkv, width, dim, &weight, q_norm.eps))?;
        }
        if let Some(Rotary { cos, sin }) = rotary {
            let turn = |cos: &[f32], sin: &[f32]| {
                modify(&qkv, |qkv| awr_kernels::rope(qkv, query + key_value, dim, cos, sin))
            };
            read(cos, |cos| read(sin, |sin| turn(cos, sin)))?;
        }
        let (queries, keys) = (query * dim, key_value * dim);
        let all =
            cache.map_or(Ok(qkv.clone()), |cache| cache.extend(&qkv.narrow(1, queries, 2 * keys)?))?;
        // Either way a row ends in its keys and its values.
        let (tokens, end) = all.dims2()?;
        let attend = |q: &[f32], all: &[f32]| {
            let q = Matrix::new(q, mask.visible.len(), width).narrow_cols(0..queries);
            let all = Matrix::new(all, tokens, end);
            let (k, v) = (all.narrow_cols(end - 2 * keys..end - keys), all.narrow_cols(end - keys..end));
            let kernel = |[q, k, v]: [Matrix; 3], visible: &[Visible]| {
                awr_kernels::attention(q, k, v, self.heads, visible, self.backend.precision)
            };
            let Some(each) = mask.image.filter(|&each| each < tokens) else {
                return rows(kernel([q, k, v], &mask.visible), queries);
            };
            // Integers are rounded by column, so an image beside others would not give what it gives alone.
            let image = |i: usize| {
                kernel([q, k, v].map(|x| x.narrow_rows(i * each..(i + 1) * each)), &mask.visible[..each])
            };
            rows((0..tokens / each).into_par_iter().map(image).collect::<Vec<_>>().concat(), queries)
        };
        read(&mask.select(&qkv)?, |q| read(&all, |all| attend(q, all)))
    }
}
