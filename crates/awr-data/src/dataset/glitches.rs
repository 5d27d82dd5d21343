//! Readings that no arm can have made, such as a servo's 32767, and their repair.
//!
//! A joint is judged by what it does for longer than a glitch lasts, which is its running median: how far
//! that ranges, and how fast it moves. So a gripper that snaps shut or a wrist that wraps is left alone.
//! A value that a joint could have is a glitch only if it comes back and the other vector shows no sign of it,
//! and never where a person takes over from a policy, or hands back.

use std::ops::Range;

use awr_core::Array2;
use awr_stats::quantile;
use rayon::prelude::*;

/// The longest glitch that need not be absurd to be noticed.
const BRIEF_S: f64 = 0.25;
/// A reading this far from its joint's usual ones, and five ranges of any joint, is absurd however long.
const ABSURD: f32 = 1000.0;

#[derive(Clone, Debug)]
pub(super) struct Glitch {
    pub joint: usize,
    pub frames: Range<usize>,
    /// The first wrong reading.
    pub value: f32,
}

/// Of one joint in one episode.
#[derive(Clone, Copy)]
struct Summary {
    low: f32,
    high: f32,
    max_step: f32,
    mean_step: f32,
}

impl Summary {
    fn of(values: impl Iterator<Item = f32> + Clone) -> Self {
        let mut summary = Self { low: f32::MAX, high: f32::MIN, max_step: 0.0, mean_step: 0.0 };
        let (mut last, mut count) = (values.clone().next().unwrap_or(0.0), 0.0);
        for value in values {
            let step = (value - last).abs();
            (summary.low, summary.high) = (summary.low.min(value), summary.high.max(value));
            (summary.max_step, summary.mean_step) = (summary.max_step.max(step), summary.mean_step + step);
            (last, count) = (value, count + 1.0);
        }
        Self { mean_step: summary.mean_step / count, ..summary }
    }
}

/// One joint, over all episodes.
struct Joint {
    /// The whole range, the largest size of a value, and the largest step.
    span: f32,
    magnitude: f32,
    max_step: f32,
    /// These are the median episode's.
    usual_span: f32,
    usual_middle: f32,
    usual_step: f32,
}

impl Joint {
    fn of(arrays: &[&mut Array2], summarise: impl Fn(&Array2) -> Summary + Sync) -> Self {
        let episodes: Vec<_> = arrays.par_iter().map(|array| summarise(array)).collect();
        let largest = |of: fn(&Summary) -> f32| episodes.iter().map(of).fold(f32::MIN, f32::max);
        let usual = |of: fn(&Summary) -> f32| median(&mut episodes.iter().map(of).collect::<Vec<_>>());
        Self {
            span: largest(|s| s.high) + largest(|s| -s.low),
            magnitude: largest(|s| s.high.max(-s.low)),
            max_step: largest(|s| s.max_step),
            usual_span: usual(|s| s.high - s.low),
            usual_middle: usual(|s| s.high / 2.0 + s.low / 2.0),
            usual_step: usual(|s| s.mean_step),
        }
    }

    /// Few joints do, which spares the others the running median.
    fn jumps(&self) -> bool {
        self.span > ABSURD || self.max_step > (0.1 * self.span).max(10.0 * self.usual_step)
    }
}

/// The lower of two middles, so that it is a value that occurs.
fn median(values: &mut [f32]) -> f32 {
    *values.select_nth_unstable_by((values.len() - 1) / 2, f32::total_cmp).1
}

fn running_median(values: &[f32], reach: usize) -> Vec<f32> {
    let mut window = vec![0.0; values.len().min(2 * reach + 1)];
    let mut at = |frame: usize| {
        let (len, start) = (window.len(), frame.saturating_sub(reach).min(values.len() - window.len()));
        window.copy_from_slice(&values[start..][..len]);
        median(&mut window)
    };
    (0..values.len()).map(&mut at).collect()
}

/// What counts as a whole movement of each joint, given their ranges. An idle joint's is not its jitter.
pub(super) fn scales(spans: &[f32]) -> Vec<f32> {
    let floor = quantile(spans, 0.75) / 2.0;
    spans.iter().map(|span| span.max(floor)).collect()
}

