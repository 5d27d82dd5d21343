//! What an owner needs to run a policy on the arm.

mod command;
mod units;

pub use command::{PRETRAINED, instructions};
