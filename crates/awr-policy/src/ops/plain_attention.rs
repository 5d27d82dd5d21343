//! Attention on a GPU: the whole batch at once, with its keys padded and joined into one block.

use std::sync::OnceLock;

use awr_kernels::Heads;
use burn::tensor::{Tensor, activation::softmax};

use super::{
    attention::{Keys, Mask},
    autodiff::{untracked, with_backward},
    backend::Backend,
    rows::{HIDDEN, Rows},
};

impl Backend {
    /// On a GPU, one block with all the keys. `rows` keeps its rows, which are the same in every layer.
    pub fn join(&self, blocks: Vec<Keys>, rows: &OnceLock<Rows>) -> Vec<Keys> {
        if !self.is_gpu() {
            return blocks;
        }
        let join = |part: fn(&Keys) -> &Tensor<2>| {
            let mut padded =
                Vec::from_iter(blocks.iter().map(|keys| keys.rows.padding(self).pad(part(keys).clone())));
            if padded.len() == 1 { padded.remove(0) } else { Tensor::cat(padded, 1) }.flatten(0, 1)
        };
        let rows = rows.get_or_init(|| Rows::joined(self, blocks.iter().map(|keys| &keys.rows))).clone();
        vec![Keys { k: join(|keys| &keys.k), v: join(|keys| &keys.v), rows }]
    }

    pub(super) fn plain_attention(
        &self,
        q: &Tensor<2>,
        rows: &Rows,
        keys: &[Keys],
        heads: Heads,
        mask: Mask,
    ) -> Tensor<2> {
        let keys = match keys {
            [joined] if joined.rows.padding(self).is_rectangle() => joined.clone(),
            blocks => self.join(blocks.into(), &OnceLock::new()).remove(0),
        };
        let (padding, q) = (keys.rows.padding(self), rows.padding(self).pad(q.clone()));
        let ([samples, queries, width], [_, count]) = (q.dims(), padding.hidden.dims());
        let (q, Heads { query, key_value, dim }) = (q.flatten(0, 1), heads);
        // To [samples x key heads, rows, head width]. The heads of a group become rows, so that they share its keys.
        let by_head = move |x: Tensor<2>| {
            let [rows, width] = x.dims();
            let x = x.reshape([samples, rows / samples, key_value, width / key_value]).swap_dims(1, 2);
            x.reshape([samples * key_value, rows / samples * width / key_value / dim, dim])
        };
        let by_token = move |x: Tensor<3>, tokens: usize| {
            let width = x.dims()[1] * dim / tokens;
            x.reshape([samples, key_value, tokens, width])
                .swap_dims(1, 2)
                .reshape([samples * tokens, key_value * width])
        };

        let ([by_q, k, v], scale) =
            ([&q, &keys.k, &keys.v].map(|x| by_head(untracked(x))), (dim as f32).powf(-0.5));
        // A score rounded to `bf16` could be off by a good part of a nat.
        let scores = by_q.clone().matmul(k.clone().transpose());
        let shape = scores.dims();
        let mut scores = scores.reshape([samples, query * queries, count]) * scale
            + padding.hidden.clone().reshape([samples, 1, count]);
        if mask == Mask::Causal {
            let later = padding.causal.get_or_init(|| {
                let row = |row: usize| {
                    let visible = mask.visible(row / (query / key_value) % queries, queries, count);
                    (0..count).map(move |key| if key < visible { 0. } else { HIDDEN })
                };
                self.tensor((0..query * queries).flat_map(row).collect(), count)
            });
            scores = scores + later.clone().unsqueeze();
        }
        let (weights, backend) = (softmax(scores, 2).reshape(shape), self.clone());
        let y = by_token(self.plain_matmul(weights.clone(), v.clone()), queries);
        let y = with_backward([Some(&q), Some(&keys.k), Some(&keys.v)], y, move |dy, [of_q, of_k, of_v]| {
            let dy = backend.round(by_head(dy));
            let dweights = backend.plain_matmul(dy.clone(), v.transpose());
            let mean = (dweights.clone() * weights.clone()).sum_dim(2);
            let dscores = backend.round((dweights - mean) * weights.clone() * scale);
            [
                of_q.then(|| by_token(backend.plain_matmul(dscores.clone(), k), queries)),
                of_k.then(|| by_token(backend.plain_matmul(dscores.transpose(), by_q), count)),
                of_v.then(|| by_token(backend.plain_matmul(weights.transpose(), dy), count)),
            ]
        });
        rows.padding(self).unpad(y.reshape([samples, queries, width]))
    }
}
