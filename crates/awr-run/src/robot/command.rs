//! What `awr train` ends with: the data's joint ranges and units, and the commands that run each policy.

use std::collections::BTreeMap;

use anyhow::Result;
use awr_core::Array2;
use awr_data::{Camera, Episode};
use serde_json::json;

use super::units::{Readings, Units};
use crate::{ids::Ids, run::Run};

/// The name of the policy that training started from.
pub const PRETRAINED: &str = "pretrained";

const IMAGES: &str = "observation.images.";
/// Episodes that reach this far, beside others that never pass 100, may have come from another recording.
const WELL_PAST_PERCENT: f64 = 125.;

pub fn instructions(run: &Run, episodes: &[&Episode], cameras: &[&Camera]) -> Result<String> {
    let (dataset, policies) = (&run.dataset, run.folder.join("policies"));
    let mut names: Vec<_> = run.config.weightings().iter().map(|weighting| weighting.name).collect();
    if policies.join(PRETRAINED).is_dir() {
        names.insert(0, PRETRAINED);
    }
    let mut tasks = BTreeMap::<_, usize>::new();
    episodes.iter().for_each(|episode| *tasks.entry(episode.task()).or_default() += 1);
    let task = tasks.iter().max_by_key(|(_, count)| **count).map_or("", |(task, _)| task);

    let mut text = vec![ranges(dataset.action_names(), episodes)];
    let kind = so_arm(dataset.robot_type(), dataset.action_names());
    let mut robot = Robot { kind, use_degrees: None, cameras, fps: dataset.fps() };
    if kind.is_some() {
        let (units, verdict) = likely_units(episodes.iter().map(|episode| (episode.id, &episode.state)));
        robot.use_degrees =
            units.filter(|&units| units != Units::OldDegrees).map(|units| units == Units::Degrees);
        text.push(verdict);
    }

    let folder = |name: &str| policies.join(name).display().to_string();
    let policy = run.config.policy()?.info();
    if !policy.in_lerobot {
        let serve = |name| Ok(format!("  awr serve {}", quote(&folder(name))?));
        let commands = names.iter().copied().map(serve).collect::<Result<Vec<_>>>()?;
        text.push(format!(
            "LeRobot has no {} policy, so awr serves it:\n{}",
            policy.name,
            commands.join("\n")
        ));
    } else {
        let (flags, variables) = robot.flags()?;
        let others =
            if tasks.len() > 1 { format!(" on the commonest of {} tasks", tasks.len()) } else { "".into() };
        text.push(format!(
            "To run a policy{others}, first set {} as you had them when recording.",
            variables.join(", ")
        ));
        for name in &names {
            let (policy, task) = (quote(&folder(name))?, quote(&yaml(task))?);
            let first = format!(
                "lerobot-rollout --policy.path={policy} --task={task} --duration={}",
                duration(episodes, robot.fps)
            );
            text.push(format!("  {first} \\\n    {}", flags.join(" \\\n    ")));
        }
    }
    text.push(format!(
        "Only trials can tell which policy is better. For a sheet of them, with the number of subtasks in yours:\n  \
         awr compare trials.csv --blank --policies {} --task={} --subtasks 4",
        names.join(","),
        quote(task)?
    ));
    Ok(format!("\n{}", text.join("\n\n")))
}

fn quote(text: &str) -> Result<String> {
    // Quoting keeps a control character from the shell, but not from the terminal that shows it.
    Ok(shlex::try_quote(&text.replace(char::is_control, " "))?.into_owned())
}

/// LeRobot reads each option as YAML, where `no` is false and ` #` opens a comment.
fn yaml(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphabetic)
        && text.trim_end() == text
        && text.contains(' ')
        && text.chars().all(|c| c.is_alphanumeric() || " ,.-'".contains(c));
    if is_plain { text.into() } else { json!(text).to_string() }
}

/// Twice the longest demonstration, in seconds.
fn duration(episodes: &[&Episode], fps: f64) -> f64 {
    (2. * episodes.iter().map(|episode| episode.len()).max().unwrap_or(0) as f64 / fps).ceil()
}

