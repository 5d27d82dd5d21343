//! An episode's frames, from whichever file holds them.

use std::sync::PoisonError;

use anyhow::{Context, Result};

use super::align::{Alignment, align};
use super::camera::Camera;
use super::episode::Episode;
use super::listing::Clip;
use super::problems::name_episodes;
use super::{Dataset, images};
use crate::frames::{Frames, ascending};
use crate::video::Video;

/// How many episodes are tried in search of a camera's true size.
const SIZE_TRIES: usize = 8;

impl Dataset {
    /// Decodes frames of an episode, which must ascend. Threads can each decode their own.
    pub fn frames(
        &self,
        camera: &Camera,
        episode: &Episode,
        frames: impl IntoIterator<Item = usize>,
    ) -> Result<Frames> {
        let frames =
            ascending(frames, episode.len()).with_context(|| name_episodes([episode.id]))?.into_iter();
        if camera.is_video {
            let (video, alignment) = self.aligned_video(camera, episode)?;
            video.frames(frames.map(|frame| alignment.frames[frame]))
        } else {
            let rows = frames.map(|frame| episode.file_rows[frame] as usize).collect();
            Ok(images::frames(self.root.join(&episode.data_file), camera.key.clone(), rows))
        }
    }

    pub(super) fn clip(&self, camera: &Camera, episode: usize) -> Option<&Clip> {
        self.listing.episodes.get(&episode)?.clips.get(&camera.key)
    }

    pub(super) fn aligned_video(&self, camera: &Camera, episode: &Episode) -> Result<(Video, Alignment)> {
        let clip =
            self.clip(camera, episode.id).context("the camera or the episode is of another dataset")?;
        let video = self.video(&clip.file)?;
        let alignment = align(&video, clip, &episode.timestamps, self.info.fps)
            .with_context(|| format!("cannot use {}", self.root.join(&clip.file).display()))?;
        Ok((video, alignment))
    }

    /// Opens each file once, however many episodes it holds.
    fn video(&self, file: &str) -> Result<Video> {
        let mut slot = self.videos[file].lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(video) => Ok(video.clone()),
            None => Ok(slot.insert(Video::open(self.root.join(file))?).clone()),
        }
    }

    /// Leaves out the cameras that were never recorded, and gives the others the size of their frames.
    pub(super) fn inspect_cameras(&mut self) {
        let mut cameras = self.info.cameras();
        cameras.iter_mut().for_each(|camera| camera.has_files = self.has_files(camera));
        // With nothing else to look at, the missing files are a fault, which `select` reports.
        if cameras.iter().any(|camera| camera.has_files && !camera.is_depth) {
            let absent = cameras.extract_if(.., |camera| !camera.has_files);
            self.notes
                .extend(absent.map(|camera| format!("camera {} has no files and is left out", camera.key)));
        }
        for camera in &mut cameras {
            let size =
                self.episodes.iter().take(SIZE_TRIES).find_map(|episode| self.frame_size(camera, episode));
            if let Some((width, height)) = size.filter(|&size| size != (camera.width, camera.height)) {
                let Camera { key, width: declared_width, height: declared_height, .. } = &camera;
                self.notes.push(format!(
                    "camera {key} is {width}x{height}, not {declared_width}x{declared_height} as declared"
                ));
                (camera.width, camera.height) = (width, height);
            }
        }
        self.cameras = cameras;
    }

    fn has_files(&self, camera: &Camera) -> bool {
        if !camera.is_video {
            let has_column = |episode: &Episode| {
                let parquet = crate::columns::open(&self.root.join(&episode.data_file), |_| false);
                parquet.is_ok_and(|parquet| parquet.schema().field_with_name(&camera.key).is_ok())
            };
            return self.episodes.iter().take(SIZE_TRIES).any(has_column);
        }
        let mut clips = self.listing.episodes.values().filter_map(|listed| listed.clips.get(&camera.key));
        match &self.snapshot {
            Some(snapshot) => {
                let ends = [clips.next(), clips.next_back()];
                ends.into_iter().flatten().any(|clip| !snapshot.is_known_absent(&clip.file))
            }
            None => clips.any(|clip| self.root.join(&clip.file).symlink_metadata().is_ok()),
        }
    }

    fn frame_size(&self, camera: &Camera, episode: &Episode) -> Option<(usize, usize)> {
        match self.clip(camera, episode.id) {
            Some(clip) => self.video(&clip.file).ok().map(|video| (video.width(), video.height())),
            None => {
                self.frames(camera, episode, [0]).ok()?.next()?.ok().map(|image| (image.width, image.height))
            }
        }
    }
}
