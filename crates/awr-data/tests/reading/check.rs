//! The check of a recording, and the repair of glitches.

use std::ops::Range;

use awr_data::{Check, Dataset, Image};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::draft::*;
use crate::{assert_fails, assert_says};

const STATE: &str = "observation.state";
const BOTH: [&str; 2] = [STATE, "action"];

fn check(dataset: &Dataset) -> Check {
    dataset.check(&select(dataset, false).unwrap().episodes, &dataset.cameras_at_hand()).unwrap()
}

/// The demo, with each row of some episodes edited, given its frame.
fn edited(episodes: Range<usize>, edit: impl Fn(usize, &mut Value)) -> Dataset {
    let mut draft = Draft::demo_rows();
    for id in episodes {
        draft.table(&v2_rows(id)).iter_mut().enumerate().for_each(|(frame, row)| edit(frame, row));
    }
    draft.open()
}

#[track_caller]
fn only_note(dataset: &Dataset) -> String {
    let notes = check(dataset).notes;
    assert_eq!(notes.len(), 1, "{notes:#?}");
    notes.concat()
}

#[test]
fn the_demo_raises_no_alarm() {
    let demo = demo();
    assert_eq!([demo.notes(), &check(&demo).notes].concat(), [""; 0]);
    assert!(demo.episodes().iter().all(|episode| episode.repaired.is_empty()));
}

#[test]
fn a_glitch_of_any_size_anywhere_is_interpolated_and_listed() {
    let (clean, mut random) = (Draft::demo_rows().open(), ChaCha8Rng::seed_from_u64(0));
    for _ in 0..40 {
        let (id, joint, column) =
            (random.random_range(0..6), random.random_range(0..6), random.random_range(0..2));
        let kinds = [(32767.0, 20), (1e6, 20), (-3e38, 2), (2700.8, 20), (-400.0, 3)];
        let (&(value, longest), truth) = (kinds.choose(&mut random).unwrap(), &clean.episodes()[id]);
        let len = random.random_range(1..=longest);
        let start = *[0, random.random_range(1..40), truth.len() - len].choose(&mut random).unwrap();
        let frames = start..start + len;
        let dataset = edited(id..id + 1, |frame, row| {
            if frames.contains(&frame) {
                row[BOTH[column]][joint] = json!(value);
            }
        });
        let repaired = dataset.episodes().iter().flat_map(|e| e.repaired.iter().map(|&frame| (e.id, frame)));
        assert!(repaired.eq(frames.clone().map(|frame| (id, frame))), "{value} in {id} {joint} {frames:?}");
        let episode = &dataset.episodes()[id];
        let [ours, theirs] =
            [episode, truth].map(|e| Vec::from_iter([&e.state, &e.action][column].column(joint)));
        let (before, after) = (theirs.get(start.wrapping_sub(1)), theirs.get(frames.end));
        let (from, to) = (before.or(after).unwrap(), after.or(before).unwrap());
        for frame in 0..episode.len() {
            let line = from + (to - from) * (frame as f32 + 1.0 - start as f32) / (len + 1) as f32;
            assert!((ours[frame] - if frames.contains(&frame) { line } else { theirs[frame] }).abs() < 1e-3);
        }
    }
}

#[test]
fn a_glitch_is_named_once_and_a_dead_servo_breaks_its_episode() {
    let dataset = edited(1..2, |frame, row| {
        if frame == 30 {
            BOTH.iter().for_each(|column| row[column][2] = json!(2700.8));
        }
    });
    assert_says(&only_note(&dataset), &["episode 1: elbow_flex.pos jumps to 2700.8 in frame 30;", "cable"]);
    let unusable = check(&dataset).unusable(&dataset.episodes()[1], &[]);
    assert_eq!(Vec::from_iter((0..unusable.len()).filter(|&frame| unusable[frame])), [30]);

    // In units of -100 to 100, LeRobot clamps the same reading.
    let clamped = edited(1..2, |frame, row| {
        if frame == 30 {
            row[STATE][0] = json!(-100)
        }
    });
    assert_eq!(clamped.episodes()[1].repaired, [30]);
    let dead = edited(4..5, |_, row| row[STATE][1] = json!(32767));
    assert_fails(select(&dead, false), &["episode 4: shoulder_lift.pos is 32767 throughout"]);
}

