//! Arithmetic on a series of values, one per frame or per episode.

use std::ops::Range;

/// The line through the points (`xs`, `ys`) at `x`, level beyond its ends. `xs` never falls.
pub fn interpolate(xs: &[f32], ys: &[f32], x: f32) -> f32 {
    match xs.partition_point(|&known| known <= x) {
        0 => ys[0],
        after if after == xs.len() => ys[after - 1],
        after => {
            let along = (x - xs[after - 1]) / (xs[after] - xs[after - 1]);
            ys[after - 1] + along * (ys[after] - ys[after - 1])
        }
    }
}

/// Values known at some ascending `frames`, interpolated to all of an episode's.
pub fn per_frame(frames: &[usize], values: &[f32], length: usize) -> Vec<f32> {
    let frames: Vec<f32> = frames.iter().map(|&frame| frame as f32).collect();
    (0..length).map(|frame| interpolate(&frames, values, frame as f32)).collect()
}

/// NumPy's `round(linspace(first, last, count))`, whose halves go to the even side.
pub fn linspace_indices(first: usize, last: usize, count: usize) -> Vec<usize> {
    let step = (last - first) as f64 / (count.max(2) - 1) as f64;
    (0..count).map(|i| (i as f64 * step + first as f64).round_ties_even() as usize).collect()
}

/// A Gaussian of height 1.
pub fn bell(offset: f32, width: f32) -> f32 {
    (-0.5 * (offset / width).powi(2)).exp()
}

/// 0 up to the span's start and 1 from its end, with a straight line between.
pub fn ramp(value: f32, [start, end]: [f32; 2]) -> f32 {
    ((value - start) / (end - start)).clamp(0.0, 1.0)
}

/// The mean of `values` under `weights`; 0 if those are all 0.
pub fn weighted_mean(values: &[f32], weights: impl Iterator<Item = f32>) -> f32 {
    let (sum, total) =
        values.iter().zip(weights).fold((0.0, 0.0), |(sum, total), (v, w)| (sum + v * w, total + w));
    if total > 0.0 { sum / total } else { 0.0 }
}

/// The change from each value to the next, and 0 for the last.
pub fn steps(values: &[f32]) -> Vec<f32> {
    values.windows(2).map(|pair| pair[1] - pair[0]).chain([0.0]).collect()
}

/// The stretches that are true.
pub fn runs(values: impl Iterator<Item = bool>) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for (at, _) in values.enumerate().filter(|(_, value)| *value) {
        match runs.last_mut() {
            Some(run) if run.end == at => run.end += 1,
            _ => runs.push(at..at + 1),
        }
    }
    runs
}
