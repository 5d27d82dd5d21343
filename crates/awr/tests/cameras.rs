//! The default policy, from a recording with two cameras to the targets that an arm is given.

mod common;

use std::{fs, sync::Arc};

use awr_data::Video;
use awr_run::{
    Config,
    inference::{Controller, Inference, Noise, RawObservation},
    reporter::Silent,
};
use common::{Desk, TINY_SMOLVLA, in_repository};
use serde_json::Value;

const POSE: [f32; 6] = [0., -5., 20., 75., 0., 30.];

fn load(folder: &str) -> Arc<Inference> {
    Arc::new(Inference::load(folder, &Config::default(), &Silent).unwrap())
}

fn seen(cameras: [&str; 2]) -> RawObservation {
    let frame = |camera| {
        let video =
            format!("tests/data/two-cameras/videos/observation.images.{camera}/chunk-000/file-000.mp4");
        Video::open(in_repository(&video)).unwrap().frames([0]).unwrap().next().unwrap().unwrap()
    };
    RawObservation { state: POSE.into(), images: cameras.map(frame).into(), ..RawObservation::default() }
}

fn config(desk: &Desk) -> Value {
    serde_json::from_slice(&desk.read("run/policies/bc/config.json")).unwrap()
}

#[test]
fn with_no_settings_it_sees_every_camera_and_is_driven_within_the_speed_limit() {
    let (desk, dataset) = (Desk::new(), in_repository("tests/data/two-cameras"));
    desk.run(&format!("train '{dataset}' --out run --episodes 0-1 --arms bc --steps 3"));
    assert_eq!((&config(&desk)["type"], &config(&desk)["fps"]), (&"compact".into(), &10.0.into()));

    // The stored one is of format 2.
    for folder in [desk.path("run/policies/bc").display().to_string(), in_repository("tests/data/policy-2")] {
        let controller = || Controller::new(load(&folder), 4, 10., 5., 0).unwrap();
        let (mut driving, mut last, mut observations) = (controller(), POSE.to_vec(), 0);
        for _ in 0..40 {
            let observe = || {
                observations += 1;
                Ok(seen(["front", "wrist"]))
            };
            let target = driving.step(observe).unwrap();
            assert!(
                target.iter().zip(&last).all(|(new, old)| (new - old).abs() < 0.5001),
                "{last:?} {target:?}"
            );
            last = target;
        }
        assert!(last != POSE && (5..=10).contains(&observations), "{observations}");

        let refusal = |observation| controller().step(|| Ok(observation)).unwrap_err().to_string();
        assert!(refusal(seen(["wrist", "front"])).contains("look swapped"));
        assert!(
            refusal(RawObservation { state: vec![2048.; 6], ..seen(["front", "wrist"]) })
                .contains("far outside")
        );
    }
}

#[test]
fn with_several_tasks_it_is_told_which_and_refuses_any_other() {
    let desk = Desk::new();
    desk.record("first", &[2, 3, 6, 7], 20);
    desk.record("second", &[8], 20);
    desk.set_task("second", "Wave goodbye");
    // The episode in the middle would be held out, and its task never learned.
    desk.record("third", &[9, 10, 11, 12], 20);
    let output = desk.run("train first second third --out run --arms bc --steps 3");
    assert!(!output.stderr.contains("Held out"), "{}", output.stderr);

    let policy = load(&desk.path("run/policies/bc").display().to_string());
    let act = |task: &str| {
        let environment_state = vec![0.2, -0.05, 0.03, 0.21, -0.04, 0., -0.01, -0.04, 0.01, -0.03];
        let observation =
            RawObservation { state: POSE.into(), environment_state, images: vec![], task: task.into() };
        policy.act(&observation, Noise::Seed(0)).map_err(|error| error.to_string())
    };
    assert_eq!(act("Wave goodbye").unwrap(), act("wave goodbye.").unwrap());
    assert_ne!(act("Wave goodbye").unwrap(), act("Put the red cube on the blue circle").unwrap());
    assert!(act("Fold the towel").unwrap_err().contains("never saw the task \"Fold the towel\""));
}

#[test]
fn smolvla_stays_the_default_where_it_is_set_up_begun_or_started_from() {
    let (desk, train) = (Desk::new(), "train demo --out run --episodes 0 --arms bc --batch-size 2 --steps 1");
    fs::write(desk.path("tiny.toml"), TINY_SMOLVLA).unwrap();
    desk.run(&format!("{train} --config tiny.toml"));
    assert_eq!(config(&desk)["type"], "smolvla");
    fs::write(desk.path("both.toml"), format!("[compact]\nwidth = 8\n{TINY_SMOLVLA}")).unwrap();
    desk.run(&format!("{train} --config both.toml")).says(&["Resuming after step 1"]);

    fs::rename(desk.path("run"), desk.path("first")).unwrap();
    desk.run(&format!("{train} --config both.toml --init first/policies/bc"));
    assert_eq!(config(&desk)["type"], "smolvla");
}
