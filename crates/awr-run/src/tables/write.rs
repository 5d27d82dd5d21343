//! The four tables that a run folder gives its users.

use anyhow::Result;
use awr_data::table::Table;
use awr_reward::{CORRECTION, Curve};
use awr_vlm::remote;

use super::{annotations::Annotations, weights::Weights};
use crate::{
    datasets::RunEpisode,
    folder::FORMAT_VERSION,
    run::Run,
    scoring::{FALSE, TRUE},
};

pub const WEIGHTS: &str = "weights.parquet";

pub fn annotations(
    run: &Run,
    Annotations { scoring, episodes, scores, curves, calibration, .. }: &Annotations,
) -> Result<()> {
    let ends = Vec::from_iter(
        episodes
            .iter()
            .zip(scores)
            .flat_map(|(e, scores)| scores.frame_index.iter().map(move |&frame| (e, frame))),
    );
    let mut by_prefix = with_episodes(run, Table::new(), ends.iter().map(|row| row.0))
        .with_i64("frame_index", ends.iter().map(|&(episode, frame)| episode.frame_index[frame]).collect())
        .with_f32(TRUE, scores.iter().flat_map(|s| s.log_p_true.clone()).collect())
        .with_f32(FALSE, scores.iter().flat_map(|s| s.log_p_false.clone()).collect());
    if remote::is_remote(&scoring.model.model) {
        for curve in [TRUE, FALSE] {
            let flags =
                scores.iter().flat_map(|s| (0..s.frame_index.len()).map(|k| i64::from(s.is_bound(curve, k))));
            by_prefix = by_prefix.with_i64(&format!("{curve}_is_bound"), flags.collect());
        }
    }
    save(run, "scores.parquet", by_prefix)?;

    // Without a model its columns are null.
    let each_frame = |of: &dyn Fn(&Curve, usize) -> Vec<f32>| {
        let own = |(i, e): (usize, &RunEpisode)| {
            curves.get(i).map_or(vec![f32::NAN; e.len()], |it| of(it, e.len()))
        };
        episodes.iter().enumerate().flat_map(own).collect()
    };
    let each_episode =
        |of: fn(&Curve) -> f32| (0..episodes.len()).map(|i| curves.get(i).map_or(f32::NAN, of)).collect();
    let by_frame = frame_table(run, episodes)
        .with_f32("topreward", each_frame(&Curve::frame_progress))
        .with_f32("reward", each_frame(&|curve, length| curve.rewards(length, run.config.reward())))
        .with_f32("progress_sparse", calibration.progress.concat());
    save(run, "progress.parquet", by_frame)?;

    let judgements = || calibration.judgements.iter();
    let by_episode = with_episodes(run, Table::new(), episodes.iter())
        .with_f32("success_score", each_episode(Curve::success_score))
        .with_f32("voc", each_episode(Curve::voc))
        .with_f32("outcome", judgements().map(|it| it.map_or(f32::NAN, |it| it.outcome)).collect())
        .with_strings("verdict", judgements().map(|it| it.map(|it| String::from(it.verdict.name()))))
        .with_strings("reason", judgements().map(|it| String::from(it.map_or(CORRECTION, |it| it.reason))));
    save(run, "episodes.parquet", by_episode)
}

pub fn weights(run: &Run, Weights { episodes, columns, .. }: &Weights) -> Result<()> {
    let table = columns.iter().fold(frame_table(run, episodes), |table, column| {
        table.with_f32(&column.name, column.weights.clone())
    });
    save(run, WEIGHTS, table)
}

fn save(run: &Run, name: &str, table: Table) -> Result<()> {
    table
        .with_metadata("awr.format_version", FORMAT_VERSION.to_string())
        .with_metadata("awr.dataset_fingerprint", run.datasets.fingerprint()?)
        .write(run.folder.join(name))
}

/// A row per frame, with the columns that say which frame it is in its own dataset.
fn frame_table(run: &Run, episodes: &[RunEpisode]) -> Table {
    let table =
        Table::new().with_i64("index", episodes.iter().flat_map(|e| &e.index).map(|index| index.0).collect());
    with_episodes(run, table, episodes.iter().flat_map(|episode| std::iter::repeat_n(episode, episode.len())))
        .with_i64("frame_index", episodes.iter().flat_map(|episode| episode.frame_index.clone()).collect())
}

/// Adds the columns that say which episode each row is of.
fn with_episodes<'a>(
    run: &Run,
    mut table: Table,
    rows: impl Iterator<Item = &'a RunEpisode> + Clone,
) -> Table {
    if let [(first, _), _, ..] = &run.datasets.all[..] {
        table = table
            .with_strings("dataset", rows.clone().map(|e| e.name.dataset.as_ref().unwrap_or(first).clone()));
    }
    table.with_i64("episode_index", rows.map(|episode| episode.id as i64).collect())
}
