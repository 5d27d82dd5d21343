//! A tiny SmolVLA and pi0 as LeRobot saves them, against its loss and actions. `make.py` writes each fixture.

use std::{fs, ops::Range, path::PathBuf};

use awr_core::{Array2, Compute, PrecisionPolicy};
use awr_data::Image;
use awr_policy::{
    Camera, ImageFeatures, PolicyConfig, Start, TrainSettings, Trainer, TrainingSet, Weighting,
};
use awr_run::{
    Config,
    inference::{Inference, Noise, RawObservation},
    reporter::Silent,
};
use serde::Deserialize;

const POLICIES: [&str; 2] = ["smolvla", "pi0"];

#[derive(Deserialize)]
struct Expected {
    state: Array2,
    action: Array2,
    episodes: Vec<Range<usize>>,
    /// The tokens of each episode's task.
    tasks: Vec<Vec<u32>>,
    /// Of every frame: [cameras, tokens, width].
    features: Vec<Vec<Vec<f32>>>,
    /// Over one batch of all the frames.
    loss: f32,
    prompt: String,
    noise: Vec<f32>,
    /// From the first state, the frames beside this file, `prompt` and `noise`.
    actions: Vec<f32>,
}

fn open(policy: &str) -> (PathBuf, Expected) {
    let folder = PathBuf::from("tests/fixtures").join(policy);
    let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    (folder, expected)
}

fn f32_precision() -> PrecisionPolicy {
    "f32".parse().unwrap()
}

#[test]
fn the_loss_is_lerobots() {
    for policy in POLICIES {
        let (folder, Expected { state, action, episodes, tasks, features, loss, .. }) = open(policy);
        let PolicyConfig { settings, cameras, .. } = PolicyConfig::read(&folder).unwrap();
        let (frames, values) = (state.rows(), features.concat().concat());
        let images = ImageFeatures {
            cameras,
            tokens: features[0].len(),
            width: features[0][0].len(),
            on_arm: vec![],
            stride: 1,
            augmented: false,
            source: String::new(),
            fill: Box::new(move |_, _, out| {
                out.copy_from_slice(&values);
                Ok(())
            }),
        };
        let data = TrainingSet {
            state,
            action,
            environment_state: None,
            state_names: vec![],
            recording: Default::default(),
            task_of_frame: episodes.iter().enumerate().flat_map(|(i, rows)| vec![i; rows.len()]).collect(),
            episodes,
            held_out: vec![],
            left_out: vec![],
            tasks,
            images: Some(images),
        };
        let train = TrainSettings { steps: Some(1), batch_size: Some(frames), ..Default::default() };
        let start = Start { vlm: settings.vlm().map(PathBuf::from), init: Some(folder) };
        let bc = Weighting { name: "bc".into(), weights: vec![1.; frames], source: String::new() };
        let mut trainer =
            Trainer::new(&settings, &train, &start, data, vec![bc], Compute::cpu(f32_precision())).unwrap();
        let got = trainer.step().unwrap().weightings[0].unwrap().loss;
        assert!((got / loss - 1.).abs() < 1e-4, "{policy}: {got} against {loss}");
    }
}

#[test]
fn actions_from_raw_frames_are_lerobots() {
    for policy in POLICIES {
        let (folder, Expected { state, prompt, noise, actions, .. }) = open(policy);
        let config = Config { precision: Some(f32_precision()), ..Default::default() };
        let inference = Inference::load(folder.to_str().unwrap(), &config, &Silent).unwrap();
        let frame = |Camera { name, .. }: &Camera| {
            Image::decode(&fs::read(folder.join(format!("{name}.png"))).unwrap()).unwrap()
        };
        let images = inference.config().cameras.iter().map(frame).collect();
        let raw = RawObservation { state: state.row(0).to_vec(), images, task: prompt, ..Default::default() };
        let got = inference.act(&raw, Noise::Given(noise)).unwrap().values;
        assert_eq!(got.len(), actions.len());
        let degrees = got.iter().zip(&actions).map(|(a, b)| (a - b).abs());
        assert!(degrees.clone().all(|apart| apart < 1e-3), "{policy}: {}", degrees.fold(0., f32::max));
    }
}
