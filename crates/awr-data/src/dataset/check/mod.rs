//! The check of a recording: what in it cannot be true, and what would spoil a policy.

mod cameras;
mod joints;
mod motion;

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use self::motion::Motion;
use super::Dataset;
use super::camera::Camera;
use super::episode::Episode;
use super::problems::Problems;

#[derive(Clone, Debug, Default)]
pub struct Check {
    /// For the owner. Each names the episode, the frame, the joint or camera, and the remedy.
    pub notes: Vec<String>,
    pub camera_faults: Vec<CameraFault>,
}

/// Frames in which a camera is black, or else frozen while the arm moves.
#[derive(Clone, Debug, PartialEq)]
pub struct CameraFault {
    /// Its id.
    pub episode: usize,
    /// Its key.
    pub camera: String,
    pub frames: Range<usize>,
    pub is_black: bool,
}

impl Check {
    /// For each frame, whether it was repaired, or is black or frozen in one of these cameras.
    pub fn unusable(&self, episode: &Episode, cameras: &[&Camera]) -> Vec<bool> {
        let mut unusable = vec![false; episode.len()];
        episode.repaired.iter().for_each(|&frame| unusable[frame] = true);
        for fault in self.camera_faults.iter().filter(|fault| fault.episode == episode.id) {
            if cameras.iter().any(|camera| camera.key == fault.camera) {
                unusable[fault.frames.clone()].fill(true);
            }
        }
        unusable
    }
}

impl Dataset {
    /// Checks selected episodes, decoding a few frames of each camera. One that cannot be read gets a note.
    pub fn check(&self, episodes: &[&Episode], cameras: &[&Camera]) -> Result<Check> {
        let motion = Motion::new(self);
        let colour = cameras.iter().filter(|camera| !camera.is_depth);
        let pairs: Vec<_> = episodes.iter().flat_map(|&e| colour.clone().map(move |&c| (e, c))).collect();
        let faults =
            pairs.par_iter().map(|(episode, camera)| cameras::faults(self, camera, episode, &motion));
        let faults = faults.collect::<Vec<_>>();

        let (mut camera_faults, mut problems) = (Vec::new(), Problems::default());
        for ((episode, camera), faults) in pairs.into_iter().zip(faults) {
            let unread =
                |error| problems.add(episode.id, format!("camera {} is not checked: {error:#}", camera.key));
            for (frames, is_black) in faults.map_err(unread).unwrap_or_default() {
                let (what, cause) = match is_black {
                    true => ("is black", "cable and lens cover"),
                    false => ("shows one picture while the arm moves", "cable, or give it its own USB port,"),
                };
                let (key, place) = (&camera.key, episode.name_frames(&frames));
                let remedy = format!("those frames are left out. Check its {cause} before you record again");
                problems.add(episode.id, format!("camera {key} {what} in {place}; {remedy}"));
                camera_faults.push(CameraFault {
                    episode: episode.id,
                    camera: key.clone(),
                    frames,
                    is_black,
                });
            }
        }
        let notes = [joints::notes(self, episodes, &motion), problems.lines()].concat();
        Ok(Check { notes, camera_faults })
    }
}