#[test]
fn what_is_sudden_but_real_is_no_glitch() {
    let edits: [fn(usize, &mut Value); 4] = [
        |frame, row| row["action"][5] = json!(if frame == 10 || frame > 40 { 255 } else { 0 }),
        |frame, row| row["action"][4] = json!(u8::from(frame == 50)),
        |frame, row| {
            row[STATE][0] =
                json!([0, 40, 80, 40][if (20..24).contains(&frame) { frame - 20 } else { frame / 50 % 3 }])
        },
        |_, row| (0..6).for_each(|j| row[STATE][j] = json!(2048.0 + 11.4 * row[STATE][j].as_f64().unwrap())),
    ];
    for (case, (episodes, edit)) in [0..6, 0..6, 0..6, 0..1].into_iter().zip(edits).enumerate() {
        let dataset = edited(episodes, edit);
        assert!(dataset.episodes().iter().all(|episode| episode.repaired.is_empty()), "{case}");
    }
}

#[test]
fn no_short_piece_of_a_good_recording_has_a_glitch() {
    let (mut draft, mut random) = (Draft::demo_rows(), ChaCha8Rng::seed_from_u64(0));
    let whole = Vec::from_iter((0..6).map(|id| draft.table(&v2_rows(id)).clone()));
    for _ in 0..150 {
        draft.table("meta/episodes.jsonl").clear();
        let (start, len) =
            (random.random_range(0..2) * random.random_range(0..25), random.random_range(1..30));
        for id in 0..random.random_range(1..=3) {
            draft.table("meta/episodes.jsonl").push(json!({"episode_index": id}));
            *draft.table(&v2_rows(id)) = whole.choose(&mut random).unwrap()[start..start + len].to_vec();
        }
        draft.info["total_episodes"] = json!(0);
        assert_eq!(check(&draft.open()).notes, [""; 0], "{start} {len}");
    }
}

#[test]
fn a_brief_move_that_the_action_commands_is_no_glitch() {
    let dataset = edited(0..6, |frame, row| {
        row["action"][0] = json!(if (20..22).contains(&frame) { 90 } else { frame % 2 });
        row[STATE][0] = json!(if (21..23).contains(&frame) { 80 } else { frame % 2 });
    });
    assert!(dataset.episodes().iter().all(|episode| episode.repaired.is_empty()));
}

#[test]
fn a_joint_that_wraps_is_named_in_any_units() {
    for turn in [360.0, 200.0, std::f64::consts::TAU, 4096.0] {
        let dataset = edited(0..6, |frame, row| {
            for column in BOTH {
                row[column][4] = json!((175.0 + frame as f64 / 4.0 + 180.0) % 360.0 - 180.0);
                (0..6).for_each(|j| row[column][j] = json!(row[column][j].as_f64().unwrap() * turn / 360.0));
            }
        });
        assert_says(
            &only_note(&dataset),
            &["episodes 0-5: wrist_roll.pos", "frame 20 of episode 0", "calibrate"],
        );
    }
}

#[test]
fn actions_that_do_not_drive_the_joints_are_named() {
    let says = |edit: fn(usize, &mut Value), what| {
        assert_says(&only_note(&edited(2..4, edit)), &["episodes 2-3: ", what])
    };
    says(|_, row| row["action"] = row[STATE].clone(), "copies of the joints' readings");
    says(|_, row| row["action"] = json!(vec![0; 6]), "the action never changes");
    says(|_, row| row[STATE] = json!(vec![1; 6]), "no joint moves");
    says(|_, row| row[STATE][2] = json!(7), "elbow_flex.pos stays still");
    says(|_, row| row["action"][2] = json!(7), "elbow_flex.pos moves while");
    says(
        |_, row| row["action"][2] = json!(-row["action"][2].as_f64().unwrap()),
        "elbow_flex.pos does not follow",
    );
}

