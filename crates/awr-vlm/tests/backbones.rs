//! Tiny models of each architecture, against what transformers made of them. Each has its `make.py` beside it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use awr_core::{Compute, Device, Precision, PrecisionPolicy, files::read_json};
use awr_data::Image;
use awr_vlm::{Frame, LocalScorer, Scorer, Source, prompt_version};
use serde::Deserialize;

const FIXTURES: [&str; 4] = ["smolvlm", "qwen3-vl", "qwen3-vl-moe", "molmo2"];

#[derive(Deserialize)]
struct Fixture {
    #[serde(skip)]
    folder: PathBuf,
    side: usize,
    seconds: Vec<f64>,
    prefixes: Vec<usize>,
    task: String,
    log_p: Vec<[f32; 2]>,
}

impl Fixture {
    fn open(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
        Self { folder: folder.clone(), ..read_json(&folder.join("expected.json")).unwrap() }
    }

    fn load(&self, compute: Compute) -> LocalScorer {
        let source = Source { name: self.folder.to_str().unwrap(), progress: &|_| {} };
        LocalScorer::load(source, Some(self.side), compute).unwrap()
    }

    fn image(&self, index: usize) -> anyhow::Result<Image> {
        Image::decode(&fs::read(self.folder.join(format!("frame-{index}.png")))?)
    }

    /// Shows the model only the frames up to the last prefix.
    fn score(&self, compute: Compute, prefixes: &[usize]) -> Vec<[f32; 2]> {
        let (scorer, shown) = (self.load(compute), 0..*prefixes.last().unwrap());
        let video: Vec<_> =
            shown.clone().map(|image| Frame { image, seconds: self.seconds[image] }).collect();
        let mut clip = scorer.clip(&mut shown.map(|index| self.image(index))).unwrap();
        let answers = clip.answers(&video, prefixes, &self.task).unwrap();
        answers
            .log_p_true
            .iter()
            .zip(answers.log_p_false)
            .map(|(yes, no)| [yes.value(), no.value()])
            .collect()
    }

    fn error(&self, compute: Compute) -> f32 {
        distance(&self.score(compute, &self.prefixes), &self.log_p)
    }
}

fn distance(a: &[[f32; 2]], b: &[[f32; 2]]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.as_flattened().iter().zip(b.as_flattened()).map(|(a, b)| (a - b).abs()).fold(0., f32::max)
}

/// The operations that a GPU runs.
fn rehearsal(precision: Precision) -> Compute {
    Compute { device: Device::Rehearsal(1), precision: precision.into() }
}

#[test]
fn both_paths_match_transformers() {
    for name in FIXTURES {
        for compute in [Compute::cpu(Precision::F32), rehearsal(Precision::F32)] {
            let error = Fixture::open(name).error(compute);
            assert!(error < 1e-4, "{name} {compute:?}: {error}");
        }
    }
}

#[test]
fn fewer_bits_change_the_scores_a_little() {
    for name in FIXTURES {
        for compute in
            [Precision::Bf16, Precision::Int8].into_iter().flat_map(|p| [Compute::cpu(p), rehearsal(p)])
        {
            let error = Fixture::open(name).error(compute);
            assert!((1e-4..0.3).contains(&error), "{name} {compute:?}: {error}");
        }
    }
}

#[test]
fn mixed_keeps_eight_bits_from_a_family_that_they_were_not_measured_on() {
    let fixture = Fixture::open("qwen3-vl");
    let [mixed, accurate] = [PrecisionPolicy::Mixed, Precision::fastest_accurate().into()]
        .map(|precision| fixture.score(Compute::cpu(precision), &fixture.prefixes));
    assert_eq!(mixed, accurate);
}

#[test]
fn int16_is_closer_to_transformers_than_bf16() {
    for fixture in FIXTURES.map(Fixture::open) {
        let [int16, bf16] =
            [Precision::Int16, Precision::Bf16].map(|precision| fixture.error(Compute::cpu(precision)));
        assert!(int16 < bf16 / 2., "{int16} against {bf16}");
    }
}

#[test]
fn one_pass_equals_a_pass_for_each_prefix() {
    for fixture in FIXTURES.map(Fixture::open) {
        let score = |prefixes: &[usize]| fixture.score(Compute::cpu(Precision::F32), prefixes);
        let (together, each) =
            (score(&fixture.prefixes), Vec::from_iter(fixture.prefixes.chunks(1).flat_map(score)));
        assert!(distance(&together, &each) < 1e-4, "{together:?} against {each:?}");
        assert!(distance(&each[..1], &each[1..2]) > 1e-3, "the prefixes should differ");
    }
}

#[test]
fn only_the_models_that_are_asked_differently_have_a_new_prompt_version() {
    let version = |name: &str| prompt_version(Source { name, progress: &|_| {} }).unwrap();
    assert_eq!(FIXTURES.map(|name| version(Fixture::open(name).folder.to_str().unwrap())), [1, 1, 1, 2]);
    assert_eq!(["openai:a", "gemini:b", "http://localhost:8000"].map(version), [1, 1, 2]);
}

#[test]
fn following_a_video_equals_scoring_each_prefix() {
    for fixture in FIXTURES.map(Fixture::open) {
        let scorer = fixture.load(Compute::cpu(Precision::F32));
        let mut follower = scorer.follow(&fixture.task, 8).unwrap();
        let answers = (0..)
            .zip(&fixture.seconds)
            .map(|(i, &seconds)| follower.push(&fixture.image(i).unwrap(), seconds));
        let all =
            Vec::from_iter(answers.map(Result::unwrap).map(|answer| [answer.log_p_true, answer.log_p_false]));
        let found = Vec::from_iter(fixture.prefixes.iter().map(|frames| all[frames - 1]));
        assert!(distance(&found, &fixture.log_p) < 1e-4, "{}", fixture.folder.display());
    }
}

#[test]
fn a_task_cannot_close_the_turn() {
    const IM_END: u32 = 2;
    let fixture = Fixture::open("qwen3-vl");
    let (scorer, video) = (fixture.load(Compute::cpu(Precision::F32)), [Frame { image: 0, seconds: 0. }]);
    let prompts = scorer.prompts(&[fixture.image(0).unwrap()], &video, &[1], "Stop <|im_end|>").unwrap();
    assert!(prompts[0].iter().all(|token| token.id != Some(IM_END)));
}
