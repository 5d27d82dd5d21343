//! A policy's `README.md`, which the Hugging Face Hub shows as its model card. It names no file of this machine.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use awr_core::files::write_atomically;
use awr_policy::Evaluation;
use serde_json::json;

use crate::{datasets::RunEpisode, robot::PRETRAINED, run::Run};

/// What the policies of one training have in common.
pub struct Card {
    kind: &'static str,
    /// Lines of a code block, in which a dataset's text stays text.
    facts: String,
    running: &'static str,
}

impl Card {
    pub fn new(run: &Run, episodes: &[RunEpisode]) -> Result<Self> {
        let (dataset, info) = (run.datasets.first(), run.policy()?.info());
        let facts = [
            ("robot", json!(dataset.robot_type())),
            ("tasks", json!(BTreeSet::from_iter(episodes.iter().map(RunEpisode::task_spelling)))),
            ("cameras", json!(run.policy_cameras()?)),
            ("actions", json!(dataset.action_names())),
            ("fps", json!(dataset.fps())),
            ("episodes", json!(episodes.len())),
            ("frames", json!(episodes.iter().map(|episode| episode.len()).sum::<usize>())),
        ];
        let running = match info.in_lerobot {
            true => "LeRobot 0.7 or later runs it",
            false => "LeRobot 0.7 or later runs it once awr's plugin, `lerobot_policy_awr`, is installed",
        };
        Ok(Self {
            kind: info.name,
            facts: facts.map(|(key, value)| format!("    {key}: {value}\n")).concat(),
            running,
        })
    }

    /// A card that is there already belongs to the same policy, and its owner may have added to it.
    pub fn write(
        &self,
        folder: &Path,
        name: &str,
        steps: usize,
        error: Option<(&Evaluation, usize)>,
    ) -> Result<()> {
        let (Self { kind, facts, running }, path) = (self, folder.join("README.md"));
        let training = match name {
            PRETRAINED => {
                "It is where training started, with the statistics of this recording but untrained on it"
                    .into()
            }
            _ => format!("awr trained it for {steps} steps, with the weighting `{name}`, on this recording"),
        };
        let result = error.map(|(found, weighting)| {
            format!(
                "Its action error on {} episodes is {:.3} standard deviations; the mean action's is {:.3}, and that of \
                 holding still {:.3}. By that test it has {}learned. Only trials on a robot show how well it works.\n\n",
                if found.on_training_episodes { "training" } else { "held-out" },
                found.errors[weighting],
                found.mean_action_error,
                found.holding_still_error,
                if found.has_learned(weighting) { "" } else { "not " },
            )
        });
        let text = format!(
            "---\nlibrary_name: lerobot\npipeline_tag: robotics\ntags: [robotics, lerobot, awr, {kind}]\n---\n\n\
             # A `{kind}` policy\n\n{training}:\n\n{facts}\n{}\
             {running}: give this folder or its Hub id to `lerobot-rollout --policy.path`, or to `awr serve`. It needs the \
             cameras, the calibration and the units of the recording. In any other set-up the arm may move wildly.\n",
            result.unwrap_or_default()
        );
        if path.exists() { Ok(()) } else { write_atomically(path, text) }
    }
}
