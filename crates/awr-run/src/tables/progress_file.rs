//! Progress that another tool has estimated, as a table with a row for each frame.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, ensure};
use awr_data::{GlobalIndex, table::Table};

use crate::{datasets::RunEpisode, run::Run};

/// By episode and frame, with NaN where the file has no value.
pub fn read(path: &Path, run: &Run, episodes: &[RunEpisode]) -> Result<Vec<Vec<f32>>> {
    let (table, file) = (Table::read(path)?, path.display());
    let other = "it was made for another dataset, or for this one before it was edited (`--progress none` does without it)";
    if let Some(fingerprint) = table.metadata("awr.dataset_fingerprint") {
        ensure!(fingerprint == run.datasets.fingerprint()?, "cannot use {file}: {other}");
    }
    // SARM gives sparse progress, dense or both. `lerobot-score` puts the model's name before each.
    let named = |ending: &str| table.names().find(|name| name.ends_with(ending));
    let column =
        ["progress_sparse", "sparse_progress", "progress_dense", "progress"].into_iter().find_map(named);
    let values = table.f32s_with_gaps(column.unwrap_or("progress_sparse"))?;
    let (indices, ids, frames) =
        (table.i64s("index")?, table.i64s("episode_index")?, table.i64s("frame_index")?);

    // Without a `dataset` column, the file is of the first dataset.
    let (first, datasets) =
        (&run.datasets.all[0].0, table.has("dataset").then(|| table.strings("dataset")).transpose()?);
    let position: HashMap<_, _> = episodes
        .iter()
        .enumerate()
        .map(|(i, e)| ((e.name.dataset.as_ref().unwrap_or(first), e.id as i64), i))
        .collect();
    let mut progress: Vec<_> = episodes.iter().map(|episode| vec![f32::NAN; episode.len()]).collect();
    for row in 0..table.len() {
        let (id, frame) = (ids[row], frames[row]);
        let Some(&i) = position.get(&(datasets.as_ref().map_or(first, |names| &names[row]), id)) else {
            continue;
        };
        // Other tools give the dataset's own `frame_index`, or count from the episode's first row.
        let (episode, index) = (&episodes[i], indices[row]);
        let place = episode.index.binary_search(&GlobalIndex(index)).ok();
        let place = place.filter(|&place| [episode.frame_index[place], place as i64].contains(&frame));
        let misplaced = || {
            format!(
                "{file} puts frame {frame} of episode {} at index {index}, and the dataset does not: {other}",
                episode.name
            )
        };
        progress[i][place.with_context(misplaced)?] = values[row];
    }
    let empty =
        episodes.iter().zip(&progress).filter(|(_, values)| values.iter().all(|value| value.is_nan()));
    let empty = RunEpisode::names(empty.map(|(episode, _)| episode));
    ensure!(
        empty.0.is_empty(),
        "{file} has no progress for episodes {empty}; leave them out with --episodes"
    );
    Ok(progress)
}
