//! What `awr train` ends with: the data's joint ranges and units, and for each policy a command or why not.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use awr_data::Dataset;
use awr_policy::{Camera, Evaluation, PolicyInfo, PolicySettings};

use super::{
    command::{RobotOptions, quote, yaml},
    recording::{Recording, printable},
    robots::Robot,
    units::{Units, likely_units, use_degrees},
};
use crate::datasets::RunEpisode;

/// The name of the policy that training started from.
pub const PRETRAINED: &str = "pretrained";

/// The units of a known robot's joints, where all its episodes show the same.
pub fn units_of(dataset: &Dataset) -> Option<&'static str> {
    let recording =
        Recording::new(dataset, dataset.episodes().iter().map(|episode| (episode.id.into(), episode)));
    let (units, _) = likely_units(&recording, Robot::of(&recording).ok()?.arms.len()).ok()?;
    (units != Units::Either).then(|| units.name())
}

/// `policies` has a folder for each of `names`, which are in the order of the `evaluation`.
pub fn instructions(
    episodes: &[&RunEpisode],
    cameras: &[awr_data::Camera],
    policy: &PolicySettings,
    policies: &Path,
    names: &[&str],
    evaluation: &Evaluation,
) -> Result<String> {
    let dataset = &episodes.first().context("there are no episodes")?.dataset;
    let recording =
        Recording::new(dataset, episodes.iter().map(|&episode| (episode.name.clone(), &**episode)));
    let mut tasks = BTreeMap::<_, usize>::new();
    episodes.iter().for_each(|episode| *tasks.entry(episode.task()).or_default() += 1);
    let task = tasks.iter().max_by_key(|(_, count)| **count).map_or("", |(task, _)| task);
    let longest = episodes.iter().map(|episode| episode.len()).max().unwrap_or(0);
    let seconds = (2. * longest as f64 / dataset.fps()).ceil();
    let cameras = &Vec::from_iter(cameras.iter().map(|it| Camera {
        name: it.key.clone(),
        height: it.height,
        width: it.width,
    }));
    let reads_environment =
        policy.uses_environment_state() && episodes.iter().all(|it| it.environment_state.is_some());
    let policy = policy.info();
    let rollout = Rollout {
        task,
        tasks: tasks.len(),
        seconds,
        cameras,
        fps: dataset.fps(),
        policy,
        reads_environment,
        policies,
    };
    rollout.describe(&recording, names, evaluation)
}

pub struct Rollout<'a> {
    /// The commonest of so many `tasks`.
    pub task: &'a str,
    pub tasks: usize,
    /// Twice the longest demonstration.
    pub seconds: f64,
    pub cameras: &'a [Camera],
    pub fps: f64,
    pub policy: &'a PolicyInfo,
    pub reads_environment: bool,
    pub policies: &'a Path,
}

