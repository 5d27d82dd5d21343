//! Single video files.

use std::fs;

use awr_data::{Image, Video};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::assert_fails;
use crate::draft::{clip, number, put};

fn read(video: &Video, frames: impl IntoIterator<Item = usize>) -> anyhow::Result<Vec<Image>> {
    video.frames(frames)?.collect()
}

fn has_ffmpeg() -> bool {
    std::process::Command::new("ffmpeg").arg("-version").output().is_ok()
}

/// Opens a changed copy of a clip.
fn altered(name: &str, alter: impl FnOnce(&mut Vec<u8>)) -> (TempDir, anyhow::Result<Video>) {
    let (folder, mut bytes) = (TempDir::new().unwrap(), fs::read(clip(name)).unwrap());
    alter(&mut bytes);
    put(&folder.path().join("take.mp4"), bytes);
    let video = Video::open(folder.path().join("take.mp4"));
    (folder, video)
}

/// Where the body of the last box of this name starts.
fn body_of(bytes: &[u8], name: &[u8]) -> usize {
    bytes.windows(4).rposition(|window| window == name).unwrap() + 4
}

#[test]
fn seeking_gives_the_frames_that_decoding_everything_gives() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let clips = [
        ("av1", 0..120),
        ("av1-444", 0..30),
        ("h264", 0..120),
        ("h264-open-gop", 0..30),
        ("h264-fragmented", 0..30),
        ("h264-from-95", 95..120),
        ("hevc", 0..120),
        ("hevc-10-bit", 0..30),
    ];
    for (name, shown) in clips {
        let video = Video::open(clip(name)).unwrap();
        assert_eq!((video.len(), video.width(), video.height()), (shown.len(), 64, 48), "{name}");
        assert!((video.fps() - 30.0).abs() < 1e-9 && (video.time(15) - 0.5).abs() < 1e-9, "{name}");
        let all = read(&video, 0..video.len()).unwrap();
        assert_eq!(all.iter().map(number).collect::<Vec<_>>(), Vec::from_iter(shown), "{name}");

        let scattered = (0..20).map(|len| (0..len).map(|_| random.random_range(0..all.len())).collect());
        for mut frames in (0..all.len()).map(|frame| vec![frame]).chain(scattered) {
            frames.sort();
            let expected: Vec<_> = frames.iter().map(|&frame| all[frame].clone()).collect();
            assert!(read(&video, frames.clone()).unwrap() == expected, "{name} {frames:?}");
        }
    }
}

#[test]
fn frames_that_are_not_needed_are_not_decoded() {
    for name in ["av1", "h264", "hevc"] {
        let (_folder, video) = altered(name, |bytes| {
            let media = body_of(bytes, b"mdat");
            let len = u32::from_be_bytes(bytes[media - 8..media - 4].try_into().unwrap()) as usize;
            bytes[media + len / 2..][..len / 8].fill(0xff);
        });
        let video = video.unwrap();
        assert_eq!(
            read(&video, [1, 119]).unwrap().iter().map(number).collect::<Vec<_>>(),
            [1, 119],
            "{name}"
        );
        assert_fails(read(&video, 0..120), &["cannot decode frame", "take.mp4", "damaged"]);
    }
}

#[test]
fn another_codec_is_read_by_ffmpeg_or_the_error_names_it() {
    let frames = read(&Video::open(clip("mpeg4")).unwrap(), [10, 11, 11, 29]);
    if has_ffmpeg() {
        assert_eq!(frames.unwrap().iter().map(number).collect::<Vec<_>>(), [10, 11, 11, 29]);
    } else {
        assert_fails(frames, &["mpeg4.mp4", "`mp4v`", "install ffmpeg"]);
    }
}

#[test]
fn a_file_that_is_not_a_whole_video_is_named_with_the_cause() {
    assert_fails(Video::open("no/such.mp4"), &["no/such.mp4", "missing"]);
    let shorten = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() * 3 / 4);
    assert_fails(altered("av1", shorten).1, &["take.mp4", "truncated", "of its 120 frames"]);
    assert_fails(altered("h264", shorten).1, &["take.mp4", "truncated", "no index"]);
    assert_fails(altered("av1", Vec::clear).1, &["take.mp4", "empty"]);
    assert_fails(
        altered("av1", |bytes| bytes[..8].copy_from_slice(b"RIFF....")).1,
        &["not an MP4", "ffmpeg -i"],
    );
}

#[test]
fn videos_past_the_limits_are_refused_from_their_headers() {
    let wide = altered("h264", |bytes| {
        let width = body_of(bytes, b"stsd") + 40;
        bytes[width..width + 2].copy_from_slice(&9000u16.to_be_bytes());
    });
    assert_fails(wide.1, &["9000x48", "limit of 8192"]);
    let long = altered("h264", |bytes| {
        let sizes = body_of(bytes, b"stsz") + 4;
        bytes[sizes..sizes + 8].fill(0xff);
    });
    assert_fails(long.1, &["4294967295 frames", "limit"]);
}

#[test]
fn frames_must_exist_and_ascend() {
    let video = Video::open(clip("av1-30")).unwrap();
    assert_fails(read(&video, [30]), &["frame 30", "only 30"]);
    assert_fails(read(&video, [2, 1]), &["ascending"]);
}

#[test]
fn shrinking_averages_instead_of_sampling() {
    let rgb = (0..32 * 32).flat_map(|i| [if i % 2 == 0 { 0 } else { 200 }, 10, 250]).collect();
    let stripes = Image { width: 32, height: 32, rgb };
    for small in [stripes.lanczos(8, 4), stripes.bicubic(8, 4), stripes.bilinear(8, 4)] {
        assert_eq!((small.width, small.height, small.rgb.len()), (8, 4, 96));
        assert_eq!(small.rgb[4 * 3..5 * 3], [100, 10, 250]);
    }
}

#[test]
fn a_jpeg_decodes_to_what_was_encoded() {
    let frame = read(&Video::open(clip("av1")).unwrap(), [77]).unwrap().remove(0);
    assert_eq!(number(&Image::decode(&frame.jpeg(90).unwrap()).unwrap()), 77);
}

#[test]
fn another_container_is_read_through_ffmpeg_or_the_error_says_so() {
    let frames =
        Video::open(clip("matroska")).and_then(|video| Ok(video.frames([0, 13, 29])?.collect::<Vec<_>>()));
    if has_ffmpeg() {
        assert_eq!(Vec::from_iter(frames.unwrap().iter().flatten().map(number)), [0, 13, 29]);
    } else {
        assert_fails(frames, &["matroska.mp4", "install ffmpeg"]);
    }
}

#[test]
fn colours_that_only_the_container_states_are_honoured() {
    let darkest = |name| read(&Video::open(clip(name)).unwrap(), [0]).unwrap()[0].rgb[0];
    // Black is 16 in this stream, which is grey once the container says that it has the full range.
    assert_eq!(darkest("h264-open-gop"), 0);
    assert!((14..=18).contains(&darkest("h264-colr")));
}
