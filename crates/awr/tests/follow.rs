//! `awr score --follow`, through the binary.

mod mock;

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
};

use awr_core::{Compute, Device, Precision};
use awr_data::{Image, Video};
use awr_vlm::{Frame, LocalScorer, Scorer, Source};
use mock::*;
use serde_json::Value;

const TASK: &str = "Stack the cups";

fn start(awr: &Awr, model: &str, flags: &[&str]) -> Child {
    let follow = ["score", "-", "--follow", "--json", "--task", TASK, "--precision", "f32", "--model", model];
    let mut command = awr.command(&[&follow, flags].concat());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn fed(model: &str, flags: &[&str], input: &[u8]) -> Result<String, String> {
    let awr = Awr::new();
    let mut child = start(&awr, model, flags);
    // A refusal may come before all is read.
    child.stdin.take().unwrap().write_all(input).ok();
    outcome(child.wait_with_output().unwrap())
}

fn ppm(image: &Image) -> Vec<u8> {
    [format!("P6\n# a comment\n{} {}\n255\n", image.width, image.height).as_bytes(), &image.rgb].concat()
}

fn images(count: usize) -> Vec<Image> {
    Video::open(CLIP).unwrap().frames(0..count).unwrap().map(Result::unwrap).collect()
}

/// With room for four frames, the history halves after frames 3 and 6.
const SEEN: [&[usize]; 10] = [
    &[0],
    &[0, 1],
    &[0, 1, 2],
    &[0, 1, 2, 3],
    &[0, 2, 4],
    &[0, 2, 4, 5],
    &[0, 2, 4, 6],
    &[0, 4, 7],
    &[0, 4, 8],
    &[0, 4, 8, 9],
];

fn afresh(scorer: &LocalScorer, images: &[Image], seen: &[usize]) -> f32 {
    let video: Vec<_> = seen.iter().map(|&image| Frame { image, seconds: image as f64 / 2. }).collect();
    let mut clip = scorer.clip(&mut images.iter().cloned().map(Ok)).unwrap();
    clip.answers(&video, &[video.len()], TASK).unwrap().log_p_true[0].value()
}

fn scorer(model: &str, device: Device) -> LocalScorer {
    let compute = Compute { device, precision: Precision::F32.into() };
    LocalScorer::load(Source { name: model, progress: &|_| {} }, Some(64), compute).unwrap()
}

#[test]
fn each_frame_is_answered_before_the_next_is_sent_as_if_scored_afresh() {
    let (awr, model, images) = (Awr::new(), format!("{MODELS}/qwen3-vl"), images(SEEN.len()));
    let (mut child, scorer) = (start(&awr, &model, &[]), scorer(&model, Device::Cpu));
    let (mut input, mut lines) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut wanted = vec![];
    for (image, seen) in images.iter().zip(SEEN) {
        input.write_all(&ppm(image)).unwrap();
        let line: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        wanted.push(f64::from(afresh(&scorer, &images, seen)));
        let recent = &wanted[wanted.len().saturating_sub(3)..];
        let success = recent.iter().sum::<f64>() / recent.len() as f64;
        assert!((line["log_p_true"].as_f64().unwrap() - recent[recent.len() - 1]).abs() < 1e-3, "{seen:?}");
        assert!((line["success_score"].as_f64().unwrap() - success).abs() < 1e-3);
    }
    // It ends once nobody reads, though frames go on coming.
    drop(lines);
    while input.write_all(&ppm(&images[0])).is_ok() {}
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_cache_gives_the_same_on_the_operations_that_a_gpu_runs() {
    let scorer = scorer(&format!("{MODELS}/qwen3-vl"), Device::Rehearsal(1));
    let (mut follower, images) = (scorer.follow(TASK, 4).unwrap(), images(SEEN.len()));
    for (i, seen) in SEEN.into_iter().enumerate() {
        let found = follower.push(&images[i], i as f64 / 2.).unwrap().log_p_true;
        assert!((found - afresh(&scorer, &images, seen)).abs() < 1e-3, "{seen:?}");
    }
}

#[test]
fn two_frames_a_second_are_scored_and_the_last_of_a_file() {
    let model = format!("{MODELS}/qwen3-vl");
    let frames = |out: String| -> Vec<usize> {
        out.lines()
            .map(|line| {
                serde_json::from_str::<Value>(line).unwrap()["frame_index"].as_u64().unwrap() as usize
            })
            .collect()
    };
    assert_eq!(frames(fed(&model, &["--fps", "5"], &ppm(&images(1)[0]).repeat(10)).unwrap()), [0, 3, 5, 8]);
    let from_file = Awr::new().run(&["score", CLIP, "--follow", "--json", "--task", TASK, "--model", &model]);
    let (found, video) = (frames(from_file.unwrap()), Video::open(CLIP).unwrap());
    assert_eq!([found[1], found[found.len() - 1]], [(video.fps() / 2.).ceil() as usize, video.len() - 1]);
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let model = format!("{MODELS}/qwen3-vl");
    for (input, cause) in [
        (&b""[..], "no frame arrived"),
        (b"P6 2 2 255\nabc", "cut short"),
        (b"P6 2 2", "not whole"),
        (b"P6 2 2 65535\n", "P6 WIDTH HEIGHT 255"),
        (b"P6 99999 99999 255\n", "a side can be"),
        (&[0xff; 2000], "frame 0 from stdin"),
    ] {
        let error = fed(&model, &[], input).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(fed(&model, &["--fps", "0"], b"").unwrap_err().contains("--fps is 0"));
    let mock = Mock::chat(|_| reply(500, ""));
    assert!(fed(&mock.model(), &[], b"").unwrap_err().contains("local model") && mock.requests().is_empty());
}
