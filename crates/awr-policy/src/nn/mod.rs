//! The layers that policies are built from.

pub mod decoder;
pub mod layers;
pub mod vla;
