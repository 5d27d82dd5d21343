//! Datasets that follow the format, and those that depart from it but can be read.

use std::fs;

use awr_data::{Dataset, Frames, GlobalIndex, Request};
use serde_json::{Value, json};

use crate::draft::*;
use crate::{assert_fails, assert_says};

fn both_versions() -> [Draft; 2] {
    [Draft::v2(&[0, 1, 2]), Draft::v3()]
}

fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().unwrap().shift_remove(key).unwrap()
}

#[test]
fn plain_datasets_read_without_a_note() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send + 'static>() {}
    shared::<Dataset>();
    sent::<Frames>();
    for draft in both_versions().into_iter().chain([Draft::with_images()]) {
        let dataset = draft.open();
        assert_eq!(assert_usual(&dataset), "");
        assert_eq!((dataset.fps(), dataset.robot_type()), (30.0, Some("so101")));
        assert_eq!(dataset.action_names(), ["pan", "lift", "gripper"]);
        let episode = &dataset.episodes()[0];
        assert_eq!((episode.success, &episode.environment_state), (None, &None));
    }
}

#[test]
fn images_in_the_rows_can_be_picked_out() {
    let draft = Draft::with_images();
    let dataset = draft.open();
    let images = dataset.frames(&dataset.cameras()[0], &dataset.episodes()[1], [2, 2, 9, 10, 29]).unwrap();
    assert_eq!(images.map(|image| number(&image.unwrap())).collect::<Vec<_>>(), [32, 32, 39, 40, 59]);
}

#[test]
fn the_description_may_be_loose_or_wrong() {
    let mut draft = Draft::v3();
    draft.info["codebase_version"] = json!("3.0");
    draft.info["fps"] = json!(30.0);
    draft.info["robot_type"] = Value::Null;
    draft.info["unheard_of"] = json!([1]);
    draft.info["features"]["action"]["names"] = json!({"motors": ["a", "b", "c"]});
    draft.info["features"]["observation.state"]["names"] = Value::Null;
    draft.info["features"][FRONT]["shape"] = json!([3, 480, 640]);
    draft.videos.insert(V3_VIDEO.into(), "h264");
    let dataset = draft.open();
    assert_says(&assert_usual(&dataset), &["is 64x48, not 640x480"]);
    assert_eq!((dataset.cameras()[0].width, dataset.cameras()[0].height), (64, 48));
    assert_eq!(dataset.action_names(), ["a", "b", "c"]);
    assert_eq!(dataset.state_names(), ["state.0", "state.1"]);
}

#[test]
fn path_templates_may_use_other_names() {
    let mut draft = Draft::v2(&[0, 1, 2]);
    draft.info["data_path"] = json!("./data/chunk-{chunk_index:03d}/episode_{file_index:06d}.parquet");
    draft.info["video_path"] = json!("videos/chunk-{chunk:03}/{camera_key}/episode_{episode_id:06d}.mp4");
    assert_usual(&draft.open());
}

#[test]
fn the_counting_columns_may_be_absent_or_floats() {
    for mut draft in both_versions() {
        draft.edit_rows(|row| {
            for column in ["index", "frame_index", "task_index", "timestamp"] {
                take(row, column);
            }
            row["episode_index"] = json!(row["episode_index"].as_f64());
        });
        assert_usual(&draft.open());
    }
}

#[test]
fn an_index_that_restarts_in_each_episode_is_made_global() {
    let mut draft = Draft::v2(&[0, 1, 2]);
    draft.edit_rows(|row| row["index"] = row["frame_index"].clone());
    assert_says(&assert_usual(&draft.open()), &["`index` column repeats"]);
}

#[test]
fn rows_may_be_stored_out_of_order() {
    for mut draft in [Draft::v3(), Draft::with_images()] {
        draft.table(V3_ROWS).sort_by_key(|row| row["index"].as_u64().unwrap() * 7 % 90);
        assert_usual(&draft.open());
    }
}

