//! What CUDA and wgpu share: cubecl, which compiles burn's kernels as they are needed.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
};

use burn::tensor::{DType, Device, Tensor};
use cubecl::{
    dry_run::DryRun,
    logging::{LaunchObservation, LaunchObserver},
};
use serde::Serialize;

use super::backend::READS;

pub(super) fn runs_a_kernel(device: &Device, dtype: DType) -> bool {
    let sum = || Tensor::<1>::from_floats([1., 1.], device).cast(dtype).sum().cast(DType::F32).into_scalar();
    catch_unwind(AssertUnwindSafe(sum)).is_ok_and(|sum: f32| sum == 2.)
}

#[derive(Default, Serialize)]
pub struct Launches {
    pub by_kernel: BTreeMap<&'static str, usize>,
    /// Copies to the host, each of which waits for the GPU.
    pub synchronisations: usize,
}

struct Counter(Mutex<Launches>);

impl LaunchObserver for Counter {
    fn launched(&self, kernel: &'static str) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).by_kernel.entry(kernel).or_default() += 1;
    }
}

/// What `work` asks of the GPU. The kernels are compiled but not run, so its results mean nothing.
pub fn count_launches(work: impl FnOnce()) -> Launches {
    let (counter, reads) = (Arc::new(Counter(Mutex::default())), READS.load(Ordering::Relaxed));
    let _guards = (DryRun::new(), LaunchObservation::new(counter.clone()));
    work();
    let launches = std::mem::take(&mut *counter.0.lock().unwrap_or_else(PoisonError::into_inner));
    Launches { synchronisations: READS.load(Ordering::Relaxed) - reads, ..launches }
}
