//! The policy that training starts from, when training is going to replace it.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use awr_core::safetensors::Reader;
use awr_data::Digest;

use crate::folder::{link_folder, remove, resolve};

/// Copies a policy that lies among the run folder's own to `starts/`, and returns the copy's path.
pub fn keep(folder: &Path, init: &Path) -> Result<Option<String>> {
    let (folder, weights) = (resolve(folder)?, init.join("model.safetensors"));
    if !["policies", "snapshots"].iter().any(|name| init.starts_with(folder.join(name))) || !weights.exists()
    {
        return Ok(None);
    }
    let copy = folder.join("starts").join(tensors_digest(&weights, |_| true)?.to_string());
    if !copy.exists() {
        let draft = copy.with_extension(format!("{}.partial", std::process::id()));
        let copied = link_folder(init, &draft).and_then(|()| fs::rename(&draft, &copy));
        remove(&draft)?;
        // A shard may have got there first.
        copied
            .or_else(|error| if copy.exists() { Ok(()) } else { Err(error) })
            .with_context(|| format!("cannot write {}", copy.display()))?;
    }
    Ok(Some(copy.display().to_string()))
}

/// Of the tensors whose names pass `test`, whatever their prefix and dtype. Training changes a tensor throughout,
/// so its first row stands for it.
pub fn tensors_digest(file: &Path, test: impl Fn(&str) -> bool) -> Result<Digest> {
    let reader = Reader::open(&[file])?;
    reader.names().into_iter().filter(|name| test(name)).try_fold(Digest::of::<u8>(&[]), |digest, name| {
        let tensor = reader.get(name)?;
        Ok(digest.and(&if tensor.shape.len() > 1 {
            tensor.rows(0..1)?.values()?
        } else {
            tensor.values()?
        }))
    })
}
