//! The units of an arm's joints. No dataset records them, LeRobot has had three and simulators have others,
//! and a policy run in the wrong ones moves the arm to the wrong place.
//!
//! The motors count whole ticks, so each of LeRobot's units leaves its readings on a grid of its own.

use std::collections::BTreeMap;

use awr_core::Array2;
use awr_stats::quantile;

use super::{recording::Recording, robots::ARM};
use crate::ids::Ids;

/// The gripper comes after these.
const BODY_JOINTS: usize = ARM.len() - 1;
/// Fewer distinct readings than this may lie on a grid by chance.
const ENOUGH_READINGS: usize = 8;
/// How far a reading may be from a whole tick: several times the rounding of an f32.
const TICK_TOLERANCE: f64 = 2e-3;
/// A joint's reach is what this share of an episode's readings stay within, so that a glitch decides nothing.
const USUAL: f32 = 0.95;
/// Episodes that reach this far, beside others that never pass 100, may have come from another recording.
const WELL_PAST_PERCENT: f32 = 125.;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Units {
    /// About the middle of the range: LeRobot's default from 0.4.4.
    Degrees,
    /// -100 to 100 over the calibrated range: its default from mid-2025 to 0.4.3.
    Percent,
    /// Readings within 100 and on no grid fit both of those.
    Either,
    /// From the outstretched pose, as before mid-2025. Today's LeRobot can drive an arm in none from here on.
    OldDegrees,
    Radians,
    Ticks,
}

impl Units {
    pub fn name(self) -> &'static str {
        match self {
            Self::Degrees => "degrees",
            Self::Percent => "-100 to 100",
            Self::Either => "-100 to 100, or degrees",
            Self::OldDegrees => "degrees from the outstretched pose",
            Self::Radians => "radians, or -1 to 1",
            Self::Ticks => "the motors' raw ticks",
        }
    }
}

/// What one episode's readings of one arm show.
struct Readings {
    /// The units whose grid they lie on. Simulated or filtered readings lie on none.
    grid: Option<Units>,
    /// The furthest joint's reach from zero.
    reach: f32,
    has_moved: bool,
}

impl Readings {
    fn of(state: &Array2, arm: usize) -> Self {
        let columns = (0..BODY_JOINTS).map(|joint| state.column(arm * ARM.len() + joint));
        let reach = |column| quantile(&Vec::from_iter(Iterator::map(column, f32::abs)), USUAL);
        let reach = columns.clone().map(reach).fold(0., f32::max);
        let distinct = |column| {
            let mut values = Vec::from_iter(Iterator::map(column, f64::from));
            values.sort_by(f64::total_cmp);
            values.dedup();
            values
        };
        let joints: Vec<_> = columns.map(distinct).collect();
        let whole = |ticks: f64| (ticks - ticks.round()).abs() < TICK_TOLERANCE;
        let spaced = |step: f64| joints.iter().flatten().all(|x| whole(x / step));
        // Each joint's calibrated range has its own number of ticks.
        let ranged = |joint: &Vec<f64>| {
            (1..4096).any(|ticks| joint.iter().all(|x| whole((x + 100.) / 200. * f64::from(ticks))))
        };
        let has_moved = joints.iter().any(|joint| joint.len() >= ENOUGH_READINGS);
        let grid = if !has_moved || spaced(1.) {
            None
        } else if spaced(180. / 4095.) {
            // The middle of a range may fall between two ticks.
            Some(Units::Degrees)
        } else if spaced(360. / 4096.) {
            Some(Units::OldDegrees)
        } else {
            (reach <= 100. && joints.iter().all(ranged)).then_some(Units::Percent)
        };
        Self { grid, reach, has_moved }
    }

    /// `None` for an arm that rests about zero, as it may in any units.
    fn units(&self) -> Option<Units> {
        self.grid.or(match self.reach {
            ..=std::f32::consts::TAU => self.has_moved.then_some(Units::Radians),
            ..=100. => Some(Units::Either),
            // Half a turn either way, and a little for calibration.
            ..=190. => Some(Units::Degrees),
            ..=400. => Some(Units::OldDegrees),
            _ => Some(Units::Ticks),
        })
    }
}

/// The units that the episodes agree on, and any doubt about them. Otherwise, how they disagree.
pub fn likely_units(recording: &Recording, arms: usize) -> Result<(Units, Option<String>), String> {
    let (mut groups, mut reach) = (BTreeMap::<_, Ids>::new(), 0f32);
    for episode in &recording.episodes {
        for readings in (0..arms).map(|arm| Readings::of(&episode.state, arm)) {
            let Some(units) = readings.units() else { continue };
            groups.entry(units).or_default().0.insert(episode.name.clone());
            reach = reach.max(if readings.grid.is_none() { readings.reach } else { 0. });
        }
    }
    let fits_either =
        groups.keys().any(|units| ![Units::Either, Units::Radians, Units::Ticks].contains(units));
    let within_100 = if fits_either { groups.remove(&Units::Either) } else { None };
    if groups.len() > 1 {
        let parts =
            Vec::from_iter(groups.iter().map(|(units, ids)| format!("{} in episodes {ids}", units.name())));
        let remedy = "No flag is right for all of them: train again on one kind, with --episodes";
        return Err(format!("the data mixes units: {}. {remedy}.", parts.join("; ")));
    }
    let doubt = within_100.filter(|_| reach > WELL_PAST_PERCENT).map(|ids| {
        format!(
            "Warning: the data may mix units. Some episodes reach {reach:.0}, but {ids} stay within 100. If those \
             were recorded as -100 to 100, train again without them (--episodes)."
        )
    });
    Ok((groups.into_keys().next().unwrap_or(Units::Either), doubt))
}

/// The value of `use_degrees`, unless both fit. Otherwise, why neither does.
pub fn use_degrees(units: Units, recording: &Recording, arms: usize) -> Result<Option<bool>, String> {
    let remedy = "Convert the dataset to degrees from the middle of each joint's range, with the gripper from 0 to \
                  100, or record it again.";
    let known = match units {
        Units::Degrees | Units::Percent => Some(units == Units::Degrees),
        Units::Either => None,
        _ => {
            return Err(format!(
                "the joints look like {}, which no flag of LeRobot's gives. {remedy}",
                units.name()
            ));
        }
    };
    for gripper in (0..arms).map(|arm| recording.actions(arm * ARM.len() + BODY_JOINTS)) {
        let [low, high] = [0.01, 0.99].map(|share| quantile(&gripper, share));
        // A gripper that is not used jitters by less, and one that is opens by far more.
        let is_tiny = high <= 2. && high - low >= 0.9;
        if is_tiny || low < -30. || high > 130. {
            return Err(format!(
                "the gripper runs from {low:.2} to {high:.2}, and LeRobot's from 0 to 100. {remedy}"
            ));
        }
    }
    Ok(known)
}
