//! The ways to weight the same frames. Training gives a policy for each.

mod advantage;
mod correction;
mod method;

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use self::method::Inputs;
pub use self::method::{Available, Needs, WeightSettings, Weighting};
use crate::evidence::Evidence;

macro_rules! weightings {
    ($($module:ident),+ $(,)?) => {
        $(mod $module;)+

        impl Weighting {
            pub const ALL: &[Self] = &[$($module::WEIGHTING),+];
        }
    };
}

weightings!(bc, top_awr, calibrated, rabc, filtered, shuffled, clock, idle, top_awr_raw);

impl Weighting {
    pub const BC: Self = bc::WEIGHTING;
    pub const CALIBRATED: Self = calibrated::WEIGHTING;
    pub const DEFAULT: [Self; 3] = [bc::WEIGHTING, top_awr::WEIGHTING, calibrated::WEIGHTING];
    pub const WITHOUT_MODEL: [Self; 2] = [bc::WEIGHTING, calibrated::WEIGHTING];
}

impl FromStr for Weighting {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = Vec::from_iter(Self::ALL.iter().map(|known| known.name)).join(", ");
        let known = Self::ALL.iter().copied().find(|known| known.name.eq_ignore_ascii_case(name.trim()));
        known.with_context(|| format!("there is no weighting {name:?}; choose from {names}"))
    }
}

impl<'de> Deserialize<'de> for Weighting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

pub struct Weights {
    /// Per weighting, the frames of all episodes end to end. Their mean is 1, except for TOPReward's own.
    pub columns: Vec<Vec<f32>>,
    pub notes: Vec<String>,
}

pub fn weights(weightings: &[Weighting], evidence: &Evidence, settings: &WeightSettings) -> Result<Weights> {
    evidence.check()?;
    settings.reward.check()?;
    let (mut inputs, mut columns) = (Inputs::new(evidence, settings), vec![]);
    for &weighting in weightings {
        let weights =
            inputs.weigh(weighting).with_context(|| format!("cannot weight `{weighting}`"))?.concat();
        ensure!(
            weights.iter().any(|&weight| weight > 0.0),
            "`{weighting}` gives every frame a weight of 0; check which episodes are labelled as failed"
        );
        if weighting != Weighting::BC && weights.iter().all(|&weight| weight == weights[0]) {
            inputs
                .notes
                .push(format!("`{weighting}` weights every frame equally here, so it learns as `bc` does."));
        }
        columns.push(weights);
    }
    Ok(Weights { columns, notes: inputs.notes })
}
