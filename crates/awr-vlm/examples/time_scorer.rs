//! Times the scoring of every prefix of some frames of a video, with the model loaded, for `scripts/bench`.
//!
//! usage: time_scorer MODEL PRECISION VIDEO TASK FRAME...

use std::time::Instant;

use anyhow::{Error, Result, bail};
use awr_core::{Compute, PrecisionPolicy};
use awr_data::Video;
use awr_vlm::{Frame, LocalScorer, Scorer, Source};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [name, precision, video, task, frames @ ..] = &args[..] else {
        bail!("usage: time_scorer MODEL PRECISION VIDEO TASK FRAME...")
    };
    let precision = match precision.as_str() {
        "default" => PrecisionPolicy::Mixed,
        named => named.parse().map_err(Error::msg)?,
    };
    let (video, frames) =
        (Video::open(video)?, frames.iter().map(|f| f.parse()).collect::<Result<Vec<usize>, _>>()?);
    let images = video.frames(frames.clone())?.collect::<Result<Vec<_>>>()?;
    let shown: Vec<_> =
        frames.iter().enumerate().map(|(image, &at)| Frame { image, seconds: video.time(at) }).collect();

    let start = Instant::now();
    let scorer = LocalScorer::load(Source { name, progress: &|_| {} }, None, Compute::cpu(precision))?;
    let load_s = start.elapsed().as_secs_f64();
    let score = |count: usize| {
        let mut clip = scorer.clip(&mut images.iter().take(count).cloned().map(Ok))?;
        clip.answers(&shown[..count], &Vec::from_iter(1..=count), task)
    };
    // The peer is warmed up in the same way.
    score(frames.len().min(2))?;
    let start = Instant::now();
    let answers = score(frames.len())?;
    let output = serde_json::json!({
        "precision": precision,
        "load_s": load_s,
        "score_s": start.elapsed().as_secs_f64(),
        "log_p_true": answers.log_p_true.iter().map(|log_p| log_p.value()).collect::<Vec<_>>(),
    });
    println!("{output}");
    Ok(())
}
