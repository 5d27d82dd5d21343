//! awr's pipeline. Open a [`Run`], then [`annotate`], [`train`], [`eval`] or [`export`] it; `examples/pipeline.rs` shows how.
//!
//! Nothing here prints: results are returned, and notes and progress go to a [`Reporter`].

mod agreement;
mod annotate;
pub mod config;
pub mod datasets;
mod encoder;
pub mod eval;
pub mod export;
mod features;
pub mod folder;
pub mod ids;
pub mod inference;
mod memory;
pub mod reporter;
pub mod robot;
mod run;
pub mod scoring;
mod start;
pub mod tables;
pub mod train;

pub use self::{
    annotate::annotate,
    config::Config,
    eval::eval,
    export::export,
    reporter::Reporter,
    run::{Options, Run},
    train::train,
};
