//! The stretches of an episode that the page marks, each as its first and last frame.

/// The shortest pause, in seconds.
const PAUSE: f64 = 0.5;
/// The arm is still while it moves less than this.
const STILL: f32 = 0.25;
/// The least fall in progress that is a setback, and the least rise that ends one.
const SETBACK: f32 = 0.08;

pub type Span = [usize; 2];

/// `moving` is from 0 to 1, for the step from each frame.
pub fn pauses(moving: &[f32], fps: f64) -> Vec<Span> {
    let still: Vec<usize> = (0..moving.len() - 1).filter(|&frame| moving[frame] < STILL).collect();
    let runs = still.chunk_by(|a, b| a + 1 == *b).filter(|run| run.len() as f64 >= PAUSE * fps);
    runs.map(|run| [run[0], run[run.len() - 1] + 1]).collect()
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
        assert_eq!(pauses(&[1., 0., 1., 0., 0.04, 0., 1., 1.], 4.), [[3, 6]]);
        assert!(pauses(&[0.], 4.).is_empty());
    }

    #[test]
    fn a_setback_runs_from_peak_to_trough_through_small_wobbles() {
        assert_eq!(setbacks(&[0., 0.5, 0.48, 0.6, 0.4, 0.42, 0.2, 0.7, 1., 0.5]), [[3, 6], [8, 9]]);
        assert!(setbacks(&[0., 0.3, 0.28, 1.]).is_empty());
    }
}
