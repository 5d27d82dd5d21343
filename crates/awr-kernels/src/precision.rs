//! The number formats that matmuls can use.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::isa::Isa;

/// What the operands of a matmul are rounded to. Sums, and everything between matmuls, stay `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
    /// Each row and column is rotated, and rounded to a step of its own. Several times as accurate as `Bf16`.
    Int16,
    /// Likewise, and much coarser.
    Int8,
}

impl Precision {
    /// `Bf16` where this CPU multiplies it faster than `F32`.
    pub fn fastest_float() -> Self {
        Self::Bf16.or(Self::F32)
    }

    /// `Int16` where this CPU multiplies it faster than `F32`.
    pub fn fastest_accurate() -> Self {
        Self::Int16.or(Self::F32)
    }

    /// `Int8` where this CPU multiplies it faster than the others.
    pub fn fastest() -> Self {
        Self::Int8.or(Self::fastest_accurate())
    }

    fn or(self, wider: Self) -> Self {
        let is_faster = match self {
            Self::F32 => true,
            #[cfg(target_arch = "x86_64")]
            Self::Bf16 => Isa::best() >= Isa::Avx512Bf16,
            #[cfg(target_arch = "x86_64")]
            Self::Int16 => Isa::best() >= Isa::Avx2,
            #[cfg(target_arch = "x86_64")]
            Self::Int8 => Isa::best() >= Isa::Avx2Vnni && Isa::best() != Isa::Avx512Bw,
            #[cfg(not(target_arch = "x86_64"))]
            _ => self == Self::Int8 && Isa::best() != Isa::Portable,
        };
        if is_faster { self } else { wider }
    }

    /// Whether each row and column is rotated, rounded to a step of its own, and summed as integers.
    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Int16 | Self::Int8)
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 | Self::Int16 => 2,
            Self::Int8 => 1,
        }
    }

    /// The 32-bit words that hold `len` values.
    pub(crate) fn words(self, len: usize) -> usize {
        (len * self.bytes()).div_ceil(4)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int16 => "int16",
            Self::Int8 => "int8",
        })
    }
}
