//! Weighs the frames, states the cost, then trains a policy for every weighting together.

mod card;
mod choice;
mod data;
mod images;
mod log;
mod plan;
mod policies;
mod tensorboard;

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use awr_core::{Compute, Device, Precision, files::write_json};
use awr_policy::{Evaluation, Resumed, Trainer};
use awr_reward::Weighting;
use awr_stats::effective_sample_size;
use serde_json::json;

pub(crate) use self::choice::policy;
use self::{card::Card, log::Log, plan::Plan, policies::Snapshots};
use crate::{
    datasets::RunEpisode,
    ids::{Ids, Shard},
    memory,
    reporter::{Stopped, bytes, duration},
    robot,
    run::{Run, Stage},
    tables::{Annotations, Tables, Weights, progress_file},
};

const CHECKPOINT: &str = "checkpoint.safetensors";
/// How the last training ended, for the report.
pub const OUTCOME: &str = "training.json";
/// Held-out error is measured this many times in a run.
const EVALUATIONS: usize = 10;

pub struct Trained {
    /// A folder for each of the config's weightings.
    pub policies: Vec<PathBuf>,
    pub evaluation: Evaluation,
    /// How to run the policies on the arm, or why not to.
    pub instructions: String,
    pub tables: Tables,
}

/// Finds what would stop training, before hours go into annotation.
pub fn check(run: &Run) -> Result<()> {
    ensure!(run.shard.is_none(), "--shard goes with `awr annotate` or `awr train`, not with `awr run`");
    awr_policy::check_device(run.config.device())?;
    let (episodes, cameras) = run.select(run.chosen.as_ref(), &run.policy_cameras()?)?;
    run.config.progress_file().map(|file| progress_file::read(file, run, &episodes)).transpose()?;
    data::held_out(episodes.len(), run.config.train.held_out_episodes)?;
    let mut plan = Plan::new(run)?;
    let images = plan.images(run, &cameras, &episodes)?;
    let Compute { device, precision } = plan.compute;
    // It is sized as on the GPU, but not built there: burn would keep the memory that scoring needs.
    if device != Device::Cpu {
        let precision = if device == Device::Gpu { Precision::F32.into() } else { precision };
        plan.compute = Compute { device: Device::Rehearsal(device.gpus().count().max(1)), precision };
    }
    let mut weights = Weights::of(&[Weighting::BC], run, episodes, None)?;
    let column =
        |it: &Weighting| awr_policy::Weighting { name: it.name.into(), ..weights.columns[0].clone() };
    weights.columns = run.config.weightings().iter().map(column).collect();
    memory::check_training(plan.trainer(run, &weights, images.as_ref())?.memory_bytes(), device)
}

/// A shard only fills the feature cache, and has no result.
pub fn train(run: &Run) -> Result<Option<Trained>> {
    if run.shard.is_some() {
        let (episodes, cameras) = run.select(run.chosen.as_ref(), &run.policy_cameras()?)?;
        let images = Plan::new(run)?.images(run, &cameras, &Shard::of(run.shard, &episodes))?;
        run.remember(Stage::Train)?;
        images.map(|images| images.prepare(run, 0)).transpose()?;
        return Ok(None);
    }
    awr_policy::check_device(run.config.device())?;
    let at_hand = || run.datasets.first().cameras_at_hand().len();
    let (mut annotations, known) = (Annotations::read(run)?, at_hand());
    let (episodes, cameras) =
        run.select(episodes(run, annotations.as_ref()).as_ref(), &run.policy_cameras()?)?;
    // A camera that has just been downloaded has a say in the verdicts, as it will when training resumes.
    if at_hand() > known {
        annotations = Annotations::read(run)?;
    }
    let weights = Weights::new(run, episodes.clone(), annotations.as_ref())?;
    let plan = Plan::new(run)?;
    let images = plan.images(run, &cameras, &episodes)?;
    let mut trainer = plan.trainer(run, &weights, images.as_ref())?;
    run.reporter.notes(trainer.notes());
    resume(run, &mut trainer)?;
    let (disk, snapshots) = state_costs(run, &trainer, &weights)?;

    run.remember(Stage::Train)?;
    let tables = Tables { annotations, weights: Some(weights) };
    tables.write(run)?;
    images.map(|images| images.prepare(run, disk)).transpose()?;
    run.reporter.set_unsaved(true);
    let card = Card::new(run, &episodes)?;
    let evaluation = fit(run, &mut trainer, snapshots, &card);
    run.reporter.set_unsaved(false);
    let evaluation = evaluation?;
    let policies = policies::publish(run, &trainer, &card, &evaluation)?;

    let (names, folder) =
        (Vec::from_iter(run.config.weightings().iter().map(|it| it.name)), run.folder.join(policies::FOLDER));
    let instructions = robot::instructions(
        &Vec::from_iter(&episodes),
        &cameras,
        &plan.policy,
        &folder,
        &names,
        &evaluation,
    )?;
    let learned = Vec::from_iter(names.iter().enumerate().map(|(i, name)| (name, evaluation.has_learned(i))));
    let outcome = json!({
        "learned": learned,
        "instructions": instructions.trim(),
        "labels": run.labels_digest(),
        "dataset_fingerprint": run.datasets.fingerprint()?,
    });
    write_json(&run.folder.join(OUTCOME), &outcome)?;
    Ok(Some(Trained { policies, evaluation, instructions, tables }))
}

