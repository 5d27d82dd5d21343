//! One repository of the Hub and its folder in the cache:
//! `refs/<revision>` names a commit, `snapshots/<commit>/<file>` links to `blobs/<etag>`, and
//! `.no_exist/<commit>/<file>` records that there is no such file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use awr_core::files::write_atomically;
use hf_hub::repository::{GitRefInfo, RepoTreeEntry};
use hf_hub::{HFError, HFResult, RepoType, RepoTypeAny};
use sha2::{Digest, Sha256};

use super::client::{Api, Client, Monitor};
use super::reference::Reference;
use super::settings::Hub;
use crate::files;

/// How far the download of one file has come, in bytes.
pub struct Transfer<'a> {
    pub file: &'a str,
    pub done: u64,
    pub total: u64,
}

/// Called as a download goes on, perhaps from several threads.
pub type Progress<'a> = &'a (dyn Fn(&Transfer) + Sync);

/// Files are named from the reference's subfolder.
pub(crate) struct Repo {
    client: Client,
    /// Empty, or the subfolder and a slash.
    pub prefix: String,
    folder: PathBuf,
    locks: PathBuf,
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Repo {
    pub fn new(hub: &Hub, kind: RepoTypeAny, Reference { id, subfolder, .. }: &Reference) -> Self {
        let cache =
            if kind == RepoTypeAny::Dataset { hub.lerobot_home.join("hub") } else { hub.cache.clone() };
        let name = format!("{}--{}", kind.plural(), id.replace('/', "--"));
        let (folder, locks) = (cache.join(&name), cache.join(".locks").join(name));
        let prefix = if subfolder.is_empty() { String::new() } else { format!("{subfolder}/") };
        Self { client: Client::new(Hub { cache, ..hub.clone() }, kind, id), prefix, folder, locks }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(&self.prefix).components().collect()
    }

    /// The file that says which commit a revision was when it was downloaded.
    pub fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    pub fn cached_commit(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.reference(revision)).unwrap_or(revision.into());
        is_commit(named.trim()).then(|| named.trim().into())
    }

    /// A file of a revision. Once one is cached, the others come from the same commit.
    pub fn file(&self, revision: &str, name: &str, progress: Progress) -> Result<Option<PathBuf>> {
        ensure!(files::is_inside(name), "`{name}` is not a path within the repository");
        let cached = || {
            let commit = self.cached_commit(revision)?;
            let path = Some(self.snapshot(&commit).join(name)).filter(|path| path.is_file());
            (path.is_some() || self.is_known_absent(&commit, name)).then_some(path)
        };
        if let Some(path) = cached() {
            return Ok(path);
        }
        // hf-hub's own lock gives up after ten seconds. A file system without locks serves one process.
        let _lock = self.lock(name);
        if let Some(path) = cached() {
            return Ok(path);
        }
        let revision = self.cached_commit(revision).unwrap_or(revision.into());
        let is_large = [".safetensors", ".parquet", ".mp4"].iter().any(|ending| name.ends_with(ending));
        let blobs = (is_large && !self.client.hub.xet).then(|| self.folder.join("blobs"));
        let (at, path) = (revision.clone(), format!("{}{name}", self.prefix));
        let report = |done, total| progress(&Transfer { file: name, done, total });
        let found = self.client.call(&report, move |api, monitor| {
            match download(api, &at, &path, blobs.as_deref(), &monitor) {
                Err(HFError::EntryNotFound { .. }) => Ok(None),
                outcome => outcome.map(Some),
            }
        })?;
        if found.is_none() {
            self.probe(&revision, name)?;
        }
        Ok(found)
    }

