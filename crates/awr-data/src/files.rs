//! Finding and opening a dataset's files, with a useful error.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::limits;

/// Opens a file, telling the usual remains of an unfinished download from damage. The caller names the file.
pub(crate) fn open(path: &Path) -> Result<File> {
    const LFS_POINTER: &[u8] = b"version https://git-lfs";
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && path.is_symlink() => {
            bail!("it links to a file that is gone, so the download is incomplete; download it again")
        }
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("the file is missing"),
        found => ensure!(found?.is_file(), "it is not a file"),
    }
    let mut file = File::open(path)?;
    let mut head = Vec::new();
    (&file).take(LFS_POINTER.len() as u64).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), "the file is empty");
    ensure!(
        head != LFS_POINTER,
        "it is a Git LFS pointer, so the download is incomplete; run `git lfs pull`"
    );
    file.rewind()?;
    Ok(file)
}

/// Whether a path stays below the folder that it is joined to.
pub(crate) fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

/// Reads a JSON or JSON Lines file.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let file = open(path)?;
    let limit = limits::METADATA_BYTES;
    ensure!(file.metadata()?.len() <= limit, "it is past the limit of {} MB", limit >> 20);
    Ok(std::io::read_to_string(file)?.trim_start_matches('\u{feff}').to_owned())
}

/// What is in and below `folder`, in order of name, without hidden files such as macOS's `._*`.
pub(crate) fn walk(folder: &Path, depth: usize) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).max_depth(depth).sort_by_file_name();
    let shown = entries
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.flatten().map(walkdir::DirEntry::into_path)
}

pub(crate) fn parquet_files(folder: &Path) -> Vec<PathBuf> {
    walk(folder, 3).filter(|path| path.extension().is_some_and(|extension| extension == "parquet")).collect()
}