#[test]
fn state_and_action_may_have_other_names_or_several_columns() {
    let mut draft = Draft::v3();
    let rename = |object: &mut Value| {
        object["state"] = take(object, "observation.state");
        object["actions"] = take(object, "action");
    };
    rename(&mut draft.info["features"]);
    draft.edit_rows(rename);
    assert_usual(&draft.open());

    let mut draft = Draft::v3();
    let features = &mut draft.info["features"];
    take(features, "action");
    features["action.left"] = json!({"dtype": "float64", "shape": [2], "names": ["pan", "lift"]});
    features["action.right"] = json!({"dtype": "float64", "shape": [1]});
    draft.edit_rows(|row| {
        let action = take(row, "action");
        (row["action.right"], row["action.left"]) = (action[2].clone(), json!([action[0], action[1]]));
    });
    let dataset = draft.open();
    assert_says(&assert_usual(&dataset), &["action.left, action.right, side by side"]);
    assert_eq!(dataset.action_names(), ["action.left.pan", "action.left.lift", "action.right.0"]);
}

#[test]
fn episodes_are_found_by_id_and_keep_their_global_index() {
    let draft = Draft::v2(&[0, 1, 4]);
    let dataset = draft.open();
    let choose = |ids| dataset.select(&Request { episodes: Some(ids), ..Request::default() }, &|_| {});
    let episode = choose(&[4]).unwrap().episodes[0];
    assert_eq!((episode.state.row(3), episode.index[3]), (&[4.0, 3.0][..], GlobalIndex(123)));
    assert_fails(choose(&[1, 2, 3]), &["no episodes 2-3", "has episodes 0-1,4"]);
}

#[test]
fn stray_files_add_no_rows() {
    for mut draft in both_versions() {
        let mut stray = Draft::v3().table(V3_ROWS).clone();
        stray.iter_mut().for_each(|row| row["action"] = json!([9, 9, 9]));
        *draft.table("data/chunk-000/backup.parquet") = stray;
        put(&draft.root().join("data/chunk-000/._file-000.parquet"), "resource fork");
        put(&draft.root().join("meta/episodes/chunk-000/._file-000.parquet"), "resource fork");
        assert_eq!(assert_usual(&draft.open()), "");
    }
}

#[test]
fn rows_are_found_when_the_listing_points_at_the_wrong_file() {
    let mut draft = Draft::v3();
    *draft.table("data/chunk-000/file-001.parquet") = draft.table(V3_ROWS).split_off(30);
    assert_says(
        &assert_usual(&draft.open()),
        &["episodes 1-2: the rows are in data/chunk-000/file-001.parquet"],
    );
}

#[test]
fn the_rows_decide_the_length() {
    let mut draft = Draft::v3();
    draft.table(V3_EPISODES)[1]["length"] = json!(31);
    assert_says(&assert_usual(&draft.open()), &["episode 1: the listed length"]);
}

#[test]
fn the_table_of_episodes_may_be_in_shards_or_there_twice() {
    let mut draft = Draft::v3();
    let mut later = draft.table(V3_EPISODES)[1..].to_vec();
    later.iter_mut().for_each(Value::sort_all_objects);
    *draft.table("meta/episodes/chunk-000/file-001.parquet") = later;
    draft.table(V3_EPISODES).pop();
    *draft.table("meta/episodes/chunk-000/old.parquet") = vec![json!({"episode_index": 0, "length": 7})];
    assert_eq!(assert_usual(&draft.open()), "");
}

#[test]
fn json_may_have_blank_lines_crlf_and_a_byte_order_mark() {
    let draft = Draft::v2(&[0, 1, 2]);
    let root = draft.write();
    for file in ["meta/info.json", "meta/episodes.jsonl", "meta/tasks.jsonl"].map(|file| root.join(file)) {
        put(&file, format!("\u{feff}{}\r\n\r\n", fs::read_to_string(&file).unwrap().replace('\n', "\r\n")));
    }
    assert_usual(&Dataset::open(draft.root()).unwrap());
}

