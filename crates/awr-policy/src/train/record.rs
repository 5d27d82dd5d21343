//! All that decides what a weighting's policy learns, kept with its checkpoint.
//!
//! The device, the precision and the micro-batch are left out: they only round differently, and may have to
//! change with the machine.

use bytemuck::cast_slice;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{architecture::Fields, data::Camera};

/// What a checkpoint means for one weighting. Unless it is `After`, the weighting is at step 0.
#[derive(Clone, Debug, PartialEq)]
pub enum Resumed {
    /// The checkpoint does not have it.
    New,
    /// So many steps.
    After(usize),
    /// Only the episodes or their weights have changed, in the ways that the text says.
    DataDiffers(String),
    SettingsDiffer(String),
}

/// Each `u32` is a [`checksum`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub steps_done: usize,
    pub steps: usize,
    /// The policy's, and `batch_size`, `seed` and `image_transforms`.
    pub settings: Fields,
    pub cameras: Vec<Camera>,
    pub starting_parameters: u32,
    /// Format 1 has none of the optional fields.
    pub frozen_parameters: Option<u32>,
    pub episode_count: Option<usize>,
    pub states_and_actions: u32,
    pub episodes_and_tasks: u32,
    pub videos: Option<String>,
    pub left_out: u32,
    pub weights: u32,
    /// With this, the weights themselves are stored.
    pub source: Option<String>,
}

pub fn checksum(parts: impl IntoIterator<Item = impl AsRef<[f32]>>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.into_iter().for_each(|part| hasher.update(cast_slice(part.as_ref())));
    hasher.finalize()
}

impl Record {
    /// Format 1 had one record for all weightings.
    pub fn from_format_1(header: &Value) -> Option<Vec<(String, Self)>> {
        let run = header["run"].as_object()?;
        let sum = |of: &str| u32::deserialize(run.get(&format!("the checksum of {of}"))?).ok();
        let is_setting = |key: &str| !["steps", "cameras", "arms"].contains(&key) && !key.contains(' ');
        let record = |name: &Value| {
            let name = name.as_str()?;
            let record = Self {
                steps_done: usize::deserialize(&header["steps_done"]).ok()?,
                steps: usize::deserialize(run.get("steps")?).ok()?,
                settings: run.clone().into_iter().filter(|(key, _)| is_setting(key)).collect(),
                cameras: Vec::deserialize(run.get("cameras")?).ok()?,
                starting_parameters: sum("the starting parameters")?,
                frozen_parameters: None,
                episode_count: None,
                states_and_actions: sum("the states and actions")?,
                episodes_and_tasks: sum("the episodes and tasks")?,
                videos: None,
                left_out: 0,
                weights: sum(&format!("{name}'s weights"))?,
                source: None,
            };
            Some((name.to_owned(), record))
        };
        run.get("arms")?.as_array()?.iter().map(record).collect()
    }

    /// Then the stored weights stand, however another device would round them.
    pub fn has_source_of(&self, now: &Self) -> bool {
        self.source.as_ref().is_some_and(|source| !source.is_empty()) && self.source == now.source
    }

    /// Whether the run that is asked for `now` can go on from this one. `models` are the settings that
    /// name other models.
    pub fn compare(&self, now: &Self, models: &[&str]) -> Resumed {
        let (settings, data) = (self.changed_settings(now, models), self.changed_data(now));
        match data {
            _ if !settings.is_empty() => Resumed::SettingsDiffer(settings.join("; ")),
            Some(data) => Resumed::DataDiffers(data),
            None => Resumed::After(self.steps_done),
        }
    }

    fn changed_settings(&self, now: &Self, models: &[&str]) -> Vec<String> {
        let (was, is) = (self.settings.get("type").unwrap_or_default(), &now.settings["type"]);
        if was != is {
            return vec![format!("the policy was {was} and is now {is}")];
        }
        // A model is known by its parameters where the record has them, so that its folder may move.
        let compared = |name: &str| self.frozen_parameters.is_none() || !models.contains(&name);
        // A setting that a later release adds is not in older records, and so is not compared.
        let change = |(name, is): (&String, &Value)| {
            let was = self.settings.get(name).filter(|was| *was != is && compared(name))?;
            Some(format!("{name} was {was} and is now {is}"))
        };
        let mut changes: Vec<_> = now.settings.iter().filter_map(change).collect();
        let names = |record: &Self| Vec::from_iter(record.cameras.iter().map(|it| &it.name[..])).join(", ");
        if names(self) != names(now) {
            changes.push(format!("the cameras were [{}] and are now [{}]", names(self), names(now)));
        }
        // Most settings change the start too, and say more.
        let other_frozen =
            self.frozen_parameters.is_some() && self.frozen_parameters != now.frozen_parameters;
        if changes.is_empty() && (self.starting_parameters != now.starting_parameters || other_frozen) {
            changes.push("it started from another policy or model".into());
        }
        // The usual number of steps follows the frames, and with others a run starts again anyway.
        let has_same_frames =
            (self.episodes_and_tasks, self.left_out) == (now.episodes_and_tasks, now.left_out);
        if now.steps < self.steps && has_same_frames {
            changes.push(format!("steps was {} and is now {}, and can only grow", self.steps, now.steps));
        }
        changes
    }

    /// The first change only, since each brings the later ones with it.
    fn changed_data(&self, now: &Self) -> Option<String> {
        if let (Some(was), Some(is)) = (self.episode_count, now.episode_count)
            && was != is
        {
            return Some(format!("it was trained on {was} episodes, and there are now {is}"));
        }
        let changes = [
            (self.episodes_and_tasks != now.episodes_and_tasks, "the episodes or their tasks have changed"),
            (
                self.states_and_actions != now.states_and_actions,
                "the recorded states or actions have changed",
            ),
            (self.videos.is_some() && self.videos != now.videos, "the videos have changed"),
            (self.cameras != now.cameras, "the pictures' size has changed"),
            (self.left_out != now.left_out, "other frames are left out"),
            (self.weights != now.weights && !self.has_source_of(now), "the frames' weights have changed"),
        ];
        changes.into_iter().find(|(changed, _)| *changed).map(|(_, change)| change.into())
    }
}
