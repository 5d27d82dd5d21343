//! Our progress and weights as a LeRobot score, and the commands that train on them.

use std::path::Path;

use anyhow::Result;
use awr_data::{Excerpt, table::Table};
use awr_stats::mean;
use serde_json::json;

use super::judged::Judged;
use crate::robot::{quote, yaml};

const NAME: &str = "awr";
const RABC: &str = "awr.rabc";

/// RA-BC weighs a frame by its signal's gain over a chunk: 0 for a loss, 1 above kappa, and linearly between. The
/// gain that we give it is the frame's share of the largest weight, less `FLOOR`.
const CHUNK_SIZE: usize = 50;
const KAPPA: f32 = 0.75;
const FLOOR: f32 = 0.12;

pub fn write(root: &Path, repo_id: &str, sources: &[&Judged], excerpts: &[Excerpt]) -> Result<()> {
    let kept = |of: fn(&Judged) -> &[f32]| {
        let own = |(source, excerpt): (&&Judged, &Excerpt)| {
            excerpt.frames().map(|frame| of(source)[frame]).collect()
        };
        sources.iter().zip(excerpts).map(own).collect::<Vec<Vec<f32>>>()
    };
    let (progress, weights) = (kept(|it| &it.progress).concat(), kept(|it| &it.weights));
    let all = weights.concat();
    let [usual, largest] =
        [mean(&all), all.iter().copied().fold(0., f32::max)].map(|it| it.max(f32::MIN_POSITIVE));
    let rows = || {
        (0..).zip(excerpts).flat_map(|(episode, it)| (0..it.len() as i64).map(move |frame| (episode, frame)))
    };

    let signal = |description| json!({"description": description, "greater_is_better": true});
    let signals = json!({
        "awr.progress": signal("Calibrated progress, from 0 to 1".to_string()),
        "awr.weight": signal("The frame's weight in awr's `calibrated`, with a mean of 1".to_string()),
        RABC: signal(format!("Not progress: RA-BC turns it into about awr.weight, with chunk_size {CHUNK_SIZE} and kappa {KAPPA}")),
    });
    let info =
        json!({"provenance": {"scorer": NAME, "version": env!("CARGO_PKG_VERSION")}, "signals": signals});
    let dataset = json!({"repo_id": repo_id, "revision": "v3.0", "total_episodes": excerpts.len(), "total_frames": all.len()});
    Table::new()
        .with_i64("index", (0..all.len() as i64).collect())
        .with_i64("episode_index", rows().map(|row| row.0).collect())
        .with_i64("frame_index", rows().map(|row| row.1).collect())
        .with_f32("awr.progress", progress)
        .with_f32(RABC, weights.iter().flat_map(|weights| for_rabc(weights, largest)).collect())
        .with_f32("awr.weight", all.iter().map(|weight| weight / usual).collect())
        .with_metadata("lerobot.scores.format", "lerobot.scores")
        .with_metadata("lerobot.scores.schema_version", "1")
        .with_metadata("lerobot.scores.dataset", dataset.to_string())
        .with_metadata("lerobot.scores.info", info.to_string())
        .write(root.join(format!("scores/{NAME}.parquet")))
}

/// Each value is the one a chunk later, or the last, less the gain that is wanted.
fn for_rabc(weights: &[f32], largest: f32) -> Vec<f32> {
    let (mut signal, last) = (vec![0.; weights.len()], weights.len() - 1);
    for frame in (0..last).rev() {
        signal[frame] = signal[last.min(frame + CHUNK_SIZE)] - (weights[frame] / largest - FLOOR);
    }
    signal
}

pub fn commands(repo_id: &str, root: &Path) -> Result<[String; 2]> {
    let (id, root) = (quote(&yaml(repo_id))?, quote(&yaml(&root.display().to_string()))?);
    let train =
        format!("lerobot-train --dataset.repo_id={id} --dataset.root={root} --policy.push_to_hub=false");
    Ok([
        format!("{train} --policy.type=act"),
        format!(
            "{train} \\\n    --policy.type=smolvla --policy.pretrained_path=lerobot/smolvla_base --policy.chunk_size={CHUNK_SIZE} \\\n    \
             --sample_weighting.type=rabc --sample_weighting.score_name={NAME} --sample_weighting.signal_name={RABC} \
             --sample_weighting.kappa={KAPPA}"
        ),
    ])
}
