//! What a recording says of the robot that made it.

use awr_core::Array2;
use awr_data::{Dataset, Episode};

use crate::ids::EpisodeId;

pub struct Recording<'a> {
    pub robot_type: &'a str,
    pub state_names: &'a [String],
    pub action_names: &'a [String],
    pub episodes: Vec<Motion>,
}

/// The frames of an episode that were truly recorded.
pub struct Motion {
    pub name: EpisodeId,
    pub state: Array2,
    pub action: Array2,
}

impl<'a> Recording<'a> {
    pub fn new(dataset: &'a Dataset, episodes: impl Iterator<Item = (EpisodeId, &'a Episode)>) -> Self {
        let motion = |(name, episode): (_, &Episode)| {
            let frames =
                Vec::from_iter((0..episode.len()).filter(|at| episode.repaired.binary_search(at).is_err()));
            Motion { name, state: episode.state.select(&frames), action: episode.action.select(&frames) }
        };
        Self {
            robot_type: dataset.robot_type().unwrap_or_default(),
            state_names: dataset.state_names(),
            action_names: dataset.action_names(),
            episodes: episodes.map(motion).collect(),
        }
    }

    pub fn states(&self, joint: usize) -> Vec<f32> {
        self.episodes.iter().flat_map(|episode| episode.state.column(joint)).collect()
    }

    pub fn actions(&self, joint: usize) -> Vec<f32> {
        self.episodes.iter().flat_map(|episode| episode.action.column(joint)).collect()
    }
}

/// Text from a dataset, made safe for a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
