//! `meta/info.json`: what a dataset says about itself.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::camera::Camera;
use super::template::{self, Place};
use crate::files;

pub(super) const INFO: &str = "meta/info.json";

pub(super) struct Info {
    /// 2 or 3.
    pub version: u32,
    pub fps: f64,
    pub robot_type: Option<String>,
    pub total_episodes: Option<usize>,
    pub chunks_size: usize,
    data_path: String,
    video_path: String,
    pub features: Map<String, Value>,
    /// The columns that, side by side, make the state, the action and the environment's state.
    pub vectors: [Vec<String>; 3],
    /// The columns by which an episode is known, whichever are chosen, in order of name.
    pub recorded: Vec<String>,
}

/// The first number of `v3.0`, `3.0` or `v2.1`.
fn major_version(version: &Value) -> Option<u32> {
    let text = version.as_str().map_or(version.to_string(), str::to_lowercase);
    text.trim().trim_start_matches('v').split('.').next()?.parse().ok()
}

/// A count, even if it was written as `30.0`.
pub(super) fn whole(value: &Value) -> Option<usize> {
    value.as_f64().filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number)).map(|n| n as usize)
}

impl Info {
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(INFO);
        let info = files::read_text(&path).and_then(|text| Self::parse(&serde_json::from_str(&text)?));
        info.with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(json: &Value) -> Result<Self> {
        if let Some(format) = json["storage_format"].as_str().filter(|&format| format != "lerobot") {
            bail!(
                "`storage_format` is {format:?}, but only LeRobot's default, of parquet and video files, is read; \
                 use the dataset that this one was converted from"
            );
        }
        let (version, data_path, video_path) = match major_version(&json["codebase_version"]) {
            Some(2) => (
                2,
                "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
                "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
            ),
            Some(3) => (
                3,
                "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
                "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
            ),
            _ => bail!(
                "`codebase_version` is {}; convert the dataset to v2.0, v2.1 or v3.0 with LeRobot",
                json["codebase_version"]
            ),
        };
        let fps = json["fps"].as_f64().filter(|fps| (0.01..=10_000.0).contains(fps));
        let features = json["features"].as_object().context("it has no `features`")?.clone();
        let mut info = Self {
            version,
            fps: fps.with_context(|| format!("`fps` is {}, not a number of frames a second", json["fps"]))?,
            robot_type: json["robot_type"].as_str().map(Into::into),
            total_episodes: whole(&json["total_episodes"]),
            chunks_size: whole(&json["chunks_size"]).filter(|&size| size > 0).unwrap_or(1000),
            data_path: json["data_path"].as_str().unwrap_or(data_path).into(),
            video_path: json["video_path"].as_str().unwrap_or(video_path).into(),
            vectors: [
                vector_columns(&features, &["observation.state", "state", "observation.states", "states"]),
                vector_columns(&features, &["action", "actions"]),
                vector_columns(&features, &["observation.environment_state"]),
            ],
            recorded: Vec::new(),
            features,
        };
        info.recorded = match &info.vectors {
            [_, action, _] if action.is_empty() => info.number_columns().cloned().collect(),
            [state, action, _] => [&state[..], action].concat(),
        };
        info.recorded.sort();
        Ok(info)
    }

    /// Uses these columns for the state and for the action, where any are given.
    pub fn choose_columns(&mut self, state: &[String], action: &[String]) -> Result<()> {
        let choices = Vec::from_iter(self.number_columns().map(String::as_str)).join(", ");
        for (vector, chosen) in [state, action].into_iter().enumerate().filter(|(_, c)| !c.is_empty()) {
            if let Some(unknown) = chosen.iter().find(|&name| !self.number_columns().any(|c| c == name)) {
                bail!("it has no column of numbers named `{unknown}`; it has {choices}");
            }
            self.vectors[vector] = chosen.to_vec();
        }
        ensure!(
            !self.vectors[1].is_empty(),
            "none of its features is `action`; choose among {choices} with --action-columns"
        );
        Ok(())
    }

