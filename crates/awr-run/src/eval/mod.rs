//! The paper's experiments, its ablations and its baselines, each beside its controls.

mod asking;
mod baselines;
mod experiment;
mod gvl;
mod stages;
mod summary;
mod tokens;
mod traces;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use awr_core::files::write_json;
use awr_vlm::remote;
use serde::Serialize;

pub use self::experiment::Experiment;
use self::{
    asking::Asked,
    experiment::Subjects,
    summary::{Method, Reading, Truth},
    tokens::AnswerToken,
};
use crate::{
    annotate,
    datasets::RunEpisode,
    folder::{Record, Scoring},
    run::{Run, Stage},
    tables::Tables,
};

pub const FILE: &str = "eval.json";
const FORMAT_VERSION: u64 = 1;

#[derive(Default)]
pub struct EvalSettings {
    /// By default, all that the model can run.
    pub experiments: Option<Vec<Experiment>>,
    /// A JSON file of subtasks by episode, in place of the dataset's.
    pub subtasks: Option<PathBuf>,
    /// Of GVL's shuffles and of the bootstrap.
    pub seed: u64,
}

#[derive(Serialize)]
pub struct Results {
    format_version: u64,
    dataset_fingerprint: String,
    #[serde(flatten)]
    pub scoring: Scoring,
    seed: u64,
    pub episodes: usize,
    pub methods: Vec<Method>,
    pub answer_tokens: Vec<AnswerToken>,
    pub notes: Vec<String>,
}

/// Also saves the results, as [`FILE`], and brings the tables up to date.
pub fn eval(run: &Run, settings: &EvalSettings) -> Result<(Results, Tables)> {
    ensure!(run.shard.is_none(), "--shard goes with `awr annotate` or `awr train`, not with `awr eval`");
    ensure!(!run.overwrite, "`awr eval` replaces no annotations; give --overwrite to `awr annotate`");
    let record = Record::read(&run.folder)?;
    let scoring = annotate::resolve(run, record.as_ref().map(Record::latest))?;
    ensure!(
        !scoring.model.is_none(),
        "`awr eval` measures a vision-language model, and --model is none; name one"
    );
    let finished = record.filter(|record| !record.episodes.is_empty());

    let is_annotated = |episode: &&RunEpisode| {
        finished.as_ref().is_some_and(|record| record.episodes.contains_key(&episode.identity))
    };
    let annotated = Some(RunEpisode::names(run.datasets.episodes.iter().filter(is_annotated)))
        .filter(|ids| !ids.0.is_empty());
    let (episodes, _) =
        run.select(run.chosen.clone().or(annotated).as_ref(), std::slice::from_ref(&scoring.camera))?;
    let failed = episodes.iter().map(|episode| run.failed(episode)).collect();
    let truth = Truth { stages: stages::read(&episodes, settings.subtasks.as_deref())?, failed };
    let mut notes = truth.notes();
    let experiments = choose(settings, &scoring, finished.as_ref(), &truth, &mut notes)?;

    let calibrates = experiments.contains(&Experiment::Calibrated);
    let annotated =
        if calibrates && finished.is_none() { annotate::annotate_for(run, Stage::Eval)? } else { None };
    let tables = annotated.map_or_else(|| Tables::update(run, Stage::Eval), Ok)?;
    let annotations = tables.annotations.as_ref();
    let lacking = RunEpisode::names(
        episodes.iter().filter(|episode| annotations.and_then(|all| all.position(episode)).is_none()),
    );
    ensure!(
        !calibrates || lacking.0.is_empty(),
        "episodes {lacking} are not annotated; run `awr annotate` with them"
    );
    let subjects = Subjects { run, scoring: &scoring, episodes: &episodes, seed: settings.seed };
    let asked = Asked::gather(&subjects, &experiments)?;
    run.remember(Stage::Eval)?;
    notes.extend(asked.notes());

    let (mut methods, mut answer_tokens) = (vec![], vec![]);
    for &experiment in &experiments {
        let one = |readings: Vec<Reading>| vec![(experiment.name().to_string(), readings)];
        let named = match (experiment, annotations) {
            (Experiment::AnswerToken, _) => {
                answer_tokens = tokens::rank(asked.traces(experiment), &truth.failed, settings.seed);
                continue;
            }
            (Experiment::Calibrated, Some(annotations)) => one(baselines::calibrated(
                &subjects,
                annotations,
                asked.traces(Experiment::Topreward),
                &mut notes,
            )?),
            (Experiment::Similarity, _) => one(baselines::similarity(&subjects)?),
            (Experiment::Clock, _) => one(baselines::clock(&subjects)),
            (Experiment::Prefixes, _) => asked.by_prefix_count(scoring.model.prefixes),
            (Experiment::Gvl, _) => one(asked.traces(experiment).iter().map(gvl::reading).collect()),
            _ => one(asked.traces(experiment).iter().map(traces::Traces::reading).collect()),
        };
        methods
            .extend(named.into_iter().map(|(name, readings)| Method::new(name, readings, &subjects, &truth)));
    }

    let (format_version, seed, episodes) = (FORMAT_VERSION, settings.seed, episodes.len());
    let results = Results {
        format_version,
        dataset_fingerprint: run.datasets.fingerprint()?,
        scoring,
        seed,
        episodes,
        methods,
        answer_tokens,
        notes,
    };
    write_json(&run.folder.join(FILE), &results)?;
    Ok((results, tables))
}

/// The experiments to run, in the order of the table. One that cannot run is an error if it was named, and
/// otherwise a note.
fn choose(
    settings: &EvalSettings,
    scoring: &Scoring,
    record: Option<&Record>,
    truth: &Truth,
    notes: &mut Vec<String>,
) -> Result<Vec<Experiment>> {
    let obstacle = |experiment| match experiment {
        Experiment::Calibrated if record.is_some_and(|record| record.scoring != *scoring) => {
            Some("the folder's annotations were made with other settings; choose another folder with --out")
        }
        Experiment::Instruction if remote::is_remote(&scoring.model.model) => Some("it needs a local model"),
        Experiment::AnswerToken if !truth.has_both_outcomes() => {
            Some("it needs successes and failures; name the failures with --failed")
        }
        _ => None,
    };
    let mut chosen = vec![];
    for (experiment, ..) in Experiment::ALL {
        match (settings.experiments.as_ref().map(|named| named.contains(&experiment)), obstacle(experiment)) {
            (Some(false), _) => {}
            (_, None) => chosen.push(experiment),
            (Some(true), Some(why)) => anyhow::bail!("cannot run `{}`: {why}", experiment.name()),
            (None, Some(why)) => notes.push(format!("`{}` is left out: {why}.", experiment.name())),
        }
    }
    Ok(chosen)
}
