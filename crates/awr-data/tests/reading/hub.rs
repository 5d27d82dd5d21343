//! Models and datasets by Hub id.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use awr_data::hub::{Hub, Transfer};
use awr_data::{Dataset, OpenOptions, Request};
use serde_json::json;
use tempfile::TempDir;

use crate::draft::*;
use crate::server::Mishap::{ErrorPage, HangUp, WrongBytes};
use crate::server::{COMMIT, ID, Server, TOKEN};
use crate::{assert_fails, assert_says};

const WEIGHTS: &str = "model.safetensors";

fn weights() -> Vec<u8> {
    (0..5000u32).flat_map(u32::to_le_bytes).collect()
}

fn model() -> (TempDir, Server) {
    let folder = TempDir::new().unwrap();
    put(&folder.path().join("config.json"), "{}");
    put(&folder.path().join(WEIGHTS), weights());
    let server = Server::start(folder.path());
    (folder, server)
}

fn get(hub: &Hub, name: &str) -> Result<Vec<u8>> {
    Ok(fs::read(hub.model_file(ID, name, &|_| {})?)?)
}

fn fetch(hub: &Hub, episodes: Option<&[usize]>) -> Result<Dataset> {
    Dataset::fetch_with(hub, ID, &OpenOptions { episodes, ..OpenOptions::default() }, &|_| {})
}

fn open(hub: &Hub, name: &str) -> Result<Dataset> {
    Dataset::fetch_with(hub, name, &OpenOptions::default(), &|_| {})
}

