//! The operations that every policy is made of, each written twice: in plain burn, which is what
//! a GPU runs, and as a fused CPU kernel. Each tests the other, and both are tested against finite differences.
//!
//! Every tensor is [rows, width]. Samples lie end to end with no padding; [`Rows`] says where.
//!
//! A GPU spends more time launching kernels than in them, so it takes all the weightings in one pass, as a
//! *stack*: each has an equal share of the rows of every activation and every trained parameter.

mod activation;
mod adamw;
mod attention;
mod autodiff;
mod backend;
#[cfg(feature = "cubecl")]
pub mod cubecl;
#[cfg(feature = "cuda")]
mod cuda;
mod fused;
mod keypoints;
mod linear;
mod norm;
mod plain_attention;
mod rope;
mod rows;
#[cfg(test)]
mod tests;
#[cfg(feature = "gpu")]
mod wgpu;

pub use self::{
    activation::Activation,
    adamw::AdamStep,
    attention::{Keys, Mask},
    backend::{Backend, check_device, gpu_memory, repeat, to_vec},
    linear::{FrozenMatrix, Matrix},
    norm::Norm,
    rope::{Angles, Rope},
    rows::Rows,
};