#[test]
fn a_gripper_that_an_object_holds_open_still_follows_its_action() {
    let dataset = edited(2..3, |frame, row| {
        let phase = |frame: usize| [20, 24].iter().filter(|&&start| frame >= start).count();
        row["action"][5] = json!([0, 40, -5][phase(frame)]);
        row[STATE][5] = json!([0, 40, 25][phase(frame.saturating_sub(1))]);
    });
    assert_eq!(check(&dataset).notes, [""; 0]);
}

/// One episode of 120 frames, in which the arm moves unless it `pauses`.
fn filmed(clip: &'static str, pauses: Range<usize>) -> Draft {
    let mut draft = Draft::v2(&[0]);
    let row = |frame: usize| {
        let angle = (frame - (frame.clamp(pauses.start, pauses.end) - pauses.start)) as f64 / 12.0;
        json!({STATE: [angle.sin(), angle.cos()], "action": [(angle + 0.1).sin(), (angle + 0.1).cos(), 0.0]})
    };
    *draft.table(&v2_rows(0)) = (0..120).map(row).collect();
    draft.videos.insert(v2_video(0), clip);
    draft
}

fn faults(check: &Check) -> Vec<(Range<usize>, bool)> {
    check.camera_faults.iter().map(|fault| (fault.frames.clone(), fault.is_black)).collect()
}

#[test]
fn black_and_frozen_frames_are_found_exactly() {
    for clip in ["av1-faults", "h264-faults"] {
        let draft = filmed(clip, 0..0);
        let dataset = draft.open();
        let found = check(&dataset);
        assert_eq!(faults(&found), [(20..40, true), (70..90, false)], "{clip}");
        assert_says(
            &found.notes.concat(),
            &["episode 0: ", FRONT, "black in frames 20-39", "frames 70-89", "cable"],
        );
        let count =
            |cameras| found.unusable(&dataset.episodes()[0], cameras).iter().filter(|&&bad| bad).count();
        let cameras = dataset.cameras_at_hand();
        assert_eq!((count(&cameras), count(&[])), (40, 0));
    }
    assert_eq!(faults(&check(&filmed("h264-frozen", 0..0).open())), [(0..120, false)]);
}

#[test]
fn a_still_picture_of_a_still_arm_is_no_fault() {
    assert_eq!(faults(&check(&filmed("av1-faults", 69..90).open())), [(20..40, true)]);
    assert_eq!(faults(&check(&filmed("av1", 0..0).open())), []);
}

#[test]
fn a_camera_that_is_not_needed_may_be_unreadable() {
    let draft = Draft::v2(&[0, 1]);
    cut(&draft.write().join(v2_video(1)), 500);
    let dataset = Dataset::open(draft.root()).unwrap();
    let found = dataset.check(&Vec::from_iter(dataset.episodes()), &dataset.cameras_at_hand()).unwrap();
    assert_says(&found.notes.concat(), &["episode 1: ", "is not checked", "truncated"]);
}

#[test]
fn a_picture_that_starts_to_change_gently_was_not_frozen() {
    let mut draft = filmed("av1", 0..0);
    draft.videos.clear();
    draft.info["features"][FRONT]["dtype"] = json!("image");
    // The arm is out of view for half the episode, and then comes into it.
    let shade =
        |frame: usize| Image { width: 8, height: 8, rgb: vec![40 + 3 * frame.saturating_sub(60) as u8; 192] };
    for (frame, row) in draft.table(&v2_rows(0)).iter_mut().enumerate() {
        row[FRONT] = json!(format!("{frame}.jpg"));
    }
    (0..120)
        .for_each(|frame| put(&draft.root().join(format!("{frame}.jpg")), shade(frame).jpeg(95).unwrap()));
    assert_eq!(faults(&check(&draft.open())), []);
    (61..90).for_each(|frame| put(&draft.root().join(format!("{frame}.jpg")), shade(0).jpeg(95).unwrap()));
    assert_eq!(faults(&check(&draft.open())), [(0..90, false)]);
}
