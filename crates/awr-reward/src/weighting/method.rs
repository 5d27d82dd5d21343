//! What a weighting is, and what it is given.

use std::fmt;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::advantage::scale_to_mean_one;
use crate::calibration::{Calibration, EpisodeFit, fit_tasks, listed, outside};
use crate::evidence::{Demonstration, Evidence};
use crate::topreward::RewardSettings;

/// Per episode and frame.
pub type FrameWeights = Vec<Vec<f32>>;

#[derive(Clone, Copy)]
pub struct Weighting {
    pub name: &'static str,
    pub needs: fn(Available) -> Needs,
    pub(super) weigh: fn(&mut Inputs) -> Result<FrameWeights>,
    /// Whether its weights are then scaled to a mean of 1.
    pub(super) normalised: bool,
}

/// What `awr annotate` must have made.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    Features,
    /// A vision-language model's.
    Curves,
}

/// What there is to go on, besides annotations.
#[derive(Clone, Copy)]
pub struct Available {
    pub labels: bool,
    pub outside_progress: bool,
}

#[derive(Clone, Copy)]
pub struct WeightSettings<'a> {
    pub reward: RewardSettings,
    /// The policy's.
    pub chunk_size: usize,
    pub seed: u64,
    /// Another model's progress, per episode and frame, to use in place of ours. NaN marks a gap.
    pub progress: Option<&'a [Vec<f32>]>,
    /// Of the same evidence, if it has been calibrated already.
    pub calibration: Option<&'a Calibration>,
}

pub struct Inputs<'a> {
    pub evidence: &'a Evidence<'a>,
    pub settings: &'a WeightSettings<'a>,
    pub notes: Vec<String>,
    fits: Option<Vec<EpisodeFit>>,
}

impl<'a> Inputs<'a> {
    pub fn new(evidence: &'a Evidence<'a>, settings: &'a WeightSettings<'a>) -> Self {
        Self { evidence, settings, notes: vec![], fits: None }
    }

    pub fn weigh(&mut self, weighting: Weighting) -> Result<FrameWeights> {
        let mut weights = (weighting.weigh)(self)?;
        if weighting.normalised {
            scale_to_mean_one(&mut weights);
        }
        Ok(weights)
    }

    /// Calibrates once, for all the weightings that ask.
    pub fn fits(&mut self) -> Result<&[EpisodeFit]> {
        let fits =
            match (self.fits.take(), self.settings.progress) {
                (Some(fits), _) => fits,
                (None, Some(progress)) => {
                    let fits = outside::fits(self.evidence, progress)?;
                    let low = self.names(&listed(self.evidence, &fits));
                    self.notes.extend(low.map(|low| {
                        format!("The progress file ends low in episodes {low}, which lose weight.")
                    }));
                    fits
                }
                (None, None) if let Some(known) = self.settings.calibration => known.fits.clone(),
                (None, None) => {
                    let (fits, notes) = fit_tasks(self.evidence)?;
                    self.notes.extend(notes);
                    fits
                }
            };
        Ok(self.fits.insert(fits))
    }

    /// Of the episodes at these positions, if there are any.
    pub fn names(&self, positions: &[usize]) -> Option<String> {
        let names = Vec::from_iter(positions.iter().map(|&at| self.evidence.episodes[at].name.to_string()));
        (!names.is_empty()).then(|| names.join(","))
    }

    pub fn each(&self, weigh: impl Fn(&Demonstration) -> Result<Vec<f32>>) -> Result<FrameWeights> {
        self.evidence.episodes.iter().map(weigh).collect()
    }
}

impl PartialEq for Weighting {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Display for Weighting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name)
    }
}

impl Serialize for Weighting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
