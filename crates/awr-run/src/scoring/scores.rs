//! What the model says of one video and its controls.

use std::collections::BTreeMap;

use anyhow::Result;
use awr_reward::{Curve, Probe};
use awr_vlm::{LogP, Turn};
use serde::{Deserialize, Serialize};

use super::control::{Control, Sampled, bounds, check_bounds, values};

pub const TRUE: &str = "log_p_true";
pub const FALSE: &str = "log_p_false";

/// What the model said of one video, by prefix.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    /// The last frame of each prefix.
    pub frame_index: Vec<usize>,
    pub log_p_true: Vec<f32>,
    pub log_p_false: Vec<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controls: Option<ControlScores>,
    /// By the name of a curve, the prefixes at which a server did not list the word, so that the value is
    /// only an upper bound.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bounds: BTreeMap<String, Vec<usize>>,
    /// Whether a server closed the user's turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chat_template: bool,
}

/// log p(True) for videos that do not show the task being done.
#[derive(Serialize, Deserialize)]
pub struct ControlScores {
    frozen: Vec<f32>,
    reversed: Vec<f32>,
    wrong_instruction: Vec<f32>,
}

impl Scores {
    pub fn new(video: &mut Sampled, task: &str, with_controls: bool) -> Result<Self> {
        let mut ask = |control: Control| {
            let frames = video.video(control);
            video.clip.answers(&frames, &video.sampling.prefixes, control.task(task))
        };
        let mut bounded = BTreeMap::new();
        let mut keep = |name: &str, curve: &[LogP]| {
            bounded.extend(Some((name.into(), bounds(curve))).filter(|(_, prefixes)| !prefixes.is_empty()));
            values(curve)
        };
        let real = ask(Control::Real)?;
        check_bounds(&real.log_p_true)?;
        let (log_p_true, log_p_false) = (keep(TRUE, &real.log_p_true), keep(FALSE, &real.log_p_false));
        let mut control = |control: Control| anyhow::Ok(keep(control.name(), &ask(control)?.log_p_true));
        let controls = match with_controls {
            false => None,
            true => Some(ControlScores {
                frozen: control(Control::Frozen)?,
                reversed: control(Control::Reversed)?,
                wrong_instruction: control(Control::WrongInstruction)?,
            }),
        };
        let (frame_index, chat_template) = (video.sampling.last_frames(), video.turn == Turn::Closed);
        Ok(Self { frame_index, log_p_true, log_p_false, controls, bounds: bounded, chat_template })
    }

    /// log p(True) of a control, if that was scored.
    pub fn log_p(&self, control: Control) -> Option<Vec<LogP>> {
        let (name, values) = match control {
            Control::Real => (TRUE, &self.log_p_true),
            Control::Frozen => (control.name(), &self.controls.as_ref()?.frozen),
            Control::Reversed => (control.name(), &self.controls.as_ref()?.reversed),
            Control::WrongInstruction => (control.name(), &self.controls.as_ref()?.wrong_instruction),
        };
        let log_p =
            |(k, &value)| if self.is_bound(name, k) { LogP::AtMost(value) } else { LogP::Exactly(value) };
        Some(values.iter().enumerate().map(log_p).collect())
    }

    pub fn is_bound(&self, curve: &str, prefix: usize) -> bool {
        self.bounds.get(curve).is_some_and(|prefixes| prefixes.contains(&prefix))
    }

    pub fn curve(&self) -> Result<Curve> {
        Curve::new(self.frame_index.clone(), self.log_p_true.clone())
    }

    pub fn probe(&self) -> Result<Option<Probe>> {
        let Some(controls) = &self.controls else { return Ok(None) };
        let curve = |log_p_true: &Vec<f32>| Curve::new(self.frame_index.clone(), log_p_true.clone());
        Ok(Some(Probe {
            real: self.curve()?,
            frozen: curve(&controls.frozen)?,
            reversed: curve(&controls.reversed)?,
            wrong_instruction: curve(&controls.wrong_instruction)?,
        }))
    }
}
