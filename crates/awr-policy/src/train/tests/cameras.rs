//! `compact` with keypoints, on two cameras of which the first shows where to go.

use awr_core::{Array2, Compute, Device, Precision};
use serde_json::json;

use super::fixtures::*;
use crate::{DataSummary, ImageFeatures, Observation, PolicySettings, Resumed, TrainingSet};

const CELLS: usize = 16;
const CHANNELS: usize = 128;

fn goal(episode: usize) -> usize {
    episode * 3 % 4
}

/// One cell of each camera's top row is lit, in a channel of that camera's own.
fn view(column: usize) -> Vec<f32> {
    let mut features = vec![0.; 2 * CELLS * CHANNELS];
    (features[column * CHANNELS], features[CELLS * CHANNELS + 1]) = (8., 8.);
    features
}

/// Five episodes of six frames. The joints never tell which it is.
pub fn filmed() -> TrainingSet {
    let (data, goal_at) = (data(), |row: usize| goal(row / 6));
    let fill = move |row: usize, _, out: &mut [f32]| {
        assert!(row.is_multiple_of(2), "frame {row} has no features");
        out.copy_from_slice(&view(goal_at(row)));
        Ok(())
    };
    let images = ImageFeatures {
        tokens: CELLS,
        width: CHANNELS,
        stride: 2,
        fill: Box::new(fill),
        ..data.images.unwrap()
    };
    TrainingSet {
        state: Array2 { width: 3, values: vec![0.; 3 * FRAMES] },
        action: Array2 {
            width: 3,
            values: (0..FRAMES).flat_map(|row| [10. * goal_at(row) as f32; 3]).collect(),
        },
        episodes: (0..5).map(|episode| 6 * episode..6 * episode + 6).collect(),
        held_out: vec![],
        environment_state: None,
        images: Some(images),
        ..data
    }
}

pub fn run() -> Run {
    let table = json!({"image_size": 32, "width": 32, "keypoints": 4, "chunk_size": 4, "optimizer_lr": 1e-2});
    let summary = DataSummary { fps: 20., has_cameras: true, has_environment_state: false };
    Run { policy: PolicySettings::for_data("compact", &table, summary, None).unwrap(), ..Run::compact(true) }
}

#[test]
fn the_policy_goes_where_the_camera_says_and_knows_its_cameras_apart() {
    let mut run = run();
    (run.train.steps, run.train.batch_size) = (Some(600), Some(16));
    run.weightings.truncate(1);
    let (mut trainer, folder) = (run.on(filmed()).unwrap(), run.folder.path().join("policy"));
    (0..600).for_each(|_| drop(trainer.step().unwrap()));
    trainer.export(0, &folder).unwrap();
    let policy = run.load(&folder).unwrap();
    for column in 0..4 {
        let mut features = view(column);
        let chunk = policy
            .act(&Observation { state: &[0.; 3], features: &features, ..Default::default() }, 0)
            .unwrap();
        assert_eq!(chunk.rows(), 4);
        assert!(
            chunk.values.iter().all(|action| (action - 10. * column as f32).abs() < 4.),
            "{column}: {chunk:?}"
        );
        assert_eq!(policy.swapped_cameras(&features), None);
        features.rotate_left(CELLS * CHANNELS);
        assert_eq!(policy.swapped_cameras(&features), Some([0, 1]));
    }
}

#[test]
fn noise_and_dropout_depend_on_neither_passes_nor_devices_nor_interruptions() {
    let mut run = run();
    let gradient = |run: &Run| {
        Vec::from_iter(
            run.on(filmed()).unwrap().next_gradient().unwrap().into_iter().flat_map(|(_, values)| values),
        )
    };
    let (whole, mut first, mut second) =
        (gradient(&run), run.on(filmed()).unwrap(), run.on(filmed()).unwrap());
    first.step().unwrap();
    first.save(&run.checkpoint()).unwrap();
    assert_eq!(second.resume(&run.checkpoint()).unwrap()[0], Resumed::After(1));
    assert_eq!(first.step().unwrap(), second.step().unwrap());

    run.train.micro_batch_size = Some(2);
    assert_close(&gradient(&run), &whole, 1e-4);
    run.compute = Compute { device: Device::Rehearsal(2), precision: Precision::F32.into() };
    assert_close(&gradient(&run), &whole, 1e-4);
}

#[test]
fn defaults_follow_the_data_and_yield_to_what_is_given_or_was_begun() {
    let arm = DataSummary { fps: 30., has_cameras: true, has_environment_state: false };
    let simulator = DataSummary { fps: 10., has_environment_state: true, ..arm };
    let earlier = PolicySettings::new("compact", &json!({})).unwrap();
    for (data, table, earlier, want) in [
        (arm, json!({}), None, json!([24, 12, true, 32, 128])),
        (arm, json!({"chunk_size": 6}), None, json!([6, 6, true, 32, 128])),
        (arm, json!({"n_action_steps": 30}), None, json!([30, 30, true, 32, 128])),
        (arm, json!({"vision_model": "facebook/dinov2-small"}), None, json!([24, 12, true, 0, 126])),
        (arm, json!({}), Some(&earlier), json!([8, 4, false, 0, 126])),
        (simulator, json!({}), None, json!([8, 4, false, 0, 126])),
        (simulator, json!({"use_environment_state": false}), None, json!([8, 4, true, 32, 128])),
    ] {
        let fields = PolicySettings::for_data("compact", &table, data, earlier).unwrap().fields;
        let keys = ["chunk_size", "n_action_steps", "use_images", "keypoints", "image_size"];
        assert_eq!(json!(keys.map(|key| &fields[key])), want, "{table}");
    }
}
