//! The operations that every policy is made of, each written twice: in plain burn, which is what
//! a GPU runs, and as a fused CPU kernel with its own backward pass. The first tests the second.
//!
//! Every tensor is [rows, width]. Samples lie end to end with no padding; [`Rows`] says where.

mod activation;
mod adamw;
mod attention;
mod backend;
#[cfg(feature = "cuda")]
mod cuda;
mod fused;
mod keypoints;
mod linear;
mod norm;
mod rope;
mod rows;
#[cfg(test)]
mod tests;

pub use self::{
    activation::Activation,
    adamw::AdamStep,
    attention::{Keys, Mask},
    backend::{Backend, check_device, to_vec},
    linear::{FrozenMatrix, Matrix},
    norm::Norm,
    rope::{Angles, Rope},
    rows::Rows,
};
