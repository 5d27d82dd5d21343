//! A sampled video, and the four ways to show it to a model: as it is, and as each control.

use anyhow::{Result, ensure};
use awr_data::Video;
use awr_reward::{Sampling, wrong_instruction};
use awr_vlm::{Clip, Frame, LogP, Scorer, Turn};

use super::settings::ScorerSettings;
use crate::datasets::RunEpisode;

#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Real,
    /// The first frame throughout.
    Frozen,
    Reversed,
    WrongInstruction,
}

impl Control {
    pub const ALL: [Self; 4] = [Self::Real, Self::Frozen, Self::Reversed, Self::WrongInstruction];

    pub fn name(self) -> &'static str {
        ["real", "frozen", "reversed", "wrong_instruction"][self as usize]
    }

    /// Which of `count` frames is shown at each place.
    pub fn order(self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |place| match self {
            Self::Frozen => 0,
            Self::Reversed => count - 1 - place,
            Self::Real | Self::WrongInstruction => place,
        })
    }

    pub fn task(self, task: &str) -> &str {
        if self == Self::WrongInstruction { wrong_instruction(task) } else { task }
    }
}

pub struct Sampled<'a> {
    pub sampling: Sampling,
    pub seconds: Vec<f64>,
    pub clip: Box<dyn Clip + 'a>,
    pub turn: Turn,
}

impl<'a> Sampled<'a> {
    pub fn of_episode(
        model: &'a dyn Scorer,
        settings: &ScorerSettings,
        camera: &str,
        episode: &RunEpisode,
    ) -> Result<Self> {
        let fps = episode.dataset.fps();
        let sampling = settings.sampling(model, episode.len(), fps)?;
        Ok(Self {
            turn: model.turn(),
            clip: model.clip(&mut episode.frames(camera, sampling.frames.clone())?)?,
            seconds: sampling.frames.iter().map(|&frame| frame as f64 / fps).collect(),
            sampling,
        })
    }

    pub fn of_video(model: &'a dyn Scorer, settings: &ScorerSettings, video: &Video) -> Result<Self> {
        let sampling = settings.sampling(model, video.len(), video.fps())?;
        Ok(Self {
            turn: model.turn(),
            clip: model.clip(&mut video.frames(sampling.frames.clone())?)?,
            seconds: sampling.frames.iter().map(|&frame| video.time(frame) - video.time(0)).collect(),
            sampling,
        })
    }

    /// A control keeps the real times.
    pub fn video(&self, control: Control) -> Vec<Frame> {
        let images = control.order(self.seconds.len());
        images.zip(&self.seconds).map(|(image, &seconds)| Frame { image, seconds }).collect()
    }
}

pub fn values(curve: &[LogP]) -> Vec<f32> {
    curve.iter().map(|log_p| log_p.value()).collect()
}

/// The prefixes whose value is only an upper bound.
pub fn bounds(curve: &[LogP]) -> Vec<usize> {
    (0..curve.len()).filter(|&k| matches!(curve[k], LogP::AtMost(_))).collect()
}

/// A curve that is mostly bounds follows the tail of the server's list, not the video.
pub fn check_bounds(curve: &[LogP]) -> Result<()> {
    let (bounds, prefixes) = (bounds(curve).len(), curve.len());
    ensure!(
        2 * bounds <= prefixes,
        "\"True\" is not among the tokens that the server lists, after {bounds} of {prefixes} prefixes; raise \
         top_logprobs under [remote] if the server allows it, or choose another model"
    );
    Ok(())
}
