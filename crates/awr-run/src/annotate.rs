//! Scores what is not scored yet, then derives the tables from the scores.

use std::{collections::HashMap, path::PathBuf, sync::mpsc::sync_channel, time::Instant};

use anyhow::{Context, Result, ensure};
use awr_core::files::write_json;
use awr_reward::{LEAST_EPISODES, PROBES, feature_frames};
use awr_vlm::{
    Scorer, prompt_version,
    remote::{Need, is_remote},
};
use rayon::prelude::*;
use serde_json::Value;

use crate::{
    datasets::RunEpisode,
    features::FeatureCache,
    folder::{Record, Scoring, read_optional, scores_path},
    ids::Shard,
    reporter::{bytes, duration},
    run::{Run, Stage},
    scoring::{Question, Sampled, ScorerSettings, Scores},
    tables::{Tables, probes, signal_check},
};

struct Job<'a> {
    episode: &'a RunEpisode,
    /// Where its scores go, if they are missing.
    path: Option<PathBuf>,
    /// Whether the signal check needs its controls.
    with_controls: bool,
    /// Those about its ending that have no answer yet.
    questions: Vec<Question>,
}

/// Brings the scores and the tables up to date. A shard only scores, and has no result.
pub fn annotate(run: &Run) -> Result<Option<Tables>> {
    annotate_for(run, Stage::Annotate)
}

pub(crate) fn annotate_for(run: &Run, stage: Stage) -> Result<Option<Tables>> {
    let old = Record::read(&run.folder)?;
    let scoring = resolve(run, old.as_ref().map(Record::latest))?;
    old.iter().try_for_each(|old| check_same(run, old, &scoring))?;
    let kept = old.clone().filter(|old| old.scoring == scoring);
    let mut record = Record { pending: None, ..kept.unwrap_or_else(|| Record::new(scoring.clone())) };

    // What is annotated already is kept up to date, whatever is chosen now.
    let annotated =
        run.datasets.episodes.iter().filter(|episode| record.episodes.contains_key(&episode.identity));
    let mut ids = run.chosen.clone();
    ids.iter_mut().for_each(|ids| ids.0.extend(annotated.clone().map(|episode| episode.name.clone())));
    let (episodes, _) = run.select(ids.as_ref(), std::slice::from_ref(&scoring.camera))?;
    if old.is_none() && episodes.first().is_some_and(|episode| episode.dataset.lacks_assembly(episode)) {
        run.reporter.note(
            "This awr decodes AV1 video slowly. For a faster one, install nasm and then install awr again; with cargo, \
             add --features awr-data/av1-asm",
        );
    }
    let checks_first = may_score_cheaply(run, &record, &episodes);
    let jobs = unscored(run, &record, &episodes, !checks_first)?;
    let load = || scoring.model.load(&run.config, Need::LogProbabilities, &*run.reporter);
    let model = match (!jobs.is_empty()).then(load).transpose() {
        // Scores that are stored serve even when their model is out of reach.
        Err(error) if jobs.iter().all(|job| job.path.is_none()) => {
            run.reporter.note(&format!("The model is not asked how the episodes end: {error:#}"));
            None
        }
        model => model?,
    };

    // The old scores stay in use until the new ones are all there.
    match old {
        Some(old) if old.scoring != scoring && !old.episodes.is_empty() => {
            Record { pending: Some(scoring.clone()), ..old }
        }
        _ => record.clone(),
    }
    .write(&run.folder)?;
    run.remember(stage)?;
    model.iter().try_for_each(|model| score(run, &**model, &scoring, &jobs))?;
    drop(model);
    if run.shard.is_some() {
        FeatureCache::for_calibration(run, &scoring, &Shard::of(run.shard, &episodes))?;
        return Ok(None);
    }
    record.cheap_curves = false;
    if checks_first {
        score_curves(run, &mut record, &episodes)?;
    }
    record.episodes.extend(episodes.iter().map(|episode| (episode.identity, episode.name.clone())));
    record.write(&run.folder)?;
    Tables::update(run, stage).map(Some)
}

/// On a CPU, curves take most of the time, and SmolVLM2's seldom pass the signal check. They are made in full if
/// the user has said how, or some already are.
fn may_score_cheaply(run: &Run, record: &Record, episodes: &[RunEpisode]) -> bool {
    let model = &record.scoring.model;
    let is_local = model.model.to_lowercase().contains("smolvlm")
        && !is_remote(&model.model)
        && run.config.device().gpus().next().is_none();
    let is_default = model.max_frames.is_none() && model.image_size.is_none() && run.shard.is_none();
    is_local
        && is_default
        && (record.cheap_curves || record.episodes.is_empty() && episodes.len() > 2 * PROBES)
}

