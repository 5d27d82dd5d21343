//! Bad input is refused early, with its name and a way out.

mod common;

use std::fs;

use common::{Desk, VIDEO, copy};

const RUN: &str = "run demo --config quick.toml";

fn refuses_before_scoring(desk: &Desk, line: &str, words: &[&str]) {
    assert!(!desk.refuses(line, words).stderr.contains("Scoring with"), "awr {line}");
}

#[test]
fn missing_files() {
    let desk = Desk::new();
    desk.refuses("run ./no/such/dataset", &["no/such/dataset"]);
    desk.refuses("run demo --config nothing.toml", &["nothing.toml", "presets"]);
    desk.refuses("score nothing.mp4 --task Wave", &["nothing.mp4"]);
    refuses_before_scoring(&desk, &format!("{RUN} --progress nothing.parquet"), &["nothing.parquet"]);
    fs::remove_file(desk.path("demo").join(VIDEO)).unwrap();
    refuses_before_scoring(&desk, RUN, &["file-000.mp4"]);
}

#[test]
fn a_truncated_video() {
    let desk = Desk::new();
    let video = desk.read(&format!("demo/{VIDEO}"));
    fs::write(desk.path("demo").join(VIDEO), &video[..video.len() / 50]).unwrap();
    refuses_before_scoring(&desk, RUN, &["file-000.mp4"]);
}

#[test]
fn bad_flags() {
    let desk = Desk::new();
    for (flags, words) in [
        ("--camera side", &["side", "observation.images.front"][..]),
        ("--episodes 99", &["99"]),
        ("--failed 99", &["--failed", "99"]),
        ("--arms bc,best", &["best", "calibrated"]),
        ("--arms bc,bc", &["twice"]),
        ("--tau nan", &["tau"]),
        ("--prefixes 1", &["--prefixes", "from 2"]),
        ("--steps 0", &["--steps"]),
        ("--device tpu", &["tpu", "cuda"]),
        ("--out demo/meta/../results", &["inside the dataset", "--out"]),
    ] {
        refuses_before_scoring(&desk, &format!("{RUN} {flags}"), words);
    }
    assert!(!desk.path("demo/results").exists());
    #[cfg(not(feature = "gpu"))]
    refuses_before_scoring(&desk, &format!("{RUN} --device gpu"), &["without wgpu", "--features gpu"]);
    #[cfg(not(feature = "cuda"))]
    for command in [RUN, &format!("score demo/{VIDEO} --task Wave")] {
        desk.refuses(&format!("{command} --device cuda"), &["without CUDA", "scripts/cuda build"]);
    }
}

#[test]
fn bad_config_keys_and_values() {
    let desk = Desk::new();
    desk.configure("stepz = 3");
    desk.refuses(RUN, &["quick.toml", "stepz", "steps"]);
    desk.configure("[smolvla]\nchunk_size = 4\nn_action_steps = 5");
    refuses_before_scoring(&desk, &format!("{RUN} --policy smolvla"), &["n_action_steps", "4", "5"]);
}

#[test]
fn a_model_too_large_is_refused_from_its_config() {
    let desk = Desk::new();
    let config = fs::read_to_string(format!("{}/config.json", common::tiny_model())).unwrap();
    fs::create_dir(desk.path("huge")).unwrap();
    let huge = config.replace("\"num_hidden_layers\": 4", "\"num_hidden_layers\": 4000000000");
    fs::write(desk.path("huge/config.json"), huge).unwrap();
    refuses_before_scoring(&desk, &format!("{RUN} --model huge"), &["of memory", "use --model"]);
}

#[test]
fn a_truncated_model() {
    let desk = Desk::new();
    copy(common::tiny_model().as_ref(), &desk.path("model"));
    fs::write(desk.path("model/model.safetensors"), &desk.read("model/model.safetensors")[..20_000]).unwrap();
    desk.refuses(&format!("{RUN} --model model"), &["model.safetensors", "fetch or write it again"]);
}

#[test]
fn two_runs_cannot_share_a_folder() {
    let desk = Desk::new();
    fs::create_dir(desk.path("busy")).unwrap();
    let other = fs::File::create(desk.path("busy/.lock")).unwrap();
    other.lock().unwrap();
    desk.refuses(&format!("{RUN} --out busy"), &["another awr", "busy"]);
}
