//! The three tables that annotation gives its users.

use anyhow::Result;
use awr_data::{Episode, table::Table};
use awr_reward::{Calibration, Curve};
use awr_vlm::remote;

use super::stored::Annotations;
use crate::{
    record::{FORMAT_VERSION, Record},
    run::{Run, frame_table},
    scoring::{FALSE, TRUE},
};

pub const FILES: [&str; 3] = ["scores.parquet", "progress.parquet", "episodes.parquet"];

pub fn write(
    run: &Run,
    record: &Record,
    episodes: &[&Episode],
    Annotations { scores, curves, .. }: &Annotations,
    calibration: &Calibration,
) -> Result<()> {
    let ids = episodes.iter().map(|episode| episode.id as i64);
    let repeated = ids.clone().zip(scores).flat_map(|(id, scores)| vec![id; scores.frame_index.len()]);
    let mut by_prefix = Table::new()
        .with_i64("episode_index", repeated.collect())
        .with_i64(
            "frame_index",
            scores.iter().flat_map(|s| &s.frame_index).map(|&frame| frame as i64).collect(),
        )
        .with_f32("log_p_true", scores.iter().flat_map(|s| s.log_p_true.clone()).collect())
        .with_f32("log_p_false", scores.iter().flat_map(|s| s.log_p_false.clone()).collect());
    if remote::is_remote(&record.scoring.model.model) {
        for curve in [TRUE, FALSE] {
            let flags =
                scores.iter().flat_map(|s| (0..s.frame_index.len()).map(|k| i64::from(s.is_bound(curve, k))));
            by_prefix = by_prefix.with_i64(&format!("{curve}_is_bound"), flags.collect());
        }
    }

    let each = || curves.iter().zip(episodes.iter().map(|episode| episode.len()));
    let by_frame = frame_table(episodes)
        .with_f32("topreward", each().flat_map(|(curve, length)| curve.frame_progress(length)).collect())
        .with_f32(
            "reward",
            each().flat_map(|(curve, length)| curve.rewards(length, record.weights)).collect(),
        )
        .with_f32("progress_sparse", calibration.progress.concat());

    let by_episode = Table::new()
        .with_i64("episode_index", ids.collect())
        .with_f32("success_score", curves.iter().map(Curve::success_score).collect())
        .with_f32("voc", curves.iter().map(Curve::voc).collect())
        .with_f32("outcome", calibration.outcome.clone());

    for (name, table) in FILES.into_iter().zip([by_prefix, by_frame, by_episode]) {
        table
            .with_metadata("awr.format_version", FORMAT_VERSION.to_string())
            .with_metadata("awr.dataset_fingerprint", &record.scoring.dataset_fingerprint)
            .write(run.folder.join(name))?;
    }
    Ok(())
}
