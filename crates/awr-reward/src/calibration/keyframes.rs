//! A task's episodes, resampled evenly in moving time, so that a pause is a single point.

use std::ops::Range;

use awr_stats::{Welford, quantile};
use nalgebra::{DMatrix, DMatrixViewMut};

use crate::evidence::Demonstration;
use crate::features::feature_frames;
use crate::motion::{Motion, joint_scales};
use crate::series::interpolate;

/// The least moving time between two keyframes, in seconds.
const SPACING: f32 = 0.14;
/// Long tasks are spaced more widely, to about this many keyframes an episode, and no episode has more
/// than `MOST`. That keeps the whole cost linear in the number of frames.
const USUAL: f32 = 100.0;
const MOST: f32 = 500.0;

/// Keyframes are numbered through all episodes, end to end.
pub struct Keyframes<'a> {
    episodes: &'a [Demonstration<'a>],
    motions: &'a [Motion],
    pub spans: Vec<Range<usize>>,
    /// Each keyframe's frame within its episode.
    pub frames: Vec<usize>,
    /// Where each keyframe lies in its episode's features.
    features: Vec<Range<usize>>,
}

impl<'a> Keyframes<'a> {
    pub fn new(episodes: &'a [Demonstration<'a>], motions: &'a [Motion], fps: f64) -> Self {
        let durations: Vec<f32> = motions.iter().map(|Motion { clock, .. }| clock[clock.len() - 1]).collect();
        let spacing = SPACING.max(quantile(&durations, 0.5) / USUAL);
        let mut keyframes =
            Self { episodes, motions, spans: Vec::new(), frames: Vec::new(), features: Vec::new() };
        for ((episode, motion), duration) in episodes.iter().zip(motions).zip(durations) {
            let described = feature_frames(episode.length, fps);
            // Once the arm has stopped, a hand may enter or reset the scene.
            let end = (described.partition_point(|&frame| frame < motion.settled(fps)) + 1).max(2);
            let times: Vec<f32> = described.iter().take(end).map(|&frame| motion.clock[frame]).collect();
            let (start, width) = (keyframes.frames.len(), episode.features.len() / described.len());
            for row in spaced(&times, spacing.max(duration / MOST)) {
                keyframes.frames.push(described[row]);
                keyframes.features.push(row * width..(row + 1) * width);
            }
            keyframes.spans.push(start..keyframes.frames.len());
        }
        keyframes
    }

    /// For each keyframe, the position of its episode.
    pub fn owners(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().enumerate().flat_map(|(episode, span)| span.clone().map(move |_| episode))
    }

    /// By keyframe.
    fn states(&self) -> Vec<&'a [f32]> {
        let width = self.episodes[0].state.len() / self.episodes[0].length;
        let row = |(episode, frame): (usize, &usize)| &self.episodes[episode].state[frame * width..][..width];
        self.owners().zip(&self.frames).map(row).collect()
    }

    /// How far each episode's joints travel, in their standard deviations. A retry adds more to this than to the time.
    pub fn travel(&self) -> Vec<f32> {
        let states = self.states();
        let scales = joint_scales(&states, states[0].len());
        let step = |[from, to]: &[&[f32]; 2]| {
            scales
                .iter()
                .enumerate()
                .map(|(joint, scale)| (to[joint] - from[joint]).abs() / scale)
                .sum::<f32>()
        };
        self.spans.iter().map(|span| states[span.clone()].array_windows().map(step).sum()).collect()
    }

    /// A row a keyframe, and how many of its first columns are joint states and velocities. The rest are image
    /// features. Each of the three has a total variance of at most 1.
    pub fn joints_and_features(&self) -> (DMatrix<f32>, usize) {
        let states = self.states();
        // Only these tell a gripper that closes again, after a drop, from one that has begun to let go.
        let velocity = |(keyframe, episode): (usize, usize)| {
            let Range { start, end } = self.spans[episode];
            let (from, to) = (states[keyframe.max(start + 1) - 1], states[(keyframe + 1).min(end - 1)]);
            Vec::from_iter(to.iter().zip(from).map(|(to, from)| to - from))
        };
        let velocities = Vec::from_iter(self.owners().enumerate().map(velocity));
        let velocities = Vec::from_iter(velocities.iter().map(Vec::as_slice));
        let width = states[0].len();
        let mut all = DMatrix::zeros(states.len(), 2 * width + self.features[0].len());
        for (first, rows) in [(0, &states), (width, &velocities)] {
            standardise(rows, &joint_scales(rows, width), all.columns_range_mut(first..first + width));
        }
        self.write_features(|episode| episode.features, all.columns_range_mut(2 * width..));
        (all, 2 * width)
    }

    /// The image features alone, of one of the other cameras.
    pub fn other_features(&self, view: usize) -> DMatrix<f32> {
        let mut features = DMatrix::zeros(self.frames.len(), self.features[0].len());
        self.write_features(|episode| &episode.other_views[view].features, features.as_view_mut());
        features
    }

    fn write_features(&self, of: impl Fn(&Demonstration<'a>) -> &'a [f32], out: DMatrixViewMut<f32>) {
        let row = |(episode, place): (usize, &Range<usize>)| &of(&self.episodes[episode])[place.clone()];
        let rows = Vec::from_iter(self.owners().zip(&self.features).map(row));
        let deviations = Welford::of(out.ncols(), rows.iter().copied()).std;
        standardise(&rows, &Vec::from_iter(deviations.iter().map(|deviation| deviation.max(1e-3))), out);
    }

    /// A value per keyframe, interpolated in moving time to every frame of every episode.
    pub fn to_frames(&self, values: &[f32]) -> Vec<Vec<f32>> {
        let episode = |(span, Motion { clock, .. }): (&Range<usize>, &Motion)| {
            let times: Vec<f32> = self.frames[span.clone()].iter().map(|&frame| clock[frame]).collect();
            clock.iter().map(|&time| interpolate(&times, &values[span.clone()], time)).collect()
        };
        self.spans.iter().zip(self.motions).map(episode).collect()
    }
}

/// Positions in `times` that lie `spacing` apart, from the first to the last.
fn spaced(times: &[f32], spacing: f32) -> Vec<usize> {
    let mut kept = vec![0];
    for (position, time) in times.iter().enumerate().skip(1) {
        let (newest, is_last) = (kept.len() - 1, position == times.len() - 1);
        if time - times[kept[newest]] >= spacing || (is_last && newest == 0) {
            kept.push(position);
        } else if is_last {
            kept[newest] = position;
        }
    }
    kept
}

fn standardise(rows: &[&[f32]], scales: &[f32], mut out: DMatrixViewMut<f32>) {
    for (i, (mut column, scale)) in out.column_iter_mut().zip(scales).enumerate() {
        column.iter_mut().zip(rows).for_each(|(value, row)| *value = row[i] - rows[0][i]);
        column.add_scalar_mut(-column.mean());
        column /= scale * (scales.len() as f32).sqrt();
    }
}
