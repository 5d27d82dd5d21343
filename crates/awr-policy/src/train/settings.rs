//! How long a run is, how it is cut into passes, and where it starts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{network::Sizes, ops::Backend, settings::PolicySettings};

/// What the passes that run at one time should hold, unless the settings say otherwise.
const CPU_PASS_BYTES: usize = 1 << 30;
const MAX_BATCH_SIZE: usize = 1 << 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainSettings {
    /// `None` is the policy's usual number, as for the batch size.
    pub steps: Option<usize>,
    pub batch_size: Option<usize>,
    /// Samples per pass; their gradients add up to the batch's. `None` is as many as fit in about
    /// 1 GB on a CPU, and in half of `gpu_bytes` on a GPU.
    pub micro_batch_size: Option<usize>,
    /// The free memory of each GPU.
    pub gpu_bytes: Option<u64>,
    pub seed: u64,
}

/// Where the starting weights are.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Start {
    /// The folder of [`PolicySettings::vlm`](crate::PolicySettings::vlm). With `init`, only its `config.json` is read.
    pub vlm: Option<PathBuf>,
    /// A policy's folder, LeRobot's or ours.
    pub init: Option<PathBuf>,
}

/// [`TrainSettings`], with the defaults filled in.
#[derive(Clone, Copy)]
pub struct RunSettings {
    pub steps: usize,
    pub batch_size: usize,
    pub micro_batch_size: usize,
    /// Whether all weightings make their passes at once, as on a GPU they always do.
    pub side_by_side: bool,
    pub seed: u64,
}

impl RunSettings {
    pub fn new(
        policy: &PolicySettings,
        frames: usize,
        train: &TrainSettings,
        sizes: Sizes,
        backends: &[Backend],
        weightings: usize,
    ) -> Result<Self> {
        let usual =
            policy.architecture.usual_run(frames).unwrap_or([policy.info().steps, policy.info().batch_size]);
        let (steps, batch_size) = (train.steps.unwrap_or(usual[0]), train.batch_size.unwrap_or(usual[1]));
        ensure!(steps > 0, "steps must be at least 1");
        ensure!(
            (backends.len()..=MAX_BATCH_SIZE).contains(&batch_size),
            "batch_size is {batch_size}, but must be from {} to {MAX_BATCH_SIZE}",
            backends.len()
        );
        ensure!(train.micro_batch_size != Some(0), "micro_batch_size must be at least 1");
        let (backend, share) = (&backends[0], batch_size.div_ceil(backends.len()));
        let room = train.gpu_bytes.map_or(CPU_PASS_BYTES, |free| free as usize / 2);
        let fitting = (room / (backend.bytes_per_activation() * sizes.floats_per_sample)).max(1);
        let each = if backend.is_gpu() { (fitting / weightings).max(1) } else { fitting };
        let even = share.div_ceil(share.div_ceil(each));
        let micro_batch_size = train.micro_batch_size.unwrap_or(even).min(share);
        let side_by_side = backend.is_gpu() || micro_batch_size * weightings <= fitting;
        Ok(Self { steps, batch_size, micro_batch_size, side_by_side, seed: train.seed })
    }

    /// The fewest weightings that a thread takes on.
    pub fn weightings_per_job(&self) -> usize {
        if self.side_by_side { 1 } else { usize::MAX }
    }
}
