//! The experiments, and what they run on.

use crate::{datasets::RunEpisode, folder::Scoring, run::Run};

#[derive(Clone, Copy, PartialEq)]
pub enum Experiment {
    Topreward,
    Calibrated,
    ChatTemplate,
    Instruction,
    AnswerToken,
    Prefixes,
    Gvl,
    Similarity,
    Clock,
}

impl Experiment {
    /// In the order of the table, with their names and what they are.
    pub const ALL: [(Self, &str, &str); 9] = [
        (Self::Topreward, "topreward", "log p(True) after each prefix"),
        (Self::Calibrated, "calibrated", "Progress fitted across episodes; annotates first if need be"),
        (Self::ChatTemplate, "chat-template", "TOPReward with the user's turn closed"),
        (Self::Instruction, "instruction", "The likelihood of the instruction itself, in place of True"),
        (Self::AnswerToken, "answer-token", "Which answer best tells success from failure"),
        (Self::Prefixes, "prefixes", "TOPReward with other numbers of prefixes"),
        (Self::Gvl, "gvl", "Percentages that the model writes for shuffled frames"),
        (Self::Similarity, "similarity", "Likeness to the episode's last frame"),
        (Self::Clock, "clock", "Elapsed time"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

pub struct Subjects<'a> {
    pub run: &'a Run,
    pub scoring: &'a Scoring,
    pub episodes: &'a [RunEpisode],
    pub seed: u64,
}
