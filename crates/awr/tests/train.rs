//! `awr train` and `awr run`, end to end.

mod common;

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use awr_data::table::Table;
use common::{Desk, TINY_SMOLVLA};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

const TRAIN: &str = "train demo --config quick.toml";

fn weights(desk: &Desk, folder: &str, weighting: &str) -> Vec<u8> {
    desk.read(&format!("{folder}/policies/{weighting}/model.safetensors"))
}

#[test]
fn a_tiny_smolvla_trains_every_default_weighting() {
    let desk = Desk::new();
    desk.configure(&format!("held_out_episodes = 1\nsnapshots = 0\n{TINY_SMOLVLA}"));
    let output = desk.run("run demo --config quick.toml --policy smolvla --steps 3");
    for stated in ["Effective sample size", "3 steps of 16 samples will take", "of disk"] {
        assert!(output.stderr.contains(stated), "{}", output.stderr);
    }
    assert_eq!(output.stderr.matches("Too few episodes").count(), 1, "{}", output.stderr);
    assert!(output.stdout.contains("mean action"), "{}", output.stdout);
    for weighting in ["bc", "top-awr", "calibrated"] {
        assert!(desk.path(&format!("runs/demo/policies/{weighting}/policy_preprocessor.json")).exists());
        let events =
            desk.path("runs/demo/tensorboard").join(weighting).read_dir().unwrap().next().unwrap().unwrap();
        let events = String::from_utf8_lossy(&std::fs::read(events.path()).unwrap()).into_owned();
        for tag in ["loss", "learning_rate", "gradient_norm", "samples_per_second", "held_out/action_error"] {
            assert!(events.contains(tag), "{weighting} has no {tag}");
        }
    }
}

#[test]
fn the_control_is_the_same_alone_and_beside_other_weightings() {
    let desk = Desk::new();
    desk.run("run demo --config quick.toml --out all --tau 1");
    desk.run(&format!("{TRAIN} --out alone --arms bc")).says(&["`compact` sees no camera"]);
    assert!(weights(&desk, "all", "bc") == weights(&desk, "alone", "bc"));
    assert!(weights(&desk, "all", "bc") != weights(&desk, "all", "top-awr"));
    let column = |file, name| desk.table(file).f32s(name).unwrap();
    assert_eq!(column("all/weights.parquet", "top-awr"), column("all/progress.parquet", "reward"));
}

#[test]
fn weightings_never_fall_back_to_bc() {
    Desk::new().refuses(TRAIN, &["needs annotations", "awr annotate", "--arms bc"]);
}

#[test]
fn progress_from_another_tool_is_used_and_checked() {
    let desk = Desk::new();
    desk.run(&format!("{TRAIN} --arms bc --out rows"));
    let rows = desk.table("rows/weights.parquet");
    let write = |shift: i64| {
        let (frames, indices) = (rows.i64s("frame_index").unwrap(), rows.i64s("index").unwrap());
        // Up for thirty frames, then down.
        let progress = frames.iter().map(|&frame| 0.9 - (frame - 30).abs() as f32 / 100.).collect();
        let table = Table::new().with_i64("index", indices.iter().map(|index| index + shift).collect());
        let table = table.with_i64("episode_index", rows.i64s("episode_index").unwrap());
        table
            .with_i64("frame_index", frames)
            .with_f32("progress_sparse", progress)
            .write(desk.path("sarm.parquet"))
    };
    write(0).unwrap();
    desk.run(&format!("{TRAIN} --arms rabc --progress sarm.parquet"));
    let rabc = desk.table("runs/demo/weights.parquet").f32s("rabc").unwrap();
    assert!(rabc[5] > 1. && rabc[35] == 0., "{rabc:?}");
    write(1).unwrap();
    desk.refuses(
        &format!("{TRAIN} --arms rabc --progress sarm.parquet"),
        &["sarm.parquet", "another dataset"],
    );
}

#[test]
fn starting_training_again_keeps_the_annotations_and_their_task() {
    let desk = Desk::new();
    desk.run("run demo --config quick.toml --task Wave --max-frames 6");
    let output = desk.run("run demo --config quick.toml --steps 5 --overwrite");
    assert!(
        !output.stderr.contains("Scoring with") && output.stderr.contains("Starting again"),
        "{}",
        output.stderr
    );
}

#[cfg(unix)]
#[test]
fn a_full_disk_loses_nothing() {
    let desk = Desk::new();
    let run = |out: &str| format!("run demo --config quick.toml --out {out}");
    desk.run(&run("whole"));
    // Writes past so many blocks fail, as they do when the disk is full.
    for blocks in [0, 1, 8, 200] {
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {}", run("full"));
        let mut shell = std::process::Command::new("sh");
        let output = shell
            .args(["-c", &script, env!("CARGO_BIN_EXE_awr")])
            .current_dir(desk.path(""))
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains("cannot write"), "{blocks}: {stderr}");
    }
    std::fs::write(desk.path("full/.tmpLEFT.partial"), "of a killed run").unwrap();
    desk.run(&run("full"));
    assert!(weights(&desk, "full", "calibrated") == weights(&desk, "whole", "calibrated"));
    assert!(!desk.path("full/.tmpLEFT.partial").exists());
}

#[test]
fn thirty_kills_at_random_moments_resume_to_the_uninterrupted_result() {
    let desk = Desk::new();
    desk.configure("checkpoint_seconds = 0");
    let run = |out: &str| format!("run demo --config quick.toml --steps 60 --out {out}");
    let start = Instant::now();
    desk.run(&run("whole"));
    let whole = start.elapsed();

    let (mut rng, mut kills) = (ChaCha8Rng::seed_from_u64(0), 0);
    for out in (0..).map(|round| format!("killed-{round}")) {
        // Each run gets a little longer than the last, so that kills fall in every stage.
        let mut patience = Duration::ZERO;
        loop {
            patience += whole.mul_f64(rng.random_range(0.0..0.12));
            let mut child =
                desk.command(&run(&out)).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(patience);
            child.kill().unwrap();
            match child.wait().unwrap().code() {
                None => kills += 1,
                Some(code) => break assert_eq!(code, 0, "a run failed after a kill"),
            }
        }
        for file in
            ["scores.parquet", "progress.parquet", "curves.json", "policies/calibrated/model.safetensors"]
        {
            let same = desk.read(&format!("{out}/{file}")) == desk.read(&format!("whole/{file}"));
            assert!(same, "{out}/{file}");
        }
        if kills >= 30 {
            break;
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn results_that_cannot_be_printed_are_an_error() {
    let (desk, full) = (Desk::new(), std::fs::File::create("/dev/full").unwrap());
    let output = desk.command(&format!("{TRAIN} --arms bc")).stdout(full).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("to stdout"));
}
