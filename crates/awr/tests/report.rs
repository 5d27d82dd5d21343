//! What `annotate`, `train` and `eval` put in the report. `scripts/parity report` drives it in a browser.

mod mock;

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use mock::*;
use serde_json::{Value, json};

fn data(awr: &Awr) -> Value {
    let page = fs::read_to_string(awr.path("run/report.html")).unwrap();
    serde_json::from_str(page.split_once("id=\"data\">").unwrap().1.split_once('<').unwrap().0).unwrap()
}

#[test]
fn each_command_keeps_the_page_current() {
    let (awr, model, task) = (Awr::new(), format!("{MODELS}/qwen3-vl"), "</script><b>Stack</b> & \"go\"");
    let run =
        |command: &str, flags: &[&str]| awr.run(&[&[command, DEMO, "--out", "run"], flags].concat()).unwrap();
    let short = run("annotate", &["--episodes", "2-4", "--failed", "3", "--task", task, "--model", &model]);
    assert!(short.split_once("setbacks\n").unwrap().1.starts_with("3 "), "{short}");
    let page = data(&awr);
    let (annotated, worst) = (&page["annotated"], &page["annotated"]["episodes"][0]);
    assert_eq!(
        [&annotated["tasks"], &annotated["distributions"][1]["weighting"]],
        [&json!([task]), &json!("calibrated")]
    );
    assert_eq!(
        [&worst["id"], &worst["verdict"], &page["training"]],
        [&json!(3), &json!("failed"), &Value::Null]
    );
    let strip = BASE64_STANDARD.decode(worst["strip"]["jpeg"].as_str().unwrap()).unwrap();
    let (strip, frames) = (awr_data::Image::decode(&strip).unwrap(), numbers(&worst["strip"]["frames"]));
    assert_eq!(strip.height, strip.width * frames.len());
    assert_eq!(frames[frames.len() - 1] + 1., worst["frames"]);

    run("train", &["--policy", "compact", "--steps", "4", "--arms", "bc,filtered", "--failed", "4"]);
    let page = data(&awr);
    let worst = &page["annotated"]["episodes"][0];
    assert_eq!([&page["training"]["arms"], &worst["id"]], [&json!(["bc", "filtered"]), &json!(4)]);
    assert!(numbers(&worst["weights"][0]).iter().all(|&weight| weight == 0.));

    run("eval", &["--experiments", "clock"]);
    let page = data(&awr);
    assert_eq!(page["evaluation"]["methods"][0]["method"], "clock");
    assert!(page["training"].is_object() && page["annotated"]["distributions"][0]["weighting"] == "filtered");
}

#[test]
fn training_without_annotations_still_has_a_page() {
    let awr = Awr::new();
    awr.run(&["train", DEMO, "--out", "run", "--policy", "compact", "--arms", "bc", "--steps", "2"]).unwrap();
    let page = data(&awr);
    assert!(page["annotated"].is_null() && page["training"]["train"][1]["step"] == 2, "{page}");
}
