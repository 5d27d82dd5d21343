//! Moving time: a clock that stops whenever the arm does.

use std::ops::Range;

use awr_stats::Welford;
use nalgebra::DVector;

use crate::evidence::Demonstration;
use crate::series::{ramp, runs};

/// Speed is measured from this many seconds before a step to as many after, which evens out tremor.
const REACH: f64 = 0.1;
/// As shares of the usual speed: up to the first the arm is still, and from the second it is moving.
const STILL_TO_MOVING: [f32; 2] = [0.2, 0.5];
/// Motion counts down to this share of the usual speed, if it is much the same for `STEADY` seconds.
const SLOWEST: f32 = 0.05;
const STEADY: f64 = 1.0;
/// Tremor can pass for steady motion, but not for this many seconds in a row.
const CHANCE: f64 = 0.3;
/// What the arm lets go of comes to rest in this many seconds.
const SETTLING: f64 = 0.5;
/// A joint's scale is at least this share of the liveliest one's, so that an unused joint's jitter stays small.
const LEAST_SCALE: f32 = 0.03;

/// How the arm moves in one episode, by frame.
pub struct Motion {
    /// The seconds of motion so far. Slow motion counts for the time that it would take at the usual pace.
    pub clock: Vec<f32>,
    /// From 0 if the arm is still until the next frame, to 1 if it moves, however slowly.
    pub moving: Vec<f32>,
    /// The stretches of frames from which the arm does not move.
    pub pauses: Vec<Range<usize>>,
}

/// Of one step, over the usual speed.
#[derive(Clone, Copy, Default)]
struct Speed {
    own: f32,
    smoothed: f32,
    /// Of any steady motion that it is part of.
    steady: f32,
}

impl Speed {
    fn max(self, other: Self) -> Self {
        Self {
            own: self.own.max(other.own),
            smoothed: self.smoothed.max(other.smoothed),
            steady: self.steady.max(other.steady),
        }
    }
}

impl Motion {
    fn new(steps: &[Speed], fps: f64) -> Self {
        let (mut frames, mut clock, mut moving) = (0.0, vec![0.0], vec![]);
        for run in steps.chunk_by(|a, b| (a.steady > SLOWEST) == (b.steady > SLOWEST)) {
            let is_steady = run[0].steady > SLOWEST && run.len() as f64 >= CHANCE * fps;
            for speed in run {
                let tick = ramp(speed.smoothed, STILL_TO_MOVING).max(if is_steady {
                    speed.steady.min(1.0)
                } else {
                    0.0
                });
                frames += f64::from(tick);
                clock.push((frames / fps) as f32);
                moving.push(if is_steady { 1.0 } else { tick });
            }
        }
        moving.push(moving.last().copied().unwrap_or(0.0));

        // Smoothing takes the edges off a pause. They are given back, where the steps themselves are as good as none.
        let reach = (REACH * fps).round().min(100.0) as usize + 1;
        let pauses = runs((0..moving.len()).map(|frame| {
            let near = frame.saturating_sub(reach)..moving.len().min(frame + 1 + reach);
            let stays = |other: usize| {
                (frame.min(other)..=frame.max(other))
                    .all(|at| at == other || steps.get(at).is_none_or(|it| it.own < STILL_TO_MOVING[0]))
            };
            near.into_iter().any(|other| moving[other] < 0.25 && stays(other))
        }));
        Self { clock, moving, pauses }
    }

    /// The frame at which the final hold begins.
    pub fn stop(&self) -> usize {
        self.clock.partition_point(|&seconds| seconds < self.clock[self.clock.len() - 1] - 0.05)
    }

    /// The frame by which whatever the arm let go of has come to rest.
    pub fn settled(&self, fps: f64) -> usize {
        self.stop().saturating_add((SETTLING * fps) as usize).min(self.clock.len() - 1)
    }
}

/// Speeds are relative to the usual one of these episodes.
pub fn motions(episodes: &[Demonstration], fps: f64) -> Vec<Motion> {
    let Some(first) = episodes.first() else { return Vec::new() };
    // Some robots report no gripper in their state, and some actions are velocities: either may show motion.
    let sources: Vec<_> =
        [episodes.iter().map(|e| e.state).collect(), episodes.iter().map(|e| e.action).collect()]
            .into_iter()
            .filter_map(|tables: Vec<_>| {
                Some(relative_speeds(&tables, tables[0].len() / first.length, fps)?.0)
            })
            .collect();
    let motion = |(position, episode): (usize, &Demonstration)| {
        let speed = |frame: usize| {
            let still = Speed { smoothed: f32::from(sources.is_empty()), ..Speed::default() };
            sources.iter().map(|speeds| speeds[position][frame]).fold(still, Speed::max)
        };
        Motion::new(&Vec::from_iter((1..episode.length).map(speed)), fps)
    };
    episodes.iter().enumerate().map(motion).collect()
}

