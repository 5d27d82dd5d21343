//! `awr annotate` and `awr score`, end to end.

mod common;

use std::{fs, path::Path};

use common::{Desk, VIDEO, copy, in_repository};

const ANNOTATE: &str = "annotate demo --config quick.toml";
const TABLES: [&str; 3] = ["scores.parquet", "progress.parquet", "episodes.parquet"];

fn tables(desk: &Desk, folder: &str) -> [Vec<u8>; 3] {
    TABLES.map(|name| desk.read(&format!("{folder}/{name}")))
}

#[test]
fn the_tables_follow_the_paper_from_the_scores() {
    let desk = Desk::new();
    let output = desk.run(&format!("{ANNOTATE} --episodes 3 --tau 1 --delta-max 1.5"));
    for control in ["frozen", "reversed", "wrong instruction"] {
        assert!(output.stdout.contains(control), "VOC needs its controls:\n{}", output.stdout);
    }
    let [scores, progress, episodes] = TABLES.map(|name| desk.table(&format!("runs/demo/{name}")));
    let (r, ends) = (scores.f32s("log_p_true").unwrap(), scores.i64s("frame_index").unwrap());
    assert_eq!((r.len(), ends[0], ends[4] as usize), (5, 0, progress.len() - 1));
    assert_eq!(scores.i64s("episode_index").unwrap(), [3; 5]);
    assert!(progress.i64s("index").unwrap()[0] > 0, "`index` counts over the whole dataset");

    let (low, high) = r.iter().fold((f32::MAX, f32::MIN), |(low, high), &r| (low.min(r), high.max(r)));
    let s: Vec<_> = r.iter().map(|r| (r - low) / (high - low)).collect();
    let (topreward, reward) = (progress.f32s("topreward").unwrap(), progress.f32s("reward").unwrap());
    for k in 1..5 {
        assert!((topreward[ends[k] as usize] - s[k]).abs() < 1e-4);
        let span = &reward[ends[k - 1] as usize..ends[k] as usize];
        assert!(span.iter().all(|reward| (reward - (s[k] - s[k - 1]).exp().min(1.5)).abs() < 1e-4));
    }
    assert!((episodes.f32s("success_score").unwrap()[0] - r[2..].iter().sum::<f32>() / 3.).abs() < 1e-5);
}

#[test]
fn the_model_is_asked_once_how_each_episode_ends_and_every_episode_gets_a_verdict() {
    let desk = Desk::new();
    desk.run(&format!("{ANNOTATE} --episodes 0-6"));
    assert!(!desk.path("runs/demo/annotations/endings").exists(), "there are too few to compare");
    desk.run(&format!("{ANNOTATE} --episodes 7-8 --failed 1 --succeeded 2")).says(&["The model can"]);
    assert_eq!(desk.names("runs/demo/annotations/endings").len(), 9);
    assert!(!desk.run("annotate demo").stderr.contains("Scoring with"));

    let episodes = desk.table("runs/demo/episodes.parquet");
    let [verdicts, reasons] = ["verdict", "reason"].map(|column| episodes.strings(column).unwrap());
    assert_eq!(verdicts[1..3], ["failed", "succeeded"]);
    assert!(verdicts.iter().all(|verdict| ["succeeded", "unsure", "failed"].contains(&&**verdict)));
    assert!(reasons[1].contains("labelled") && reasons.iter().all(|reason| !reason.is_empty()));
    assert!(episodes.f32s("outcome").unwrap().iter().all(|outcome| (0.0..=1.0).contains(outcome)));
}

#[test]
fn without_a_model_the_weightings_that_need_one_are_refused_by_name() {
    let desk = Desk::new();
    let run = "run demo --config quick.toml --episodes 0-7 --model None";
    for weighting in ["top-awr", "top-awr-raw", "rabc"] {
        desk.refuses(
            &format!("{run} --arms bc,{weighting}"),
            &[&format!("`{weighting}`"), "--model is none"],
        );
    }
    desk.refuses(&format!("score demo/{VIDEO} --task Wave --model none"), &["--model is none"]);
    desk.run(run).says(&["No model was asked"]);
    assert_eq!(desk.names("runs/demo/policies"), ["bc", "calibrated"]);
    desk.run("train demo --arms idle");
    desk.refuses("eval demo", &["--model is none"]);
    let episodes = desk.table("runs/demo/episodes.parquet");
    assert!(episodes.f32s_with_gaps("voc").unwrap().iter().all(|voc| voc.is_nan()));
    assert!(!episodes.strings("verdict").unwrap().contains(&"failed".into()));
}