#[test]
fn a_model_is_downloaded_once_into_the_standard_layout() {
    let (_folder, server) = model();
    let hub = &server.hub;
    let last = Mutex::new(String::new());
    let progress = |t: &Transfer| *last.lock().unwrap() = format!("{} {}/{}", t.file, t.done, t.total);
    let path = hub.model_file(ID, WEIGHTS, &progress).unwrap();
    assert_eq!(*last.lock().unwrap(), "model.safetensors 20000/20000");
    let repo = hub.cache.join("models--me--repo");
    assert_eq!(path, repo.join("snapshots").join(COMMIT).join(WEIGHTS));
    assert_eq!(fs::read_to_string(repo.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(hub.optional_model_file(ID, "extra.json", &|_| {}).unwrap(), None);

    server.sent();
    assert_eq!(get(hub, WEIGHTS).unwrap(), weights());
    assert_fails(get(hub, "extra.json"), &["`me/repo` has no extra.json"]);
    assert_fails(
        get(&Hub { offline: true, ..hub.clone() }, "config.json"),
        &["config.json", "HF_HUB_OFFLINE"],
    );
    assert!(server.state().seen.is_empty());
}

#[test]
fn a_folder_needs_no_network() {
    let (folder, server) = model();
    let file = |model, name| server.hub.model_file(model, name, &|_| {});
    let model = folder.path().to_str().unwrap();
    assert_eq!(file(model, WEIGHTS).unwrap(), folder.path().join(WEIGHTS));
    assert_fails(file(model, "tokenizer.json"), &[model, "has no tokenizer.json"]);
    assert_fails(file("./no/such", WEIGHTS), &["neither a folder nor a Hub id"]);
    assert_fails(open(&server.hub, "../nowhere"), &["no folder ../nowhere"]);
    assert!(server.state().seen.is_empty());
}

#[test]
fn the_token_goes_to_the_hub_and_nowhere_else() {
    let (_folder, server) = model();
    server.state().is_private = true;
    assert_fails(get(&Hub { token: None, ..server.hub.clone() }, WEIGHTS), &["me/repo", "401", "HF_TOKEN"]);
    server.sent();
    assert_eq!(get(&server.hub, WEIGHTS).unwrap(), weights());
    let state = server.state();
    assert!(state.seen.iter().any(|seen| seen.is_storage));
    state.seen.iter().for_each(|seen| assert_eq!(seen.token.as_deref(), (!seen.is_storage).then_some(TOKEN)));
}

#[test]
fn a_download_that_goes_wrong_is_tried_again_and_never_cached() {
    for (mishap, cause) in [(HangUp, "check the network"), (WrongBytes, "checksum"), (ErrorPage, "checksum")]
    {
        let (_folder, server) = model();
        server.state().mishaps = vec![mishap; 6];
        assert_fails(get(&server.hub, WEIGHTS), &[cause]);
        assert_fails(get(&Hub { offline: true, ..server.hub.clone() }, WEIGHTS), &["not in the cache"]);
        assert_eq!(get(&server.hub, WEIGHTS).unwrap(), weights());
    }
}

#[test]
fn an_expired_token_still_gets_public_files_and_a_gate_is_explained() {
    let (_folder, server) = model();
    let expired = Hub { token: Some("hf_expired".into()), ..server.hub.clone() };
    assert_eq!(get(&expired, "config.json").unwrap(), b"{}");
    server.state().is_private = true;
    assert_fails(get(&expired, WEIGHTS), &["401", "your token was refused"]);
    server.state().is_gated = true;
    assert_fails(get(&server.hub, WEIGHTS), &["accept the licence at http", "/me/repo"]);
}

#[test]
fn a_rate_limit_is_waited_out() {
    let (_folder, server) = model();
    server.state().limited_until = Some(Instant::now() + Duration::from_secs(5));
    assert_eq!(get(&server.hub, "config.json").unwrap(), b"{}");
    // Four tries, one to read the limit, and two for the file.
    assert_eq!(server.state().seen.len(), 7);
}

#[test]
fn xet_can_be_turned_off() {
    let (_folder, server) = model();
    server.state().has_xet = true;
    get(&server.hub, "config.json").unwrap();
    assert_eq!(get(&Hub { xet: false, ..server.hub.clone() }, WEIGHTS).unwrap(), weights());
    assert_eq!(server.sent(), [WEIGHTS]);
}

#[test]
fn the_older_variables_count_where_the_newer_are_unset() {
    let hub = |set: &[(&str, &str)]| {
        let set: HashMap<_, _> = set.iter().copied().chain([("HF_HOME", "/no/home")]).collect();
        Hub::from_variables(|name| set.get(name).map(|&value| value.into()))
    };
    let old = [("HUGGINGFACE_HUB_CACHE", "/old"), ("HUGGING_FACE_HUB_TOKEN", "old\n")];
    assert_eq!((hub(&old).cache, hub(&old).token), ("/old".into(), Some("old".into())));
    let both = hub(&[old, [("HF_HUB_CACHE", "/new"), ("HF_TOKEN", "new")]].concat());
    assert_eq!((both.cache, both.token), ("/new".into(), Some("new".into())));
    assert_eq!(hub(&[old[1], ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")]).token, None);
    assert!(hub(&[("TRANSFORMERS_OFFLINE", "1")]).offline && !hub(&[("HF_HUB_OFFLINE", "0")]).offline);
}

#[test]
fn a_model_may_name_a_revision() {
    let (_folder, server) = model();
    server.state().tag = Some("v1");
    let file = |model: &str| server.hub.model_file(model, WEIGHTS, &|_| {});
    assert_eq!(file("me/repo@v1").unwrap(), file(&format!("me/repo@{COMMIT}")).unwrap());
    assert_fails(file("me/repo@v9"), &["`me/repo@v9`", "no such revision"]);
    assert_fails(file("me/repo@../up"), &["neither a folder nor a Hub id"]);
}

#[test]
fn a_dataset_may_lie_in_a_subfolder_and_name_a_revision() {
    let (folder, server) = model();
    server.state().tag = Some("night");
    fs::create_dir(folder.path().join("sets")).unwrap();
    let fingerprints = ["sets/a", "sets/b"].map(|subfolder| {
        fs::rename(Draft::v3().write(), folder.path().join(subfolder)).unwrap();
        let dataset = open(&server.hub, &format!("{ID}/{subfolder}@night"));
        assert_says(&assert_usual(dataset.as_ref().unwrap()), &["at night"]);
        dataset.unwrap().fingerprint().unwrap()
    });
    assert_ne!(fingerprints[0], fingerprints[1]);
}

#[test]
fn two_downloads_of_one_file_share_it() {
    let (_folder, server) = model();
    get(&server.hub, "config.json").unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(get(&server.hub, WEIGHTS).unwrap(), weights()));
        }
    });
    assert_eq!(server.sent(), [WEIGHTS]);
}

#[test]
fn only_the_files_needed_are_downloaded_at_the_version_tag() {
    const WRIST: &str = "observation.images.wrist";
    let mut draft = Draft::v2(&[0, 1, 2]);
    draft.info["features"][WRIST] = camera();
    draft.info["features"]["observation.images.unplugged"] = camera();
    draft.videos.extend((0..3).map(|id| (v2_video(id).replace(FRONT, WRIST), "av1-30")));
    put(&draft.root().join("meta/episodes_stats.jsonl"), "{}");
    // An earlier episode of the same length might be a copy, so its rows would be needed.
    draft.table("meta/episodes.jsonl")[0]["length"] = json!(29);
    let server = Server::start(draft.write());
    server.state().tag = Some("v2.1");
    server.state().is_private = true;

    let dataset = fetch(&server.hub, Some(&[1])).unwrap();
    assert_eq!(dataset.root(), server.hub.lerobot_home.join("hub/datasets--me--repo/snapshots").join(COMMIT));
    assert_says(&dataset.notes().join("\n"), &["me/repo at v2.1", "unplugged has no files"]);
    let request =
        Request { episodes: Some(&[1]), cameras: &[dataset.scene_camera().unwrap()], skip_broken: false };
    dataset.select(&request, &|_| {}).unwrap();
    assert_eq!(numbers(&dataset, FRONT, 1), Vec::from_iter(0..30));
    assert_eq!(
        server.sent(),
        [&v2_rows(1), "meta/episodes.jsonl", "meta/info.json", "meta/tasks.jsonl", &v2_video(1)]
    );

    assert_eq!(dataset.cameras_at_hand(), [dataset.scene_camera().unwrap()]);

    // The rest fills in the same snapshot, which then needs no network.
    let whole = fetch(&server.hub, None).unwrap();
    assert_usual(&whole);
    assert_eq!(whole.fingerprint().unwrap(), dataset.fingerprint().unwrap());
    server.sent();
    assert_usual(&fetch(&server.hub, None).unwrap());
    assert!(server.state().seen.is_empty());
}

#[test]
fn an_untagged_dataset_with_wrong_pointers_is_still_found() {
    let mut draft = Draft::v3();
    *draft.table("data/chunk-000/file-001.parquet") = draft.table(V3_ROWS).split_off(60);
    let server = Server::start(draft.write());
    assert_says(&assert_usual(&fetch(&server.hub, None).unwrap()), &["at main", "file-001.parquet"]);
    assert_usual(&fetch(&Hub { offline: true, ..server.hub.clone() }, None).unwrap());
}

#[test]
fn a_video_that_the_hub_lacks_breaks_its_episode() {
    for missing in [0, 2] {
        let mut draft = Draft::v2(&[0, 1, 2]);
        draft.videos.remove(&v2_video(missing));
        let server = Server::start(draft.write());
        let dataset = fetch(&server.hub, None).unwrap();
        assert_fails(select(&dataset, false), &["1 of the 3", &format!("episode {missing}: "), "missing"]);
    }
}

#[test]
fn a_recording_in_lerobots_folder_comes_before_the_hub() {
    let draft = Draft::v3();
    let server = Server::start(draft.root());
    let recorded = server.hub.lerobot_home.join(ID);
    fs::create_dir_all(recorded.parent().unwrap()).unwrap();
    fs::rename(draft.write(), &recorded).unwrap();
    assert_eq!(fetch(&server.hub, None).unwrap().root(), recorded);
    assert!(server.state().seen.is_empty());
    let typo = open(&server.hub, "me/rpeo");
    assert_fails(typo, &["`me/rpeo` is not a folder", "check the name"]);
}

#[test]
fn a_stamped_recording_is_found_by_its_plain_name() {
    let (_folder, server) = model();
    let record = |name: &str| {
        fs::create_dir_all(server.hub.lerobot_home.join("me")).unwrap();
        fs::rename(Draft::v3().write(), server.hub.lerobot_home.join(name)).unwrap();
    };
    record("me/repo_20270105_101500");
    record("me/repo_red_20270105_101500");
    put(
        &server.hub.lerobot_home.join("me/repo_20270105_100000/meta/info.json"),
        Draft::v3().info.to_string(),
    );
    assert_says(&assert_usual(&fetch(&server.hub, None).unwrap()), &["using me/repo_20270105_101500"]);
    record("me/repo_20270106_193000");
    assert_fails(
        fetch(&server.hub, None),
        &["2 recordings", "me/repo_20270105_101500 me/repo_20270106_193000"],
    );
    assert!(server.state().seen.is_empty());
}

#[test]
fn a_partial_download_in_lerobots_folder_is_passed_over() {
    let draft = Draft::v2(&[0, 1, 2]);
    let server = Server::start(draft.write());
    let old = server.hub.lerobot_home.join(ID);
    fs::create_dir_all(old.parent().unwrap()).unwrap();
    fs::rename(Draft::v2(&[0, 1, 2]).write(), &old).unwrap();
    fs::create_dir_all(old.join(".cache/huggingface/download")).unwrap();
    assert_eq!(fetch(&server.hub, None).unwrap().root(), old);
    fs::remove_file(old.join(v2_video(2))).unwrap();
    assert_says(&assert_usual(&fetch(&server.hub, None).unwrap()), &["from the Hub"]);
}
