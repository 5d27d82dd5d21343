//! Datasets named by a Hub id. Only the files that are needed are downloaded, into LeRobot's own cache.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use awr_core::files::write_atomically;
use hf_hub::RepoTypeAny;
use rayon::prelude::*;

use super::info::INFO;
use super::listing::Listing;
use crate::hub::{Hub, Progress, Reference, Repo};

/// LeRobot tags each upload with its format, and `main` may have moved on. The best comes first.
const REVISIONS: [&str; 5] = ["v3.1", "v3.0", "v2.1", "v2.0", "main"];
const PARALLEL_DOWNLOADS: usize = 8;

/// The commit on the Hub that a dataset's missing files can come from.
pub(super) struct Snapshot {
    id: String,
    repo: Repo,
    commit: String,
}

impl Snapshot {
    /// One that needs no network, with a note that says so.
    pub fn cached(hub: &Hub, reference: &Reference) -> Option<(Self, String)> {
        let (repo, id) = (Repo::new(hub, RepoTypeAny::Dataset, reference), reference.id);
        let has_metadata = |commit: &String| Listing::of(&repo.snapshot(commit)).is_ok();
        let cached = |&name| Some((name, repo.cached_commit(name).filter(has_metadata)?));
        let (name, commit) = revisions(reference).iter().find_map(cached)?;
        let file = repo.reference(name);
        let note =
            format!("using {id} at {name} as cached; to look for a newer one, delete {}", file.display());
        Some((Self { id: id.into(), repo, commit }, note))
    }

    /// Finds the commit to use, downloads its metadata, and says what it found.
    pub fn fetch(hub: &Hub, reference: &Reference, progress: Progress) -> Result<(Self, String)> {
        let (repo, id) = (Repo::new(hub, RepoTypeAny::Dataset, reference), reference.id);
        let (revision, commit) = repo.resolve(revisions(reference))?;
        let snapshot = Self { id: id.into(), repo, commit };
        let names = snapshot.repo.list(&snapshot.commit, "meta")?;
        ensure!(names.iter().any(|name| name == INFO), "it has no {INFO}, so it is not a LeRobot dataset");
        let is_needed = |name: &&str| {
            [INFO, "meta/episodes.", "meta/episodes/", "meta/tasks."]
                .iter()
                .any(|start| name.starts_with(start))
        };
        snapshot.download(names.iter().map(String::as_str).filter(is_needed), progress)?;
        // A camera that has neither its first video nor its last is taken never to have been recorded.
        let Listing { episodes, .. } = Listing::of(&snapshot.root())?;
        let ends = [episodes.values().next(), episodes.values().next_back()];
        for clip in ends.into_iter().flatten().flat_map(|listed| listed.clips.values()) {
            snapshot.repo.probe(&snapshot.commit, &clip.file)?;
        }
        // Written last, so that a cached revision always has all of its metadata.
        write_atomically(snapshot.repo.reference(revision), &snapshot.commit)?;
        Ok((snapshot, format!("using {id} at {revision} from the Hub")))
    }

    pub fn root(&self) -> PathBuf {
        self.repo.snapshot(&self.commit)
    }

    /// A snapshot gains files as they are needed, but is always the same folder of the same commit.
    pub fn identity(&self) -> String {
        format!("{}{}", self.commit, self.repo.prefix)
    }

    pub fn is_known_absent(&self, name: &str) -> bool {
        self.repo.is_known_absent(&self.commit, name)
    }

    /// Gets the files that are not here yet. One that the Hub lacks too is left for the checks to report.
    pub fn download<'a>(&self, names: impl IntoIterator<Item = &'a str>, progress: Progress) -> Result<()> {
        let root = self.root();
        let missing: BTreeSet<_> = names.into_iter().filter(|name| !root.join(name).is_file()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let get = |name: &&str| {
            let file = self.repo.file(&self.commit, name, progress);
            file.map(drop).with_context(|| format!("cannot download {name} of {}", self.id))
        };
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(PARALLEL_DOWNLOADS.min(missing.len())).build()?;
        pool.install(|| missing.par_iter().try_for_each(get))
    }

    /// Gets every table under `data/`, for when the table of episodes points at the wrong ones.
    pub fn download_all_rows(&self, progress: Progress) -> Result<()> {
        if self.repo.is_offline() {
            return Ok(());
        }
        let names = self.repo.list(&self.commit, "data")?;
        self.download(names.iter().map(String::as_str).filter(|name| name.ends_with(".parquet")), progress)
    }
}

fn revisions<'a>(reference: &'a Reference) -> &'a [&'a str] {
    reference.revision.as_ref().map_or(&REVISIONS, std::slice::from_ref)
}
