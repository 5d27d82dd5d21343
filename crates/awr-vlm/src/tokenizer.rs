//! Text to token ids.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tokenizers::{TruncationDirection, TruncationParams};

use crate::source::Source;

/// A model's tokenizer. Text always stays text: only [`Tokenizer::special`] gives a control token.
pub(crate) struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn load(source: Source) -> Result<Self> {
        let path = source.file("tokenizer.json")?;
        let failed = |error| anyhow!("{} is not a tokenizer: {error}", path.display());
        let mut tokenizer = tokenizers::Tokenizer::from_file(&path).map_err(failed)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
        tokenizer.set_encode_special_tokens(true);
        Ok(Self(tokenizer))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding =
            self.0.encode_fast(text, false).map_err(|e| anyhow!("cannot tokenize {text:?}: {e}"))?;
        Ok(encoding.get_ids().to_vec())
    }

    pub fn encode_after(&self, special: &str, text: &str) -> Result<Vec<u32>> {
        Ok([vec![self.special(special)?], self.encode(text)?].concat())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.0.decode(ids, false).map_err(|error| anyhow!("cannot turn the model's reply into text: {error}"))
    }

    pub fn special(&self, token: &str) -> Result<u32> {
        self.0.token_to_id(token).with_context(|| format!("the model's tokenizer.json has no token {token}"))
    }
}

/// Tokenizes a task as LeRobot does for its policies.
pub struct TaskTokenizer(tokenizers::Tokenizer);

impl TaskTokenizer {
    /// A task of over `most` tokens is cut, at the end that the tokenizer's own config names.
    pub fn load(source: Source, most: usize) -> Result<Self> {
        #[derive(Default, Deserialize)]
        struct Config {
            truncation_side: Option<String>,
        }
        let Tokenizer(mut tokenizer) = Tokenizer::load(source)?;
        let direction = match source.optional::<Config>("tokenizer_config.json")?.truncation_side.as_deref() {
            Some("left") => TruncationDirection::Left,
            _ => TruncationDirection::Right,
        };
        let truncation = TruncationParams { direction, max_length: most, ..Default::default() };
        tokenizer
            .with_truncation(Some(truncation))
            .map_err(|e| anyhow!("cannot cut tasks to {most} tokens: {e}"))?;
        tokenizer.set_encode_special_tokens(false);
        Ok(Self(tokenizer))
    }

    /// The tokens, with a final newline and any opening token, and whether the task had to be cut.
    pub fn encode(&self, task: &str) -> Result<(Vec<u32>, bool)> {
        let line = format!("{}\n", task.strip_suffix('\n').unwrap_or(task));
        let encoding =
            self.0.encode_fast(line, true).map_err(|e| anyhow!("cannot tokenize {task:?}: {e}"))?;
        Ok((encoding.get_ids().to_vec(), !encoding.get_overflowing().is_empty()))
    }
}
