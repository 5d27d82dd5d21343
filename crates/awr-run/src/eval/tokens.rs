//! Which answer best tells success from failure: the one whose mean probability differs most between them.

use std::collections::{BTreeMap, BTreeSet};

use awr_stats::{bootstrap::Estimate, mean};
use serde::Serialize;

use super::traces::Traces;

/// The tokens listed, besides those of the paper.
const BEST: usize = 5;

#[derive(Serialize)]
pub struct AnswerToken {
    pub token: String,
    /// From 1, by the size of the gap between the two mean probabilities.
    rank: usize,
    pub on_success: f32,
    pub on_failure: f32,
    pub success_auc: Option<Estimate>,
}

/// A token that is not among an episode's likeliest has a probability of 0 there.
pub fn rank(answers: &[Traces], failed: &[Option<bool>], seed: u64) -> Vec<AnswerToken> {
    let mut probabilities = BTreeMap::<&str, Vec<f32>>::new();
    for (episode, Traces { answers: tokens, .. }) in answers.iter().enumerate() {
        // Pieces of a character all read alike; the likeliest stands for them.
        let mut seen = BTreeSet::new();
        for (token, log_p) in tokens.iter().filter(|(token, _)| seen.insert(token)) {
            probabilities.entry(token).or_insert_with(|| vec![0.; answers.len()])[episode] = log_p.exp();
        }
    }
    let on = |probabilities: &[f32], outcome: bool| {
        let alike = probabilities.iter().zip(failed).filter(|(_, failed)| **failed == Some(outcome));
        mean(&alike.map(|(&p, _)| p).collect::<Vec<_>>())
    };
    let mut tokens: Vec<_> =
        probabilities.iter().map(|(token, p)| (token, p, on(p, false), on(p, true))).collect();
    tokens.sort_by(|a, b| (b.2 - b.3).abs().total_cmp(&(a.2 - a.3).abs()));
    let is_listed = |rank: usize, token: &str| rank <= BEST || [" True", " False"].contains(&token);
    (1..)
        .zip(tokens)
        .filter(|(rank, (token, ..))| is_listed(*rank, token))
        .map(|(rank, (token, probabilities, on_success, on_failure))| AnswerToken {
            token: token.to_string(),
            rank,
            on_success,
            on_failure,
            success_auc: Estimate::roc_auc(probabilities.iter().copied().map(Some), failed, seed),
        })
        .collect()
}