/// Once the signal check has its scores.
fn score_curves(run: &Run, record: &mut Record, episodes: &[RunEpisode]) -> Result<()> {
    let missing = |scoring: &Scoring| -> Result<Vec<Job>> {
        let job = |episode| {
            let path = Some(scores_path(&run.folder, episode, scoring)?).filter(|path| !path.exists());
            Ok(path.is_some().then_some(Job { episode, path, with_controls: false, questions: vec![] }))
        };
        episodes.par_iter().map(job).filter_map(Result::transpose).collect()
    };
    record.cheap_curves =
        !missing(&record.scoring)?.is_empty() && !signal_check(run, record, episodes)?.sees_task();
    let scoring = record.curves();
    let jobs = missing(&scoring)?;
    if record.cheap_curves {
        run.reporter.note(
            "The model's progress scores fail their check, so they are made cheaply, from a few small frames. Of the \
             default policies only `top-awr` uses them. For full ones, add --max-frames 15 --overwrite",
        );
    }
    if jobs.is_empty() {
        return Ok(());
    }
    score(run, &*scoring.model.load(&run.config, Need::LogProbabilities, &*run.reporter)?, &scoring, &jobs)
}

/// The settings that this command scores with. `recorded` gives those that cannot be told now.
pub(crate) fn resolve(run: &Run, recorded: Option<&Scoring>) -> Result<Scoring> {
    let camera = match &run.config.annotate.camera {
        Some(key) => run.datasets.camera(key)?,
        None => run.datasets.first().scene_camera()?,
    };
    // A precision that was given to training is no reason to score again.
    let precision = recorded.map(|recorded| &recorded.model).filter(|_| !run.named.contains_key("precision"));
    let model = ScorerSettings::resolve(&run.config, precision, &*run.reporter)?;
    // Scores that are stored serve even when their model is out of reach, or may not be sent frames.
    let known = recorded
        .filter(|recorded| recorded.model.model == model.model)
        .map(|recorded| recorded.prompt_version);
    Ok(Scoring {
        camera: camera.key.clone(),
        task: run.config.dataset.task.as_ref().map(|task| task.trim().into()),
        prompt_version: match known {
            _ if model.is_none() => 1,
            Some(known) if run.config.model_is_remembered && is_remote(&model.model) => known,
            _ => prompt_version(run.reporter.source(&model.model)).or_else(|error| known.ok_or(error))?,
        },
        model,
    })
}

/// Refuses to score everything again for a setting that this command names, unless it may overwrite.
fn check_same(run: &Run, record: &Record, scoring: &Scoring) -> Result<()> {
    if record.scoring == *scoring || record.latest() == scoring {
        return Ok(());
    }
    ensure!(
        run.shard.is_none(),
        "shards cannot replace annotations together; choose a new folder with --out"
    );
    let (old, new) = (serde_json::to_value(record.latest())?, serde_json::to_value(scoring)?);
    let shown = |value: &Value| if value.is_null() { "the default".into() } else { value.to_string() };
    let changes =
        Vec::from_iter(old.as_object().into_iter().flatten().filter(|(key, value)| new[key] != **value));
    let is_named =
        changes.iter().any(|(key, _)| run.named.keys().any(|named| named.rsplit('.').next() == Some(key)));
    let changes = changes
        .iter()
        .map(|(key, value)| format!("{key} was {} and is now {}", shown(value), shown(&new[key])));
    let changes = Vec::from_iter(changes).join(", ");
    ensure!(
        run.overwrite || !is_named,
        "the annotations in {} were made with other settings ({changes}); replace them with --overwrite, \
         or choose another folder with --out",
        run.folder.display(),
    );
    run.reporter.note(&format!("The annotations will be replaced: {changes}"));
    Ok(())
}

