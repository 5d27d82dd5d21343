//! Between tensors and the plain slices that the CPU kernels take.

use anyhow::{Result, bail};
use candle_core::{CpuStorage, DType, Device, InplaceOp1, Layout, Storage, Tensor};

/// Lends a CPU tensor's values to a kernel.
pub(super) fn read<R>(tensor: &Tensor, kernel: impl FnOnce(&[f32]) -> Result<R>) -> Result<R> {
    let tensor = tensor.contiguous()?;
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { bail!("a CPU kernel was given a GPU tensor") };
    kernel(&storage.as_slice()?[layout.start_offset()..][..tensor.elem_count()])
}

/// Lets a kernel change a CPU tensor that an earlier kernel has just made.
pub(super) fn modify(tensor: &Tensor, kernel: impl Fn(&mut [f32])) -> Result<()> {
    struct Modify<F>(F);
    impl<F: Fn(&mut [f32])> InplaceOp1 for Modify<F> {
        fn name(&self) -> &'static str {
            "modify"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
            match (storage, layout.contiguous_offsets()) {
                (CpuStorage::F32(values), Some((start, end))) => self.0(&mut values[start..end]),
                _ => candle_core::bail!("a CPU kernel needs contiguous f32 values"),
            }
            Ok(())
        }
    }
    Ok(tensor.inplace_op1(&Modify(kernel))?)
}

pub(crate) fn to_host(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

pub(super) fn rows(values: Vec<f32>, width: usize) -> Result<Tensor> {
    let count = values.len() / width;
    Ok(Tensor::from_vec(values, (count, width), &Device::Cpu)?)
}
