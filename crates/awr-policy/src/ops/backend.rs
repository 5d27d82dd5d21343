//! A device, a precision, and the threads that drive them.

use std::{
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use anyhow::{Result, ensure};
use awr_core::{Array2, Compute, Precision, Role};
use burn::tensor::{
    DType, Device, Int, Tensor, TensorData,
    distributed::{ReduceOperation, all_reduce},
};
use rayon::{ThreadPool, ThreadPoolBuilder};

#[cfg(feature = "cuda")]
use super::cuda::open as cuda;
#[cfg(feature = "gpu")]
use super::wgpu::open as wgpu;

/// How many tensors have been copied to the host.
pub(super) static READS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Debug)]
pub struct Backend {
    device: Device,
    pub(super) precision: Precision,
    /// How many weightings a pass holds.
    pub stack: usize,
    /// A GPU's own thread, since burn keeps a stream of work per thread. `None` is the CPU's fused kernels.
    driver: Option<Arc<ThreadPool>>,
}

impl Backend {
    /// One per GPU, or the CPU's. Parameters, moments and everything between matmuls stay `f32`.
    pub fn all(compute: Compute, role: Role) -> Result<Vec<Self>> {
        let precision = compute.precision_of(role);
        let devices = match compute.device {
            awr_core::Device::Cpu => return Ok(vec![Self::cpu(precision)]),
            awr_core::Device::Gpu => vec![wgpu()?.0],
            awr_core::Device::Rehearsal(gpus) => vec![Device::flex(); gpus],
            gpus => gpus.gpus().map(cuda).collect::<Result<_>>()?,
        };
        ensure!(!devices.is_empty(), "the device names no GPU");
        devices.into_iter().map(|device| Self::gpu(device, precision)).collect()
    }

    pub fn cpu(precision: Precision) -> Self {
        Self { device: Device::flex(), precision, stack: 1, driver: None }
    }

    /// Runs plain burn.
    pub fn gpu(device: Device, precision: Precision) -> Result<Self> {
        let driver = ThreadPoolBuilder::new().num_threads(1).stack_size(16 << 20).build()?;
        Ok(Self { device, precision, stack: 1, driver: Some(Arc::new(driver)) })
    }

    pub fn is_gpu(&self) -> bool {
        self.driver.is_some()
    }

    /// The same backend, with matmuls in `f32`.
    pub fn exact(&self) -> Self {
        Self { precision: Precision::F32, ..self.clone() }
    }

    /// The same backend, for as many of these weightings as it takes in one pass.
    pub fn stacking(&self, weightings: usize) -> Self {
        Self { stack: if self.is_gpu() { weightings.max(1) } else { 1 }, ..self.clone() }
    }

    /// The CPU packs a weight once for each direction.
    pub fn bytes_per_frozen_weight(&self, backward: bool) -> usize {
        self.precision.bytes() * if backward && !self.is_gpu() { 2 } else { 1 }
    }

    /// For each value that a fused kernel keeps for its backward pass, plain burn keeps about three.
    pub fn bytes_per_activation(&self) -> usize {
        if self.is_gpu() { 12 } else { 4 }
    }

    pub fn tensor(&self, values: Vec<f32>, width: usize) -> Tensor<2> {
        let shape = [values.len() / width, width];
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    pub fn array(&self, array: Array2) -> Tensor<2> {
        self.tensor(array.values, array.width)
    }

    pub(super) fn indices(&self, indices: impl Iterator<Item = usize>) -> Tensor<1, Int> {
        let indices: Vec<_> = indices.map(|index| index as i32).collect();
        Tensor::from_data(&indices[..], &self.device)
    }

    /// An operand of a plain matmul.
    pub(super) fn round<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        if self.precision == Precision::F32 { x } else { x.cast(DType::BF16) }
    }

    pub(super) fn plain_matmul<const D: usize>(&self, a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
        self.round(a).matmul(self.round(b)).cast(DType::F32)
    }

    /// Does `work` where this backend's operations belong.
    pub fn run<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.driver {
            Some(driver) => driver.install(work),
            // On one of rayon's own threads, a kernel that is too small to share wakes no other.
            None => rayon::scope(|_| work()),
        }
    }

    /// Waits until the device has done all that it was given.
    pub fn wait(&self) -> Result<()> {
        Ok(self.run(|| self.device.sync())?)
    }

    /// Does `work` on every backend at once, each with its item.
    pub fn run_each<T: Send, R: Send>(
        backends: &[Self],
        items: impl IntoIterator<Item = T>,
        work: impl Fn(&Self, T) -> R + Sync,
    ) -> Vec<R> {
        let run = &|(backend, item): (&Self, T)| backend.run(|| work(backend, item));
        let jobs = backends.iter().zip(items);
        if backends.len() == 1 {
            return jobs.map(run).collect();
        }
        thread::scope(|scope| {
            let running: Vec<_> = jobs.map(|job| scope.spawn(move || run(job))).collect();
            running.into_iter().map(|job| job.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
        })
    }

    /// Replaces each backend's tensors by their sums over all the backends.
    pub fn sum_across(backends: &[Self], mut tensors: Vec<Vec<&mut Option<Tensor<2>>>>) {
        if backends.len() == 1 {
            return;
        }
        // The CPU has no collectives, and needs none.
        if backends[0].device == Device::flex() {
            for i in 0..tensors[0].len() {
                let sum = tensors.iter_mut().filter_map(|own| own[i].take()).reduce(|sum, part| sum + part);
                tensors.iter_mut().for_each(|own| own[i].clone_from(&sum));
            }
            return;
        }
        let devices: Vec<_> = backends.iter().map(|backend| backend.device.clone()).collect();
        Self::run_each(backends, tensors, |_, mut own| {
            let start = |tensor| all_reduce(tensor, ReduceOperation::Sum, devices.clone());
            let started: Vec<_> = own.iter_mut().map(|tensor| tensor.take().map(start)).collect();
            for (tensor, sum) in own.into_iter().zip(started) {
                *tensor = sum.map(|sum| sum.resolve());
            }
        });
    }
}

/// Fails, with the remedy, if nothing can be trained on this device.
pub fn check_device(device: awr_core::Device) -> Result<()> {
    Backend::all(Compute::new(device, None, Role::Training), Role::Training).map(drop)
}

/// In bytes, for `--device gpu`. `None` if it shares the computer's memory, or does not say.
pub fn gpu_memory() -> Result<Option<u64>> {
    Ok(wgpu()?.1)
}

/// All the rows, so many times over.
pub fn repeat(x: Tensor<2>, times: usize) -> Tensor<2> {
    if times == 1 { x } else { x.repeat_dim(0, times) }
}

/// [parts x rows, width] to [parts, rows, width].
pub(super) fn split(x: Tensor<2>, parts: usize) -> Tensor<3> {
    let [rows, width] = x.dims();
    x.reshape([parts, rows / parts, width])
}

pub fn to_vec(tensor: &Tensor<2>) -> Vec<f32> {
    READS.fetch_add(1, Ordering::Relaxed);
    tensor.try_to_vec_as().expect("a float tensor reads as f32")
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize) -> Result<Device> {
    anyhow::bail!("this awr was built without CUDA; build it with `scripts/cuda build`, or use the CPU")
}

#[cfg(not(feature = "gpu"))]
fn wgpu() -> Result<(Device, Option<u64>)> {
    anyhow::bail!("this awr was built without wgpu; build it with `--features gpu`, or use --device cpu")
}
