//! Damage at random. Whatever it hits, reading ends soon, in little memory, and without a panic.

use std::fs;
use std::path::Path;

use anyhow::Result;
use awr_data::Dataset;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::draft::*;

/// `AWR_CORRUPTIONS` asks for more.
const CORRUPTIONS: u64 = 400;

fn read_everything(root: &Path) -> Result<()> {
    let dataset = Dataset::open(root)?;
    dataset.fingerprint()?;
    for episode in select(&dataset, false)?.episodes {
        dataset.check(&[episode], &dataset.cameras_at_hand())?;
        for camera in dataset.cameras() {
            dataset.frames_digest(camera, episode)?;
            dataset.frames(camera, episode, (0..episode.len()).step_by(5))?.try_for_each(|i| i.map(drop))?;
        }
    }
    Ok(())
}

fn corrupt(bytes: &mut Vec<u8>, random: &mut ChaCha8Rng) {
    for _ in 0..random.random_range(1..=3) {
        let at = random.random_range(0..bytes.len());
        let end = bytes.len().min(at + random.random_range(1..=8));
        match random.random_range(0..8) {
            0 => return bytes.truncate(at),
            1 => return drop(bytes.drain(at..end)),
            2 => bytes[at..end].fill(0),
            3 => bytes[at..end].fill(0xff),
            4 => random.fill(&mut bytes[at..end]),
            // JSON stays JSON if only its numbers change.
            5 => {
                let digit = (at..bytes.len()).find(|&i| bytes[i].is_ascii_digit()).unwrap_or(at);
                bytes.splice(digit..digit, *b"99999999");
            }
            _ => bytes[at] ^= 1 << random.random_range(0..8),
        }
    }
}

#[test]
fn no_corruption_panics_hangs_or_fills_memory() {
    let with_clip = |name| {
        let mut draft = Draft::v3();
        draft.videos.insert(V3_VIDEO.into(), name);
        draft
    };
    let mut fragmented = Draft::v2(&[0]);
    fragmented.videos.insert(v2_video(0), "h264-fragmented");
    let (v2, v3, images) = (Draft::v2(&[0]), Draft::v3(), Draft::with_images());
    let (h264, hevc) = (with_clip("h264"), with_clip("hevc"));
    let targets = [
        (&v2, "meta/info.json"),
        (&v2, "meta/episodes.jsonl"),
        (&v2, "meta/tasks.jsonl"),
        (&v3, "meta/tasks.parquet"),
        (&v3, V3_EPISODES),
        (&v3, V3_ROWS),
        (&images, V3_ROWS),
        (&v3, V3_VIDEO),
        (&h264, V3_VIDEO),
        (&hevc, V3_VIDEO),
        (&fragmented, &v2_video(0)),
    ];
    targets.iter().for_each(|(draft, _)| read_everything(draft.write()).unwrap());

    let count = std::env::var("AWR_CORRUPTIONS").map_or(CORRUPTIONS, |count| count.parse().unwrap());
    let mut refused = 0;
    for seed in 0..count {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (draft, file) = targets.choose(&mut random).unwrap();
        let path = draft.root().join(file);
        let whole = fs::read(&path).unwrap();
        let mut damaged = whole.clone();
        corrupt(&mut damaged, &mut random);
        fs::write(&path, damaged).unwrap();
        println!("seed {seed}: {file}");
        if let Err(error) = read_everything(draft.root()) {
            assert!(
                format!("{error:#}").contains(draft.root().to_str().unwrap()),
                "no file is named: {error:#}"
            );
            refused += 1;
        }
        fs::write(&path, whole).unwrap();
    }
    assert!(refused > count / 2, "only {refused} of {count} were noticed");

    // Only Linux says how much memory a process has had.
    if let Ok(status) = fs::read_to_string("/proc/self/status") {
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kilobytes: u64 = peak.trim().trim_end_matches(" kB").parse().unwrap();
        assert!(kilobytes < 500_000, "the peak was {kilobytes} kB");
    }
}
