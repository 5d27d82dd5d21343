//! An episode's frames, from whichever file holds them.

use std::path::Path;
use std::sync::PoisonError;

use anyhow::{Context, Result, bail};

use super::align::{Alignment, align};
use super::camera::Camera;
use super::episode::Episode;
use super::info::INFO;
use super::listing::Clip;
use super::problems::{most_common, name_episodes};
use super::{Dataset, images};
use crate::files;
use crate::frames::{Frames, ascending};
use crate::rgb::Image;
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
            let frames = Vec::from_iter(frames);
            let distinct = frames.chunk_by(|a, b| a == b).map(|same| same[0]);
            let mut reader = images::Reader::new(&self.root, &camera.key, episode, distinct);
            Ok(Frames::new(frames, move |_| reader.read(Image::decode)))
        }
    }

    /// The colour cameras that can be read without a download.
    pub fn cameras_at_hand(&self) -> Vec<&Camera> {
        let is_here = |camera: &Camera| {
            let mut clips = self.episodes.iter().filter_map(|episode| self.clip(camera, episode.id));
            self.snapshot.is_none() || clips.all(|clip| self.root.join(&clip.file).exists())
        };
        self.cameras.iter().filter(|camera| !camera.is_depth && camera.has_files && is_here(camera)).collect()
    }

    pub(super) fn clip(&self, camera: &Camera, episode: usize) -> Option<&Clip> {
        self.listing.episodes.get(&episode)?.clips.get(&camera.key)
    }

    pub(super) fn aligned_video(&self, camera: &Camera, episode: &Episode) -> Result<(Video, Alignment)> {
        let clip =
            self.clip(camera, episode.id).context("the camera or the episode is of another dataset")?;
        let video = self.video(&clip.file)?;
        let context = || format!("cannot use {}", self.root.join(&clip.file).display());
        let is_copy = |id| self.episode(id).is_ok_and(|other| other.recording == episode.recording);
        if let Some(rival) = clip.rival.filter(|&id| !is_copy(id)) {
            bail!("{}: episode {rival} is listed at the same place in it, {:.3} s", context(), clip.from);
        }
        let alignment = align(&video, clip, &episode.timestamps, self.info.fps).with_context(context)?;
        Ok((video, alignment))
    }

    /// Whether a build with `av1-asm` would decode one of this episode's videos faster.
    pub fn lacks_assembly(&self, episode: &Episode) -> bool {
        let mut videos = self.cameras_at_hand().into_iter().filter(|camera| camera.is_video);
        videos
            .any(|camera| self.aligned_video(camera, episode).is_ok_and(|(video, _)| video.lacks_assembly()))
    }

    /// Opens each file once, however many episodes it holds.
    fn video(&self, file: &str) -> Result<Video> {
        let mut slot = self.videos[file].lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(video) => Ok(video.clone()),
            None => Ok(slot.insert(Video::open(self.root.join(file))?).clone()),
        }
    }

    /// Leaves out the cameras that were never recorded, and gives the others the size of their first episodes.
    pub(super) fn inspect_cameras(&mut self) {
        let mut cameras = self.info.cameras();
        cameras.iter_mut().for_each(|camera| camera.has_files = self.has_files(camera));
        // With nothing else to look at, the missing files are a fault, which `select` reports.
        if cameras.iter().any(|camera| camera.has_files && !camera.is_depth) {
            let absent = cameras.extract_if(.., |camera| !camera.has_files);
            let note = |camera: Camera| {
                format!(
                    "camera {} has no files and is left out{}",
                    camera.key,
                    self.misplaced(&camera).unwrap_or_default()
                )
            };
            let notes = Vec::from_iter(absent.map(note));
            self.notes.extend(notes);
        }
        for camera in &mut cameras {
            let sizes =
                self.episodes.iter().take(SIZE_TRIES).filter_map(|episode| self.frame_size(camera, episode));
            (camera.width, camera.height) = most_common(sizes).unwrap_or((camera.width, camera.height));
        }
        self.cameras = cameras;
    }

    /// The end of a sentence that says where a camera's videos are, if they are in the wrong folder.
    pub(super) fn misplaced(&self, camera: &Camera) -> Option<String> {
        let clip = self.listing.episodes.keys().find_map(|&id| self.clip(camera, id))?;
        let (expected, short_name) = (Path::new(&clip.file), camera.key.rsplit('.').next()?);
        let is_it = |path: &Path| {
            let has_name =
                |part: &std::ffi::OsStr| part.to_str().and_then(|p| p.rsplit('.').next()) == Some(short_name);
            path.file_stem() == expected.file_stem() && path.iter().any(has_name)
        };
        let found = files::walk(&self.root, 5)
            .filter_map(|path| Some(path.strip_prefix(&self.root).ok()?.to_owned()))
            .find(|path| is_it(path))?;
        Some(format!(
            "; there is {} instead of {}, so move the videos, or correct `video_path` in {INFO}",
            found.display(),
            clip.file
        ))
    }

    fn has_files(&self, camera: &Camera) -> bool {
        if !camera.is_video {
            let has_column = |episode: &Episode| {
                let parquet = crate::columns::open(&self.root.join(&*episode.locations[0].file), |_| false);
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
