//! Which frame goes with which row.

use serde_json::json;

use crate::draft::*;
use crate::{assert_fails, assert_says};

#[test]
fn offsets_that_have_drifted_still_give_exact_frames() {
    for error in [-1e-3, 1e-3, 0.015] {
        let mut draft = Draft::v3();
        (0..3).for_each(|id| draft.place(id, FRONT, 0, id as f64 + error, id as f64 + 1.0 + error));
        assert_eq!(assert_usual(&draft.open()), "");
    }
}

#[test]
fn an_episode_far_into_a_file_gives_exact_frames() {
    let mut draft = Draft::v3();
    draft.videos.insert(V3_VIDEO.into(), "av1-late");
    draft.place(1, FRONT, 0, 2000.0, 2001.0);
    draft.table(V3_EPISODES).pop();
    assert_eq!(numbers(&draft.open(), FRONT, 1), Vec::from_iter(30..60));
}

#[test]
fn each_camera_moves_to_its_next_file_on_its_own() {
    const WRIST: &str = "observation.images.wrist";
    let mut draft = Draft::v3();
    draft.info["features"][WRIST] = camera();
    for (id, file, from) in [(0, 0, 0.0), (1, 1, 0.0), (2, 1, 1.0)] {
        draft.place(id, WRIST, file, from, from + 1.0);
        draft.videos.insert(format!("videos/{WRIST}/chunk-000/file-00{file}.mp4"), "hevc");
    }
    let dataset = draft.open();
    assert_usual(&dataset);
    assert_eq!(numbers(&dataset, "wrist", 2), Vec::from_iter(30..60));
}

#[test]
fn an_offset_past_the_end_of_its_file_is_never_clamped() {
    let mut draft = Draft::v3();
    draft.place(2, FRONT, 0, 50.0, 51.0);
    assert_fails(select(&draft.open(), false), &["episode 2: ", V3_VIDEO, "50.000 s", "lasts 4.000 s"]);
}

#[test]
fn two_episodes_at_one_offset_are_both_broken() {
    let mut draft = Draft::v3();
    draft.place(2, FRONT, 0, 0.0, 1.0);
    assert_eq!(ids(&select(&draft.open(), true).unwrap()), [1]);
}

#[test]
fn a_frame_for_each_row_pairs_off_whatever_the_clock_said() {
    let mut draft = Draft::v3();
    draft.edit_rows(|row| {
        let frame = row["frame_index"].as_f64().unwrap();
        row["timestamp"] = json!(frame / 25.0 + 0.01 * (frame % 2.0));
    });
    assert_says(&assert_usual(&draft.open()), &["episodes 0-2: timestamps differ", "0.203 s"]);
}

#[test]
fn a_video_at_another_rate_is_matched_by_time() {
    let mut slow_rows = Draft::v2(&[0]);
    slow_rows.info["fps"] = json!(10);
    slow_rows.videos.insert(v2_video(0), "av1");
    slow_rows.edit_rows(|row| row["timestamp"] = json!(row["frame_index"].as_f64().unwrap() / 10.0));
    assert_eq!(numbers(&slow_rows.open(), FRONT, 0), Vec::from_iter((0..90).step_by(3)));

    let mut fast_rows = Draft::v3();
    fast_rows.info["fps"] = json!(90);
    fast_rows.place(0, FRONT, 0, 0.0, 1.0 / 3.0);
    fast_rows.edit_rows(|row| row["timestamp"] = json!(row["frame_index"].as_f64().unwrap() / 90.0));
    assert_eq!(numbers(&fast_rows.open(), FRONT, 0), Vec::from_iter((0..30).map(|row| 9.min((row + 1) / 3))));
}

#[test]
fn the_tail_of_a_discarded_take_is_not_used() {
    let mut draft = Draft::v3();
    draft.place(1, FRONT, 0, 1.0, 2.5);
    draft.place(2, FRONT, 0, 2.5, 3.5);
    let dataset = draft.open();
    assert_says(&select(&dataset, false).unwrap().notes.join("\n"), &["episode 1: ", "after the last row"]);
    assert_eq!(numbers(&dataset, FRONT, 1), Vec::from_iter(30..60));
    assert_eq!(numbers(&dataset, FRONT, 2), Vec::from_iter(75..105));
}

#[test]
fn a_short_clip_never_borrows_from_its_neighbour() {
    for (frames, claimed_end) in [(28, 28.0 / 30.0), (28, 1.0), (29, 1.0)] {
        let mut draft = Draft::v3();
        let next = frames as f64 / 30.0;
        draft.place(0, FRONT, 0, 0.0, claimed_end);
        draft.place(1, FRONT, 0, next, next + 1.0);
        let dataset = draft.open();
        assert_fails(select(&dataset, false), &["episode 0: ", &format!("{frames} frames for 30 rows")]);
        assert!(dataset.frames(&dataset.cameras()[0], &dataset.episodes()[0], [29]).is_err());
        assert_eq!(numbers(&dataset, FRONT, 1)[0], frames);
    }
}

#[test]
fn a_clip_that_is_listed_as_ending_early_takes_the_frames_that_no_other_owns() {
    for seconds in [29.0 / 30.0, 0.5, 0.0] {
        let mut draft = Draft::v3();
        (0..3).for_each(|id| draft.place(id, FRONT, 0, id as f64, id as f64 + seconds));
        assert_eq!(assert_usual(&draft.open()), "");
    }
}
