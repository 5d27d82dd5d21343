//! The operations that models are made of. Each runs as a fused CPU kernel or as candle's own operations.
//!
//! Activations are [tokens, width] throughout: images and prompts lie end to end, kept apart by a [`Mask`].

mod attention;
mod host;
mod linear;
mod norm;

pub(crate) use attention::{Attention, LayerKvCache, Mask, Rotary};
pub(crate) use host::to_host;
pub(crate) use linear::{Linear, Mlp};
pub(crate) use norm::Norm;
