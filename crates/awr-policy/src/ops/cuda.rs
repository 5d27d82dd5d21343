//! Opens an NVIDIA GPU for burn.

use std::panic::catch_unwind;

use anyhow::{Result, ensure};
use burn::tensor::{DType, Device, DeviceType};
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};

use super::cubecl::runs_a_kernel;

/// Proves that it runs a kernel.
pub fn open(index: usize) -> Result<Device> {
    // By default cubecl compiles every kernel again in each process.
    let mut config = CubeClRuntimeConfig::default().override_from_env();
    (config.compilation.cache, config.environment.path) = (true, CacheConfig::Global);
    CubeClRuntimeConfig::try_set(config);

    // burn panics where there is no driver.
    let gpus = catch_unwind(|| Device::enumerate(DeviceType::Cuda).len()).unwrap_or(0);
    ensure!(index < gpus, "there is no cuda:{index}; the driver shows {gpus} GPUs (see nvidia-smi)");
    let has_headers =
        cubecl::cuda::install::cuda_path().is_some_and(|it| it.join("include/cuda_bf16.h").exists());
    ensure!(
        has_headers,
        "training compiles its kernels with the CUDA toolkit's headers, which are not here; install the CUDA 13 \
         toolkit, and set CUDA_PATH to the folder that has include/cuda_bf16.h"
    );
    ensure!(
        runs_a_kernel(&Device::cuda(index), DType::BF16),
        "cuda:{index} cannot run burn's kernels; the driver, NVRTC and the headers in CUDA_PATH must all be CUDA 13's"
    );
    Ok(Device::cuda(index))
}
