//! How far a served policy's observations and actions may stray from what was recorded.

use anyhow::{Result, ensure};
use awr_core::Array2;
use awr_stats::quantile;
use serde::{Deserialize, Serialize};

/// The least and the greatest value of each joint.
pub type Ranges = Vec<[f32; 2]>;

/// The ranges of the training frames.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub state: Ranges,
    pub environment: Ranges,
    pub action: Ranges,
}

pub fn ranges_of(table: &Array2, rows: &[usize]) -> Ranges {
    let widen = |[low, high]: [f32; 2], value: f32| [low.min(value), high.max(value)];
    let range = |joint| rows.iter().map(|&row| table.row(row)[joint]).fold([f32::MAX, f32::MIN], widen);
    (0..table.width).map(range).collect()
}

/// Each range with a margin on both sides: the share `own` of its span, but at least the share `typical`
/// of the median span, since a joint that never moved will not read exactly the same tomorrow.
fn widened(ranges: &Ranges, own: f32, typical: f32) -> impl Iterator<Item = [f32; 2]> {
    let moving: Vec<_> = ranges.iter().map(|[low, high]| high - low).filter(|&span| span > 0.).collect();
    let least = typical * if moving.is_empty() { 1. } else { quantile(&moving, 0.5) };
    ranges.iter().map(move |&[low, high]| {
        let margin = (own * (high - low)).max(least);
        [low - margin, high + margin]
    })
}

impl Limits {
    /// Refuses a value that is further from its recorded range than that range is wide.
    pub fn check(&self, state: &[f32], environment_state: &[f32]) -> Result<()> {
        for (name, values, ranges) in
            [("state", state, &self.state), ("environment state", environment_state, &self.environment)]
        {
            for (i, (value, [least, most])) in values.iter().zip(widened(ranges, 1., 0.5)).enumerate() {
                let [low, high] = ranges[i];
                ensure!(
                    (least..=most).contains(value),
                    "value {i} of the {name} is {value:?}, far outside the {low:.2} to {high:.2} that was recorded; \
                     check the units and the order of the joints, and start from a pose like the recorded ones"
                );
            }
        }
        Ok(())
    }

    /// Each joint's demonstrated range, and a quarter of it more on either side.
    pub fn allowed_actions(&self) -> Ranges {
        widened(&self.action, 0.25, 0.02).collect()
    }

    pub fn clamp(&self, actions: &mut Array2) {
        for (value, [least, most]) in
            actions.values.iter_mut().zip(self.allowed_actions().into_iter().cycle())
        {
            *value = value.max(least).min(most);
        }
    }

    pub(crate) fn fit(&self, widths: [usize; 3]) -> bool {
        let all = [&self.state, &self.environment, &self.action];
        let sound = |[low, high]: &[f32; 2]| low <= high && (high - low).is_finite();
        all.map(Vec::len) == widths && all.into_iter().flatten().all(sound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joint_that_never_moved_borrows_the_others_margin() {
        let ranges = vec![[0., 100.], [20., 60.], [7., 7.], [-10., 10.]];
        let limits = Limits { state: ranges.clone(), environment: vec![], action: ranges };
        limits.check(&[199., -19., 26., 0.], &[]).unwrap();
        for state in [[201., 40., 7., 0.], [50., 40., 28., 0.], [50., f32::NAN, 7., 0.], [1e30, 40., 7., 0.]]
        {
            assert!(limits.check(&state, &[]).is_err(), "{state:?}");
        }
        let mut actions = Array2 { width: 4, values: vec![1216., 65., 9., 0., -90., 0., 7., 16.] };
        limits.clamp(&mut actions);
        assert_eq!(actions.values, [125., 65., 7.8, 0., -25., 10., 7., 15.]);
    }
}
