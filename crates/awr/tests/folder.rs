//! What the run folder remembers from one command to the next, and what it never loses.

mod common;

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use awr_core::safetensors::Reader;
use common::{Desk, TINY_SMOLVLA, copy, in_repository};

const QUICK: &str = "--config quick.toml --episodes all";

/// A dataset `cube` of this many short episodes.
fn desk(episodes: usize) -> Desk {
    let desk = Desk::new();
    desk.record("cube", &Vec::from_iter(0..episodes), 20);
    desk
}

/// With too few episodes to calibrate, an outcome is 0 only by a label.
fn failed(desk: &Desk) -> Vec<usize> {
    let outcomes = desk.table("runs/cube/episodes.parquet").f32s("outcome").unwrap();
    (0..outcomes.len()).filter(|&i| outcomes[i] == 0.).collect()
}

fn trained_episodes(desk: &Desk) -> Vec<i64> {
    let mut ids = desk.table("runs/cube/weights.parquet").i64s("episode_index").unwrap();
    ids.dedup();
    ids
}

fn policy(desk: &Desk, folder: &str) -> Vec<u8> {
    desk.read(&format!("runs/cube/{folder}/model.safetensors"))
}

#[test]
fn settings_labels_and_the_preset_hold_until_they_are_changed() {
    let desk = desk(3);
    desk.run(&format!("annotate cube {QUICK} --failed 2 --tau 1"));
    let before = desk.read("runs/cube/weights.parquet");
    desk.run("run cube --overwrite").says(&[
        "Remembered in runs/cube: --config quick.toml",
        "--tau 1",
        "--failed 2",
    ]);
    assert!(before == desk.read("runs/cube/weights.parquet"));

    desk.run("train cube --failed 0 --steps 25").says(&["Episodes 2 were labelled as failed"]);
    desk.run("train cube --config quick.toml").says(&["Resuming after step 25 (bc, top-awr, calibrated)"]);
    assert_eq!(failed(&desk), [0]);
    desk.run("annotate cube --failed none");
    assert!(failed(&desk).is_empty());

    // A file that has been edited speaks again, and a new one replaces it.
    fs::write(desk.path("quick.toml"), desk.text("quick.toml").replace("steps = 20", "steps = 30")).unwrap();
    desk.run("train cube --config quick.toml --arms bc").says(&["5 steps of 16"]);
    fs::write(desk.path("other.toml"), "[train]\npolicy = 'compact'\nsteps = 2").unwrap();
    desk.run("train cube --config other.toml --overwrite").says(&["2 steps of 128"]);
}

#[test]
fn what_is_refused_is_not_remembered_but_its_labels_are() {
    let desk = desk(3);
    desk.run(&format!("run cube {QUICK}"));
    desk.refuses("run cube --seed 1", &["seed was 0 and is now 1", "--overwrite"]);
    desk.refuses("annotate cube --prefixes 4 --failed 1", &["prefixes was 5"]);
    desk.refuses("annotate cube --failed 0 --succeeded 0-1", &["both name episodes 0"]);
    desk.run("run cube").says(&["Resuming after step 20 (bc"]);
    assert_eq!(failed(&desk), [1]);
}

#[test]
fn labels_and_scores_follow_their_episodes() {
    let desk = desk(5);
    fs::write(
        desk.path("quick.toml"),
        desk.text("quick.toml").replace("[dataset]", "[dataset]\nfailed = [1, 3]"),
    )
    .unwrap();
    desk.run(&format!("annotate cube {QUICK}"));
    desk.record("cube", &[0, 1, 2, 3, 4, 5, 6], 20);
    desk.run("annotate cube --config quick.toml")
        .says(&["2 episodes to score", "--failed 1,3 --succeeded 0,2,4\n"]);
    desk.run("annotate cube --succeeded 6 --failed 5");
    desk.record("cube", &[6, 5, 3, 2, 4, 0, 1], 20);
    assert!(!desk.run("annotate cube --config quick.toml").stderr.contains("Scoring with"));
    assert_eq!(failed(&desk), [1, 2, 6]);
}

