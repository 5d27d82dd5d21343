//! The units of an SO-100/101's joints. No dataset records them, LeRobot has had three, and a policy run in
//! the wrong ones moves the arm to the wrong place.
//!
//! The motors count whole ticks, so each unit leaves its readings on a grid of its own.

use awr_core::Array2;

/// The gripper comes after these, and runs from 0 to 100 in any unit.
const BODY_JOINTS: usize = 5;
/// Fewer distinct readings than this may lie on a grid by chance.
const ENOUGH_READINGS: usize = 8;
/// How far a reading may be from a whole tick: several times the rounding of an f32.
const TICK_TOLERANCE: f64 = 2e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Units {
    /// About the middle of the range: LeRobot's default from 0.4.4.
    Degrees,
    /// -100 to 100 over the calibrated range: its default from mid-2025 to 0.4.3.
    Percent,
    /// From the outstretched pose, as before mid-2025. Today's LeRobot cannot drive an arm in these.
    OldDegrees,
}

impl Units {
    pub fn name(self) -> &'static str {
        match self {
            Self::Degrees => "degrees",
            Self::Percent => "-100 to 100",
            Self::OldDegrees => "degrees from the outstretched pose",
        }
    }
}

/// What one episode's joint readings show.
pub struct Readings {
    /// The units whose grid they lie on. Simulated or filtered readings lie on none.
    pub grid: Option<Units>,
    /// The furthest from zero.
    pub peak: f64,
}

impl Readings {
    pub fn of(state: &Array2) -> Self {
        let distinct = |joint| {
            let mut values: Vec<_> = state.column(joint).map(f64::from).collect();
            values.sort_by(f64::total_cmp);
            values.dedup();
            values
        };
        let joints: Vec<_> = (0..BODY_JOINTS.min(state.width)).map(distinct).collect();
        let peak = joints.iter().flatten().fold(0., |peak, x| x.abs().max(peak));
        let whole = |ticks: f64| (ticks - ticks.round()).abs() < TICK_TOLERANCE;
        let spaced = |step: f64| joints.iter().flatten().all(|x| whole(x / step));
        // Each joint's calibrated range has its own number of ticks.
        let ranged = |joint: &Vec<f64>| {
            (1..4096).any(|ticks| joint.iter().all(|x| whole((x + 100.) / 200. * f64::from(ticks))))
        };
        let grid = if joints.iter().all(|joint| joint.len() < ENOUGH_READINGS) || spaced(1.) {
            None
        } else if spaced(180. / 4095.) {
            // The middle of a range may fall between two ticks.
            Some(Units::Degrees)
        } else if spaced(360. / 4096.) {
            Some(Units::OldDegrees)
        } else {
            (peak <= 100. && joints.iter().all(ranged)).then_some(Units::Percent)
        };
        Self { grid, peak }
    }

    /// Readings past 100 rule out percent. Readings within it prove nothing.
    pub fn units(&self) -> Option<Units> {
        self.grid.or((self.peak > 100.).then_some(Units::Degrees))
    }
}