    /// Asks whether a file exists, so that [`Self::is_known_absent`] can tell from now on. It fails if what
    /// is missing is the revision or the repository, which a download does not tell apart.
    pub fn probe(&self, revision: &str, name: &str) -> Result<()> {
        let (at, path) = (revision.to_owned(), format!("{}{name}", self.prefix));
        let is_absent = self.client.call(&|_, _| {}, move |api, _| {
            match api.get_file_metadata().filepath(&path).revision(&at).send() {
                Err(HFError::EntryNotFound { context: Some(context), .. })
                    if context.error_code.as_deref().is_none_or(|code| code == "EntryNotFound") =>
                {
                    Ok(true)
                }
                // A large file redirects to storage, which knows no commits.
                Ok(_) | Err(HFError::MalformedResponse { .. }) => Ok(false),
                Err(error) => Err(error),
            }
        })?;
        let commit = self.cached_commit(revision).filter(|_| is_absent);
        commit.map_or(Ok(()), |commit| write_atomically(self.absence(&commit, name), []))
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence(commit, name).exists()
    }

    pub fn is_offline(&self) -> bool {
        self.client.hub.offline
    }

    /// The first of these tags or branches that the Hub has, and its commit.
    pub fn resolve<'a>(&self, revisions: &[&'a str]) -> Result<(&'a str, String)> {
        let refs = self.client.call(&|_, _| {}, |api, _| api.list_refs().send())?;
        let commit = |name: &str| {
            let named = refs.tags.iter().chain(&refs.branches).find(|found| found.name == name);
            let commit = named.map_or(name, |GitRefInfo { target_commit, .. }| target_commit);
            is_commit(commit).then(|| commit.to_owned())
        };
        let found = revisions.iter().find_map(|&name| Some((name, commit(name)?)));
        found.with_context(|| format!("it has no tag or branch named {}", revisions.join(" or ")))
    }

    /// The files in and below a folder.
    pub fn list(&self, commit: &str, folder: &str) -> Result<Vec<String>> {
        let (commit, folder) = (commit.to_owned(), format!("{}{folder}", self.prefix));
        let entries = self.client.call(&|_, _| {}, move |api, _| {
            api.list_tree().revision(&commit).path_in_repo(&folder).recursive(true).send()
        })?;
        let name = |entry: &RepoTreeEntry| match entry {
            RepoTreeEntry::File { path, .. } => path.strip_prefix(&self.prefix).map(Into::into),
            RepoTreeEntry::Directory { .. } => None,
        };
        Ok(entries.iter().filter_map(name).collect())
    }

    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(&self.prefix).join(name)
    }

    fn lock(&self, name: &str) -> std::io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let lock = File::create(self.locks.join(format!("{}.lock", name.replace('/', "--"))))?;
        lock.lock().map(|()| lock)
    }
}

/// hf-hub caches whatever it is sent, even an error page, so the file is checked here.
fn download(
    api: &Api,
    revision: &str,
    name: &str,
    blobs_without_xet: Option<&Path>,
    monitor: &Arc<Monitor>,
) -> HFResult<PathBuf> {
    let request = || api.download_file().filename(name).revision(revision).progress(monitor.clone());
    // Xet cannot be turned off, but hf-hub goes round it into a folder, and only links a blob that is there.
    if let Some(blobs) = blobs_without_xet {
        let file = request().local_dir(blobs.with_file_name(".incomplete")).send()?;
        fs::create_dir_all(blobs)?;
        fs::rename(&file, blobs.join(sha256(&file, monitor)?))?;
    }
    let path = request().send()?;
    let blob = fs::canonicalize(&path)?;
    let etag = blob.file_name().unwrap_or_default();
    let has_size = [0, blob.metadata()?.len()].contains(&monitor.size.load(Relaxed));
    if has_size && (etag.len() != 64 || *etag == *sha256(&blob, monitor)?) {
        return Ok(path);
    }
    fs::remove_file(&blob)?;
    _ = fs::remove_file(&path);
    Err(HFError::Other("the download does not match the Hub's checksum and was discarded; run again".into()))
}

fn sha256(path: &Path, monitor: &Monitor) -> std::io::Result<String> {
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 18, File::open(path)?), Sha256::new());
    while !reader.fill_buf()?.is_empty() {
        hasher.update(reader.buffer());
        reader.consume(reader.buffer().len());
        monitor.keep_alive();
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
