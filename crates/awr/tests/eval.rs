//! `awr eval`, through the binary.

mod mock;

use std::{collections::HashMap, fs, sync::Mutex};

use mock::*;
use serde_json::{Value, json};

fn method<'a>(results: &'a Value, name: &str) -> &'a Value {
    results["methods"].as_array().unwrap().iter().find(|method| method["method"] == name).unwrap()
}

fn vocs(method: &Value) -> [f64; 4] {
    ["real", "frozen", "reversed", "wrong_instruction"]
        .map(|control| method["voc"][control]["value"].as_f64().unwrap())
}

/// A model that sees the task. It learns where each picture belongs from the first prefix that ends in it.
fn seeing() -> Mock {
    let places = Mutex::new(HashMap::new());
    Mock::chat(move |request| {
        let (images, mut places) = (request.images(), places.lock().unwrap());
        if request.body["logprobs"] != true {
            // The request that checks how much of a prompt is read comes before any place is known.
            let place = |image: &str| places.get(image).copied().unwrap_or(0);
            let line = |(number, image): (usize, &&str)| format!("Frame {number}: {}%\n", 25 * place(image));
            return completion(&images.iter().enumerate().skip(1).map(line).collect::<String>(), &[]);
        }
        let place = images.last().map_or(0, |&last| *places.entry(last.to_string()).or_insert(images.len()));
        let log_p = if request.text().contains("towel") { -9. } else { place as f32 - 5. };
        completion("True", &[("True", log_p)])
    })
}

#[test]
fn the_controls_tell_a_model_that_sees_from_a_clock() {
    let (mock, awr) = (seeing(), Awr::new());
    let eval =
        ["eval", DEMO, "--episodes", "1", "--experiments", "topreward,gvl,clock", "--model", &mock.model()];
    let results = awr.json(&eval);
    assert_eq!(vocs(method(&results, "topreward")), [1., 0., -1., 0.]);
    assert_eq!(vocs(method(&results, "clock")), [1.; 4]);
    let gvl = method(&results, "gvl");
    assert_eq!(vocs(gvl)[..3], [1., 0., -1.]);
    assert_eq!(numbers(&gvl["episodes"][0]["progress"]), [0.5, 0.75, 1.]);
    assert!(!numbers(&gvl["episodes"][0]["shuffled"]).is_sorted());
    assert!(gvl["voc"]["real"]["low"].is_null(), "one episode has no interval");

    let asked = mock.requests().len();
    assert_eq!(awr.json(&eval), results);
    assert_eq!(mock.requests().len(), asked);
}

#[test]
fn unreadable_replies_are_counted_and_give_no_figure() {
    let (mock, awr) = (Mock::chat(|_| completion("About half.", &[])), Awr::new());
    let table = awr
        .run(&["eval", DEMO, "--episodes", "0,1", "--experiments", "gvl", "--model", &mock.model()])
        .unwrap();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("gvl - - - - - -") && words.contains("8 of 8 replies"), "{table}");
}

#[test]
fn the_answer_that_separates_the_outcomes_ranks_first() {
    // The probe is the second request, the third checks the prompt's length, and then each episode has one.
    let answer =
        |r: &Request| completion("", &[(" True", -1.), ("Done", if r.number < 5 { -9. } else { -0.5 })]);
    let (mock, awr) = (Mock::chat(answer), Awr::new());
    let eval = ["eval", DEMO, "--episodes", "0-3", "--experiments", "answer-token", "--model", &mock.model()];
    assert!(awr.run(&eval).unwrap_err().contains("--failed") && mock.requests().is_empty());
    let tokens = &awr.json(&[&eval[..], &["--failed", "0,1"]].concat())["answer_tokens"];
    let row = |i: usize| {
        (tokens[i]["token"].as_str().unwrap(), tokens[i]["success_auc"]["value"].as_f64().unwrap())
    };
    assert_eq!([row(0), row(1)], [("Done", 1.), (" True", 0.5)]);
}