/// This shard's episodes that lack answers about their ending, scores for the signal check or, `with_curves`, scores.
fn unscored<'a>(
    run: &Run,
    record: &Record,
    episodes: &'a [RunEpisode],
    with_curves: bool,
) -> Result<Vec<Job<'a>>> {
    let (probes, scoring, mut attempts) = (probes(run, record, episodes), &record.scoring, HashMap::new());
    if scoring.model.is_none() {
        return Ok(vec![]);
    }
    for episode in episodes.iter().filter(|episode| !episode.is_correction()) {
        *attempts.entry(episode.task_spelling()).or_insert(0) += 1;
    }
    let job = |(position, episode): (usize, &'a RunEpisode)| {
        let (path, with_controls) = (scores_path(&run.folder, episode, scoring)?, probes.contains(&position));
        let is_scored =
            read_optional::<Scores>(&path)?.is_some_and(|scores| !with_controls || scores.controls.is_some());
        let mut questions = vec![];
        if attempts.get(episode.task_spelling()) >= Some(&LEAST_EPISODES) {
            for question in Question::all(run, scoring, episode) {
                questions.extend(question.answer()?.is_none().then_some(question));
            }
        }
        let path = (!is_scored && (with_curves || with_controls)).then_some(path);
        Ok((path.is_some() || !questions.is_empty()).then_some(Job {
            episode,
            path,
            with_controls,
            questions,
        }))
    };
    let mine = Shard::of(run.shard, &Vec::from_iter(episodes.iter().enumerate()));
    let mut jobs: Vec<Job> =
        mine.into_par_iter().map(job).filter_map(Result::transpose).collect::<Result<_>>()?;
    // Copies of an episode share their scores, and the last to be written must have the controls.
    jobs.sort_by_key(|job| job.with_controls);
    Ok(jobs)
}

/// Saves each episode as soon as it is scored. The next one is decoded meanwhile.
fn score(run: &Run, model: &dyn Scorer, scoring: &Scoring, jobs: &[Job]) -> Result<()> {
    let sample = |job: &Job| {
        job.path.as_ref().map(|_| Sampled::of_episode(model, &scoring.model, &scoring.camera, job.episode))
    };
    // In frames. Controls reuse the frames' features, and make a curve cost about two and a half times as much.
    let curve = scoring.model.max_frames.unwrap_or(model.default_max_frames()).min(15) as f64;
    let cost = |jobs: &[Job]| {
        let curves =
            jobs.iter().filter(|job| job.path.is_some()).map(|job| if job.with_controls { 2.5 } else { 1. });
        curve * curves.sum::<f64>() + 2. * jobs.iter().map(|job| job.questions.len()).sum::<usize>() as f64
    };
    // Calibration's features, and the tables.
    let frames: usize = jobs.iter().map(|job| job.episode.len()).sum();
    let images = feature_frames(frames, run.datasets.fps()).len() * run.datasets.first().cameras().len();
    let disk = bytes((images * 6144 + frames * 32) as u64);
    run.reporter.note(&format!(
        "{} episodes to score, from camera {}; about {disk} of disk",
        jobs.len(),
        scoring.camera
    ));

    let (progress, start) = (run.reporter.progress("Episodes", 0, jobs.len()), Instant::now());
    std::thread::scope(|scope| {
        let (sender, videos) = sync_channel(0);
        scope.spawn(move || jobs.iter().all(|job| sender.send(sample(job)).is_ok()));
        for (i, (job, video)) in jobs.iter().zip(videos).enumerate() {
            let done = video.transpose().and_then(|video| job.run(run, model, scoring, video));
            done.with_context(|| format!("cannot score episode {}", job.episode.name))?;
            progress.advance(1);
            if i == 0 && jobs.len() > 1 {
                let seconds = start.elapsed().as_secs_f64() * cost(&jobs[1..]) / cost(&jobs[..1]);
                run.reporter.note(&format!("Scoring will take about {}", duration(seconds)));
            }
        }
        Ok(())
    })
}

impl Job<'_> {
    fn run(
        &self,
        run: &Run,
        model: &dyn Scorer,
        scoring: &Scoring,
        mut video: Option<Sampled>,
    ) -> Result<()> {
        let Self { episode, .. } = self;
        if let Some((path, video)) = self.path.as_ref().zip(video.as_mut()) {
            write_json(path, &Scores::new(video, scoring.task_of(episode), self.with_controls)?)?;
        }
        for question @ Question { camera, .. } in &self.questions {
            if *camera == scoring.camera {
                question.ask(model, episode, video.as_mut())?;
            } else if let Err(error) = question.ask(model, episode, None) {
                run.reporter.note(&format!("Episode {} is judged without {camera}: {error:#}", episode.name));
            }
        }
        Ok(())
    }
}
