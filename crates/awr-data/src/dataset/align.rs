//! Which frame of a video each row of an episode goes with.
//!
//! An episode owns the frames of its clip and no others. If there is one for each row they pair off in
//! order, because that is how recorders write them, whatever the clock said. Otherwise each row takes the
//! frame nearest its timestamp, as in LeRobot.

use anyhow::{Result, ensure};

use super::listing::Clip;
use crate::video::Video;

/// Timestamps that are off by less than this share of a frame are not worth a note.
const NEGLIGIBLE: f64 = 0.1;

pub(super) struct Alignment {
    /// For each row, its frame of the video file.
    pub frames: Vec<usize>,
    /// Whether the clip goes on after the last row's frame.
    pub has_tail: bool,
    /// The most that a row's timestamp differs from its frame's time, in seconds, unless that is negligible.
    pub drift: Option<f64>,
}

pub(super) fn align(video: &Video, clip: &Clip, timestamps: &[f64], fps: f64) -> Result<Alignment> {
    let period = video.period();
    let duration = video.time(video.len() - 1) + period;
    let nearest = |time: f64| {
        let after = video.frames_before(time);
        let later = if after < video.len() { video.time(after) } else { duration };
        if after > 0 && time - video.time(after - 1) <= later - time { after - 1 } else { after }
    };
    let (first, mut end) = (nearest(clip.from), nearest(clip.to));
    ensure!(
        first < video.len() && clip.from > -period / 2.0,
        "the episode is listed at {:.3} s, but the video lasts {duration:.3} s",
        clip.from
    );

    let (rows, start) = (timestamps.len(), video.time(first));
    // The last frame stays on show for one period. A row half a step beyond that has no frame.
    let reach = period - period.min(1.0 / fps) / 2.0;
    let covers =
        |end| end > first && timestamps.iter().all(|time| start + time < video.time(end - 1) + reach);
    // LeRobot never reads `to_timestamp`, so it can be early, as when it is the last frame's own time.
    if end != first + rows && !covers(end) {
        let needed = if end + 1 == first + rows { end } else { nearest(start + timestamps[rows - 1]) };
        end = (needed + 1).min(nearest(clip.limit)).max(end);
    }

    let owned = end.saturating_sub(first);
    let frames: Vec<_> = if owned == rows {
        (first..end).collect()
    } else {
        ensure!(
            covers(end),
            "it is short: {owned} frames for {rows} rows, the last at {:.3} s",
            timestamps[rows - 1]
        );
        ensure!(
            timestamps.is_sorted(),
            "it has {owned} frames for {rows} rows, whose timestamps go backwards"
        );
        timestamps.iter().map(|time| nearest(start + time).clamp(first, end - 1)).collect()
    };
    let errors = frames.iter().zip(timestamps).map(|(&frame, time)| (video.time(frame) - start - time).abs());
    let worst = errors.fold(0.0, f64::max);
    if owned != rows {
        ensure!(worst <= period.max(1.0 / fps), "frames are missing: a row is {worst:.3} s from the nearest");
    }
    let has_tail = video.time(end - 1) - video.time(frames[rows - 1]) > 0.99 / fps;
    Ok(Alignment { frames, has_tail, drift: (worst > NEGLIGIBLE * period).then_some(worst) })
}