#[test]
fn every_experiment_runs_on_a_local_model_and_calibration_never_sees_the_labels() {
    let (awr, model) = (Awr::new(), format!("{MODELS}/qwen3-vl"));
    let eval = ["eval", DEMO, "--out", "run", "--episodes", "0-7", "--model", &model, "--precision", "f32"];
    let results = awr.json(&[&eval[..], &["--failed", "0,5"]].concat());
    let names: Vec<_> =
        results["methods"].as_array().unwrap().iter().map(|method| &method["method"]).collect();
    let all = [
        "topreward",
        "calibrated",
        "chat-template",
        "instruction",
        "3 prefixes",
        "gvl",
        "similarity",
        "clock",
    ];
    assert_eq!(json!(names), json!(all));

    let curve = |name, control: &str| numbers(&method(&results, name)["episodes"][0]["curves"][control]);
    let scores =
        awr_data::table::Table::read(awr.path("run/scores.parquet")).unwrap().f32s("log_p_true").unwrap();
    let real = curve("topreward", "real");
    assert_eq!(real.iter().map(|&log_p| log_p as f32).collect::<Vec<_>>(), scores[..4]);
    assert_eq!(curve("3 prefixes", "real"), [real[0], real[1], real[3]]);
    assert!(curve("chat-template", "real") != real && curve("instruction", "real") != real);
    assert_eq!((curve("similarity", "frozen"), curve("similarity", "real")[3]), (vec![1.; 4], 1.));
    assert!(curve("calibrated", "frozen") != curve("calibrated", "real"));

    let relabelled =
        awr.json(&["eval", DEMO, "--out", "run", "--experiments", "calibrated", "--failed", "1-4,6,7"]);
    let [auc, opposite] =
        [&results, &relabelled].map(|r| method(r, "calibrated")["success_auc"]["value"].as_f64().unwrap());
    assert!((auc + opposite - 1.).abs() < 1e-6, "{auc} and {opposite}");

    let other = awr.run(&["eval", DEMO, "--out", "run", "--experiments", "calibrated", "--prefixes", "3"]);
    assert!(other.unwrap_err().contains("other settings"));
}

#[test]
fn a_model_whose_frames_see_each_other_scores_each_prefix_as_if_alone() {
    let (awr, model) = (Awr::new(), format!("{MODELS}/molmo2"));
    let eval = |prefixes| {
        let flags = ["--model", &model, "--image-size", "84", "--precision", "f32", "--prefixes", prefixes];
        awr.json(
            &[&["eval", DEMO, "--episodes", "0", "--experiments", "instruction,gvl"], &flags[..]].concat(),
        )
    };
    let results = [eval("4"), eval("2")];
    let [all, ends] =
        results.each_ref().map(|r| numbers(&method(r, "instruction")["episodes"][0]["curves"]["real"]));
    assert!(ends == [all[0], all[3]] && all[0] != all[3]);
    assert_ne!(method(&results[0], "gvl")["episodes"][0]["replies"][0], "");
}

#[test]
fn subtasks_give_a_stage_error_and_wrong_ones_are_refused() {
    let (awr, model) = (Awr::new(), format!("{MODELS}/qwen3-vl"));
    let eval = |subtasks: Value| {
        fs::write(awr.path("subtasks.json"), subtasks.to_string()).unwrap();
        let flags = ["--experiments", "clock", "--subtasks", "subtasks.json", "--json", "--model", &model];
        awr.run(&[&["eval", DEMO, "--episodes", "0,1"], &flags[..]].concat())
    };
    let until = |end: f64| json!([{"name": "reach", "start_second": 0, "end_second": end}]);
    // Done at once: the truth is 0, 1, 1, 1 where the clock reads 0, 1/3, 2/3, 1.
    let results: Value = serde_json::from_str(&eval(json!({"1": until(0.1)})).unwrap()).unwrap();
    let error = &results["methods"][0]["stage_error"];
    assert!((error["value"].as_f64().unwrap() - 0.25).abs() < 0.01 && error["episodes"] == 1, "{error}");
    for (subtasks, cause) in [
        (json!({"0": until(75.)}), "a subtask from 0 s to 75 s"),
        (json!({"0": until(-1.)}), "to -1 s"),
        (json!({"9": until(1.)}), "names episodes [9]"),
        (until(1.), "it should read"),
    ] {
        assert!(eval(subtasks).unwrap_err().contains(cause), "{cause}");
    }
}
