//! A short name for a dataset's contents, which copying the folder leaves as it is.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use bytemuck::{Pod, cast_slice};
use rayon::prelude::*;
use twox_hash::XxHash64;

use super::Dataset;
use super::episode::Episode;
use super::listing::Listing;
use crate::files;

/// A large file is known by its length and this many evenly spaced blocks, the first and the last among them.
const BLOCKS: u64 = 16;
const BLOCK_LEN: u64 = 4096;

impl Dataset {
    /// Sixteen hex digits that change when rows, tasks or images are edited.
    pub fn fingerprint(&self) -> Result<String> {
        let digest = match &self.snapshot {
            Some(snapshot) => hash(0, snapshot.identity().as_bytes()),
            None => {
                let mut files: BTreeSet<_> = self.videos.keys().collect();
                if self.cameras.iter().any(|camera| !camera.is_video) {
                    files.extend(self.episodes.iter().map(|episode| &episode.data_file));
                }
                // A file that cannot be read counts as absent; `select` says what is wrong with it.
                let digest = |file: &&String| file_digest(&self.root.join(file)).unwrap_or(0);
                hash(self.rows_digest, &files.par_iter().map(digest).collect::<Vec<_>>())
            }
        };
        Ok(format!("{digest:016x}"))
    }
}

pub(super) fn rows_digest(episodes: &[Episode], listing: &Listing, fps: f64) -> u64 {
    let digests: Vec<_> = episodes.par_iter().map(|episode| episode_digest(episode, listing)).collect();
    hash(fps.to_bits(), &digests)
}

fn episode_digest(episode: &Episode, listing: &Listing) -> u64 {
    let mut digest = hash(episode.id as u64, &[episode.success.map_or(2, u8::from)]);
    digest = hash(digest, &episode.index.iter().map(|index| index.0).collect::<Vec<_>>());
    digest = hash(digest, &episode.timestamps);
    for rows in [&episode.state, &episode.action].into_iter().chain(&episode.environment_state) {
        digest = hash(digest, &rows.values);
    }
    for (first, task) in &episode.tasks.runs {
        digest = hash(hash(digest, &[*first as u64]), task.as_bytes());
    }
    for (camera, clip) in &listing.episodes[&episode.id].clips {
        digest = hash(hash(digest, camera.as_bytes()), clip.file.as_bytes());
        digest = hash(digest, &[clip.from, clip.to]);
    }
    digest
}

fn hash<T: Pod>(so_far: u64, values: &[T]) -> u64 {
    XxHash64::oneshot(so_far, cast_slice(values))
}

fn file_digest(path: &Path) -> Result<u64> {
    let mut file = files::open(path)?;
    let (len, mut bytes) = (file.metadata()?.len(), Vec::new());
    if len <= BLOCKS * BLOCK_LEN {
        file.read_to_end(&mut bytes)?;
    } else {
        for block in 0..BLOCKS {
            file.seek(SeekFrom::Start((len - BLOCK_LEN) * block / (BLOCKS - 1)))?;
            (&file).take(BLOCK_LEN).read_to_end(&mut bytes)?;
        }
    }
    Ok(hash(len, &bytes))
}
