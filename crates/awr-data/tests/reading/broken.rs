//! Faults, which must be found before any long work and named all at once.

use std::fs;

use awr_data::{Dataset, Request};
use serde_json::{Value, json};

use crate::draft::*;
use crate::{assert_fails, assert_says};

#[test]
fn every_broken_episode_is_named_at_once_and_can_be_skipped() {
    let mut draft = Draft::v2(&Vec::from_iter(0..12));
    draft.videos.remove(&v2_video(1));
    draft.tables.remove(&v2_rows(2));
    draft.table(&v2_rows(3))[7]["action"][1] = Value::Null;
    draft.table(&v2_rows(4))[7]["action"] = json!([1.0]);
    draft.table(&v2_rows(5)).iter_mut().for_each(|row| row["observation.state"] = json!([1.0]));
    draft.table(&v2_rows(6))[29]["frame_index"] = json!(0);
    let root = draft.write();
    cut(&root.join(v2_rows(7)), 8);
    cut(&root.join(v2_video(8)), 500);
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";
    put(&root.join(v2_rows(9)), pointer);
    put(&root.join(v2_video(10)), pointer);

    let dataset = Dataset::open(root).unwrap();
    let error = format!("{:#}", select(&dataset, false).unwrap_err());
    assert_says(&error, &["10 of the 12 episodes", "--skip-broken"]);
    let causes: [&[&str]; 10] = [
        &[&v2_video(1), "missing"],
        &[&v2_rows(2), "missing"],
        &["action is NaN", "frame 7"],
        &[&v2_rows(4), "`action`", "3 values and some 1"],
        &["[1, 3, 0] values", "[2, 3, 0] elsewhere"],
        &[&v2_rows(6), "`frame_index` occurs twice"],
        &[&v2_rows(7), "footer"],
        &[&v2_video(8), "truncated"],
        &[&v2_rows(9), "LFS pointer", "git lfs pull"],
        &[&v2_video(10), "LFS pointer"],
    ];
    for (id, cause) in (1..).zip(causes) {
        assert_says(error.lines().find(|line| line.contains(&format!("episode {id}:"))).unwrap(), cause);
    }

    let selection = select(&dataset, true).unwrap();
    assert_eq!(ids(&selection), [0, 11]);
    assert_eq!(selection.notes.iter().filter(|note| note.starts_with("skipping episode")).count(), 10);
    // Only what will be used is checked.
    let rows_only = Request { episodes: Some(&[1, 8]), ..Request::default() };
    assert_eq!(ids(&dataset.select(&rows_only, &|_| {}).unwrap()), [1, 8]);
}

#[test]
fn a_long_list_of_faults_is_cut_short_but_names_every_episode() {
    let mut draft = Draft::v2(&Vec::from_iter(0..30));
    draft.videos.retain(|file, _| *file == v2_video(0));
    let error = select(&draft.open(), false).unwrap_err().to_string();
    assert_says(&error, &["episode 20: ", "episodes 21-29: "]);
}

#[test]
fn an_unfinished_shared_file_names_the_episodes_lost() {
    let mut draft = Draft::v3();
    let (rows, listing) = ("data/chunk-000/file-001.parquet", "meta/episodes/chunk-000/file-001.parquet");
    *draft.table(rows) = draft.table(V3_ROWS).split_off(30);
    *draft.table(listing) = draft.table(V3_EPISODES).split_off(1);
    draft.table(listing).iter_mut().for_each(|record| record["data/file_index"] = json!(1));
    for file in [rows, listing] {
        cut(&draft.write().join(file), 8);
        let dataset = Dataset::open(draft.root()).unwrap();
        assert_fails(select(&dataset, false), &["episodes 1-2: ", file, "footer", "interrupted"]);
        assert_eq!(ids(&select(&dataset, true).unwrap()), [0]);
    }
}

#[test]
fn a_dataset_without_its_videos_is_broken_even_when_skipping() {
    let mut draft = Draft::v2(&[0, 1, 2]);
    draft.videos.clear();
    assert_fails(select(&draft.open(), true), &["episodes 0-2: every video of", FRONT, &v2_video(0)]);
}

#[cfg(unix)]
#[test]
fn a_dangling_link_is_an_incomplete_download() {
    let draft = Draft::v3();
    let video = draft.write().join(V3_VIDEO);
    fs::remove_file(&video).unwrap();
    std::os::unix::fs::symlink("../blobs/gone", video).unwrap();
    assert_fails(select(&Dataset::open(draft.root()).unwrap(), false), &[V3_VIDEO, "download is incomplete"]);
}

