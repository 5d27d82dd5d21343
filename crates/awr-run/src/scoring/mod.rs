//! Scoring one video with a vision-language model, whether it runs here or behind a server.

mod control;
mod scores;
mod settings;

pub(crate) use self::control::{bounds, check_bounds, values};
pub use self::{
    control::{Control, Sampled},
    scores::{FALSE, Scores, TRUE},
    settings::{CHAT_TEMPLATE, ScorerSettings},
};
