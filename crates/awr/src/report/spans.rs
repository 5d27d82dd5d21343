//! The stretches of an episode that the page marks, each as its first and last frame.

use awr_reward::Motion;

/// The shortest pause, in seconds.
const PAUSE: f64 = 0.5;
/// The least fall in progress that is a setback, and the least rise that ends one.
const SETBACK: f32 = 0.08;

pub type Span = [usize; 2];

pub fn pauses(motion: &Motion, fps: f64) -> Vec<Span> {
    let spans = motion.pauses.iter().map(|pause| [pause.start, pause.end.min(motion.moving.len() - 1)]);
    spans.filter(|[first, last]| (last - first) as f64 >= PAUSE * fps).collect()
}

/// From each peak of progress down to the trough after it.
pub fn setbacks(progress: &[f32]) -> Vec<Span> {
    let (mut spans, mut peak, mut trough) = (vec![], 0, None);
    for (frame, &now) in progress.iter().enumerate() {
        match trough {
            None if now >= progress[peak] => peak = frame,
            None if progress[peak] - now >= SETBACK => trough = Some(frame),
            Some(low) if now < progress[low] => trough = Some(frame),
            Some(low) if now - progress[low] >= SETBACK => {
                spans.push([peak, low]);
                (peak, trough) = (frame, None);
            }
            _ => {}
        }
    }
    spans.extend(trough.map(|low| [peak, low]));
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_standstill_is_a_pause() {
        let motion = Motion { clock: vec![], moving: vec![0.; 9], pauses: vec![1..2, 3..6, 7..9] };
        assert_eq!(pauses(&motion, 4.), [[3, 6]]);
    }

    #[test]
    fn a_setback_runs_from_peak_to_trough_through_small_wobbles() {
        assert_eq!(setbacks(&[0., 0.5, 0.48, 0.6, 0.4, 0.42, 0.2, 0.7, 1., 0.5]), [[3, 6], [8, 9]]);
        assert!(setbacks(&[0., 0.3, 0.28, 1.]).is_empty());
    }
}
