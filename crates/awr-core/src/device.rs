//! What `--device` chooses among.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Device {
    #[default]
    Cpu,
    /// Any maker's GPU, through wgpu. It runs the policy; scoring and image features stay on the CPU.
    Gpu,
    /// A bit for each GPU. Training uses them all, and everything else the first.
    Cuda(u64),
    /// What this many GPUs would run, slowly, on the CPU. It checks that code where there is no GPU.
    Rehearsal(usize),
}

impl Device {
    pub fn scores_on_cpu(self) -> bool {
        matches!(self, Self::Cpu | Self::Gpu)
    }

    /// The indices of its CUDA GPUs, ascending.
    pub fn gpus(self) -> impl Iterator<Item = usize> {
        let mask = if let Self::Cuda(mask) = self { mask } else { 0 };
        (0..64).filter(move |index| mask >> index & 1 == 1)
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let add = |mask: u64, index: &str| Some(mask | 1u64.checked_shl(index.trim().parse().ok()?)?);
        match name.trim().to_lowercase().as_str() {
            "cpu" => Some(Self::Cpu),
            "gpu" => Some(Self::Gpu),
            "rehearsal" => Some(Self::Rehearsal(1)),
            "cuda" => Some(Self::Cuda(1)),
            other if let Some(count) = other.strip_prefix("rehearsal:") => {
                count.parse().ok().filter(|count| (1..=64).contains(count)).map(Self::Rehearsal)
            }
            other => {
                other.strip_prefix("cuda:").and_then(|list| list.split(',').try_fold(0, add)).map(Self::Cuda)
            }
        }
        .ok_or_else(|| format!("unknown device {name:?}; choose cpu, gpu, cuda, cuda:N or cuda:N,M"))
    }
}

impl TryFrom<String> for Device {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        match device {
            Device::Cpu => "cpu".into(),
            Device::Gpu => "gpu".into(),
            Device::Cuda(_) => {
                format!("cuda:{}", Vec::from_iter(device.gpus().map(|gpu| gpu.to_string())).join(","))
            }
            Device::Rehearsal(count) => format!("rehearsal:{count}"),
        }
    }
}
