//! `awr score`: the progress of one clip.

use std::path::Path;

use anyhow::Result;
use awr_data::Video;
use awr_run::{
    Config,
    scoring::{Sampled, ScorerSettings, Scores, TRUE},
};
use awr_vlm::remote::Need;
use serde::Serialize;

use crate::terminal::{self, Terminal};

pub fn score(path: &Path, task: &str, json: bool, config: &Config) -> Result<()> {
    let video = Video::open(path)?;
    let terminal = &Terminal::default();
    let settings = ScorerSettings::resolve(config, None, terminal)?;
    let model = settings.load(config, Need::LogProbabilities, terminal)?;
    let scores = Scores::new(&mut Sampled::of_video(&*model, &settings, &video)?, task, false)?;
    let time = |&frame: &usize| video.time(frame) - video.time(0);

    let curve = scores.curve()?;
    let (seconds, progress): (Vec<_>, _) = (scores.frame_index.iter().map(time).collect(), curve.progress());
    if json {
        #[derive(Serialize)]
        struct Output<'a> {
            model: &'a str,
            #[serde(flatten)]
            scores: &'a Scores,
            seconds: &'a [f64],
            progress: &'a [f32],
            success_score: f32,
        }
        let (model, success_score) = (&settings.model, curve.success_score());
        let output = Output { model, scores: &scores, seconds: &seconds, progress: &progress, success_score };
        terminal::result(serde_json::to_string(&output)?)?;
        return Ok(());
    }
    terminal::result("frame  seconds  log p(True)  progress")?;
    for (k, frame) in scores.frame_index.iter().enumerate() {
        let bar = "#".repeat((progress[k] * 20.).round() as usize);
        let row = format!(
            "{frame:5}  {:7.1}  {:11.3}  {:8.2}  {bar}",
            seconds[k], scores.log_p_true[k], progress[k]
        );
        terminal::result(row.trim_end())?;
    }
    terminal::result(format_args!(
        "Success score {:.2} (the mean of the last three).",
        curve.success_score()
    ))?;
    if let Some(prefixes) = scores.bounds.get(TRUE) {
        let frames: Vec<_> = prefixes.iter().map(|&k| scores.frame_index[k]).collect();
        terminal::result(format_args!("At frames {frames:?}, log p(True) is only an upper bound."))?;
    }
    terminal::note("A curve can rise with a video's length alone. `awr annotate` checks for that.");
    Ok(())
}
