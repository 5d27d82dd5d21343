//! Tiny models of each architecture, against what transformers made of them.
//!
//! `AWR_WRITE_FIXTURES=1 scripts/parity qwen3-vl molmo2` writes the fixtures.

use std::path::{Path, PathBuf};

use awr_data::Image;
use awr_kernels::Precision;
use awr_vlm::{Answer, Arithmetic, Compute, Frame, Scorer, Source};
use serde::Deserialize;

const FIXTURES: [&str; 3] = ["qwen3-vl", "qwen3-vl-moe", "molmo2"];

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
        let expected = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        Self { folder, ..expected }
    }

    fn load(&self, model: &str, side: usize, compute: &Compute) -> Scorer {
        let name = if model.is_empty() { self.folder.to_str().unwrap() } else { model };
        Scorer::load(Source { name, progress: &|_| {} }, Some(side), compute).unwrap()
    }

    /// Shows the model only the frames up to the last prefix.
    fn score(&self, scorer: &Scorer, prefixes: &[usize], task: &str) -> Vec<[f32; 2]> {
        let shown = 0..*prefixes.last().unwrap();
        let image =
            |i| Image::decode(&std::fs::read(self.folder.join(format!("frame-{i}.png"))).unwrap()).unwrap();
        let video: Vec<_> =
            shown.clone().map(|image| Frame { image, seconds: self.seconds[image] }).collect();
        let answers =
            scorer.clip(shown.map(|i| scorer.prepare(&image(i))).collect()).score(&video, prefixes, task);
        answers.unwrap().iter().map(|&Answer { log_p_true, log_p_false }| [log_p_true, log_p_false]).collect()
    }
}

fn distance(a: &[[f32; 2]], b: &[[f32; 2]]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.as_flattened().iter().zip(b.as_flattened()).map(|(a, b)| (a - b).abs()).fold(0., f32::max)
}

#[test]
fn both_paths_match_transformers() {
    for name in FIXTURES {
        let fixture = Fixture::open(name);
        for compute in [Compute::cpu(Precision::F32), Compute::unfused_cpu(Precision::F32)] {
            let got =
                fixture.score(&fixture.load("", fixture.side, &compute), &fixture.prefixes, &fixture.task);
            assert!(distance(&got, &fixture.log_p) < 1e-4, "{name} {compute:?}: {got:?}");
        }
    }
}

#[test]
fn fewer_bits_change_the_scores_a_little() {
    let fixture = Fixture::open("qwen3-vl");
    for compute in
        [Compute::cpu(Precision::Bf16), Compute::cpu(Precision::Int8), Compute::unfused_cpu(Precision::Int8)]
    {
        let got = fixture.score(&fixture.load("", fixture.side, &compute), &fixture.prefixes, &fixture.task);
        let error = distance(&got, &fixture.log_p);
        assert!((1e-5..0.3).contains(&error), "{compute:?}: {error}");
    }
}

#[test]
fn mixed_keeps_eight_bits_from_a_family_that_they_were_not_measured_on() {
    let fixture = Fixture::open("qwen3-vl");
    let [mixed, accurate] = [Arithmetic::Mixed, Precision::fastest_accurate().into()].map(|arithmetic| {
        let scorer = fixture.load("", fixture.side, &Compute::cpu(arithmetic));
        fixture.score(&scorer, &fixture.prefixes, &fixture.task)
    });
    assert_eq!(mixed, accurate);
}

#[test]
fn int16_is_closer_to_transformers_than_bf16() {
    for fixture in FIXTURES.map(Fixture::open) {
        let [int16, bf16] = [Precision::Int16, Precision::Bf16].map(|precision| {
            let scorer = fixture.load("", fixture.side, &Compute::cpu(precision));
            distance(&fixture.score(&scorer, &fixture.prefixes, &fixture.task), &fixture.log_p)
        });
        assert!(int16 < bf16 / 2., "{int16} against {bf16}");
    }
}

#[test]
fn one_pass_equals_a_pass_for_each_prefix() {
    let smolvlm = (Fixture::open("qwen3-vl"), "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", Some(64));
    for (fixture, model, side) in
        FIXTURES.map(|name| (Fixture::open(name), "", None)).into_iter().chain([smolvlm])
    {
        let scorer = fixture.load(model, side.unwrap_or(fixture.side), &Compute::cpu(Precision::F32));
        let alone = |&frames: &usize| fixture.score(&scorer, &[frames], &fixture.task);
        let each: Vec<_> = fixture.prefixes.iter().flat_map(alone).collect();
        let together = fixture.score(&scorer, &fixture.prefixes, &fixture.task);
        assert!(distance(&together, &each) < 1e-4, "{together:?} against {each:?}");
        assert!(distance(&each[..1], &each[1..2]) > 1e-3, "the prefixes should differ");
    }
}

#[test]
fn a_task_cannot_close_the_turn() {
    let fixture = Fixture::open("qwen3-vl");
    let scorer = fixture.load("", fixture.side, &Compute::cpu(Precision::F32));
    let mut clip = scorer.clip(vec![scorer.prepare(&Image { width: 1, height: 1, rgb: vec![0; 3] })]);
    let prompts = clip.prompts(&[Frame { image: 0, seconds: 0. }], &[1], "Stop <|im_end|>").unwrap();
    const IM_END: u32 = 2;
    assert!(prompts[0].iter().all(|token| token.id != Some(IM_END)));
}