    /// Without those that count rows, episodes, tasks or time.
    fn number_columns(&self) -> impl Iterator<Item = &String> {
        let counts = |key: &str| key.ends_with("index") || key == "timestamp";
        self.features
            .iter()
            .filter(move |(key, feature)| is_number(feature) && !counts(key))
            .map(|(key, _)| key)
    }

    /// The path of an episode's rows or, if the place names a camera, of its video.
    pub fn path(&self, place: &Place) -> Result<String> {
        let template = if place.camera.is_empty() { &self.data_path } else { &self.video_path };
        template::fill(template, place).with_context(|| format!("cannot use the path `{template}` of {INFO}"))
    }

    /// The cameras, at the sizes declared.
    pub fn cameras(&self) -> Vec<Camera> {
        let camera = |(key, feature): (&String, &Value)| {
            let is_video = feature["dtype"] == "video";
            let shape = [0, 1, 2].map(|axis| whole(&feature["shape"][axis]).unwrap_or(0));
            let (height, width) = match shape {
                [1..=4, height, width] if width > 4 => (height, width),
                [height, width, _] => (height, width),
            };
            let is_flagged = ["info", "video_info"].iter().any(|group| {
                ["is_depth_map", "video.is_depth_map"].iter().any(|flag| feature[group][flag] == true)
            });
            let says = |word| key.to_lowercase().contains(word);
            let is_depth = is_flagged || (says("depth") && !says("rgb") && !says("color"));
            (is_video || feature["dtype"] == "image").then(|| Camera {
                key: key.clone(),
                height,
                width,
                is_depth,
                is_video,
                has_files: true,
            })
        };
        self.features.iter().filter_map(camera).collect()
    }

    /// One name for each of the `width` numbers that these columns hold.
    pub fn names(&self, columns: &[String], width: usize, fallback: &str) -> Vec<String> {
        let mut names = Vec::new();
        for column in columns {
            let feature = &self.features[column];
            let mut own = Vec::new();
            collect_names(&feature["names"], &mut own);
            let declared = whole(&feature["shape"][0]).unwrap_or(1).min(width);
            match columns.len() {
                1 => names = own,
                _ if own.len() == declared => names.extend(own.iter().map(|name| format!("{column}.{name}"))),
                _ => names.extend((0..declared).map(|i| format!("{column}.{i}"))),
            }
        }
        if names.len() == width { names } else { (0..width).map(|i| format!("{fallback}.{i}")).collect() }
    }
}

fn is_number(feature: &Value) -> bool {
    feature["dtype"].as_str().is_some_and(|dtype| ["float", "int", "bool"].iter().any(|t| dtype.contains(t)))
}

/// The first of `names` that is a feature, or else its parts, such as `action.left_arm` and `action.gripper`.
fn vector_columns(features: &Map<String, Value>, names: &[&str]) -> Vec<String> {
    let parts = |name: &&str| {
        let prefix = format!("{name}.");
        let parts = features.iter().filter(|(key, feature)| key.starts_with(&prefix) && is_number(feature));
        Some(parts.map(|(key, _)| key.clone()).collect::<Vec<_>>()).filter(|parts| !parts.is_empty())
    };
    match names.iter().find(|name| features.contains_key(**name)) {
        Some(name) => vec![(*name).into()],
        None => names.iter().find_map(parts).unwrap_or_default(),
    }
}

/// Names come as a list, as lists in an object (`{"motors": [...]}`), or as an object of positions.
fn collect_names(value: &Value, names: &mut Vec<String>) {
    match value {
        Value::String(name) => names.push(name.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_names(item, names)),
        Value::Object(positions) if positions.values().all(Value::is_number) => {
            let mut keys: Vec<_> = positions.keys().cloned().collect();
            keys.sort_by_key(|key| whole(&positions[key]));
            names.extend(keys);
        }
        Value::Object(groups) => groups.values().for_each(|group| collect_names(group, names)),
        _ => {}
    }
}
