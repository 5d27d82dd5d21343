//! Writing files so that a crash leaves no half of one, and reading JSON with a useful error.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

/// Replaces `path` in one step: a reader, even after a crash, sees the old file or the whole new one.
pub fn write_atomically(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_atomically_with(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

/// [`write_atomically`] for contents that are produced piece by piece.
pub fn write_atomically_with(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    let replace = || -> Result<()> {
        let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // Unlike a default temporary file, this one has the permissions of any other new file.
        let mut draft =
            tempfile::Builder::new().suffix(".partial").make_in(folder, |p| File::create_new(p))?;
        let mut out = BufWriter::new(draft.as_file_mut());
        write(&mut out)?;
        out.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        draft.persist(path).map_err(|error| error.error)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, serde_json::to_string_pretty(value)? + "\n")
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let context = || format!("cannot read {}", path.display());
    serde_json::from_slice(&fs::read(path).with_context(context)?).with_context(context)
}
