//! Where a model runs, and in what numbers.

use anyhow::{Context, Result, ensure};
use awr_core::{Compute, Precision, Role};
use candle_core::{DType, Device, Shape, Tensor};

/// Fails, with the remedy, if no model can run on this device.
pub fn check_device(device: awr_core::Device) -> Result<()> {
    let (gpu, name) = (open(device)?, String::from(device));
    let launch = || Tensor::ones(2, DType::BF16, &gpu)?.sqr()?.to_dtype(DType::F32)?.to_vec1::<f32>();
    launch().map(drop).with_context(|| {
        format!("{name} cannot run this build's kernels; update its driver, or run `scripts/cuda build` on this machine")
    })
}

/// In bytes. `None` unless the device is a GPU.
pub fn free_gpu_memory(device: awr_core::Device) -> Result<Option<u64>> {
    match open(device)? {
        #[cfg(feature = "cuda")]
        Device::Cuda(gpu) => Ok(Some(gpu.cuda_stream().context().mem_get_info()?.0 as u64)),
        _ => Ok(None),
    }
}

fn open(device: awr_core::Device) -> Result<Device> {
    let Some(index) = device.gpus().next() else { return Ok(Device::Cpu) };
    ensure!(
        cfg!(feature = "cuda"),
        "this awr was built without CUDA; in its source folder, run `scripts/cuda build` to get one with it, or \
         use --device cpu"
    );
    #[cfg(feature = "cuda")]
    check_libraries()?;
    // By default candle has a stream per thread and one cuBLAS handle for all, so threads would race.
    Device::new_cuda_with_stream(index).with_context(|| format!("cannot use cuda:{index}"))
}

#[derive(Clone)]
pub(crate) struct Backend {
    pub device: Device,
    compute: Compute,
    /// Of the layers that are being loaded.
    pub precision: Precision,
}

impl Backend {
    pub fn new(compute: Compute, role: Role) -> Result<Self> {
        Ok(Self { device: open(compute.device)?, compute, precision: compute.precision_of(role) })
    }

    /// Whether layers run as our CPU kernels, rather than as candle's own operations.
    pub fn is_fused(&self) -> bool {
        self.compute.device.scores_on_cpu()
    }

    /// Of the values between layers.
    pub fn dtype(&self) -> DType {
        if self.is_fused() || self.precision == Precision::F32 { DType::F32 } else { DType::BF16 }
    }

    pub fn in_role(&self, role: Role) -> Self {
        Self { precision: self.compute.precision_of(role), ..self.clone() }
    }

    pub fn exact(&self) -> Self {
        Self { precision: Precision::F32, ..self.clone() }
    }

    pub fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.dtype())?.to_device(&self.device)?)
    }

    pub fn tensor(&self, values: Vec<f32>, shape: impl Into<Shape>) -> Result<Tensor> {
        self.place(&Tensor::from_vec(values, shape, &Device::Cpu)?)
    }

    pub fn indices(&self, indices: impl IntoIterator<Item = usize>) -> Result<Tensor> {
        Ok(Tensor::from_iter(indices.into_iter().map(|index| index as u32), &self.device)?)
    }
}

/// candle has no `bf16` matmul on a CPU, so a rehearsal rounds one in `f32`, in which a GPU sums too.
pub(crate) fn matmul(a: &Tensor, b: &Tensor) -> candle_core::Result<Tensor> {
    if !a.device().is_cpu() {
        return a.matmul(b);
    }
    a.to_dtype(DType::F32)?.matmul(&b.to_dtype(DType::F32)?)?.to_dtype(a.dtype())
}

/// cudarc panics on first using a library that is not there.
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
fn check_libraries() -> Result<()> {
    use candle_core::cuda::cudarc::{cublas, curand, driver, nvrtc};
    let libraries: [(&str, unsafe fn() -> bool); 4] = [
        ("NVIDIA's driver", driver::sys::is_culib_present),
        ("cuBLAS 13", cublas::sys::is_culib_present),
        ("cuRAND", curand::sys::is_culib_present),
        ("NVRTC 13", nvrtc::sys::is_culib_present),
    ];
    for (name, is_present) in libraries {
        // SAFETY: it only opens NVIDIA's own library.
        ensure!(unsafe { is_present() }, "{name} is not installed; install it, or use --device cpu");
    }
    Ok(())
}
