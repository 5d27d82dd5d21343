//! A short name for a dataset's contents, which copying the folder leaves as it is.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::Dataset;
use super::episode::Episode;
use super::listing::Listing;
use crate::digest::Digest;
use crate::files;

/// A large file is known by its length and this many evenly spaced blocks, the first and the last among them.
const BLOCKS: u64 = 16;
const BLOCK_LEN: u64 = 4096;
/// The search for an earlier fingerprint hashes the dataset once for each episode that it goes back.
const MAX_APPENDED: usize = 10_000;

impl Dataset {
    /// Sixteen hex digits that change when rows, tasks or images are edited.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(match &self.snapshot {
            Some(snapshot) => Digest::of(snapshot.identity().as_bytes()).to_string(),
            None => self.fingerprint_of(self.episodes.len(), &self.file_digests()),
        })
    }

    /// How many episodes there were when the dataset had this fingerprint, if it has only grown since.
    pub fn episodes_at(&self, fingerprint: &str) -> Option<usize> {
        if self.fingerprint().ok()? == fingerprint {
            return Some(self.episodes.len());
        }
        let mut counts = (1..self.episodes.len()).rev().take(MAX_APPENDED);
        let files = self.file_digests();
        counts.find(|&count| self.fingerprint_of(count, &files) == fingerprint)
    }

    fn fingerprint_of(&self, count: usize, files: &[(usize, u64)]) -> String {
        let end = self.episodes.get(count).map_or(usize::MAX, |episode| episode.id);
        let files = Vec::from_iter(files.iter().filter(|(first, _)| *first < end).map(|&(_, digest)| digest));
        Digest(self.info.fps.to_bits()).and(&self.episode_digests[..count]).and(&files).to_string()
    }

    /// Each file that holds frames, in order of name, with the id of its first episode.
    fn file_digests(&self) -> Vec<(usize, u64)> {
        let mut files = BTreeMap::new();
        for (&id, listed) in self.listing.episodes.iter().rev() {
            files.extend(listed.clips.values().map(|clip| (clip.file.as_str(), id)));
        }
        if self.cameras.iter().any(|camera| !camera.is_video) {
            for episode in self.episodes.iter().rev() {
                files.extend(episode.locations.iter().map(|at| (&*at.file, episode.id)));
            }
        }
        // A file that cannot be read counts as absent; `select` says what is wrong with it.
        let digest = |file| file_digest(&self.root.join(file)).map_or(0, |digest| digest.0);
        files.into_par_iter().map(|(file, first)| (first, digest(file))).collect()
    }
}

pub(super) fn episode_digests(episodes: &[Episode], listing: &Listing) -> Vec<u64> {
    episodes.par_iter().map(|episode| episode_digest(episode, listing).0).collect()
}

fn episode_digest(episode: &Episode, listing: &Listing) -> Digest {
    let mut digest = Digest(episode.id as u64).and(&[episode.success.map_or(2, u8::from)]);
    digest = digest.and(&episode.index.iter().map(|index| index.0).collect::<Vec<_>>());
    digest = digest.and(&episode.timestamps);
    for rows in [&episode.state, &episode.action].into_iter().chain(&episode.environment_state) {
        digest = digest.and(&rows.values);
    }
    for (first, task) in &episode.tasks.runs {
        digest = digest.and(&[*first as u64]).and(task.as_bytes());
    }
    for (camera, clip) in &listing.episodes[&episode.id].clips {
        digest = digest.and(camera.as_bytes()).and(clip.file.as_bytes());
        digest = digest.and(&[clip.from, clip.to]);
    }
    digest
}

fn file_digest(path: &Path) -> Result<Digest> {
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
    Ok(Digest(len).and(&bytes))
}
