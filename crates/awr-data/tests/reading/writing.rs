//! Datasets that are written, read back. `scripts/parity export` gives them to LeRobot.

use std::ops::Range;

use awr_data::{Dataset, Excerpt, Video, table::Table, write_dataset};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::draft::{Draft, FRONT, V3_ROWS, V3_VIDEO, numbers, v2_video};

/// Each of the source's episodes, cut as `wanted`. Its frames and rows must be the source's.
fn copy(
    source: &Dataset,
    mut wanted: impl FnMut() -> Vec<Range<usize>>,
) -> (TempDir, Vec<Vec<Range<usize>>>) {
    let excerpts =
        Vec::from_iter(source.episodes().iter().map(|it| Excerpt::new(source, it, &wanted()).unwrap()));
    let folder = TempDir::new().unwrap();
    write_dataset(folder.path(), &excerpts).unwrap();
    let written = Dataset::open(folder.path()).unwrap();
    for ((ours, theirs), excerpt) in written.episodes().iter().zip(source.episodes()).zip(&excerpts) {
        let shown = numbers(source, FRONT, theirs.id);
        assert_eq!(
            numbers(&written, FRONT, ours.id),
            Vec::from_iter(excerpt.frames().map(|frame| shown[frame]))
        );
        let actions = excerpt.frames().flat_map(|frame| theirs.action.row(frame).to_vec());
        assert_eq!((&ours.action.values, ours.task()), (&actions.collect(), theirs.task()));
    }
    (folder, excerpts.iter().map(|excerpt| excerpt.spans().into()).collect())
}

#[test]
fn any_cut_of_any_video_keeps_its_frames() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut drafts = vec![Draft::with_images()];
    for name in ["av1", "h264", "hevc"] {
        drafts.push_mut(Draft::v3()).videos.insert(V3_VIDEO.into(), name);
    }
    // Each of these needs a file of its own.
    let mixed = drafts.push_mut(Draft::v2(&[0, 1, 2]));
    mixed.videos.extend([(v2_video(0), "h264-open-gop"), (v2_video(2), "h264-fragmented")]);
    for draft in drafts {
        let source = draft.open();
        for _ in 0..5 {
            copy(&source, || {
                let [a, b, c, d] = [0..5, 5..10, 10..26, 26..31].map(|range| random.random_range(range));
                vec![a..b, c..d]
            });
        }
    }
}

#[test]
fn a_pause_is_cut_as_far_as_key_frames_allow() {
    let mut draft = Draft::v3();
    let (folder, spans) = copy(&draft.open(), || vec![3..7, 21..28]);
    assert_eq!(spans[0], [2..7, 20..28]);
    assert_eq!(Video::open(folder.path().join(V3_VIDEO)).unwrap().len(), 3 * 13, "it holds no other frames");

    // It has a key frame every 12, and up to three frames wait for a later one.
    draft.videos.insert(V3_VIDEO.into(), "h264");
    assert_eq!(copy(&draft.open(), || vec![0..2, 21..24]).1[0], [0..5, 12..24]);
}

#[test]
fn success_outlives_the_tail_and_statistics_are_of_what_is_kept() {
    let mut draft = Draft::v3();
    draft.info["features"]["next.success"] = json!({"dtype": "bool", "shape": [1]});
    draft.edit_rows(|row| row["next.success"] = json!(row["frame_index"] == 27 && row["episode_index"] != 1));
    let (folder, _) = copy(&draft.open(), || vec![0..4, 10..20]);
    let written = Dataset::open(folder.path()).unwrap();
    assert_eq!(Vec::from_iter(written.episodes().iter().map(|it| it.success)), [true, false, true].map(Some));
    assert_eq!(
        Table::read(folder.path().join(V3_ROWS)).unwrap().i64s("index").unwrap(),
        Vec::from_iter(0..42)
    );
    let stats: Value = awr_core::files::read_json(&folder.path().join("meta/stats.json")).unwrap();
    assert_eq!(
        [&stats["action"]["max"], &stats["action"]["q50"]],
        [&json!([0., 19., 0.5]), &json!([-1., 12.5, 0.5])]
    );
    assert!(stats[FRONT]["mean"][2][0][0].as_f64().unwrap() > 0.1);
}
