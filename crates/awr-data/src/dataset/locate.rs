//! Which folder or snapshot a dataset's name means.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::info::INFO;
use super::listing::Listing;
use super::snapshot::Snapshot;
use crate::hub::{Hub, Progress, Reference};

pub(super) struct Source {
    pub root: PathBuf,
    pub snapshot: Option<Snapshot>,
    /// What was taken, unless that is plain.
    pub note: Option<String>,
}

impl Source {
    pub fn folder(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), snapshot: None, note: None }
    }

    pub fn locate(hub: &Hub, name: &str, progress: Progress) -> Result<Self> {
        let is_id = |reference: &Reference| !Path::new(reference.id).exists() && !Path::new(name).exists();
        let Some(reference) = Reference::parse(name).filter(is_id) else { return Ok(Self::folder(name)) };
        let from_hub = |(snapshot, note): (Snapshot, _)| Self {
            root: snapshot.root(),
            snapshot: Some(snapshot),
            note: Some(note),
        };
        let recorded = hub.lerobot_home.join(name);
        if recorded.join(INFO).exists()
            && !is_partial_download(&hub.lerobot_home.join(reference.id), &recorded)
        {
            return Ok(Self::folder(recorded));
        }
        if let Some(cached) = Snapshot::cached(hub, &reference) {
            return Ok(from_hub(cached));
        }
        let stamped = Vec::from_iter(stamps(&recorded).iter().map(|stamp| format!("{name}{stamp}")));
        match &stamped[..] {
            [] => Snapshot::fetch(hub, &reference, progress).map(from_hub).with_context(|| {
                let home = hub.lerobot_home.display();
                format!(
                    "`{name}` is not a folder or a whole recording in {home}, and cannot be had from the Hub"
                )
            }),
            [only] => {
                let note = format!("using {only}, since lerobot-record adds the date to a dataset's name");
                Ok(Self { note: Some(note), ..Self::folder(hub.lerobot_home.join(only)) })
            }
            _ => bail!(
                "lerobot-record adds the date to a dataset's name, so `{name}` is {} recordings; name those \
                 that you want: {}",
                stamped.len(),
                stamped.join(" ")
            ),
        }
    }
}

/// Older LeRobot downloaded to where it records, and only the episodes that it was asked for.
fn is_partial_download(repository: &Path, root: &Path) -> bool {
    let is_whole = |listing: Listing| {
        listing.episodes.values().all(|listed| {
            let videos = listed.clips.values().map(|clip| &clip.file);
            videos.chain([&listed.data_file]).all(|file| root.join(file).exists())
        })
    };
    repository.join(".cache/huggingface/download").exists() && !Listing::of(root).is_ok_and(is_whole)
}

/// The endings, such as `_20270105_101500`, with which there is a recording of this name. Oldest first.
fn stamps(recorded: &Path) -> Vec<String> {
    let siblings = recorded.parent().and_then(|owner| owner.read_dir().ok()).into_iter().flatten().flatten();
    let stamp = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let stamp = name.strip_prefix(recorded.file_name()?.to_str()?)?;
        let is_stamp = stamp.replace(|c: char| c.is_ascii_digit(), "0") == "_00000000_000000";
        // A recording that was given up before its first episode leaves a folder that lists none.
        (is_stamp && Listing::of(&entry.path()).is_ok()).then(|| stamp.to_owned())
    };
    let mut stamps = Vec::from_iter(siblings.filter_map(stamp));
    stamps.sort();
    stamps
}
