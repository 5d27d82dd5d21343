//! A vision tower, a language model and a tokenizer, loaded.

use anyhow::{Result, bail, ensure};
use awr_core::{Compute, Role};

use crate::{
    backbone::Backbone, backbones, backend::Backend, decoder::Decoder, scorer::ANSWERS, source::Source,
    tokenizer::Tokenizer,
};

/// The longest task, in tokens. Every prefix repeats it, so it multiplies the work.
const TASK_TOKENS: usize = 512;

/// How likely the model is to go on with " True", and with " False".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub log_p_true: f32,
    pub log_p_false: f32,
}

pub(super) struct Model {
    pub backbone: Box<dyn Backbone>,
    pub decoder: Decoder,
    pub tokenizer: Tokenizer,
    /// The tokens of [`ANSWERS`].
    answers: [usize; 2],
}

impl Model {
    pub fn load(source: Source, side: Option<usize>, compute: Compute) -> Result<Self> {
        let backend = Backend::new(compute, Role::Scoring)?;
        let (spec, tokenizer) = (backbones::spec(source, side)?, Tokenizer::load(source)?);
        let token = |word| match tokenizer.encode(word)?[..] {
            [id] => Ok(id as usize),
            _ => bail!("{word:?} is not one token for {}, so it cannot be scored", source.name),
        };
        let answers = [token(ANSWERS[0])?, token(ANSWERS[1])?];
        let weights = source.weights(backend)?;
        // Entering the thread pool once costs less than entering it for every tensor.
        let decoder = rayon::scope(|_| Decoder::load(&weights, spec.layout, spec.decoder))?;
        let backbone = rayon::scope(|_| (spec.backbone)(&weights, &decoder, &tokenizer))?;
        Ok(Self { backbone, decoder, tokenizer, answers })
    }

    pub fn check_task(&self, task: &str) -> Result<()> {
        let length = self.tokenizer.encode(task)?.len();
        ensure!(
            length <= TASK_TOKENS,
            "the task has {length} tokens; give one of at most {TASK_TOKENS} with --task"
        );
        Ok(())
    }

    /// What follows each prefix.
    pub fn question(&self, task: &str) -> Result<Vec<u32>> {
        self.check_task(task)?;
        self.backbone.ending(&self.tokenizer, &self.backbone.statement(task))
    }

    /// From the log-probability of every token.
    pub fn answer(&self, log_p: &[f32]) -> Answer {
        Answer { log_p_true: log_p[self.answers[0]], log_p_false: log_p[self.answers[1]] }
    }
}
