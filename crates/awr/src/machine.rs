//! What this machine has to compute with.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use awr_kernels::Precision;
use awr_vlm::{Arithmetic, Compute, Role};
use serde::Deserialize;

/// The share of a computer's memory that a model may take; the rest is for the system and for frames.
const SHARE: f64 = 0.85;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Device {
    #[default]
    Cpu,
    /// A bit for each card. Training uses them all, and everything else the first.
    Cuda(u64),
    /// What a card would run, slowly, on the CPU. It checks that code where there is no card.
    Rehearsal,
}

impl Device {
    pub fn default_precision(self) -> Arithmetic {
        match self {
            Self::Cpu => Arithmetic::Mixed,
            Self::Cuda(_) | Self::Rehearsal => Precision::Bf16.into(),
        }
    }

    pub fn precision(self, arithmetic: Arithmetic, role: Role) -> Precision {
        match arithmetic {
            _ if self == Self::Cpu => arithmetic.of(role),
            // A card neither mixes precisions nor multiplies `int16`.
            Arithmetic::Mixed | Arithmetic::Uniform(Precision::Int16) => Precision::Bf16,
            Arithmetic::Uniform(precision) => precision,
        }
    }

    pub fn default_model(self) -> &'static str {
        match self {
            Self::Cpu | Self::Rehearsal => "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
            Self::Cuda(_) => "Qwen/Qwen3-VL-8B-Instruct",
        }
    }

    /// For the vision-language models.
    pub fn compute(self, arithmetic: Arithmetic) -> Result<Compute> {
        let precision = self.precision(arithmetic, Role::Other);
        match self {
            Self::Cpu => Ok(Compute::cpu(arithmetic)),
            Self::Rehearsal => Ok(Compute::unfused_cpu(precision)),
            Self::Cuda(cards) => {
                ensure!(
                    cfg!(feature = "cuda"),
                    "this awr was built without CUDA; in its source folder, run `scripts/cuda build` to get one \
                     with it, or use --device cpu"
                );
                let first = cards.trailing_zeros() as usize;
                Compute::cuda(first, precision).with_context(|| format!("cannot use cuda:{first}"))
            }
        }
    }

    /// For the policies.
    pub fn policy_compute(self, arithmetic: Arithmetic, role: Role) -> awr_policy::Compute {
        let device = match self {
            Self::Cpu => awr_policy::Device::Cpu,
            Self::Rehearsal => awr_policy::Device::Rehearsal(1),
            Self::Cuda(cards) => {
                awr_policy::Device::Cuda((0..64).filter(|card| cards >> card & 1 == 1).collect())
            }
        };
        awr_policy::Compute { device, precision: self.precision(arithmetic, role) }
    }

    /// The bytes that a model may take, within any container's limit.
    pub fn room(self) -> Result<u64> {
        if let Some(free) = self.compute(Precision::F32.into())?.free_card_memory()? {
            return Ok(free);
        }
        let mut system = sysinfo::System::new()?;
        system.refresh_memory();
        let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        Ok((total as f64 * SHARE) as u64)
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let add = |cards: u64, index: &str| Some(cards | 1u64.checked_shl(index.trim().parse().ok()?)?);
        match name.trim().to_lowercase().as_str() {
            "cpu" => Some(Self::Cpu),
            "rehearsal" => Some(Self::Rehearsal),
            "cuda" => Some(Self::Cuda(1)),
            other => {
                other.strip_prefix("cuda:").and_then(|list| list.split(',').try_fold(0, add)).map(Self::Cuda)
            }
        }
        .ok_or_else(|| format!("unknown device {name:?}; choose cpu, cuda, cuda:N or cuda:N,M"))
    }
}

impl TryFrom<String> for Device {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}