#[test]
fn what_is_annotated_accumulates_and_only_training_narrows_it() {
    let desk = desk(6);
    desk.run("annotate cube --config quick.toml");
    desk.run("annotate cube --episodes 3-4");
    desk.run("train cube").says(&["--episodes 0-1,3-4"]);
    assert_eq!(trained_episodes(&desk), [0, 1, 3, 4]);
    desk.run("train cube --episodes 1,3");
    desk.record("cube", &[1, 2, 3, 4, 5], 20);
    desk.run("train cube").says(&["Resuming after step 20"]);
    assert_eq!(trained_episodes(&desk), [0, 2]);
    desk.run("train cube --episodes all").says(&["Episodes 1,4 are left out"]);
}

#[test]
fn a_policy_is_deleted_only_when_its_replacement_is_asked_for() {
    let desk = desk(3);
    desk.run(&format!("train cube {QUICK} --arms bc,filtered --failed 1"));
    let [bc, filtered] = ["policies/bc", "policies/filtered"].map(|name| policy(&desk, name));
    desk.run("train cube --failed 2").says(&["Resuming after step 20 (bc)", "kept in runs/cube/earlier/1"]);
    assert!(filtered == policy(&desk, "earlier/1/filtered") && !desk.path("runs/cube/earlier/1/bc").exists());

    let filtered = policy(&desk, "policies/filtered");
    desk.run("train cube --arms bc --seed 1 --overwrite");
    assert!(bc != policy(&desk, "policies/bc") && filtered == policy(&desk, "policies/filtered"));
    assert!(!desk.path("runs/cube/earlier/2").exists());

    let bc = policy(&desk, "policies/bc");
    fs::remove_file(desk.path("runs/cube/checkpoint.safetensors")).unwrap();
    desk.run("train cube --seed 2");
    assert!(bc == policy(&desk, "earlier/2/bc"));
}

#[test]
fn a_policy_of_the_folder_can_be_the_start_and_its_features_are_reused() {
    let desk = desk(1);
    desk.configure(&format!("snapshots = 0\n{TINY_SMOLVLA}"));
    desk.run(&format!("train cube {QUICK} --policy smolvla --arms bc --steps 2"))
        .says(&["does not start from lerobot/smolvla_base"]);
    let start = policy(&desk, "policies/bc");
    let output = desk.run("train cube --init runs/cube/policies/bc --overwrite");
    assert!(!output.stderr.contains("Image features for"), "{}", output.stderr);
    assert!(start == policy(&desk, "policies/pretrained") && start != policy(&desk, "policies/bc"));
    desk.run("train cube").says(&["Resuming after step 2"]);
}

#[test]
fn more_steps_continue_and_a_few_snapshots_are_kept() {
    let desk = desk(2);
    desk.run(&format!("train cube {QUICK} --arms bc"));
    let snapshots = || desk.names("runs/cube/snapshots/bc");
    assert_eq!(snapshots(), ["step-000005", "step-000010", "step-000015"]);
    desk.run("train cube --steps 40 --arms bc,filtered --failed 1").says(&["Resuming after step 20 (bc)"]);
    assert_eq!(snapshots(), ["step-000010", "step-000015", "step-000030"]);
    assert_eq!(desk.names("runs/cube/snapshots/bc/step-000030"), desk.names("runs/cube/policies/bc"));
    let curves: serde_json::Value = serde_json::from_slice(&desk.read("runs/cube/curves.json")).unwrap();
    let points = curves["train"].as_array().unwrap();
    assert!(
        points.len() == 40
            && points.iter().all(|point| point["loss"][0].is_number() && point["loss"][1].is_number())
    );
}

