//! Scores image files and prints all that `scripts/parity` compares, as JSON.
//!
//! usage: score_frames JOB.json

use std::path::PathBuf;

use anyhow::{Context, Result};
use awr_core::{Compute, Precision};
use awr_data::Image;
use awr_vlm::{Frame, LocalScorer, Scorer, Source};
use serde::Deserialize;

#[derive(Deserialize)]
struct Job {
    model: String,
    side: Option<usize>,
    images: Vec<PathBuf>,
    seconds: Vec<f64>,
    prefixes: Vec<usize>,
    task: String,
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("usage: score_frames JOB.json")?;
    let job: Job = serde_json::from_slice(&std::fs::read(path)?)?;
    let scorer = LocalScorer::load(
        Source { name: &job.model, progress: &|_| {} },
        job.side,
        Compute::cpu(Precision::F32),
    )?;
    let images =
        job.images.iter().map(|path| Image::decode(&std::fs::read(path)?)).collect::<Result<Vec<_>>>()?;
    let video: Vec<_> =
        job.seconds.iter().enumerate().map(|(image, &seconds)| Frame { image, seconds }).collect();

    let answers =
        scorer.clip(&mut images.iter().cloned().map(Ok))?.answers(&video, &job.prefixes, &job.task)?;
    let log_p =
        answers.log_p_true.iter().zip(&answers.log_p_false).map(|(yes, no)| [yes.value(), no.value()]);
    let output = serde_json::json!({
        "log_p": log_p.collect::<Vec<_>>(),
        "prompts": scorer.prompts(&images, &video, &job.prefixes, &job.task)?,
        "last_pixels": scorer.pixels(images.last().context("no images")?).values,
    });
    println!("{output}");
    Ok(())
}
