//! The cheap image features that calibration reads.

use awr_stats::{mean, std_dev};

pub const FEATURE_MODEL: &str = "facebook/dinov2-small";
/// The side of the square that a frame is stretched to.
pub const FEATURE_SIZE: usize = 126;
/// The blocks whose output is read. The middle ones show what touches what better than the last.
pub const FEATURE_LAYERS: [usize; 2] = [4, 8];
/// Rises whenever stored features would no longer match [`feature_frames`] or [`minmax_pool`].
pub const FEATURE_VERSION: u32 = 1;

const FRAMES_A_SECOND: f64 = 5.0;

/// The frames of an episode that need features: about five a second, the first and last among them.
pub fn feature_frames(length: usize, fps: f64) -> Vec<usize> {
    let Some(last) = length.checked_sub(1) else { return Vec::new() };
    let stride = ((fps / FRAMES_A_SECOND).round() as usize).max(1);
    (0..last).step_by(stride).chain([last]).collect()
}

/// One frame's features, from its `[1 + patches, width]` hidden states at each of [`FEATURE_LAYERS`].
///
/// They are each channel's extremes over the patches, in which a small object counts as much as the
/// table does, wherever it lies.
pub fn minmax_pool(layers: &[&[f32]], width: usize) -> Vec<f32> {
    let mut row = Vec::with_capacity(2 * width * layers.len());
    for tokens in layers {
        let (mut highest, mut lowest) = (vec![f32::MIN; width], vec![f32::MAX; width]);
        for patch in tokens.chunks_exact(width).skip(1) {
            let (centre, scale) = (mean(patch), std_dev(patch).max(1e-6));
            for ((high, low), value) in highest.iter_mut().zip(&mut lowest).zip(patch) {
                let value = (value - centre) / scale;
                (*high, *low) = (high.max(value), low.min(value));
            }
        }
        row.extend(highest.into_iter().chain(lowest));
    }
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_include_both_ends_once() {
        assert_eq!(feature_frames(14, 30.0), [0, 6, 12, 13]);
        assert_eq!(feature_frames(5, 10.0), [0, 2, 4]);
        assert_eq!(feature_frames(3, 1.0), [0, 1, 2]);
        assert_eq!(feature_frames(1, 30.0), [0]);
    }

    #[test]
    fn patches_are_normalised_and_the_class_token_is_ignored() {
        let (class, rising, falling) = ([9.0, -9.0], [1.0, 5.0], [30.0, 10.0]);
        let layers = [[class, rising, rising].concat(), [class, rising, falling].concat()];
        assert_eq!(minmax_pool(&[&layers[0], &layers[1]], 2), [-1.0, 1.0, -1.0, 1.0, 1.0, 1.0, -1.0, -1.0]);
    }
}
