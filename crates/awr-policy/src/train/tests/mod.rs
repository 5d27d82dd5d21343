mod cameras;
mod exporting;
mod fixtures;
#[cfg(feature = "gpu")]
mod gpu;
mod resuming;
mod training;
