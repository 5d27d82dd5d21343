//! The options of `lerobot-rollout`, quoted for a shell and for the YAML that LeRobot reads them as.

use anyhow::Result;
use awr_policy::Camera;
use serde_json::{Map, json};

use super::{recording::printable, robots::Robot};

const IMAGES: &str = "observation.images.";

pub fn quote(text: &str) -> Result<String> {
    // Quoting keeps a control character from the shell, but not from the terminal that shows it.
    Ok(shlex::try_quote(&printable(text))?.into_owned())
}

/// In YAML, `no` is false and ` #` opens a comment.
pub fn yaml(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphabetic)
        && text.trim_end() == text
        && text.contains(' ')
        && text.chars().all(|c| c.is_alphanumeric() || " ,.-'".contains(c));
    let is_path = text.contains('/') && text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain || is_path { text.into() } else { json!(text).to_string() }
}

/// Those that describe the robot.
#[derive(Default)]
pub struct RobotOptions {
    pub lines: Vec<String>,
    /// What a dataset does not record is a shell variable that stops the command if it is unset: a guess at
    /// which camera is which would fail in silence.
    pub variables: Vec<String>,
}

impl RobotOptions {
    pub fn new(robot: &Robot, use_degrees: Option<bool>, cameras: &[Camera], fps: f64) -> Result<Self> {
        let mut options = Self::default();
        let name = robot.name.map_or_else(|| options.variable("ROBOT_TYPE"), String::from);
        let id = options.variable("ROBOT_ID");
        options.lines.push(format!("--robot.type={name} --robot.id={id} --fps={fps}"));
        if robot.host.is_some() {
            let address = options.variable("ROBOT_IP");
            options.lines.push(format!("--robot.remote_ip={address}"));
        }
        for [side, arm] in robot.arms.iter().filter(|_| robot.host.is_none()) {
            let port = options.variable(&format!("ROBOT_{side}PORT"));
            let degrees =
                use_degrees.map_or_else(|| options.variable("USE_DEGREES"), |known| known.to_string());
            options.lines.push(format!("--robot.{arm}port={port} --robot.{arm}use_degrees={degrees}"));
        }

        let (mut listed, mut renamed) = (String::new(), Map::new());
        for (i, Camera { name: key, width, height }) in cameras.iter().enumerate() {
            let name = key.strip_prefix(IMAGES).unwrap_or(key);
            if name == key {
                renamed.insert(format!("{IMAGES}{name}"), json!(key));
            }
            listed += &quote(&format!(
                "{}{}: {{type: opencv, width: {width}, height: {height}, fps: {fps:.0}, index_or_path: ",
                if i == 0 { "{" } else { "}, " },
                json!(name)
            ))?;
            listed += &robot
                .host
                .map_or_else(|| options.variable(&format!("CAMERA_{}_{name}", i + 1)), |_| "0".into());
        }
        options.lines.push(format!("--robot.cameras={listed}'}}}}'"));
        if !renamed.is_empty() {
            options.lines.push(format!("--rename_map={}", quote(&json!(renamed).to_string())?));
        }
        Ok(options)
    }

    fn variable(&mut self, name: &str) -> String {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !self.variables.contains(&name) {
            self.variables.push(name.clone());
        }
        format!("\"${{{name}:?}}\"")
    }
}
