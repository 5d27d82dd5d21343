//! Reads a dataset for `scripts/parity dataset` and `scripts/bench open decode`.
//!
//! usage: read_dataset DATASET               open and check it
//!        read_dataset DATASET decode N      also decode every Nth frame of every camera, on all threads
//!        read_dataset DATASET check         also check the recording
//!        read_dataset DATASET compare OTHER  also say which of OTHER's episodes each one is
//!        read_dataset DATASET dump FOLDER   also write its rows as JSON and its frames as raw RGB

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use awr_core::files::{write_atomically, write_atomically_with};
use awr_data::{Camera, Dataset, Episode, Request};
use rayon::prelude::*;
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let [source, job @ ..] = &args[..] else {
        bail!("usage: read_dataset DATASET [decode N | check | compare OTHER | dump FOLDER]")
    };

    let start = Instant::now();
    let dataset = Dataset::fetch(source, None, &|_| {})?;
    let cameras: Vec<_> = dataset.cameras().iter().collect();
    let mut selection = dataset.select(&Request { cameras: &cameras, ..Request::default() }, &|_| {})?;
    let fingerprint = dataset.fingerprint()?;
    let open_s = start.elapsed().as_secs_f64();

    let start = Instant::now();
    let mut matches = Vec::new();
    match job {
        [] => {}
        ["decode", step] => {
            let step = step.parse()?;
            selection.episodes.par_iter().try_for_each(|episode| {
                let decode = |camera: &&Camera| {
                    let mut images = dataset.frames(camera, episode, (0..episode.len()).step_by(step))?;
                    images.try_for_each(|image| image.map(drop))
                };
                cameras.iter().try_for_each(decode)
            })?;
        }
        ["check"] => selection.notes.extend(dataset.check(&selection.episodes, &cameras)?.notes),
        ["compare", other] => matches = compare(&dataset, &Dataset::open(other)?)?,
        ["dump", folder] => dump(&dataset, &selection.episodes, Path::new(folder))?,
        _ => bail!("unknown job {job:?}"),
    }
    let summary = json!({
        "open_s": open_s,
        "job_s": start.elapsed().as_secs_f64(),
        "rows": selection.episodes.iter().map(|episode| episode.len()).sum::<usize>(),
        "cameras": cameras.iter().map(|camera| &camera.key).collect::<Vec<_>>(),
        "fingerprint": fingerprint,
        "matches": matches,
        "notes": ([dataset.notes(), &selection.notes].concat()),
    });
    println!("{summary}");
    Ok(())
}

/// For each episode, the ids of the other's that have its key, its compressed frames, and frames like its own.
fn compare(dataset: &Dataset, other: &Dataset) -> Result<Vec<Value>> {
    let identify = |dataset: &Dataset| -> Result<Vec<_>> {
        let camera = dataset.scene_camera()?;
        let of =
            |e: &Episode| Ok((e.id, e.key, dataset.frames_digest(camera, e)?, dataset.signature(camera, e)?));
        dataset.episodes().par_iter().map(of).collect()
    };
    let theirs = identify(other)?;
    let matches = identify(dataset)?.into_iter().map(|(_, key, digest, signature)| {
        json!({
            "key": Vec::from_iter(theirs.iter().filter(|other| other.1 == key).map(|other| other.0)),
            "digest": Vec::from_iter(theirs.iter().filter(|other| other.2 == digest).map(|other| other.0)),
            "signature": Vec::from_iter(theirs.iter().filter(|other| other.3.resembles(&signature)).map(|other| other.0)),
        })
    });
    Ok(matches.collect())
}

fn dump(dataset: &Dataset, episodes: &[&Episode], folder: &Path) -> Result<()> {
    let rows = episodes.iter().flat_map(|episode| {
        (0..episode.len()).map(|frame| {
            json!({
                "episode_index": episode.id,
                "frame_index": episode.frame_index[frame],
                "index": episode.index[frame].0,
                "task": episode.task_at(frame),
                "observation.state": episode.state.row(frame),
                "action": episode.action.row(frame),
            })
        })
    });
    write_atomically(folder.join("rows.json"), serde_json::to_vec(&rows.collect::<Vec<_>>())?)?;
    for camera in dataset.cameras() {
        write_atomically_with(folder.join(&camera.key), |out| {
            for episode in episodes {
                for image in dataset.frames(camera, episode, 0..episode.len())? {
                    out.write_all(&image?.rgb)?;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
