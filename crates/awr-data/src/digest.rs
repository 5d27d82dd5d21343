//! A hash that run folders can store: it is the same on every machine and in every release.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use bytemuck::{Pod, cast_slice};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// Written as sixteen hex digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub u64);

impl Digest {
    pub fn of<T: Pod>(values: &[T]) -> Self {
        Self(0).and(values)
    }

    /// Of everything so far, and then these values.
    #[must_use]
    pub fn and<T: Pod>(self, values: &[T]) -> Self {
        Self(XxHash64::oneshot(self.0, cast_slice(values)))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
