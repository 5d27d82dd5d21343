//! Moving time: a clock that stops whenever the arm does.

use awr_stats::Welford;

use crate::evidence::Demonstration;
use crate::series::ramp;

/// Speed is measured from this many seconds before a step to as many after, which evens out tremor.
const REACH: f64 = 0.1;
/// As shares of the usual speed: up to the first the arm is still, and from the second it is moving.
const STILL_TO_MOVING: [f32; 2] = [0.2, 0.5];
/// A joint's scale is at least this share of the liveliest one's, so that an unused joint's jitter stays small.
const LEAST_SCALE: f32 = 0.03;

/// Per episode and frame, the seconds of motion so far.
pub fn clocks(episodes: &[Demonstration], fps: f64) -> Vec<Vec<f32>> {
    let Some(first) = episodes.first() else { return Vec::new() };
    // Some robots report no gripper in their state, and some actions are velocities: either may show motion.
    let sources: Vec<_> =
        [episodes.iter().map(|e| e.state).collect(), episodes.iter().map(|e| e.action).collect()]
            .into_iter()
            .filter_map(|tables: Vec<_>| relative_speeds(&tables, tables[0].len() / first.length, fps))
            .collect();
    let clock = |(position, episode): (usize, &Demonstration)| {
        let mut frames = 0.0;
        let mut tick = |frame: usize| {
            let speed = sources.iter().map(|speeds| speeds[position][frame]).reduce(f32::max);
            frames += f64::from(ramp(speed.unwrap_or(1.0), STILL_TO_MOVING));
            (frames / fps) as f32
        };
        [0.0].into_iter().chain((1..episode.length).map(&mut tick)).collect()
    };
    episodes.iter().enumerate().map(clock).collect()
}

/// The frame at which an episode's final hold begins.
pub fn last_motion(clock: &[f32]) -> usize {
    clock.partition_point(|&seconds| seconds < clock[clock.len() - 1] - 0.05)
}

/// What to divide each joint by.
pub fn joint_scales(tables: &[&[f32]], width: usize) -> Vec<f32> {
    let deviations = Welford::of(width, tables.iter().flat_map(|table| table.chunks(width.max(1)))).std;
    let least = LEAST_SCALE * deviations.iter().copied().fold(1e-9, f32::max);
    deviations.iter().map(|deviation| deviation.max(least)).collect()
}

/// The speed of the step into each frame, over the usual speed. `None` if nothing ever moves.
fn relative_speeds(tables: &[&[f32]], width: usize, fps: f64) -> Option<Vec<Vec<f32>>> {
    if width == 0 {
        return None;
    }
    let (scales, reach) = (joint_scales(tables, width), (REACH * fps).round() as usize);
    let speeds = |table: &&[f32]| {
        let rows: Vec<&[f32]> = table.chunks(width).collect();
        let speed = |frame: usize| {
            let from = rows[frame.saturating_sub(reach.saturating_add(1))];
            let to = rows[frame.saturating_add(reach).min(rows.len() - 1)];
            from.iter()
                .zip(to)
                .zip(&scales)
                .map(|((a, b), scale)| ((b - a) / scale).powi(2))
                .sum::<f32>()
                .sqrt()
        };
        (0..rows.len()).map(speed).collect()
    };
    let mut speeds: Vec<Vec<f32>> = tables.iter().map(speeds).collect();
    let usual = usual_speed(speeds.concat())?;
    speeds.iter_mut().flatten().for_each(|speed| *speed /= usual);
    Some(speeds)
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
