//! The one table of which matmuls run in which precision.

use std::{fmt, str::FromStr};

use awr_kernels::Precision::{self, Bf16, F32, Int8, Int16};
use serde::{Deserialize, Serialize};

use self::{PrecisionPolicy::*, Role::*};
use crate::device::Device;

/// What `--precision` chooses among.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum PrecisionPolicy {
    Uniform(Precision),
    /// On a CPU, each [`Role`] in the fastest precision that has been found to stay close to `f32`.
    Mixed,
}

/// The layers that can have a precision of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Scoring,
    /// A scorer's patch embedding, router and LM head, whose rounding shows directly in the result.
    ScoringEnds,
    /// The one part in which eight bits have been checked on real weights.
    SmolVlmScoringTower,
    /// A SigLIP tower's first and last layers cost little, and their rounding reaches every token.
    SiglipPatchEmbedding,
    SiglipProjection,
    SmolVlaTower,
    Pi0Tower,
    /// Cheap already, and calibration looks for small differences between its features.
    Dinov2,
    SmolVlaActing,
    Pi0Acting,
    /// For a policy that is quick enough in `f32`.
    SmallPolicyActing,
    Training,
}

/// Where a network runs, and in what numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compute {
    pub device: Device,
    pub precision: PrecisionPolicy,
}

impl Compute {
    pub fn cpu(precision: impl Into<PrecisionPolicy>) -> Self {
        Self { device: Device::Cpu, precision: precision.into() }
    }

    /// With the precision that was `asked` for, or else the default for a job whose main network has `role`.
    pub fn new(device: Device, asked: Option<PrecisionPolicy>, role: Role) -> Self {
        let default = match (device, role) {
            (_, SmallPolicyActing) => Uniform(F32),
            _ if device.scores_on_cpu() => Mixed,
            // bf16 can move an action by several percent.
            (_, SmolVlaActing) => Uniform(F32),
            _ => Uniform(Bf16),
        };
        Self { device, precision: asked.unwrap_or(default) }
    }

    /// What the operands of this role's matmuls are rounded to. Everything between matmuls stays a float.
    pub fn precision_of(self, role: Role) -> Precision {
        match (self.precision, role) {
            (Uniform(F32), _) => F32,
            // wgpu's shaders have no `bf16`.
            (_, SmolVlaActing | Pi0Acting | SmallPolicyActing | Training) if self.device == Device::Gpu => {
                F32
            }
            (Uniform(Int8), Scoring | SmolVlmScoringTower | SiglipProjection | SmolVlaTower | Pi0Tower) => {
                Int8
            }
            (Uniform(Int8), ScoringEnds | SiglipPatchEmbedding) => Bf16,
            // A GPU neither mixes precisions nor multiplies `int16`.
            _ if !self.device.scores_on_cpu() => Bf16,
            // Actions do not survive eight bits, and gradients span too wide a range for any integer.
            (Uniform(Int8), _) | (Uniform(Int16), Training) => Precision::fastest_float(),
            (Uniform(precision), _) => precision,
            (Mixed, Scoring | ScoringEnds | SmolVlaTower | SmolVlaActing) => Precision::fastest_accurate(),
            (Mixed, SmolVlmScoringTower) => Precision::fastest(),
            (Mixed, SiglipPatchEmbedding | SiglipProjection) => F32,
            (Mixed, Pi0Tower | Dinov2 | Pi0Acting | SmallPolicyActing | Training) => {
                Precision::fastest_float()
            }
        }
    }
}

impl From<Precision> for PrecisionPolicy {
    fn from(precision: Precision) -> Self {
        Self::Uniform(precision)
    }
}

impl FromStr for PrecisionPolicy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [F32, Bf16, Int16, Int8]
            .map(Self::Uniform)
            .into_iter()
            .chain([Self::Mixed])
            .find(|choice| choice.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("unknown precision {name:?}; choose f32, bf16, int16, mixed or int8"))
    }
}

impl TryFrom<String> for PrecisionPolicy {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for PrecisionPolicy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uniform(precision) => precision.fmt(f),
            Self::Mixed => f.write_str("mixed"),
        }
    }
}

impl From<PrecisionPolicy> for String {
    fn from(policy: PrecisionPolicy) -> Self {
        policy.to_string()
    }
}
