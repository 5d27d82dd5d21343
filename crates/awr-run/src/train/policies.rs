//! Putting policies and snapshots in the run folder, without losing one that is there.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use awr_policy::{Evaluation, Trainer};

use super::card::Card;
use crate::{folder::remove, robot::PRETRAINED, run::Run};

pub const FOLDER: &str = "policies";

/// Exports every weighting's policy, and the one that they started from.
pub fn publish(run: &Run, trainer: &Trainer, card: &Card, evaluation: &Evaluation) -> Result<Vec<PathBuf>> {
    let (policies, all_earlier) = (run.folder.join(FOLDER), run.folder.join("earlier"));
    let taken = fs::read_dir(&all_earlier).into_iter().flatten().flatten();
    let last = taken.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()).max().unwrap_or(0);
    let (draft, earlier) = (policies.join(".draft"), all_earlier.join((u64::from(last) + 1).to_string()));
    // The old policy is moved aside first, so that a kill at any moment leaves both whole.
    let replace = |name: &str| {
        let place = policies.join(name);
        let swap = || {
            if holds_same(&place, &draft).unwrap_or(false) {
                return fs::remove_dir_all(&draft);
            }
            if place.exists() {
                fs::create_dir_all(&earlier)?;
                fs::rename(&place, earlier.join(name))?;
            }
            fs::rename(&draft, &place)
        };
        swap().with_context(|| format!("cannot write {}", place.display())).map(|()| place)
    };
    let mut folders = vec![];
    for (i, weighting) in run.config.weightings().iter().enumerate() {
        trainer.export(i, &draft)?;
        folders.push(replace(weighting.name)?);
        card.write(&folders[i], weighting.name, trainer.steps_done_by(i), Some((evaluation, i)))?;
    }
    if trainer.export_start(&draft)? {
        card.write(&replace(PRETRAINED)?, PRETRAINED, 0, None)?;
    }
    if run.overwrite {
        remove(&earlier)?;
        // This fails unless it is empty.
        fs::remove_dir(all_earlier).ok();
    } else if earlier.exists() {
        run.reporter.note(&format!("The policies that these replace are kept in {}", earlier.display()));
    }
    Ok(folders)
}

/// Whether `folder` has every file of `other`, byte for byte.
fn holds_same(folder: &Path, other: &Path) -> io::Result<bool> {
    if other.is_dir() {
        let same = |entry: io::Result<fs::DirEntry>| {
            entry.and_then(|it| holds_same(&folder.join(it.file_name()), &it.path()))
        };
        return fs::read_dir(other)?.map(same).find(|same| !matches!(same, Ok(true))).unwrap_or(Ok(true));
    }
    let (mut a, mut b) = (BufReader::new(File::open(folder)?), BufReader::new(File::open(other)?));
    loop {
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}

/// How many snapshots each weighting keeps. They divide the training evenly.
#[derive(Clone, Copy)]
pub struct Snapshots(pub usize);

impl Snapshots {
    pub fn is_due(self, step: usize, steps: usize) -> bool {
        step < steps && step * (self.0 + 1) / steps > (step - 1) * (self.0 + 1) / steps
    }

    /// Exports a weighting as it is now, and only then removes its oldest snapshots.
    pub fn take(self, run: &Run, trainer: &Trainer, weighting: usize, card: &Card) -> Result<()> {
        let folder = run.folder.join("snapshots").join(run.config.weightings()[weighting].name);
        let newest = folder.join(format!("step-{:06}", trainer.steps_done_by(weighting)));
        trainer.export(weighting, &newest)?;
        card.write(&newest, run.config.weightings()[weighting].name, trainer.steps_done_by(weighting), None)?;
        let is_older = |path: &PathBuf| {
            let step = path.file_name().and_then(|name| name.to_str()?.strip_prefix("step-"));
            *path != newest && step.is_some_and(|step| step.parse::<usize>().is_ok())
        };
        let mut older =
            Vec::from_iter(fs::read_dir(&folder)?.flatten().map(|entry| entry.path()).filter(is_older));
        older.sort_by_cached_key(|path| {
            Reverse((path.metadata().and_then(|it| it.modified()).ok(), path.clone()))
        });
        older.iter().skip(self.0 - 1).try_for_each(|path| remove(path))
    }
}
