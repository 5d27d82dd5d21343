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
use awr_data::Episode;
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
    annotate::{Annotations, annotate, failures},
    ids::Ids,
    record::{Record, Scoring},
    run::Run,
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
    #[serde(flatten)]
    pub scoring: Scoring,
    seed: u64,
    pub episodes: usize,
    pub methods: Vec<Method>,
    pub answer_tokens: Vec<AnswerToken>,
    pub notes: Vec<String>,
}

/// Also saves the results, as [`FILE`].
pub fn eval(run: &Run, settings: &EvalSettings) -> Result<Results> {
    let config = &run.config;
    ensure!(run.shard.is_none(), "--shard goes with `awr annotate` or `awr train`, not with `awr eval`");
    ensure!(!run.overwrite, "`awr eval` replaces no annotations; give --overwrite to `awr annotate`");
    let record = Record::read(&run.folder)?;
    record.iter().try_for_each(|record| record.scoring.check_dataset(run))?;
    let scoring = Scoring::resolve(run, record.as_ref().map(|record| &record.scoring))?;
    let finished = record.filter(|record| !record.episodes.is_empty());

    let ids =
        config.dataset.episodes.clone().or(finished.as_ref().map(|record| Ids(record.episodes.clone())));
    let episodes = run.select(ids.as_ref(), &[run.dataset.camera(&scoring.camera)?])?;
    let named = config.dataset.failed.clone().or(finished.as_ref().and_then(|r| r.failed.clone().map(Ids)));
    let failed = failures(run, &episodes, named.as_ref())?;
    let truth = Truth { stages: stages::read(run, &episodes, settings.subtasks.as_deref())?, failed };
    let mut notes = truth.notes();
    let experiments = choose(settings, &scoring, finished.as_ref(), &truth, &mut notes)?;

    let record = match finished {
        None if experiments.contains(&Experiment::Calibrated) => annotate(run)?.map(|(record, _)| record),
        finished => finished.filter(|record| record.scoring == scoring),
    };
    let subjects = Subjects { run, scoring: &scoring, episodes: &episodes, seed: settings.seed };
    let calibrated = record.as_ref().filter(|_| experiments.contains(&Experiment::Calibrated));
    let annotated = calibrated.map(|record| annotated(&subjects, record)).transpose()?;
    let asked = Asked::gather(&subjects, &experiments, record.is_some())?;
    notes.extend(asked.notes());

    let (mut methods, mut answer_tokens) = (vec![], vec![]);
    for &experiment in &experiments {
        let one = |readings: Vec<Reading>| vec![(experiment.name().to_string(), readings)];
        let named = match (experiment, &annotated) {
            (Experiment::AnswerToken, _) => {
                answer_tokens = tokens::rank(asked.traces(experiment), &truth.failed, settings.seed);
                continue;
            }
            (Experiment::Calibrated, Some((all, annotations))) => one(baselines::calibrated(
                &subjects,
                all,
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
    let results = Results { format_version, scoring, seed, episodes, methods, answer_tokens, notes };
    write_json(&run.folder.join(FILE), &results)?;
    Ok(results)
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

/// All the annotated episodes, since calibration learns from those that are not evaluated too.
fn annotated<'a>(subjects: &Subjects<'a>, record: &Record) -> Result<(Vec<&'a Episode>, Annotations)> {
    let Subjects { run, episodes, .. } = *subjects;
    let ids = episodes.iter().map(|episode| episode.id);
    let lacking: Ids = ids.filter(|id| record.episodes.binary_search(id).is_err()).collect();
    ensure!(lacking.0.is_empty(), "episodes {lacking} are not annotated; run `awr annotate` with them");
    let all = record.episodes_in(run);
    let annotations = Annotations::read(run, record, &all)?;
    Ok((all, annotations))
}
