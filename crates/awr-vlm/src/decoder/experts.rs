//! A mixture of experts: each token goes through the few MLPs that a router picks for it.

use anyhow::Result;
use awr_core::Role;
use candle_core::{DType, Tensor};

use super::config::DecoderConfig;
use crate::{
    backend::Backend,
    ops::{Linear, Mlp},
    weights::{Weights, load},
};

pub(super) struct Experts {
    gate: Linear,
    experts: Vec<Mlp>,
    picks: usize,
    backend: Backend,
}

impl Experts {
    pub fn load(weights: &Weights, config: &DecoderConfig) -> Result<Self> {
        let (count, width, inner) = (config.num_experts, config.hidden_size, config.moe_intermediate_size);
        // Published checkpoints hold [experts, in, out]; transformers 5 may save [experts, out, in].
        let matrix = |name, expert: usize, outputs, inputs| {
            let of = |shape: &[usize]| {
                anyhow::Ok(load(&weights.lazy(name, shape)?.rows(expert..expert + 1)?)?.squeeze(0)?)
            };
            of(&[count, outputs, inputs])
                .or_else(|_| anyhow::Ok(of(&[count, inputs, outputs])?.t()?.contiguous()?))
        };
        let expert = |i| {
            let gate_up = matrix("experts.gate_up_proj", i, 2 * inner, width)?.chunk(2, 0)?;
            Ok(Mlp {
                up: Linear::gated(&gate_up[0], &gate_up[1], &weights.backend)?,
                down: Linear::new(&matrix("experts.down_proj", i, width, inner)?, None, &weights.backend)?,
            })
        };
        Ok(Self {
            gate: Linear::load(&weights.in_role(Role::ScoringEnds), width, &[("gate", count)])?,
            experts: (0..count).map(expert).collect::<Result<_>>()?,
            picks: config.num_experts_per_tok,
            backend: weights.backend.clone(),
        })
    }

    pub fn add_to(&self, residual: &Tensor, x: &Tensor) -> Result<Tensor> {
        // For each expert, its tokens: which of the token's picks it is, and its share of the token's output.
        let mut routed = vec![vec![]; self.experts.len()];
        let logits = self.gate.forward(x)?.to_dtype(DType::F32)?.to_vec2::<f32>()?;
        for (token, logits) in logits.iter().enumerate() {
            let mut best: Vec<_> = (0..logits.len()).collect();
            best.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let odds = |expert: usize| (logits[expert] - logits[best[0]]).exp();
            let total: f32 = best[..self.picks].iter().map(|&expert| odds(expert)).sum();
            for (pick, &expert) in best[..self.picks].iter().enumerate() {
                routed[expert].push((token, pick, odds(expert) / total));
            }
        }

        let mut outputs = vec![];
        for (expert, routed) in self.experts.iter().zip(&routed).filter(|(_, routed)| !routed.is_empty()) {
            let tokens = self.backend.indices(routed.iter().map(|route| route.0))?;
            let shares =
                self.backend.tensor(routed.iter().map(|route| route.2).collect(), (routed.len(), 1))?;
            outputs.push(expert.forward(&x.index_select(&tokens, 0)?)?.broadcast_mul(&shares)?);
        }
        let outputs = Tensor::cat(&outputs, 0)?;
        let mut rows = vec![vec![0; logits.len()]; self.picks];
        for (row, &(token, pick, _)) in routed.iter().flatten().enumerate() {
            rows[pick][token] = row;
        }
        let add = |sum: Tensor, rows| Ok((sum + outputs.index_select(&self.backend.indices(rows)?, 0)?)?);
        rows.into_iter().try_fold(residual.clone(), add)
    }
}
