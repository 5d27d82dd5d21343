//! What an episode and its frames are known by.

use awr_data::hub::Hub;
use awr_data::{Dataset, Digest, OpenOptions, Signature};
use serde_json::json;

use crate::assert_fails;
use crate::draft::*;

fn keys(dataset: &Dataset) -> Vec<Digest> {
    dataset.episodes().iter().map(|episode| episode.key).collect()
}

#[test]
fn a_key_follows_the_recorded_vectors_alone() {
    let plain = keys(&Draft::v3().open());
    assert_eq!(keys(&Draft::v2(&[0, 1, 2]).open()), plain);

    let mut edited = Draft::v3();
    edited.table(V3_ROWS).drain(..30);
    edited.table(V3_EPISODES).pop();
    edited.table("meta/tasks.parquet")[0]["task"] = json!("pile them up");
    edited.edit_rows(|row| {
        row["episode_index"] = json!(2 - row["episode_index"].as_u64().unwrap());
        row["next.success"] = json!(true);
    });
    edited.table(V3_ROWS).reverse();
    assert_eq!(keys(&edited.open()), [plain[2], plain[1]]);

    let mut nudged = Draft::v3();
    nudged.table(V3_ROWS)[44]["action"][2] = json!(0.6);
    assert_eq!(
        Vec::from_iter(keys(&nudged.open()).iter().zip(&plain).map(|(a, b)| a == b)),
        [true, false, true]
    );
}

#[test]
fn copies_of_an_episode_differ_by_their_order_and_may_share_a_clip() {
    let mut draft = Draft::v3();
    draft.edit_rows(|row| (row["observation.state"][0], row["action"][0]) = (json!(0), json!(-0.0)));
    draft.place(1, FRONT, 0, 0.0, 1.0);
    let dataset = draft.open();
    let [first, second, third] = keys(&dataset)[..] else { panic!() };
    assert!(first == keys(&Draft::v3().open())[0] && first != second && second != third && first != third);
    assert_eq!([0, 1].map(|id| numbers(&dataset, FRONT, id)[29]), [29, 29]);
}

#[test]
fn columns_can_be_chosen_and_leave_the_keys_alone() {
    let mut draft = Draft::v3();
    draft.info["features"]["grip"] = json!({"dtype": "float32", "shape": [1], "names": ["jaw"]});
    draft.edit_rows(|row| row["grip"] = json!(0.25));
    let open = |action: &[String]| {
        let options = OpenOptions { action, state: &["grip".into(), "action".into()], episodes: None };
        Dataset::fetch_with(&Hub::from_env(), draft.write().to_str().unwrap(), &options, &|_| {})
    };
    let dataset = open(&["grip".into()]).unwrap();
    let episode = &dataset.episodes()[1];
    assert_eq!((episode.action.row(3), episode.state.row(3)), (&[0.25][..], &[0.25, -1.0, 3.0, 0.5][..]));
    assert_eq!(
        (dataset.action_names(), keys(&dataset)),
        (&["jaw".to_owned()][..], keys(&Draft::v3().open()))
    );
    assert_fails(open(&["grp".into()]), &["`grp`", "observation.state, action, grip"]);
}

fn identify(clip: &'static str, episode: usize) -> (Digest, Signature) {
    let mut draft = Draft::v3();
    draft.videos.insert(V3_VIDEO.into(), clip);
    let dataset = draft.open();
    let (camera, episode) = (&dataset.cameras()[0], &dataset.episodes()[episode]);
    let known =
        (dataset.frames_digest(camera, episode).unwrap(), dataset.signature(camera, episode).unwrap());
    serde_json::from_value(json!(known)).unwrap()
}

#[test]
fn a_digest_survives_remuxing_and_a_signature_re_encoding() {
    let (digest, signature) = identify("h264-open-gop", 0);
    let cases = [
        ("h264-twice", 0, true, true),
        ("h264-twice", 1, true, true),
        ("av1", 0, false, true),
        ("hevc", 0, false, true),
        ("h264", 1, false, false),
        ("h264-flipped", 0, false, false),
        ("h264-cropped", 0, false, false),
    ];
    for (clip, episode, is_same, resembles) in cases {
        let other = identify(clip, episode);
        assert_eq!(
            (other.0 == digest, other.1.resembles(&signature)),
            (is_same, resembles),
            "{clip} {episode}"
        );
    }
}

#[test]
fn the_digest_of_stored_images_is_each_episodes_own() {
    let digests = |draft: &Draft| {
        let dataset = draft.open();
        [0, 1].map(|id| dataset.frames_digest(&dataset.cameras()[0], &dataset.episodes()[id]).unwrap())
    };
    let mut draft = Draft::with_images();
    let before = digests(&draft);
    draft.table(V3_ROWS)[44][FRONT] = json!({"number": 200});
    let after = digests(&draft);
    assert!(before[0] == after[0] && before[1] != after[1]);
}

#[test]
fn a_fingerprint_is_recognised_after_the_dataset_has_grown() {
    let mut draft = Draft::v2(&[0, 1]);
    draft.table(&v2_rows(0))[9]["action"][1] = json!(32767);
    let old = draft.open().fingerprint().unwrap();
    let mut shorter = Draft::v3();
    shorter.table(V3_EPISODES).pop();
    assert_eq!(Draft::v3().open().episodes_at(&shorter.open().fingerprint().unwrap()), Some(2));
    let mut grown = Draft::v2(&[0, 1, 2, 3]);
    assert_eq!(grown.open().episodes_at(&old), None);
    *grown.table(&v2_rows(0)) = draft.table(&v2_rows(0)).clone();
    assert_eq!((draft.open().episodes_at(&old), grown.open().episodes_at(&old)), (Some(2), Some(2)));
}

#[test]
fn what_run_folders_store_never_changes() {
    let demo = demo();
    let episode = &demo.episodes()[0];
    let digest = demo.frames_digest(&demo.cameras()[0], episode).unwrap();
    assert_eq!(
        [demo.fingerprint().unwrap(), episode.key.to_string(), digest.to_string()],
        ["9345727b1d0ac1a6", "efaf9166e3c8af4e", "82342a5baa96226f"]
    );
}