fn ranges(names: &[String], episodes: &[&Episode]) -> String {
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let line = |(joint, name): (usize, &String)| {
        let values = episodes.iter().flat_map(|e| e.action.column(joint));
        let (low, high) = values.fold((f32::MAX, f32::MIN), |(low, high), x| (low.min(x), high.max(x)));
        format!("\n  {:width$} {low:8.2} to {high:8.2}", name.replace(char::is_control, " "))
    };
    format!("Joint ranges in the data:{}", names.iter().enumerate().map(line).collect::<String>())
}

/// The `--robot.type` of a single SO-100 or SO-101. LeRobot records both as `so_follower`, which that option
/// does not take, and drives them alike.
fn so_arm(recorded: Option<&str>, joints: &[String]) -> Option<&'static str> {
    let recorded = recorded.unwrap_or_default().to_lowercase().replace(['-', '_'], "");
    let unnamed = ["", "unknown"].contains(&&recorded[..]) && joints.first()?.contains("shoulder_pan");
    match joints.len() {
        6 if recorded.contains("so100") => Some("so100_follower"),
        6 if recorded.contains("so101") || recorded.contains("sofollower") || unnamed => {
            Some("so101_follower")
        }
        _ => None,
    }
}

/// The units, if the episodes agree on them, and what to tell the owner.
fn likely_units<'a>(states: impl Iterator<Item = (usize, &'a Array2)>) -> (Option<Units>, String) {
    let (mut groups, mut peak) = (BTreeMap::<_, Vec<_>>::new(), 0f64);
    for (id, state) in states {
        let readings = Readings::of(state);
        groups.entry(readings.units()).or_default().push(id);
        peak = peak.max(if readings.grid.is_none() { readings.peak } else { 0. });
    }
    let list = |ids: &[usize]| Ids::from_iter(ids.iter().copied());
    let unknown = groups.remove(&None);
    let known: Vec<_> = groups.iter().filter_map(|(units, ids)| Some(((*units)?, ids))).collect();
    match known[..] {
        [] => (
            None,
            "Likely units: -100 to 100, or degrees; readings within 100 fit both. USE_DEGREES is false if LeRobot \
             0.4.3 or older recorded them (--robot.use_degrees=false), and true from 0.4.4."
                .into(),
        ),
        [(units, _)] => {
            let mut text = format!("Likely units: {}. ", units.name());
            text += match units {
                Units::Degrees => "They call for --robot.use_degrees=true.",
                Units::Percent => "They call for --robot.use_degrees=false, which is not LeRobot's default.",
                Units::OldDegrees => {
                    "Warning: no flag gives these in today's LeRobot, whose zero is elsewhere. Do not run these \
                     policies on an arm; convert the dataset or record it again."
                }
            };
            if let Some(ids) = unknown.filter(|_| peak > WELL_PAST_PERCENT) {
                text += &format!(
                    "\nWarning: the data may mix units. Some episodes reach {peak:.0}, but {} stay within 100. If \
                     those were recorded as -100 to 100, train again without them (--episodes).",
                    list(&ids)
                );
            }
            (Some(units), text)
        }
        _ => {
            let parts: Vec<_> = known.iter().map(|(units, ids)| format!("{} in episodes {}", units.name(), list(ids))).collect();
            let remedy = "No flag is right for all of them: train again on one kind, with --episodes";
            (None, format!("Warning: the data mixes units: {}. {remedy}.", parts.join("; ")))
        }
    }
}

struct Robot<'a> {
    kind: Option<&'static str>,
    use_degrees: Option<bool>,
    cameras: &'a [&'a Camera],
    fps: f64,
}

