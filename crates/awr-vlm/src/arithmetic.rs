//! What `--precision` chooses among.

use std::{fmt, str::FromStr};

use awr_kernels::Precision;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Arithmetic {
    Uniform(Precision),
    /// On a CPU, each [`Role`] in the fastest precision that has been found to stay close to `f32`.
    Mixed,
}

/// The layers that can have a precision of their own.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Scoring,
    /// The one part in which eight bits have been checked on real weights.
    SmolVlmScoringTower,
    /// A SigLIP tower's first and last layers cost little, and their rounding reaches every token.
    TowerEnds,
    /// Those that it trains on.
    SmolVlaFeatures,
    /// From frames to actions. A sampler that is choosing between two motions magnifies even the rounding of
    /// `int16` to a tenth of a joint's range.
    SmolVlaActing,
    /// The features and acting of the other policies, and calibration's features.
    Other,
    Training,
}

impl Arithmetic {
    pub fn of(self, role: Role) -> Precision {
        match (self, role) {
            // Gradients span too wide a range for integers.
            (Self::Uniform(Precision::Int16 | Precision::Int8), Role::Training) => Precision::fastest_float(),
            (Self::Uniform(precision), _) => precision,
            (Self::Mixed, Role::Scoring | Role::SmolVlaFeatures) => Precision::fastest_accurate(),
            (Self::Mixed, Role::SmolVlaActing) => Precision::fastest_exact(),
            (Self::Mixed, Role::SmolVlmScoringTower) => Precision::fastest(),
            (Self::Mixed, Role::TowerEnds) => Precision::F32,
            (Self::Mixed, Role::Other | Role::Training) => Precision::fastest_float(),
        }
    }
}

impl From<Precision> for Arithmetic {
    fn from(precision: Precision) -> Self {
        Self::Uniform(precision)
    }
}

impl FromStr for Arithmetic {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Precision::F32, Precision::Bf16, Precision::Int16, Precision::Int8]
            .map(Self::Uniform)
            .into_iter()
            .chain([Self::Mixed])
            .find(|choice| choice.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("unknown precision {name:?}; choose f32, bf16, int16, mixed or int8"))
    }
}

impl TryFrom<String> for Arithmetic {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uniform(precision) => precision.fmt(f),
            Self::Mixed => f.write_str("mixed"),
        }
    }
}

impl From<Arithmetic> for String {
    fn from(arithmetic: Arithmetic) -> Self {
        arithmetic.to_string()
    }
}