#[cfg(unix)]
#[test]
fn a_signal_saves_and_says_how_to_go_on() {
    for signal in ["-INT", "-TERM"] {
        let desk = desk(2);
        let mut command = desk.command(&format!("train cube {QUICK} --arms bc --steps 1000000"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        while !desk.path("runs/cube/tensorboard/bc").exists() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        Command::new("kill").args([signal, &child.id().to_string()]).status().unwrap();
        let last = BufReader::new(child.stderr.take().unwrap()).lines().last().unwrap().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        let step = last
            .strip_prefix("Stopped, and saved after step ")
            .unwrap()
            .split_once(". Run the same")
            .unwrap()
            .0;
        let checkpoint = Reader::open(&[desk.path("runs/cube/checkpoint.safetensors")]).unwrap();
        assert!(checkpoint.metadata("awr").unwrap().contains(&format!("\"steps_done\":{step},")), "{last}");
    }
}

#[test]
fn several_datasets_give_what_one_with_all_their_episodes_gives() {
    let desk = desk(2);
    desk.record("day two", &[2, 3], 20);
    desk.record("all", &[0, 1, 2, 3], 20);
    desk.run(&format!("run all {QUICK} --failed 0,3"));
    desk.run(&format!("annotate cube {QUICK} --failed 0"));
    let output = desk.run("run cube 'day two' --failed cube:0,day_two:1");
    output.says(&["2 episodes to score"]);
    assert!(output.stdout.contains("(0-1,day_two:0-1)"), "{}", output.stdout);
    assert!(policy(&desk, "policies/calibrated") == policy(&desk, "../all/policies/calibrated"));
    assert_eq!(
        desk.table("runs/cube/episodes.parquet").strings("dataset").unwrap(),
        ["cube", "cube", "day_two", "day_two"]
    );
    desk.run("annotate cube").says(&["day_two was used here before"]);
    desk.run("annotate cube 'day two'").says(&["--failed 0,day_two:1"]);
    desk.refuses("annotate cube --failed evening:1", &["evening:1", "they are cube"]);
    desk.refuses("annotate cube ./cube", &["named twice"]);
}

#[test]
fn datasets_that_disagree_are_refused_with_the_difference() {
    let desk = desk(2);
    let info = desk.text("cube/meta/info.json");
    for (old, new, words) in [
        ("\"fps\":10", "\"fps\":30", ["rate", "30 fps"]),
        ("gripper", "jaw", ["joints", "jaw"]),
        ("images.front", "images.top", ["cameras", "images.top"]),
    ] {
        desk.record("other", &[2], 20);
        fs::write(desk.path("other/meta/info.json"), info.replace(old, new)).unwrap();
        desk.refuses(&format!("annotate cube other {QUICK}"), &words);
    }
    assert!(!desk.path("runs").exists());
}

#[test]
fn a_folder_of_format_1_keeps_its_scores_and_labels_when_the_dataset_has_grown() {
    let desk = Desk::new();
    let restore = || {
        copy(in_repository("tests/data/annotations-1").as_ref(), &desk.path("runs/cube"));
        desk.edit_json("runs/cube/annotations.json", |record| {
            (record["failed"], record["weights"]["tau"]) = ([1].into(), 0.5.into())
        });
    };
    restore();
    desk.record("cube", &Vec::from_iter((0..18).chain([3])), 1000);
    let output = desk.run("annotate cube --episodes 0-1");
    output.says(&["--tau 0.5", "--failed 1 --succeeded 0,2-17\n"]);
    assert!(failed(&desk) == [1] && !output.stderr.contains("Scoring with"));

    restore();
    desk.record("cube", &[1, 2], 20);
    desk.refuses("annotate cube", &["(--failed 1)", "give --failed again"]);
}

#[test]
fn a_folder_of_format_2_still_opens() {
    let desk = Desk::new();
    copy(in_repository("tests/data/annotations-2").as_ref(), &desk.path("runs/cube"));
    let output = desk.run("annotate demo --out runs/cube");
    output.says(&["--tau 0.5", "--episodes 0-1", "--failed 1 --succeeded 0\n"]);
    assert!(failed(&desk) == [1] && !output.stderr.contains("Scoring with"));
}