#[test]
fn new_weights_need_no_model() {
    let desk = Desk::new();
    copy(Path::new(&common::tiny_model()), &desk.path("model"));
    desk.run(&format!("{ANNOTATE} --model model"));
    let before = tables(&desk, "runs/demo");
    fs::remove_dir_all(desk.path("model")).unwrap();
    desk.run("annotate demo --episodes 0-1 --tau 0.5");
    let after = tables(&desk, "runs/demo");
    assert!(before[0] == after[0] && before[1] != after[1]);
}

#[test]
fn resumed_and_sharded_equal_whole() {
    let desk = Desk::new();
    desk.run(&format!("{ANNOTATE} --out whole"));

    desk.run(&format!("{ANNOTATE} --out parts --shard 1/2"));
    desk.refuses("train demo --config quick.toml --out parts", &["none that are finished"]);
    desk.run(&format!("{ANNOTATE} --out parts --shard 0/2"));
    assert!(!desk.run(&format!("{ANNOTATE} --out parts")).stderr.contains("Scoring with"));
    assert!(tables(&desk, "parts") == tables(&desk, "whole"));

    fs::remove_file(desk.path("parts/annotations").join(&desk.names("parts/annotations")[0])).unwrap();
    assert!(desk.run(&format!("{ANNOTATE} --out parts")).stderr.contains("1 episodes to score"));
    assert!(tables(&desk, "parts") == tables(&desk, "whole"));
}

#[test]
fn annotations_of_other_settings_are_refused_and_kept() {
    let desk = Desk::new();
    fs::create_dir_all(desk.path("runs/demo/annotations")).unwrap();
    fs::write(desk.path("runs/demo/annotations/mine.json"), "{}").unwrap();
    desk.run(ANNOTATE);
    let before = tables(&desk, "runs/demo");
    desk.refuses(&format!("{ANNOTATE} --prefixes 4"), &["prefixes was 5 and is now 4", "--overwrite"]);
    desk.refuses(&format!("{ANNOTATE} --task Wave"), &["task was", "Wave"]);
    desk.refuses(&format!("{ANNOTATE} --overwrite --model ./nowhere"), &["nowhere"]);
    assert!(before == tables(&desk, "runs/demo"));

    let info = desk.text("demo/meta/info.json");
    fs::write(desk.path("demo/meta/info.json"), info.replace("\"fps\": 10", "\"fps\": 10.001")).unwrap();
    desk.refuses("train demo --config quick.toml", &["run `awr annotate`"]);
    desk.run(ANNOTATE).says(&["2 episodes to score"]);
    desk.run(&format!("{ANNOTATE} --prefixes 4 --overwrite"));
    assert_eq!(desk.table("runs/demo/scores.parquet").len(), 8);
    assert_eq!(desk.read("runs/demo/annotations/mine.json"), b"{}");
}

#[test]
fn annotations_of_format_1_still_open() {
    let desk = Desk::new();
    copy(Path::new(&in_repository("tests/data/annotations-1")), &desk.path("runs/demo"));
    assert!(!desk.run("annotate demo --episodes 0-1").stderr.contains("Scoring with"));
    let scores: serde_json::Value =
        serde_json::from_slice(&desk.read("runs/demo/annotations/episode-000000.json")).unwrap();
    let first = desk.table("runs/demo/scores.parquet").f32s("log_p_true").unwrap()[0];
    assert_eq!(first, scores["log_p_true"][0].as_f64().unwrap() as f32);
}

#[test]
fn score_prints_a_list_of_log_probabilities() {
    let desk = Desk::new();
    let output =
        desk.run(&format!("score demo/{VIDEO} --task Wave --config quick.toml --max-frames 7 --json"));
    let json: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let log_p = json["log_p_true"].as_array().unwrap();
    assert!(log_p.len() == 5 && log_p.iter().all(|p| p.as_f64().unwrap() < 0.));
}

#[test]
fn curves_that_fail_the_signal_check_are_made_cheaply_unless_asked_for() {
    let desk = Desk::new();
    desk.record("short", &[0, 1, 2, 3, 4, 5, 6, 7, 8], 20);
    let model = common::in_repository("crates/awr-vlm/tests/fixtures/smolvlm");
    let annotate = |flags: &str| desk.run(&format!("annotate short --out run --model '{model}' {flags}"));
    annotate("").says(&["made cheaply"]);
    assert_eq!(desk.table("run/scores.parquet").len(), 9 * 8);
    assert!(!annotate("").stderr.contains("episodes to score"));
    annotate("--max-frames 15 --overwrite");
    assert_eq!(desk.table("run/scores.parquet").len(), 9 * 15);
}
