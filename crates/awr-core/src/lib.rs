//! What candle's side of awr and burn's share.

mod array;
mod device;
pub mod files;
mod precision;
pub mod safetensors;
pub mod siglip;

pub use array::Array2;
pub use awr_kernels::Precision;
pub use device::Device;
pub use precision::{Compute, PrecisionPolicy, Role};
