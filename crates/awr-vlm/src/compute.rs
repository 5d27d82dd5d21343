//! Where a model runs, and in what numbers.

use anyhow::Result;
use awr_kernels::Precision;
use candle_core::{DType, Device, Shape, Tensor};

use crate::{Arithmetic, Role};

#[derive(Clone, Debug)]
pub struct Compute {
    pub(crate) device: Device,
    arithmetic: Arithmetic,
    /// Of the layers that are being loaded.
    pub(crate) precision: Precision,
    /// Whether layers run as our CPU kernels, rather than as candle's own operations.
    pub(crate) fused: bool,
}

impl Compute {
    pub fn cpu(arithmetic: impl Into<Arithmetic>) -> Self {
        let arithmetic = arithmetic.into();
        Self { device: Device::Cpu, arithmetic, precision: arithmetic.of(Role::Other), fused: true }
    }

    /// Fails unless this crate was built with its `cuda` feature.
    pub fn cuda(index: usize, precision: Precision) -> Result<Self> {
        #[cfg(feature = "cuda")]
        check_libraries()?;
        Ok(Self { device: Device::new_cuda(index)?, ..Self::unfused_cpu(precision) })
    }

    /// The bytes free on the card, if this is one.
    pub fn free_card_memory(&self) -> Result<Option<u64>> {
        #[cfg(feature = "cuda")]
        if let Device::Cuda(card) = &self.device {
            return Ok(Some(card.cuda_stream().context().mem_get_info()?.0 as u64));
        }
        Ok(None)
    }

    /// The operations that a GPU runs, on the CPU. It is slow, and exists to check both paths.
    pub fn unfused_cpu(precision: Precision) -> Self {
        Self { fused: false, ..Self::cpu(precision) }
    }

    /// Of the values between layers.
    pub(crate) fn dtype(&self) -> DType {
        if self.device.is_cpu() || self.precision == Precision::F32 { DType::F32 } else { DType::BF16 }
    }

    pub(crate) fn in_role(&self, role: Role) -> Self {
        Self { precision: self.arithmetic.of(role), ..self.clone() }
    }

    pub(crate) fn exact(&self) -> Self {
        Self { precision: Precision::F32, ..self.clone() }
    }

    /// For the few layers whose rounding shows directly in the result.
    pub(crate) fn without_int8(&self) -> Self {
        let precision = if self.precision == Precision::Int8 { Precision::Bf16 } else { self.precision };
        Self { precision, ..self.clone() }
    }

    pub(crate) fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.dtype())?.to_device(&self.device)?)
    }

    pub(crate) fn tensor(&self, values: Vec<f32>, shape: impl Into<Shape>) -> Result<Tensor> {
        self.place(&Tensor::from_vec(values, shape, &Device::Cpu)?)
    }

    pub(crate) fn indices(&self, indices: impl IntoIterator<Item = usize>) -> Result<Tensor> {
        Ok(Tensor::from_iter(indices.into_iter().map(|index| index as u32), &self.device)?)
    }

    /// Encodes images of `patches` patches a few at a time: enough to fill a GPU, or to fit a CPU's cache.
    pub(crate) fn in_passes<I, O>(
        &self,
        images: &[I],
        patches: usize,
        pass: impl Fn(&[I]) -> Result<Vec<O>>,
    ) -> Result<Vec<O>> {
        let at_once = if self.device.is_cpu() { 1024 } else { 16_384 } / patches;
        let mut outputs = vec![];
        for images in images.chunks(at_once.max(1)) {
            outputs.append(&mut pass(images)?);
        }
        Ok(outputs)
    }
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
        anyhow::ensure!(unsafe { is_present() }, "{name} is not installed; install it, or use --device cpu");
    }
    Ok(())
}
