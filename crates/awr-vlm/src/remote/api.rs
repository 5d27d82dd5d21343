//! What each provider's API is asked, and what its list of the likeliest tokens says about one word.

use anyhow::{Result, ensure};

use crate::scorer::{LogP, PromptSegment, QUESTION, Turn};

/// OpenAI and vLLM write this for a token whose log-probability they do not give.
const UNKNOWN: f32 = -9999.;

/// A user's turn, with JPEGs for images.
pub(super) type Prompt<'a> = [PromptSegment<&'a [u8]>];

/// Each frame's JPEG, and its time in seconds.
pub(super) type Video<'a> = [(&'a [u8], f64)];

/// For a model that takes no video: each frame after its time, then `text`.
pub(super) fn as_stills<'a>(video: &Video<'a>, text: &str) -> Vec<PromptSegment<&'a [u8]>> {
    let frame = |&(jpeg, seconds): &(&'a [u8], f64)| {
        [PromptSegment::Text(format!("<{seconds:.1} seconds>")), PromptSegment::Image(jpeg)]
    };
    video.iter().flat_map(frame).chain([PromptSegment::Text(text.into())]).collect()
}

/// Its images, and its bytes of text.
pub(super) fn size(prompt: &Prompt) -> (usize, usize) {
    prompt.iter().fold((0, 0), |(images, bytes), segment| match segment {
        PromptSegment::Image(_) => (images + 1, bytes),
        PromptSegment::Text(text) => (images, bytes + text.len()),
    })
}

pub(super) fn probe_text() -> String {
    format!("Ice is cold. {QUESTION}")
}

pub(super) trait Api: Send + Sync {
    /// The most open turn that the server allows.
    fn turn(&self) -> Turn {
        Turn::Closed
    }

    /// Fails if the server would cut this prompt short in silence.
    fn check_fits(&self, _prompt: &Prompt) -> Result<()> {
        Ok(())
    }

    /// The `count` likeliest tokens after `video`, which may be empty, and `text`.
    fn next_token(&self, video: &Video, text: &str, turn: Turn, count: usize) -> Result<TopLogProbs>;

    fn reply(&self, prompt: &Prompt, max_tokens: usize) -> Result<String>;
}

/// Tokens and their log-probabilities, likeliest first. There is at least one.
pub(super) struct TopLogProbs(Vec<(String, f32)>);

impl TopLogProbs {
    pub fn new(mut tokens: Vec<(String, f32)>) -> Result<Self> {
        // Rounding can put a certain token just above 0.
        ensure!(tokens.iter().all(|(_, log_p)| *log_p < 0.01), "the server's log-probabilities are above 0");
        tokens.retain(|(_, log_p)| *log_p > UNKNOWN);
        ensure!(!tokens.is_empty(), "the reply has no log-probabilities");
        tokens.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        Ok(Self(tokens))
    }

    /// `word` starts with a space. Whether a reply does depends on the chat template.
    pub fn log_p(&self, word: &str, turn: Turn) -> LogP {
        let is_word = |token: &str| token == word || turn == Turn::Closed && token == word.trim_start();
        match self.0.iter().find(|(token, _)| is_word(token)) {
            Some(&(_, log_p)) => LogP::Exactly(log_p),
            None => LogP::AtMost(self.0[self.0.len() - 1].1),
        }
    }

    pub fn into_tokens(self) -> Vec<(String, f32)> {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_is_missing_or_marked_unknown_is_bounded() {
        let listed = [("No", -3.), (" False", -0.1), (" True", UNKNOWN), ("true", -1.)];
        let tokens = TopLogProbs::new(listed.map(|(token, log_p)| (token.into(), log_p)).into()).unwrap();
        assert_eq!(tokens.log_p(" False", Turn::Open), LogP::Exactly(-0.1));
        assert_eq!(tokens.log_p(" True", Turn::Closed), LogP::AtMost(-3.));
        assert!(TopLogProbs::new(vec![("True".into(), UNKNOWN)]).is_err());
        assert!(TopLogProbs::new(vec![("True".into(), 12.5)]).is_err());
    }
}