#[test]
fn tasks_are_joined_by_index_and_may_change_within_an_episode() {
    for column in ["task", "__index_level_0__"] {
        let mut draft = Draft::v3();
        *draft.table("meta/tasks.parquet") =
            vec![json!({"task_index": 1, column: "open the lid"}), json!({"task_index": 0, column: TASK})];
        draft.table(V3_ROWS)[40..].iter_mut().for_each(|row| row["task_index"] = json!(1));
        let dataset = draft.open();
        let [first, mixed, _] = dataset.episodes() else { panic!() };
        assert_eq!([first.task(), mixed.task_at(9)], [TASK; 2]);
        assert_eq!([mixed.task(), mixed.task_at(10)], ["open the lid"; 2]);
    }
}

#[test]
fn success_and_the_environment_are_read_when_present() {
    let mut draft = Draft::v3();
    draft.info["features"]["observation.environment_state"] = json!({"dtype": "float32", "shape": [1]});
    draft.edit_rows(|row| {
        row["next.success"] = json!(row["index"] == 55);
        row["observation.environment_state"] = row["timestamp"].clone();
    });
    let dataset = draft.open();
    assert_eq!(
        dataset.episodes().iter().map(|e| e.success.unwrap()).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert_eq!(dataset.episodes()[2].environment_state.as_ref().unwrap().row(15), [0.5]);
}

/// A dataset with these cameras, all recorded; the one named `range` is flagged as depth.
fn with_cameras(names: &[&str]) -> Draft {
    let mut draft = Draft::v2(&[0]);
    take(&mut draft.info["features"], FRONT);
    for name in names {
        let key = format!("observation.images.{name}");
        draft.info["features"][&key] = camera();
        draft.info["features"][&key]["info"]["video.is_depth_map"] = json!(*name == "range");
        draft.videos.insert(v2_video(0).replace(FRONT, &key), "av1-30");
    }
    draft
}

#[test]
fn the_scene_camera_is_neither_on_the_wrist_nor_depth() {
    let cases: [(&[&str], &str); 5] = [
        (&["wrist", "range", "front_depth", "green"], "green"),
        (&["cam_left_wrist", "cam_low", "cam_high"], "cam_high"),
        (&["front_wrist", "side"], "side"),
        (&["camera1", "camera2"], "camera1"),
        (&["range", "handeye"], "handeye"),
    ];
    for (names, scene) in cases {
        let dataset = with_cameras(names).open();
        let short = |key: &String| key.rsplit('.').next().unwrap().to_owned();
        assert_eq!(dataset.cameras().iter().map(|camera| short(&camera.key)).collect::<Vec<_>>(), names);
        assert_eq!(short(&dataset.scene_camera().unwrap().key), scene);
    }
    assert_fails(with_cameras(&["range"]).open().scene_camera(), &["no colour camera", "images.range"]);
}

#[test]
fn an_unknown_camera_gets_the_choices() {
    let dataset = with_cameras(&["wrist", "top"]).open();
    assert_eq!(dataset.camera("top").unwrap().key, "observation.images.top");
    assert_fails(
        dataset.camera("side"),
        &["no camera `side`", "observation.images.wrist, observation.images.top"],
    );
}

#[test]
fn a_camera_with_no_files_is_left_out() {
    let mut draft = Draft::v2(&[0, 1, 2]);
    draft.info["features"]["observation.images.top"] = camera();
    assert_says(&assert_usual(&draft.open()), &["observation.images.top has no files"]);
}

#[test]
fn the_fingerprint_follows_the_contents_and_not_the_folder() {
    let fingerprint = |mut draft: Draft, edit: fn(&mut Draft)| {
        edit(&mut draft);
        draft.open().fingerprint().unwrap()
    };
    let plain = fingerprint(Draft::v3(), |_| {});
    assert_eq!((plain.len(), &plain), (16, &fingerprint(Draft::v3(), |_| {})));
    let edits: [fn(&mut Draft); 5] = [
        |draft| draft.table(V3_ROWS)[44]["action"][2] = json!(0.6),
        |draft| draft.table("meta/tasks.parquet")[0]["task"] = json!("unstack them"),
        |draft| drop(draft.table(V3_EPISODES).remove(1)),
        |draft| draft.place(2, FRONT, 0, 3.0, 4.0),
        |draft| _ = draft.videos.insert(V3_VIDEO.into(), "h264"),
    ];
    for edit in edits {
        assert_ne!(fingerprint(Draft::v3(), edit), plain);
    }
    let repaint: fn(&mut Draft) = |draft| draft.table(V3_ROWS)[44][FRONT] = json!({"number": 200});
    assert_ne!(fingerprint(Draft::with_images(), repaint), fingerprint(Draft::with_images(), |_| {}));

    let draft = Draft::v3();
    let mut retold = draft.open();
    retold.set_task("unstack them");
    assert_eq!(retold.fingerprint().unwrap(), plain);
}

#[test]
fn a_success_column_that_is_never_set_gives_no_labels() {
    let mut draft = Draft::v3();
    draft.edit_rows(|row| row["next.success"] = json!(false));
    let dataset = draft.open();
    assert_says(&assert_usual(&dataset), &["`next.success` is never true", "--failed"]);
    assert!(dataset.episodes().iter().all(|episode| episode.success.is_none()));
}

#[test]
fn rows_and_a_table_that_disagree_about_the_task_are_noted() {
    let mut draft = Draft::v3();
    draft.table(V3_EPISODES)[1..].iter_mut().for_each(|record| record["tasks"] = json!(["push it off"]));
    assert_says(&assert_usual(&draft.open()), &["episodes 1-2: ", TASK, "push it off", "modify_tasks"]);
}

#[test]
fn trimmed_rows_keep_their_frame_index_and_their_frames() {
    let mut draft = Draft::v3();
    draft.table(V3_ROWS).retain(|row| row["frame_index"].as_u64() >= Some(20));
    draft.table(V3_EPISODES).iter_mut().for_each(|record| record["length"] = json!(10));
    let dataset = draft.open();
    assert_eq!(dataset.episodes()[1].frame_index, Vec::from_iter(20..30));
    assert_eq!(numbers(&dataset, FRONT, 1), Vec::from_iter(50..60));
}

#[test]
fn an_episodes_rows_may_go_on_into_other_files() {
    for mut draft in [Draft::v3(), Draft::with_images()] {
        *draft.table("data/chunk-000/file-002.parquet") = draft.table(V3_ROWS).split_off(80);
        *draft.table("data/chunk-000/file-001.parquet") = draft.table(V3_ROWS).split_off(70);
        assert_says(&assert_usual(&draft.open()), &["episode 2: the rows go on"]);
    }
}

#[test]
fn the_tables_may_number_their_records_by_position() {
    let mut draft = Draft::v3();
    *draft.table("meta/tasks.parquet") = vec![json!({"instruction": TASK})];
    draft
        .table(V3_EPISODES)
        .iter_mut()
        .for_each(|record| drop([take(record, "episode_index"), take(record, "tasks")]));
    assert_eq!(assert_usual(&draft.open()), "");
}

#[test]
fn images_may_be_files_that_the_rows_name() {
    let mut draft = Draft::with_images();
    draft.edit_rows(|row| row[FRONT] = json!(format!("/home/ann/cubes/images/{}.png", row["index"])));
    (0..90).for_each(|index| put(&draft.root().join(format!("images/{index}.png")), png(index)));
    assert_usual(&draft.open());
}

#[test]
fn a_cameras_size_is_that_of_most_chosen_episodes() {
    let mut draft = Draft::v2(&[0, 1, 2]);
    let mut turned = fs::read(clip("av1-30")).unwrap();
    let matrix = turned.windows(4).position(|name| name == b"tkhd").unwrap() + 44;
    turned[matrix..matrix + 20]
        .copy_from_slice([0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).as_flattened());
    draft.videos.remove(&v2_video(0));
    put(&draft.root().join(v2_video(0)), turned);
    let dataset = draft.open();
    let choose = |ids| {
        let request = Request { episodes: Some(ids), cameras: &[&dataset.cameras()[0]], skip_broken: false };
        let selection = dataset.select(&request, &|_| {}).unwrap();
        (selection.cameras[0].width, selection.notes.concat())
    };
    assert_eq!((choose(&[1, 2]), choose(&[0]).0, choose(&[0, 1, 2]).0), ((64, String::new()), 48, 64));
    assert_says(&choose(&[0, 1, 2]).1, &["episode 0: ", "is 48x64, but mostly 64x48"]);
}
