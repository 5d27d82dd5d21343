//! TOPReward's question, and what every model offers, whether it runs here or behind a server.

use anyhow::Result;
use awr_data::Image;

pub(crate) const ANSWERS: [&str; 2] = [" True", " False"];
pub(crate) const LEAD_IN: &str =
    "The above video shows a robot manipulation trajectory that completes the following task:";
pub(crate) const QUESTION: &str = "Decide whether the above statement is True or not. The answer is:";

/// The paper's prompt. One full stop follows the task, whether or not it came with one.
pub(crate) fn statement(task: &str) -> String {
    format!("{LEAD_IN} {}. {QUESTION}", bare_task(task))
}

/// Without its full stop.
pub fn bare_task(task: &str) -> &str {
    task.trim().trim_end_matches(['.', ' '])
}

pub trait Scorer: Send + Sync {
    fn default_max_frames(&self) -> usize;

    /// The turn in which [`Clip::answers`] are read.
    fn turn(&self) -> Turn;

    fn clip(&self, images: &mut dyn Iterator<Item = Result<Image>>) -> Result<Box<dyn Clip + '_>>;
}

/// Images that can be scored in any order, against any task, without being encoded again.
///
/// A prefix is a number of frames from the start of `video`.
pub trait Clip: Send {
    /// TOPReward's measurement after each prefix.
    fn answers(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Answers>;

    /// After each prefix, log p(True) with the user's turn closed, so that the answer opens the model's.
    fn true_in_chat(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<LogP>>;

    /// After each prefix, the mean log-probability of the task's own tokens.
    fn task_likelihood(&mut self, video: &[Frame], prefixes: &[usize], task: &str) -> Result<Vec<LogP>>;

    /// After the whole video, with their log-probabilities. A server gives as many as its settings ask for.
    fn likeliest_answers(&mut self, video: &[Frame], task: &str, count: usize) -> Result<Vec<(String, f32)>>;

    /// The log-odds of "Yes" against "No", as the reply to a question about each of these images alone.
    fn yes_or_no(&mut self, images: &[usize], question: &str) -> Result<Vec<f32>>;

    /// The greedy reply to each user's turn.
    fn replies(&mut self, prompts: &[Vec<PromptSegment>], max_tokens: usize) -> Result<Vec<String>>;
}

/// One of a clip's images, shown at some time.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub image: usize,
    pub seconds: f64,
}

/// Part of a prompt. An image starts as its index in a clip, and ends as a JPEG or as embeddings.
#[derive(Clone, Debug)]
pub enum PromptSegment<I = usize, T = String> {
    Text(T),
    Image(I),
}

impl PromptSegment {
    pub(crate) fn map_image<I>(&self, lookup: impl FnOnce(usize) -> I) -> PromptSegment<I> {
        match self {
            Self::Text(text) => PromptSegment::Text(text.clone()),
            Self::Image(image) => PromptSegment::Image(lookup(*image)),
        }
    }
}

/// Where the next token is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// Within the user's turn, as TOPReward does.
    Open,
    /// At the start of the model's, after the chat template.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogP {
    Exactly(f32),
    /// A server did not list the word, so it is no likelier than the last that was listed.
    AtMost(f32),
}

impl LogP {
    pub fn value(self) -> f32 {
        let (Self::Exactly(value) | Self::AtMost(value)) = self;
        value
    }
}

/// By prefix.
#[derive(Debug, PartialEq)]
pub struct Answers {
    pub log_p_true: Vec<LogP>,
    pub log_p_false: Vec<LogP>,
}

impl FromIterator<[LogP; 2]> for Answers {
    fn from_iter<I: IntoIterator<Item = [LogP; 2]>>(pairs: I) -> Self {
        let (log_p_true, log_p_false) = pairs.into_iter().map(Into::into).unzip();
        Self { log_p_true, log_p_false }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_full_stop_follows_the_task() {
        let plain = super::statement("Stack the cups");
        assert!(plain.contains("task: Stack the cups. Decide"));
        for typed in ["Stack the cups.", " Stack the cups. \n", "Stack the cups..."] {
            assert_eq!(super::statement(typed), plain);
        }
    }
}
