//! Progress that another tool has estimated, in the table that LeRobot's RA-BC reads.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, ensure};
use awr_data::{Episode, table::Table};

use crate::{ids::Ids, run::Run};

/// By episode and frame, with NaN where the file has no value.
pub fn read(path: &Path, run: &Run, episodes: &[&Episode]) -> Result<Vec<Vec<f32>>> {
    let (table, file) = (Table::read(path)?, path.display());
    let other = "it was made for another dataset, or for this one before it was edited";
    if let Some(fingerprint) = table.metadata("awr.dataset_fingerprint") {
        ensure!(fingerprint == run.dataset.fingerprint()?, "cannot use {file}: {other}");
    }
    // SARM writes either column, or both.
    let dense_only = table.has("progress_dense") && !table.has("progress_sparse");
    let values = table.f32s_with_gaps(if dense_only { "progress_dense" } else { "progress_sparse" })?;
    let (indices, ids, frames) =
        (table.i64s("index")?, table.i64s("episode_index")?, table.i64s("frame_index")?);

    let position: HashMap<_, _> =
        episodes.iter().enumerate().map(|(i, episode)| (episode.id as i64, i)).collect();
    let mut progress: Vec<_> = episodes.iter().map(|episode| vec![f32::NAN; episode.len()]).collect();
    for row in 0..table.len() {
        let (id, frame) = (ids[row], frames[row]);
        let Some(&i) = position.get(&id) else { continue };
        ensure!(
            episodes[i].index.get(frame as usize).is_some_and(|index| index.0 == indices[row]),
            "{file} puts frame {frame} of episode {id} at index {}, and the dataset does not: {other}",
            indices[row]
        );
        progress[i][frame as usize] = values[row];
    }
    let empty =
        episodes.iter().zip(&progress).filter(|(_, values)| values.iter().all(|value| value.is_nan()));
    let empty: Ids = empty.map(|(episode, _)| episode.id).collect();
    ensure!(
        empty.0.is_empty(),
        "{file} has no progress for episodes {empty}; leave them out with --episodes"
    );
    Ok(progress)
}