impl Robot<'_> {
    /// Lines of options, and the shell variables in them. What a dataset does not record is a variable
    /// that stops the command if it is unset: a guess at which camera is which would fail in silence.
    fn flags(&self) -> Result<(Vec<String>, Vec<String>)> {
        let mut variables = vec![];
        let mut variable = |name: String| {
            let text = format!("\"${{{name}:?}}\"");
            variables.push(name);
            text
        };
        let kind = self.kind.map_or_else(|| variable("ROBOT_TYPE".into()), String::from);
        let (port, id) = (variable("ROBOT_PORT".into()), variable("ROBOT_ID".into()));
        let mut lines = vec![
            format!("--robot.type={kind} --robot.port={port} --robot.id={id}"),
            format!("--fps={}", self.fps),
        ];
        if self.kind.is_some() {
            let degrees =
                self.use_degrees.map_or_else(|| variable("USE_DEGREES".into()), |known| known.to_string());
            lines[1] += &format!(" --robot.use_degrees={degrees}");
        }

        let (mut cameras, mut renamed) = (String::new(), serde_json::Map::new());
        for (i, Camera { key, width, height, .. }) in self.cameras.iter().enumerate() {
            let name = key.strip_prefix(IMAGES).unwrap_or(key);
            if name == key {
                renamed.insert(format!("{IMAGES}{name}"), json!(key));
            }
            let opening = format!(
                "{}{}: {{type: opencv, width: {width}, height: {height}, fps: {:.0}, index_or_path: ",
                if i == 0 { "{" } else { "}, " },
                json!(name),
                self.fps
            );
            let word = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            cameras += &(quote(&opening)? + &variable(format!("CAMERA_{}_{word}", i + 1)));
        }
        lines.push(format!("--robot.cameras={cameras}'}}}}'"));
        if !renamed.is_empty() {
            lines.push(format!("--rename_map={}", quote(&json!(renamed).to_string())?));
        }
        Ok((lines, variables))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty frames of five joints and a gripper, from motor ticks near the middle of the range.
    fn episode(reading: impl Fn(f64, f64) -> f64) -> Array2 {
        let value = |i: usize| reading((1500 + i * i % 997) as f64, (i % 6) as f64) as f32;
        Array2 { width: 6, values: (0..120).map(value).collect() }
    }

    fn degrees() -> Array2 {
        episode(|tick, joint| (tick - 2040.5 - joint / 2.) * 360. / 4095.)
    }

    fn percent() -> Array2 {
        episode(|tick, joint| (tick - 800.) / (2400. + 37. * joint) * 200. - 100.)
    }

    fn smooth(peak: f64) -> Array2 {
        episode(|tick, _| peak * tick.sin())
    }

    fn verdict(episodes: &[Array2]) -> (Option<Units>, String) {
        likely_units(episodes.iter().enumerate())
    }

    #[test]
    fn the_grid_tells_units_apart_within_the_same_range() {
        assert_eq!(verdict(&[degrees()]).0, Some(Units::Degrees));
        assert_eq!(verdict(&[percent()]).0, Some(Units::Percent));
        let (units, text) = verdict(&[episode(|tick, _| tick / 2048. * 180.)]);
        assert!(units == Some(Units::OldDegrees) && text.contains("Do not run"), "{text}");
    }

    #[test]
    fn without_a_grid_only_a_range_past_100_decides() {
        assert_eq!(verdict(&[smooth(90.)]).0, None);
        assert_eq!(verdict(&[episode(|_, _| 0.)]).0, None);
        let (units, text) = verdict(&[smooth(90.), smooth(105.)]);
        assert!(units == Some(Units::Degrees) && !text.contains("Warning"), "{text}");
    }

    #[test]
    fn mixtures_name_their_episodes() {
        let (units, text) = verdict(&[degrees(), percent(), degrees()]);
        assert!(
            units.is_none() && text.contains("degrees in episodes 0,2; -100 to 100 in episodes 1"),
            "{text}"
        );
        let (_, text) = verdict(&[smooth(170.), smooth(90.)]);
        assert!(text.contains("reach 170, but 1 stay within 100"), "{text}");
    }

    #[test]
    fn recorded_robot_names_become_ones_that_lerobot_takes() {
        let joints = vec!["shoulder_pan.pos".to_string(); 12];
        assert_eq!(so_arm(Some("so_follower"), &joints[..6]), Some("so101_follower"));
        assert_eq!(so_arm(Some("so100"), &joints[..6]), Some("so100_follower"));
        assert_eq!(so_arm(None, &joints[..6]), Some("so101_follower"));
        assert_eq!(so_arm(Some("koch_follower"), &joints[..6]), None);
        assert_eq!(so_arm(Some("bi_so_follower"), &joints), None);
    }
}
