//! What an owner needs to run a policy on the arm.
//!
//! A command is a promise. It is printed only for a policy that has learned, whose actions are a known
//! robot's joints, in its order, in units that LeRobot can be told.

mod command;
mod instructions;
mod recording;
mod robots;
#[cfg(test)]
mod tests;
mod units;

pub use command::quote;
pub(crate) use command::yaml;
pub use instructions::{PRETRAINED, instructions, units_of};