/// The annotations choose even for weightings that need none, so that all see the same episodes.
fn episodes(run: &Run, annotations: Option<&Annotations>) -> Option<Ids> {
    run.chosen.clone().or_else(|| {
        let annotated = RunEpisode::names(&annotations?.episodes);
        let others = RunEpisode::names(
            run.datasets.episodes.iter().filter(|episode| !annotated.0.contains(&episode.name)),
        );
        if !others.0.is_empty() {
            run.reporter.note(&format!(
                "Episodes {others} are left out, since they are not annotated; `awr run` takes them in"
            ));
        }
        Some(annotated)
    })
}

/// A weighting whose data has changed starts again. One whose settings have does so only if it may overwrite.
fn resume(run: &Run, trainer: &mut Trainer) -> Result<()> {
    let (checkpoint, folder) = (run.folder.join(CHECKPOINT), run.folder.display());
    let remedy = || {
        format!(
            "cannot resume the training in {folder}; replace it with --overwrite, or choose another folder with --out"
        )
    };
    let resumed = match trainer.resume(&checkpoint) {
        Err(error) if run.overwrite => {
            run.reporter.note(&format!("Starting again: {error:#}"));
            return fs::rename(&checkpoint, checkpoint.with_extension("unreadable")).with_context(remedy);
        }
        resumed => resumed.with_context(remedy)?,
    };
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    for (weighting, resumed) in run.config.weightings().iter().zip(resumed) {
        let note = match resumed {
            Resumed::New => continue,
            Resumed::After(step) => format!("Resuming after step {step}"),
            Resumed::SettingsDiffer(changes) if !run.overwrite => {
                run.forget_training_settings()?;
                bail!("{}: for `{weighting}`, {changes}", remedy())
            }
            Resumed::SettingsDiffer(changes) | Resumed::DataDiffers(changes) => {
                format!("Starting again: {changes}")
            }
        };
        notes.entry(note).or_default().push(weighting.name);
    }
    notes.iter().for_each(|(note, names)| run.reporter.note(&format!("{note} ({})", names.join(", "))));
    Ok(())
}

/// Returns the disk that training will take, and the snapshots that it has room for.
fn state_costs(run: &Run, trainer: &Trainer, weights: &Weights) -> Result<(u64, Snapshots)> {
    let (steps, wanted) = (trainer.steps() - trainer.steps_done(), run.config.train.snapshots.unwrap_or(3));
    if steps == 0 {
        return Ok((0, Snapshots(wanted)));
    }
    let sizes = weights
        .columns
        .iter()
        .map(|column| format!("{} {:.2}", column.name, effective_sample_size(&column.weights)));
    run.reporter.note(&format!(
        "Effective sample size, or the share of the frames of {} episodes that a weighting in effect keeps: {}",
        weights.episodes.len(),
        sizes.collect::<Vec<_>>().join(", ")
    ));
    // The estimate's trial steps take the memory, so that is checked first.
    memory::check_training(trainer.memory_bytes(), run.config.device())?;
    let (estimate, free) = (trainer.estimate()?, fs4::available_space(&run.folder)?);
    ensure!(
        estimate.disk_bytes <= free || trainer.steps_done() > 0,
        "training needs {} of disk and {} has {} free; choose another folder with --out",
        bytes(estimate.disk_bytes),
        run.folder.display(),
        bytes(free)
    );
    // Snapshots may take half of what is spare; image features have a better claim to the rest.
    let each = estimate.policy_bytes * weights.columns.len() as u64;
    let snapshots = wanted.min((free.saturating_sub(estimate.disk_bytes) / (2 * each).max(1)) as usize);
    if snapshots < wanted {
        run.reporter
            .note(&format!("The disk has room for {snapshots} snapshots of each policy, not {wanted}"));
    }
    let disk = estimate.disk_bytes + snapshots as u64 * each;
    run.reporter.note(&format!(
        "{steps} steps of {} samples will take about {}, {} of memory and {} of disk",
        trainer.batch_size(),
        duration(estimate.seconds_per_step * steps as f64),
        bytes(estimate.memory_bytes),
        bytes(disk)
    ));
    Ok((disk, Snapshots(snapshots)))
}

/// Trains to the last step, and returns the error there.
fn fit(run: &Run, trainer: &mut Trainer, snapshots: Snapshots, card: &Card) -> Result<Evaluation> {
    let (mut log, last) = (Log::new(run, trainer)?, trainer.steps());
    let interval = Duration::from_secs(run.config.train.checkpoint_seconds.unwrap_or(300));
    let (mut saved, mut evaluation) = (Instant::now(), None);
    for step in trainer.steps_done() + 1..=last {
        let result = trainer.step()?;
        let made = Vec::from_iter((0..result.weightings.len()).filter(|&i| result.weightings[i].is_some()));
        log.step(step, &result)?;
        if step == last || step.is_multiple_of(last.div_ceil(EVALUATIONS).max(100)) {
            log.evaluation(step, &made, evaluation.insert(trainer.evaluate()?))?;
        }
        if snapshots.is_due(step, last) {
            made.iter().try_for_each(|&weighting| snapshots.take(run, trainer, weighting, card))?;
        }
        if step == last || saved.elapsed() >= interval || run.reporter.should_stop() {
            log.save()?;
            trainer.save(&run.folder.join(CHECKPOINT))?;
            saved = Instant::now();
            ensure!(!run.reporter.should_stop(), Stopped(step));
        }
    }
    evaluation.map_or_else(|| trainer.evaluate(), Ok)
}
