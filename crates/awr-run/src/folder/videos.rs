//! What work on an episode's video is filed under, so that it is found again whatever the episode's number.

use std::path::{Path, PathBuf};

use anyhow::Result;
use awr_core::files::write_json;
use awr_data::{Digest, Signature};
use serde::{Deserialize, Serialize};

use super::{files::read_optional, record::Scoring};
use crate::datasets::RunEpisode;

/// One video, as each encoding of it that has been seen.
#[derive(Serialize, Deserialize)]
struct Video {
    digests: Vec<Digest>,
    signature: Signature,
}

/// It stays the same when the video is encoded again, as LeRobot does to a file that loses an episode.
pub fn video_id(folder: &Path, episode: &RunEpisode, camera: &str) -> Result<Digest> {
    let (dataset, rows) = (&episode.dataset, episode.key.and(camera.as_bytes()));
    let (camera, path) = (dataset.camera(camera)?, folder.join(format!("annotations/videos/{rows}.json")));
    let digest = dataset.frames_digest(camera, episode)?;
    let mut known: Vec<Video> = read_optional(&path)?.unwrap_or_default();
    if !known.iter().any(|video| video.digests.contains(&digest)) {
        let signature = dataset.signature(camera, episode)?;
        match known.iter_mut().find(|video| video.signature.resembles(&signature)) {
            Some(video) => video.digests.push(digest),
            None => known.push(Video { digests: vec![digest], signature }),
        }
        write_json(&path, &known)?;
    }
    let first =
        known.iter().find(|video| video.digests.contains(&digest)).map_or(digest, |video| video.digests[0]);
    Ok(first.and(&[episode.len() as f64, dataset.fps()]))
}

pub fn scores_path(folder: &Path, episode: &RunEpisode, scoring: &Scoring) -> Result<PathBuf> {
    let model = &scoring.model;
    let settings = (
        scoring.task_of(episode),
        &model.model,
        model.prefixes,
        model.max_frames,
        model.image_size,
        model.precision,
    );
    let key = video_id(folder, episode, &scoring.camera)?
        .and(&serde_json::to_vec(&(settings, scoring.prompt_version))?);
    Ok(folder.join(format!("annotations/{key}.json")))
}
