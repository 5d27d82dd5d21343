//! Scoring one video with a vision-language model, whether it runs here or behind a server.

mod control;
mod ending;
mod scores;
mod settings;

pub use self::{
    control::{Control, Sampled},
    scores::{FALSE, Scores, TRUE},
    settings::{CHAT_TEMPLATE, ScorerSettings},
};
pub(crate) use self::{
    control::{bounds, check_bounds, values},
    ending::Question,
};
