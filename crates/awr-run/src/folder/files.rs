//! Claiming a run folder, and reading and removing its files.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use awr_core::files::read_json;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Holds the folder until the result is dropped, or the program ends. Shards share it with each other.
pub fn claim(folder: &Path, shared: bool) -> Result<File> {
    let lock = lock(folder, shared)?;
    if !shared {
        for (name, depth) in [("", 0), ("annotations", 1), ("eval", 1), ("features", 1), ("thumbnails", 1)] {
            sweep(&folder.join(name), depth);
        }
    }
    Ok(lock)
}

fn lock(folder: &Path, shared: bool) -> Result<File> {
    let cannot = || format!("cannot write to {}; choose another folder with --out", folder.display());
    fs::create_dir_all(folder).with_context(cannot)?;
    let file = File::options()
        .create(true)
        .append(true)
        .read(true)
        .open(folder.join(".lock"))
        .with_context(cannot)?;
    match if shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another awr is working in {}; wait for it, or choose another folder with --out",
                folder.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
    }
}

/// Removes the half-written files that a killed run has left, down to `depth` folders below.
fn sweep(folder: &Path, depth: usize) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(".tmp") && name.ends_with(".partial") {
            fs::remove_file(entry.path()).ok();
        } else if depth > 0 {
            sweep(&entry.path(), depth - 1);
        }
    }
}

/// Where a path leads through any links, even if its last parts do not exist yet.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            std::path::Component::ParentDir => drop(resolved.pop()),
            _ => resolved.push(part),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}

/// Removes a file or folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Copies a folder, taking no space where the file system has hard links.
pub fn link_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            link_folder(&from, &to)
        } else {
            fs::hard_link(&from, &to).or_else(|_| fs::copy(from, to).map(drop))
        }
    })
}

/// For a file that can be made anew. `None` if there is none.
pub fn read_optional<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| read_json(path).context("a file is damaged; delete it to make it anew")).transpose()
}

/// For a file with a `format_version`, of which this release writes `current`.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, current: u64) -> Result<Option<T>> {
    let damaged =
        || format!("{} is damaged; mend it, or delete it and give what it held again", path.display());
    let Some(json) = path.exists().then(|| read_json::<Value>(path)).transpose().with_context(damaged)?
    else {
        return Ok(None);
    };
    let version = json["format_version"].as_u64().unwrap_or(0);
    ensure!(version <= current, "{} has format {version}, from a newer awr; upgrade awr", path.display());
    serde_json::from_value(json).with_context(damaged)
}