#[test]
fn an_empty_task_must_be_replaced() {
    for text in ["", " . ", "None"] {
        let mut draft = Draft::v3();
        draft.table("meta/tasks.parquet")[0]["task"] = json!(text);
        let mut dataset = draft.open();
        assert_fails(select(&dataset, false), &["episodes 0-2: ", "--task"]);
        dataset.set_task(TASK);
        assert_usual(&dataset);
    }
}

#[test]
fn an_episode_listed_twice_in_different_ways_is_broken() {
    let mut draft = Draft::v3();
    let again = draft.table(V3_EPISODES)[1].clone();
    draft.table(V3_EPISODES).push(again);
    draft.place(3, FRONT, 0, 3.0, 4.0);
    assert_fails(select(&draft.open(), false), &["episode 1: ", "twice"]);
}

#[test]
fn an_image_that_is_not_there_is_found() {
    let mut draft = Draft::with_images();
    draft.table(V3_ROWS)[30][FRONT] = json!({});
    assert_fails(select(&draft.open(), false), &["episode 1: ", FRONT, "row 30", "no image"]);
}

#[test]
fn metadata_that_cannot_be_used_names_the_file_and_the_cause() {
    assert_fails(Dataset::open("no/such/folder"), &["no folder no/such/folder"]);
    assert_fails(Dataset::open(Draft::v3().root()), &["has no meta/info.json"]);
    let edits = [
        ("codebase_version", json!("v1.6"), "\"v1.6\"; convert"),
        ("storage_format", json!("lance"), "`storage_format` is \"lance\""),
        ("fps", json!(0), "`fps` is 0"),
        (
            "features",
            json!({"reward": {"dtype": "float32"}}),
            "none of its features is `action`; choose among reward",
        ),
        ("data_path", json!("data/{shard}.parquet"), "`shard` is none of"),
        ("video_path", json!("../{video_key}.mp4"), "outside the dataset"),
    ];
    for (key, value, cause) in edits {
        let mut draft = Draft::v3();
        draft.info[key] = value;
        assert_fails(Dataset::open(draft.write()), &["meta/info.json", cause]);
    }

    let draft = Draft::v2(&[0, 1, 2]);
    let tasks = draft.write().join("meta/tasks.jsonl");
    put(&tasks, fs::read_to_string(&tasks).unwrap() + "\n{\"task_index\": 1,");
    assert_fails(Dataset::open(draft.root()), &["meta/tasks.jsonl", "line 3"]);
}

#[test]
fn input_past_the_limits_is_refused() {
    let mut draft = Draft::v2(&[0, 1]);
    draft.table(&v2_rows(0)).truncate(1);
    draft.table(&v2_rows(0))[0]["action"] = json!(vec![0.0; 5000]);
    let root = draft.write();
    let zeros = vec![0.0; awr_data::limits::EPISODE_ROWS + 1];
    let long =
        awr_data::table::Table::new().with_f32("action", zeros.clone()).with_f32("observation.state", zeros);
    long.write(root.join(v2_rows(1))).unwrap();
    assert_fails(
        select(&Dataset::open(root).unwrap(), false),
        &["5000 values a row", "limit of 100000 rows"],
    );

    let info = fs::File::options().write(true).open(root.join("meta/info.json")).unwrap();
    info.set_len(awr_data::limits::METADATA_BYTES + 1).unwrap();
    assert_fails(Dataset::open(root), &["meta/info.json", "limit of 256 MB"]);
}

#[test]
fn episodes_that_the_table_leaves_out_are_explained() {
    for total in [1, 3] {
        let mut draft = Draft::v3();
        draft.info["total_episodes"] = json!(total);
        draft.table(V3_EPISODES).truncate(1);
        let dataset = draft.open();
        assert_says(&dataset.notes().concat(), &["episodes 1-2: ", "left out", "record them again"]);
        let request = Request { episodes: Some(&[0, 2]), ..Request::default() };
        assert_fails(dataset.select(&request, &|_| {}), &["episode 2: not in the table of episodes"]);
    }
}

#[test]
fn videos_in_the_wrong_folder_are_pointed_to() {
    for wrong in [V3_VIDEO.replace("videos", "video"), V3_VIDEO.replace(FRONT, "front")] {
        let mut draft = Draft::v3();
        draft.videos = [(wrong.clone(), "av1")].into();
        assert_fails(select(&draft.open(), false), &[&format!("there is {wrong} instead"), "`video_path`"]);
    }
}