impl Rollout<'_> {
    pub fn describe(&self, recording: &Recording, names: &[&str], evaluation: &Evaluation) -> Result<String> {
        let mut text = vec![ranges(recording)];
        let vouched = vouch(recording).inspect(|(.., units)| text.push(units.clone()));
        let (learned, failed): (Vec<_>, Vec<_>) = (0..names.len()).partition(|&i| evaluation.has_learned(i));
        text.extend(not_learned(&failed, names, evaluation));
        let learned = Vec::from_iter(learned.into_iter().map(|i| names[i]));
        match (vouched, learned.first()) {
            (Err(reason), first) => {
                text.push(format!("No command for the robot: {reason}"));
                let served = first.map(|name| self.folder(name)).transpose()?;
                text.extend(served.map(|folder| {
                    format!("For a client of your own, `awr serve {folder}` answers in the dataset's units and order.")
                }));
            }
            (Ok(_), None) => {}
            (Ok((robot, use_degrees, _)), Some(_)) => {
                text.extend(self.commands(robot, use_degrees, &learned)?);
                text.push(format!(
                    "Only trials can tell which policy is better. For a sheet of them, with the number of subtasks in \
                     yours:\n  awr compare trials.csv --blank --policies {} --task={} --subtasks 4",
                    learned.join(","),
                    quote(self.task)?
                ));
            }
        }
        if self.policies.join(PRETRAINED).is_dir() {
            let folder = self.folder(PRETRAINED)?;
            text.push(format!("{folder} is the start, untrained on your data, so it gets no command."));
        }
        Ok(format!("\n{}", text.join("\n\n")))
    }

    fn folder(&self, name: &str) -> Result<String> {
        quote(&self.policies.join(name).display().to_string())
    }

    fn commands(&self, robot: &Robot, use_degrees: Option<bool>, names: &[&str]) -> Result<Vec<String>> {
        let folders = names.iter().map(|name| self.folder(name)).collect::<Result<Vec<_>>>()?;
        if self.reads_environment {
            let commands: String = folders.iter().map(|folder| format!("\n  awr serve {folder}")).collect();
            return Ok(vec![format!(
                "An arm cannot give observation.environment_state, so awr serves these to a client that can:{commands}"
            )]);
        }
        let RobotOptions { lines, variables } =
            RobotOptions::new(robot, use_degrees, self.cameras, self.fps)?;
        let among =
            if self.tasks > 1 { format!(" on the commonest of {} tasks", self.tasks) } else { "".into() };
        let first = format!(
            "To run a policy{among}, first set {} as you had them when recording.",
            variables.join(", ")
        );
        let (task, seconds, options) = (quote(&yaml(self.task))?, self.seconds, lines.join(" \\\n    "));
        let command = |folder| {
            format!(
                "  lerobot-rollout --policy.path={folder} --task={task} --duration={seconds} \\\n    {options}"
            )
        };
        let plugin = (!self.policy.in_lerobot).then(|| {
            format!(
                "LeRobot runs `{}` through awr's plugin. If it is not installed, run `pip install .` in awr's source \
                 folder, from LeRobot's environment. For a client of your own, use `awr serve {}`.",
                self.policy.name, folders[0]
            )
        });
        Ok(plugin.into_iter().chain([first]).chain(folders.iter().map(command)).collect())
    }
}

/// The robot, its `use_degrees` if that is known, and what to say of the units. Otherwise, what is wrong.
fn vouch(recording: &Recording) -> Result<(&'static Robot, Option<bool>, String), String> {
    let robot = Robot::of(recording)?;
    let (units, doubt) = likely_units(recording, robot.arms.len())?;
    let use_degrees = use_degrees(units, recording, robot.arms.len())?;
    robot.check_targets(recording)?;
    let advice = match use_degrees {
        Some(true) => "They call for --robot.use_degrees=true.",
        Some(false) => "They call for --robot.use_degrees=false.",
        None => {
            "Readings within 100 fit both, so USE_DEGREES must be what --robot.use_degrees was when recording. For an \
             SO arm its default was false up to LeRobot 0.4.3, and is true from 0.4.4."
        }
    };
    let host = robot.host.map(|host| format!("That option goes to {host}, on the robot."));
    let lines = [format!("Likely units: {}. {advice}", units.name())].into_iter().chain(host).chain(doubt);
    Ok((robot, use_degrees, Vec::from_iter(lines).join("\n")))
}

fn not_learned(failed: &[usize], names: &[&str], evaluation: &Evaluation) -> Option<String> {
    let Evaluation { mean_action_error: mean, holding_still_error: still, on_training_episodes, .. } =
        *evaluation;
    let errors =
        Vec::from_iter(failed.iter().map(|&i| format!("{} ({:.3})", names[i], evaluation.errors[i])));
    let episodes =
        if on_training_episodes { "training episodes, as none were held out," } else { "held-out episodes" };
    (!failed.is_empty()).then(|| {
        format!(
            "No command for {}: a policy has learned once its error on {episodes} is a fifth below both the mean \
             action's ({mean:.3}) and that of holding still ({still:.3}), or is so where the arm \
             moves most. Train longer, with a larger --steps, or \
             record more episodes.",
            errors.join(", ")
        )
    })
}

fn ranges(recording: &Recording) -> String {
    let width = recording.action_names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let line = |(joint, name): (usize, &String)| {
        let widen = |(low, high): (f32, f32), x: f32| (low.min(x), high.max(x));
        let (low, high) = recording.actions(joint).into_iter().fold((f32::MAX, f32::MIN), widen);
        format!("\n  {:width$} {low:8.2} to {high:8.2}", printable(name))
    };
    format!(
        "Joint ranges in the data:{}",
        recording.action_names.iter().enumerate().map(line).collect::<String>()
    )
}
