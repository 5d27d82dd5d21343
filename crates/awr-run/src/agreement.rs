//! Whether datasets are recordings of one robot, made in one way.

use anyhow::{Result, ensure};
use awr_data::Dataset;
use awr_stats::quantile;

use crate::{datasets::Datasets, robot};

/// Joints that read this many times as much are in other units: degrees are 57 times radians, and ticks 11
/// times degrees.
const SCALE_LIMIT: f32 = 8.;

pub fn check(datasets: &Datasets) -> Result<()> {
    let (first_name, first) = &datasets.all[0];
    for (name, other) in &datasets.all[1..] {
        let differs = |((what, a), (_, b)): ((_, Option<String>), (_, Option<String>))| {
            let (a, b) = a.zip(b).filter(|(a, b)| a != b)?;
            Some(format!("{what}: {a} in {first_name}, and {b} in {name}"))
        };
        let mut differences: Vec<_> =
            properties(first).into_iter().zip(properties(other)).filter_map(differs).collect();
        let [a, b] = [first, other].map(|dataset| scale(dataset));
        if differences.is_empty() && a.min(b) > 0. && a.max(b) > SCALE_LIMIT * a.min(b) {
            differences
                .push(format!("units: joints reach about {a:.2} in {first_name}, and {b:.2} in {name}"));
        }
        ensure!(
            differences.is_empty(),
            "{first_name} and {name} cannot be used as one; leave one out, or record it as the other was. They differ in\n  {}",
            differences.join("\n  ")
        );
    }
    Ok(())
}

/// `None` where it cannot be told.
fn properties(dataset: &Dataset) -> [(&'static str, Option<String>); 6] {
    let mut cameras =
        Vec::from_iter(dataset.cameras().iter().filter(|camera| !camera.is_depth).map(|camera| &camera.key));
    cameras.sort();
    let environment =
        dataset.episodes().first().map(|episode| episode.environment_state.as_ref().map_or(0, |it| it.width));
    [
        ("the state's joints", Some(format!("{:?}", dataset.state_names()))),
        ("the action's joints", Some(format!("{:?}", dataset.action_names()))),
        ("the environment state", environment.map(|width| format!("{width} values"))),
        ("cameras", Some(format!("{cameras:?}"))),
        ("rate", Some(format!("{} fps", dataset.fps()))),
        ("units", robot::units_of(dataset).map(String::from)),
    ]
}

/// How far from zero the state usually gets.
fn scale(dataset: &Dataset) -> f32 {
    let peaks = dataset
        .episodes()
        .iter()
        .map(|episode| episode.state.values.iter().fold(0., |peak, x| x.abs().max(peak)));
    quantile(&Vec::from_iter(peaks), 0.5)
}
