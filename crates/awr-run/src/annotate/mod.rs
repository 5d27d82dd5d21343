//! Scores what is not scored yet, then derives the tables from the scores.

mod settings;
mod stored;
mod tables;

use std::{sync::mpsc::sync_channel, time::Instant};

use anyhow::{Context, Result};
use awr_core::files::write_json;
use awr_data::{Camera, Episode};
use awr_reward::{Evidence, RewardSettings, SignalCheck, calibrate, probe_episodes};
use awr_vlm::remote::Need;
pub use stored::{Annotations, demonstrations, failures, scores};

use crate::{
    ids::Shard,
    record::{Record, Scoring},
    reporter::{bytes, duration},
    run::Run,
    scoring::{Sampled, Scores},
};

/// Brings the scores and the tables up to date. A shard only scores, and has no result.
pub fn annotate(run: &Run) -> Result<Option<(Record, SignalCheck)>> {
    let config = &run.config;
    let (mut record, stale) = Record::resolve(run)?;
    let camera = run.dataset.camera(&record.scoring.camera)?;
    let episodes = run.select(config.dataset.episodes.as_ref(), &[camera])?;
    let failed = failures(run, &episodes, config.dataset.failed.as_ref())?;

    // Each episode, and whether the signal check needs its controls.
    let probes = probe_episodes(episodes.len());
    let jobs: Vec<_> =
        episodes.iter().enumerate().map(|(i, &episode)| (episode, probes.contains(&i))).collect();
    let unscored = |jobs: Vec<_>| if stale { Ok(jobs) } else { unscored(run, jobs) };
    let mine = unscored(Shard::of(run.shard, &jobs))?;
    if !mine.is_empty() {
        // Old work goes only once the model that replaces it has loaded.
        let begin = || if stale { record.replace_annotations(run) } else { record.write(&run.folder) };
        score_episodes(run, &record.scoring, camera, &mine, begin)?;
    }
    if run.shard.is_some() {
        Annotations::fill_features(run, &record.scoring, &Shard::of(run.shard, &episodes))?;
        return Ok(None);
    }

    record.episodes = episodes.iter().map(|episode| episode.id).collect();
    record.weights = config.weights(RewardSettings::default());
    record.failed = config.dataset.failed.clone().map(|ids| ids.0);
    let annotations = Annotations::read(run, &record, &episodes)?;
    let sees_task = annotations.signal.sees_task();
    let demonstrations = demonstrations(&episodes, Some(&annotations), &failed);
    let calibration = calibrate(&Evidence { episodes: &demonstrations, fps: run.dataset.fps(), sees_task })?;
    run.reporter.notes(&calibration.notes);
    tables::write(run, &record, &episodes, &annotations, &calibration)?;
    run.reporter.notes(&annotations.caveats());
    record.suspects = calibration.suspects;
    record.write(&run.folder)?;
    Ok(Some((record, annotations.signal)))
}

fn unscored<'a>(run: &Run, jobs: Vec<(&'a Episode, bool)>) -> Result<Vec<(&'a Episode, bool)>> {
    let mut left = vec![];
    for (episode, with_controls) in jobs {
        if scores(run, episode.id)?.is_none_or(|scores| with_controls && scores.controls.is_none()) {
            left.push((episode, with_controls));
        }
    }
    Ok(left)
}

/// Saves each episode as soon as it is scored. The next one is decoded meanwhile.
fn score_episodes(
    run: &Run,
    scoring: &Scoring,
    camera: &Camera,
    jobs: &[(&Episode, bool)],
    begin: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (model, fps) =
        (&*scoring.model.load(&run.config, Need::LogProbabilities, &*run.reporter)?, run.dataset.fps());
    begin()?;
    let sample = |episode| Sampled::of_episode(model, &scoring.model, &run.dataset, camera, episode);
    // Controls reuse the frames' features, and cost about this many plain episodes.
    let cost = |jobs: &[(&Episode, bool)]| jobs.iter().map(|job| if job.1 { 2.5 } else { 1. }).sum::<f64>();
    let frames: usize = jobs.iter().map(|(episode, _)| episode.len()).sum();
    let disk = bytes(stored::bytes(frames, fps));
    run.reporter.note(&format!(
        "{} episodes to score, from camera {}; about {disk} of disk",
        jobs.len(),
        camera.key
    ));

    let (progress, start) = (run.reporter.progress("Episodes", 0, jobs.len()), Instant::now());
    std::thread::scope(|scope| {
        let (sender, videos) = sync_channel(0);
        scope.spawn(move || jobs.iter().all(|(episode, _)| sender.send(sample(episode)).is_ok()));
        for (i, (&(episode, with_controls), video)) in jobs.iter().zip(videos).enumerate() {
            let scores = Scores::new(video?, episode.task(), with_controls);
            let scores = scores.with_context(|| format!("cannot score episode {}", episode.id))?;
            write_json(&stored::path(run, episode.id), &scores)?;
            progress.advance(1);
            if i == 0 && jobs.len() > 1 {
                let seconds = start.elapsed().as_secs_f64() * cost(&jobs[1..]) / cost(&jobs[..1]);
                run.reporter.note(&format!("Scoring will take about {}", duration(seconds)));
            }
        }
        Ok(())
    })
}
