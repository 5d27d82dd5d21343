//! Models that run on this machine.

mod clip;
mod follow;
mod model;
mod scorer;

pub use follow::Follower;
pub use model::Answer;
pub use scorer::LocalScorer;
