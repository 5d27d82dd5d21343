//! awr's pipeline. Open a [`Run`], then [`annotate`], [`train`] or [`eval`] it; `examples/pipeline.rs` shows how.
//!
//! Nothing here prints: results are returned, and notes and progress go to a [`Reporter`].

pub mod annotate;
pub mod config;
mod encoder;
pub mod eval;
mod features;
pub mod ids;
pub mod inference;
mod memory;
pub mod record;
pub mod reporter;
pub mod robot;
mod run;
pub mod scoring;
pub mod train;

pub use self::{
    annotate::annotate,
    config::Config,
    eval::eval,
    reporter::Reporter,
    run::{Options, Run, read_optional},
    train::train,
};