/// What to divide each joint by.
pub fn joint_scales(tables: &[&[f32]], width: usize) -> Vec<f32> {
    let deviations = Welford::of(width, tables.iter().flat_map(|table| table.chunks(width.max(1)))).std;
    let least = LEAST_SCALE * deviations.iter().copied().fold(1e-9, f32::max);
    deviations.iter().map(|deviation| deviation.max(least)).collect()
}

/// What to divide each joint's state by, so that a usual step is 1 long. `None` if nothing ever moves.
pub fn usual_step(episodes: &[Demonstration], fps: f64) -> Option<Vec<f32>> {
    let (first, states) = (episodes.first()?, Vec::from_iter(episodes.iter().map(|episode| episode.state)));
    Some(relative_speeds(&states, first.state.len() / first.length, fps)?.1)
}

/// Of the step into each frame; and the [`usual_step`].
fn relative_speeds(tables: &[&[f32]], width: usize, fps: f64) -> Option<(Vec<Vec<Speed>>, Vec<f32>)> {
    if width == 0 {
        return None;
    }
    let scales = joint_scales(tables, width);
    let speeds = |table: &&[f32]| {
        let rows: Vec<&[f32]> = table.chunks(width).collect();
        let velocity = |frame: usize, span: [f64; 2]| {
            let [before, after] = span.map(|seconds| (seconds * fps).round().min(1e6) as usize);
            let (from, to) =
                (rows[frame.saturating_sub(before + 1)], rows[(frame + after).min(rows.len() - 1)]);
            DVector::from_fn(width, |joint, _| {
                (to[joint] - from[joint]) / scales[joint] / (before + after + 1) as f32
            })
        };
        let speed = |frame: usize| {
            let now = velocity(frame, [REACH; 2]);
            // Tremor points anywhere, and a pause is far slower than the motion beside it.
            let sides = [[STEADY, 0.0], [0.0, STEADY]].map(|span| velocity(frame, span));
            let keeps_to = |side: &&DVector<f32>| (0.5..2.0).contains(&(now.dot(side) / side.norm_squared()));
            let steady = sides.iter().filter(keeps_to).map(DVector::norm).fold(0.0, f32::max);
            Speed { own: velocity(frame, [0.0; 2]).norm(), smoothed: now.norm(), steady }
        };
        (0..rows.len()).map(speed).collect()
    };
    let mut speeds: Vec<Vec<Speed>> = tables.iter().map(speeds).collect();
    let usual = usual_speed(speeds.iter().flatten().map(|speed| speed.smoothed).collect())?;
    speeds
        .iter_mut()
        .flatten()
        .flat_map(|it| [&mut it.own, &mut it.smoothed, &mut it.steady])
        .for_each(|speed| *speed /= usual);
    Some((speeds, scales.iter().map(|scale| scale * usual).collect()))
}

/// The speed below which half the distance is covered. No amount of waiting changes it.
fn usual_speed(mut speeds: Vec<f32>) -> Option<f32> {
    speeds.sort_by(f32::total_cmp);
    let mut left = speeds.iter().map(|&speed| f64::from(speed)).sum::<f64>() / 2.0;
    speeds.into_iter().find(|&speed| {
        left -= f64::from(speed);
        left < 0.0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(steps: &[(usize, [f32; 3])]) -> Vec<Range<usize>> {
        let run = |&(count, [own, smoothed, steady]): &(usize, [f32; 3])| {
            vec![Speed { own, smoothed, steady }; count]
        };
        Motion::new(&Vec::from_iter(steps.iter().flat_map(run)), 30.0).pauses
    }

    const MOVING: (usize, [f32; 3]) = (10, [1.0; 3]);

    #[test]
    fn tremor_that_looks_steady_for_a_moment_does_not_break_a_pause() {
        let (tremor, drift) = ((10, [0.6, 0.1, 0.0]), [0.6, 0.1, 0.08]);
        assert_eq!(pauses(&[MOVING, tremor, (2, drift), tremor, MOVING]), [Range { start: 10, end: 32 }]);
        assert_eq!(pauses(&[MOVING, tremor, (12, drift), tremor, MOVING]), [10..20, 32..42]);
    }

    #[test]
    fn a_pause_keeps_the_edges_that_smoothing_blurs() {
        let edge = (2, [0.0, 0.4, 0.0]);
        assert_eq!(pauses(&[MOVING, edge, (5, [0.0; 3]), edge, MOVING]), [Range { start: 10, end: 19 }]);
    }
}
