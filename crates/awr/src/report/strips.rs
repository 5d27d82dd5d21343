//! An episode's thumbnails, one under another in a JPEG. They are kept, since decoding is slow.

use std::fs;

use anyhow::Result;
use awr_core::files::write_atomically;
use awr_data::Image;
use awr_reward::linspace_indices;
use awr_run::{Run, datasets::RunEpisode, folder::video_id};
use base64::{Engine, prelude::BASE64_STANDARD};
use rayon::prelude::*;
use serde::Serialize;

const A_SECOND: f64 = 4.;
const QUALITY: u8 = 60;

#[derive(Serialize)]
pub struct Strip {
    frames: Vec<usize>,
    /// In base 64.
    jpeg: String,
}

/// The longer side of a thumbnail, and the most of them an episode. The page stays at about 20 MB or less
/// up to 1,000 episodes.
fn allowance(episodes: usize) -> (usize, usize) {
    match episodes {
        ..=60 => (256, 40),
        61..=150 => (160, 24),
        151..=400 => (128, 16),
        _ => (96, 10),
    }
}

/// A strip per episode. One whose video cannot be read any more has none, and a note says so.
pub fn gather(run: &Run, camera: &str, episodes: &[RunEpisode]) -> Vec<Option<Strip>> {
    let (side, most) = allowance(episodes.len());
    let progress = run.reporter.progress("Thumbnails", 0, episodes.len());
    let strip = |episode: &RunEpisode| {
        let count = (episode.len() as f64 / run.datasets.fps() * A_SECOND).ceil() as usize;
        let frames = linspace_indices(0, episode.len() - 1, count.clamp(10, most).min(episode.len()));
        let path =
            run.folder.join(format!("thumbnails/{side}/{}.jpg", video_id(&run.folder, episode, camera)?));
        let bytes = fs::read(&path).or_else(|_| {
            let bytes = draw(episode.frames(camera, frames.clone())?, side, QUALITY)?;
            write_atomically(&path, &bytes).map(|()| bytes)
        })?;
        progress.advance(1);
        anyhow::Ok(Strip { frames, jpeg: BASE64_STANDARD.encode(bytes) })
    };
    let strips: Vec<_> = episodes.par_iter().map(strip).collect();
    if let Some(error) = strips.iter().find_map(|strip| strip.as_ref().err()) {
        run.reporter.note(&format!("The report lacks some thumbnails: {error:#}"));
    }
    strips.into_iter().map(Result::ok).collect()
}

/// No frame is made larger than it is.
pub fn draw(images: impl Iterator<Item = Result<Image>>, side: usize, quality: u8) -> Result<Vec<u8>> {
    let (mut size, mut rgb) = (None, vec![]);
    for image in images {
        let image = image?;
        // Whole JPEG blocks keep each thumbnail from bleeding into the next.
        let fit = |length: usize| {
            (length * side / image.width.max(image.height).max(side)).max(1).next_multiple_of(8)
        };
        let &mut (width, height) = size.get_or_insert((fit(image.width), fit(image.height)));
        rgb.extend(image.bilinear(width, height).rgb);
    }
    let width = size.map_or(1, |(width, _)| width);
    Image { width, height: rgb.len() / (3 * width), rgb }.jpeg(quality)
}