/// Interpolates over the glitches in the states, or the actions, of all episodes, and gives each one's.
/// A glitch that is the whole episode long cannot be repaired, and is only listed. `partners` are the
/// same episodes' actions, or states.
pub(super) fn repair(
    arrays: &mut [&mut Array2],
    partners: &[&mut Array2],
    interventions: &[&[bool]],
    fps: f64,
) -> Vec<Vec<Glitch>> {
    let mut found = vec![Vec::new(); arrays.len()];
    let (width, reach) =
        (arrays.first().map_or(0, |array| array.width), (BRIEF_S * fps).ceil().clamp(2.0, 30.0) as usize);
    let sustained = |array: &Array2, joint| running_median(&Vec::from_iter(array.column(joint)), reach);
    // Absurd readings go first, since a long run of them would pass for the joint's range.
    for seeks_absurd in [true, false] {
        let survey = |joint| match Joint::of(arrays, |array| Summary::of(array.column(joint))) {
            raw if raw.jumps() => (true, Joint::of(arrays, |a| Summary::of(sustained(a, joint).into_iter()))),
            raw => (false, raw),
        };
        let (jumps, joints): (Vec<_>, Vec<_>) = (0..width).map(survey).unzip();
        if !jumps.contains(&true) {
            break;
        }
        let scales = scales(&Vec::from_iter(joints.iter().map(|joint| joint.span)));
        let widest = joints.iter().map(|joint| joint.usual_span).fold(0.0, f32::max);
        let plausible = 3.0 * joints.iter().map(|joint| joint.magnitude).fold(1.0, f32::max);
        for (j, joint) in joints.iter().enumerate().filter(|&(j, _)| jumps[j]) {
            let tolerance = match joint.span {
                _ if seeks_absurd => ABSURD.max(5.0 * widest),
                // A flag that is set for one frame of each episode looks like this, too.
                0.0 => (4.0 * widest).max(2.0),
                _ => (0.5 * scales[j]).max(4.0 * joint.max_step),
            };
            let episodes = (arrays.par_iter_mut(), partners, interventions, &mut found);
            episodes.into_par_iter().for_each(|(array, partner, interventions, found)| {
                let expected = match seeks_absurd {
                    true => vec![joint.usual_middle; array.rows()],
                    false => sustained(array, j),
                };
                let (len, has_partner) = (array.rows(), partner.width == array.width);
                let may_be_real = |frames: &Range<usize>, value: f32| {
                    let near = frames.start.saturating_sub(reach)..len.min(frames.end + reach);
                    let size = (value - expected[frames.start]).abs();
                    let is_takeover =
                        interventions.get(near.clone()).is_some_and(|flags| flags.contains(&!flags[0]));
                    let is_echoed = || has_partner && excursion(partner, j, near) > size / 4.0;
                    !seeks_absurd
                        && value.abs() < plausible
                        && (frames.start == 0 || frames.end == len || is_takeover || is_echoed())
                };
                found.extend(repair_joint(array, j, &expected, tolerance, may_be_real));
            });
        }
    }
    found
}

/// How far a joint goes beyond where it is at both ends of these frames.
fn excursion(array: &Array2, joint: usize, frames: Range<usize>) -> f32 {
    let [first, last] = [frames.start, frames.end - 1].map(|frame| array.row(frame)[joint]);
    let Summary { low, high, .. } = Summary::of(frames.map(|frame| array.row(frame)[joint]));
    (high - first.max(last)).max(first.min(last) - low)
}

/// A glitch is a run of frames beyond `tolerance` from what is expected, with a jump into it and out of it.
fn repair_joint(
    array: &mut Array2,
    joint: usize,
    expected: &[f32],
    tolerance: f32,
    may_be_real: impl Fn(&Range<usize>, f32) -> bool,
) -> Vec<Glitch> {
    let values = Vec::from_iter(array.column(joint));
    let is_far: Vec<_> = values.iter().zip(expected).map(|(v, e)| (v - e).abs() > tolerance).collect();
    let (mut glitches, mut end) = (Vec::new(), 0);
    for run in is_far.chunk_by(|a, b| a == b) {
        let start = end;
        end += run.len();
        let (before, after) = (start.checked_sub(1).map(|frame| values[frame]), values.get(end).copied());
        let jumps =
            |side: Option<f32>, own: f32| side.is_none_or(|side| (side - own).abs() > tolerance / 2.0);
        if !(run[0] && jumps(before, values[start]) && jumps(after, values[end - 1]))
            || may_be_real(&(start..end), values[start])
        {
            continue;
        }
        match before.or(after).zip(after.or(before)) {
            Some((from, to)) => {
                for (step, frame) in (1..).zip(start..end) {
                    let share = step as f32 / (run.len() + 1) as f32;
                    array.values[frame * array.width + joint] = from + (to - from) * share;
                }
            }
            // An episode that moves, far from the others, is in other units.
            None if values.iter().any(|&value| value != values[0]) => continue,
            None => {}
        }
        glitches.push(Glitch { joint, frames: start..end, value: values[start] });
    }
    glitches
}
