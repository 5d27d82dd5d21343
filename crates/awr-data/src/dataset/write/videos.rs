//! Each camera's videos, and the statistics of its pixels.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::Float64Array;
use awr_core::{Array2, files::write_atomically_with};
use rayon::prelude::*;
use serde_json::json;

use super::{Excerpt, VIDEO_FILE_MB, Written, file_name};
use crate::dataset::camera::Camera;
use crate::video::{Splice, Video};

/// Statistics are of at least this many frames and one of each episode, and about this many pixels of each.
const FRAMES: usize = 40;
const PIXELS: usize = 1000;

pub(super) fn write(root: &Path, excerpts: &[Excerpt]) -> Result<Vec<Written>> {
    let camera = |camera: &Camera| {
        let mut written = Written::default();
        let (video, pixels) = rayon::join(
            || camera.is_video.then(|| splice(root, camera, excerpts, &mut written)).transpose(),
            || (!camera.is_depth).then(|| sample_pixels(camera, excerpts)).transpose(),
        );
        let mut feature = excerpts[0].dataset.info.features[&camera.key].clone();
        let mut size = (camera.height, camera.width);
        if let Some(video) = video? {
            size = (video.height(), video.width());
            let mut info =
                feature.as_object_mut().and_then(|it| it.remove("info").or(it.remove("video_info")));
            let info =
                info.take_if(|info| info.is_object()).unwrap_or(json!({"video.codec": video.codec_name()}));
            feature["info"] = info;
            for (key, value) in
                [("video.height", json!(size.0)), ("video.width", json!(size.1)), ("has_audio", json!(false))]
            {
                feature["info"][key] = value;
            }
        }
        if let Some((pixels, counts)) = pixels? {
            (feature["shape"], feature["names"]) =
                (json!([size.0, size.1, 3]), json!(["height", "width", "channels"]));
            written.add_stats(&camera.key, &[3, 1, 1], &pixels, &counts)?;
        }
        written.features.insert(camera.key.clone(), feature);
        Ok(written)
    };
    excerpts[0].dataset.cameras.par_iter().map(camera).collect()
}

/// Gives the first episode's source.
fn splice(root: &Path, camera: &Camera, excerpts: &[Excerpt], written: &mut Written) -> Result<Video> {
    let (first, fps) = (excerpts[0].video(camera)?.0, excerpts[0].dataset.fps());
    let (mut files, mut numbers, mut starts) = (Vec::<Splice>::new(), vec![], vec![]);
    for excerpt in excerpts {
        let (video, offset) = excerpt.video(camera)?;
        let [size, usual] = [&video, &first].map(|video| format!("{}x{}", video.width(), video.height()));
        ensure!(
            size == usual,
            "{video:?} is {size} and {first:?} is {usual}, but LeRobot needs one size; choose one with --episodes"
        );
        if !files.last().is_some_and(|file| file.accepts(&video) && file.bytes < VIDEO_FILE_MB << 20) {
            files.push(Splice::default());
        }
        let number = files.len() - 1;
        let places = excerpt
            .spans()
            .iter()
            .map(|span| files[number].push(&video, offset + span.start..offset + span.end));
        starts.push(Vec::from_iter(places)[0]);
        numbers.push(number);
    }
    let prefix = format!("videos/{}", camera.key);
    ensure!(crate::files::is_inside(&prefix), "the camera's name {:?} cannot be a folder's", camera.key);
    for (number, file) in files.iter().enumerate() {
        write_atomically_with(root.join(file_name(&prefix, number, "mp4")), |out| file.write(out, fps))?;
    }
    written.list_files(&prefix, &numbers);
    for (name, is_end) in [("from", false), ("to", true)] {
        let time =
            |(start, excerpt): (&usize, &Excerpt)| (start + usize::from(is_end) * excerpt.len()) as f64 / fps;
        let times = Arc::new(Float64Array::from_iter_values(starts.iter().zip(excerpts).map(time)));
        written.listing =
            std::mem::take(&mut written.listing).with_column(&format!("{prefix}/{name}_timestamp"), times);
    }
    Ok(first)
}

/// By episode: RGB from 0 to 1, and the frames that it stands for.
fn sample_pixels(camera: &Camera, excerpts: &[Excerpt]) -> Result<(Vec<Array2>, Vec<usize>)> {
    let count = FRAMES.div_ceil(excerpts.len());
    let sample = |(number, excerpt): (usize, &Excerpt)| {
        // The golden ratio spreads the episodes' frames over the whole task.
        let shift = (number as f64 * 0.618).fract();
        let place = |part| ((part as f64 + shift) / count as f64 * excerpt.len() as f64) as usize;
        let frames = (0..count).filter_map(|part| excerpt.frames().nth(place(part)));
        let mut values = vec![];
        for image in excerpt.dataset.frames(camera, excerpt.episode, frames)? {
            let rgb = image?.rgb;
            // An odd step does not keep to a few columns.
            let pixels = rgb.chunks(3).step_by((rgb.len() / 3 / PIXELS) | 1);
            values.extend(pixels.flatten().map(|&value| f32::from(value) / 255.0));
        }
        anyhow::Ok(Array2 { width: 3, values })
    };
    let pixels = excerpts.par_iter().enumerate().map(sample).collect::<Result<_>>();
    Ok((pixels.with_context(|| format!("cannot read camera {}", camera.key))?, vec![count; excerpts.len()]))
}
