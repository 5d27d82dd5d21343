//! Weighs the frames, states the cost, then trains a policy for every weighting together.

mod data;
mod log;
mod plan;
mod progress_file;
mod weights;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use awr_data::Episode;
use awr_policy::{HeldOut, Trainer};
use awr_reward::Weighting;

use self::{data::Images, log::Log, plan::Plan, weights::Gathered};
use crate::{
    annotate::failures,
    ids::Shard,
    memory,
    reporter::{bytes, duration},
    robot::{self, PRETRAINED},
    run::{Run, frame_table},
};

const CHECKPOINT: &str = "checkpoint.safetensors";
/// Held-out error is measured this many times in a run.
const EVALUATIONS: usize = 10;

pub struct Trained {
    /// A folder for each of the config's weightings.
    pub policies: Vec<PathBuf>,
    pub held_out: Option<HeldOut>,
    /// How to run the policies on the arm.
    pub instructions: String,
}

/// Finds what would stop training, before hours go into annotation.
pub fn check(run: &Run) -> Result<()> {
    ensure!(run.shard.is_none(), "--shard goes with `awr annotate` or `awr train`, not with `awr run`");
    let episodes = run.select(run.config.dataset.episodes.as_ref(), &plan::cameras(run)?)?;
    failures(run, &episodes, run.config.dataset.failed.as_ref())?;
    run.config.train.progress.as_ref().map(|file| progress_file::read(file, run, &episodes)).transpose()?;
    data::held_out(episodes.len(), run.config.train.held_out_episodes)?;
    Plan::new(run)?.encoder(run).map(drop)
}

/// A shard only fills the feature cache, and has no result.
pub fn train(run: &Run) -> Result<Option<Trained>> {
    let cameras = plan::cameras(run)?;
    let images =
        |plan: &Plan| plan.encoder(run)?.map(|frozen| Images::new(run, frozen, &cameras)).transpose();
    if run.shard.is_some() {
        let episodes = Shard::of(run.shard, &run.select(run.config.dataset.episodes.as_ref(), &cameras)?);
        images(&Plan::new(run)?)?.map(|images| images.prepare(run, &episodes, 0)).transpose()?;
        return Ok(None);
    }

    let evidence = Gathered::new(run, &cameras)?;
    let (plan, episodes) = (Plan::new(run)?, &evidence.episodes);
    let weightings = evidence.weigh(run, &plan.policy)?;
    let table = weightings.iter().fold(frame_table(episodes), |table, weighting| {
        table.with_f32(&weighting.name, weighting.weights.clone())
    });
    let images = images(&plan)?;
    let set = data::training_set(run, &plan.policy, episodes, images.as_ref())?;

    let mut trainer = Trainer::new(&plan.policy, &plan.settings, &plan.start, set, weightings, plan.compute)?;
    run.reporter.notes(trainer.notes());
    resume(run, &mut trainer)?;

    let disk = state_costs(run, &trainer, episodes)?;
    images.map(|images| images.prepare(run, episodes, disk)).transpose()?;
    if trainer.steps_done() == 0 {
        run.remove(CHECKPOINT)?;
        Weighting::ALL.iter().try_for_each(|weighting| run.remove(format!("{}/{weighting}", log::FOLDER)))?;
    }
    table.write(run.folder.join("weights.parquet"))?;
    let held_out = fit(run, &mut trainer)?;
    let policies = run.folder.join("policies");
    let folders = trainer.export(&policies)?;
    if !trainer.export_start(&policies.join(PRETRAINED))? {
        run.remove(format!("policies/{PRETRAINED}"))?;
    }
    // Policies left by a run that this one replaced would pass for its own.
    for weighting in Weighting::ALL
        .iter()
        .filter(|weighting| run.overwrite && !run.config.weightings().contains(weighting))
    {
        run.remove(format!("policies/{weighting}"))?;
    }

    Ok(Some(Trained {
        policies: folders,
        held_out,
        instructions: robot::instructions(run, episodes, &cameras)?,
    }))
}

fn resume(run: &Run, trainer: &mut Trainer) -> Result<()> {
    let checkpoint = run.folder.join(CHECKPOINT);
    if !checkpoint.exists() {
        return Ok(());
    }
    match trainer.resume(&checkpoint) {
        Ok(()) => run.reporter.note(&format!("Resuming after step {}", trainer.steps_done())),
        Err(error) if run.overwrite => run.reporter.note(&format!("Starting again: {error:#}")),
        Err(error) => {
            let folder = run.folder.display();
            let remedy = "replace it with --overwrite, or choose another folder with --out";
            return Err(error).with_context(|| format!("cannot resume the training in {folder}; {remedy}"));
        }
    }
    Ok(())
}

/// Returns the disk that checkpoints and policies will take.
fn state_costs(run: &Run, trainer: &Trainer, episodes: &[&Episode]) -> Result<u64> {
    let sizes = run
        .config
        .weightings()
        .iter()
        .zip(trainer.effective_sample_sizes())
        .map(|(weighting, size)| format!("{weighting} {size:.2}"));
    run.reporter.note(&format!(
        "Effective sample size, as a share of the frames of {} episodes: {}",
        episodes.len(),
        sizes.collect::<Vec<_>>().join(", ")
    ));
    // The estimate's trial steps take the memory, so that is checked first.
    let (needs, has) = (trainer.memory_bytes(), memory::room(run.config.device())?);
    let memory = bytes(needs);
    ensure!(
        needs <= has,
        "training needs {memory} of memory and this device has {}; train fewer --arms, or lower micro_batch_size",
        bytes(has)
    );
    let (estimate, steps) = (trainer.estimate()?, trainer.steps() - trainer.steps_done());
    let (disk, free) = (bytes(estimate.disk_bytes), fs4::available_space(&run.folder)?);
    run.reporter.note(&format!(
        "{steps} steps of {} samples will take about {}, {memory} of memory and {disk} of disk",
        trainer.batch_size(),
        duration(estimate.seconds_per_step * steps as f64),
    ));
    ensure!(
        estimate.disk_bytes <= free || trainer.steps_done() > 0,
        "training needs {disk} of disk and {} has {} free; choose another folder with --out",
        run.folder.display(),
        bytes(free)
    );
    Ok(estimate.disk_bytes)
}

/// Trains to the last step, and returns the held-out error there.
fn fit(run: &Run, trainer: &mut Trainer) -> Result<Option<HeldOut>> {
    let (first, last) = (trainer.steps_done(), trainer.steps());
    if first == last {
        return trainer.evaluate();
    }
    let mut log = Log::new(run, trainer)?;
    let interval = Duration::from_secs(run.config.train.checkpoint_seconds.unwrap_or(300));
    let (mut saved, mut held_out) = (Instant::now(), None);
    for step in first + 1..=last {
        log.step(step, &trainer.step()?)?;
        if step == last || step.is_multiple_of(last.div_ceil(EVALUATIONS).max(100)) {
            held_out = trainer.evaluate()?;
            log.held_out(step, held_out.as_ref())?;
        }
        if step == last || saved.elapsed() >= interval {
            log.save()?;
            trainer.save(&run.folder.join(CHECKPOINT))?;
            saved = Instant::now();
        }
    }
    log.finish()?;
    Ok(held_out)
}
