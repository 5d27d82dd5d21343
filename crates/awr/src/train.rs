//! `awr train`: weigh the frames, state the cost, then train every arm together.

mod data;
mod log;
mod plan;
mod progress_file;
mod weights;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use awr_data::Episode;
use awr_policy::{HeldOut, Trainer};
use awr_reward::Arm;
use awr_vlm::Role;

use self::{data::Images, log::Log, plan::Plan, weights::Gathered};
use crate::{
    annotate::failures,
    compare::UNTUNED,
    config::Config,
    deploy,
    folder::{Run, frame_table},
    ids::Shard,
    report, terminal,
};

const CHECKPOINT: &str = "checkpoint.safetensors";
/// Held-out error is measured this many times in a run.
const EVALUATIONS: usize = 10;

/// Finds what would stop training, before hours go into annotation.
pub fn check(run: &Run, config: &Config) -> Result<()> {
    ensure!(run.shard.is_none(), "--shard goes with `awr annotate` or `awr train`, not with `awr run`");
    let episodes = run.select(config.dataset.episodes.as_ref(), &plan::cameras(run, config)?)?;
    failures(run, &episodes, config.dataset.failed.as_ref())?;
    config.train.progress.as_ref().map(|file| progress_file::read(file, run, &episodes)).transpose()?;
    data::held_out(episodes.len(), config.train.held_out_episodes)?;
    Plan::new(config)?.vision().map(drop)
}

pub fn train(run: &Run, config: &Config) -> Result<()> {
    let cameras = plan::cameras(run, config)?;
    let images = |plan: &Plan| {
        plan.vision()?.map(|vision| Images::new(run, vision, &cameras, plan.image_transforms)).transpose()
    };
    if run.shard.is_some() {
        let episodes = Shard::of(run.shard, &run.select(config.dataset.episodes.as_ref(), &cameras)?);
        images(&Plan::new(config)?)?.map(|images| images.prepare(&episodes, 0)).transpose()?;
        terminal::result("This shard's features are cached. When all are, run the command without --shard.");
        return Ok(());
    }

    let evidence = Gathered::new(run, config, &cameras)?;
    let (plan, episodes) = (Plan::new(config)?, &evidence.episodes);
    let arms = evidence.weigh(run, config, &plan.policy)?;
    let table =
        arms.iter().fold(frame_table(episodes), |table, arm| table.with_f32(&arm.name, arm.weights.clone()));
    let images = images(&plan)?;
    let set = data::training_set(run, config, &plan.policy, episodes, images.as_ref())?;
    let compute = plan.device.policy_compute(plan.precision, Role::Training);
    let mut trainer = Trainer::new(&plan.policy, &plan.settings, &plan.start, set, arms, compute)?;
    terminal::notes(trainer.notes());
    resume(run, &mut trainer)?;

    let disk = state_costs(run, config, &trainer, episodes)?;
    images.map(|images| images.prepare(episodes, disk)).transpose()?;
    if trainer.steps_done() == 0 {
        run.remove(CHECKPOINT)?;
        Arm::ALL.iter().try_for_each(|arm| run.remove(format!("{}/{arm}", log::FOLDER)))?;
    }
    table.write(run.folder.join("weights.parquet"))?;
    let held_out = fit(run, config, &mut trainer)?;
    let policies = run.folder.join("policies");
    let folders = trainer.export(&policies)?;
    if !trainer.export_start(&policies.join(UNTUNED))? {
        run.remove(format!("policies/{UNTUNED}"))?;
    }
    // Arms left by a run that this one replaced would pass for its own.
    for arm in Arm::ALL.iter().filter(|arm| run.overwrite && !config.arms().contains(arm)) {
        run.remove(format!("policies/{arm}"))?;
    }

    terminal::result(format_args!("{:<12} {:>14}  policy", "arm", "held-out error"));
    for (i, (arm, folder)) in config.arms().iter().zip(folders).enumerate() {
        let error = held_out.as_ref().map_or("-".into(), |held_out| format!("{:.3}", held_out.errors[i]));
        terminal::result(format_args!("{:<12} {error:>14}  {}", arm.name(), folder.display()));
    }
    if let Some(held_out) = held_out {
        terminal::result(format_args!("{:<12} {:>14.3}", "mean action", held_out.mean_action_error));
        terminal::result(
            "Error shows that an arm has learned, not which is best: held-out episodes have flaws too.",
        );
    }
    terminal::result(deploy::instructions(run, config, episodes, &cameras)?);
    report::write(run, config)
}

fn resume(run: &Run, trainer: &mut Trainer) -> Result<()> {
    let checkpoint = run.folder.join(CHECKPOINT);
    if !checkpoint.exists() {
        return Ok(());
    }
    match trainer.resume(&checkpoint) {
        Ok(()) => terminal::note(format_args!("Resuming after step {}", trainer.steps_done())),
        Err(error) if run.overwrite => terminal::note(format_args!("Starting again: {error:#}")),
        Err(error) => {
            let folder = run.folder.display();
            let remedy = "replace it with --overwrite, or choose another folder with --out";
            return Err(error).with_context(|| format!("cannot resume the training in {folder}; {remedy}"));
        }
    }
    Ok(())
}

/// Returns the disk that checkpoints and policies will take.
fn state_costs(run: &Run, config: &Config, trainer: &Trainer, episodes: &[&Episode]) -> Result<u64> {
    let sizes = config
        .arms()
        .iter()
        .zip(trainer.effective_sample_sizes())
        .map(|(arm, size)| format!("{arm} {size:.2}"));
    terminal::note(format_args!(
        "Effective sample size, as a share of the frames of {} episodes: {}",
        episodes.len(),
        sizes.collect::<Vec<_>>().join(", ")
    ));
    // The estimate's trial steps take the memory, so that is checked first.
    let (needs, has) = (trainer.memory_bytes(), config.device.unwrap_or_default().room()?);
    let memory = terminal::bytes(needs);
    ensure!(
        needs <= has,
        "training needs {memory} of memory and this device has {}; train fewer --arms, or lower micro_batch_size",
        terminal::bytes(has)
    );
    let (estimate, steps) = (trainer.estimate()?, trainer.steps() - trainer.steps_done());
    let (disk, free) = (terminal::bytes(estimate.disk_bytes), fs4::available_space(&run.folder)?);
    terminal::note(format_args!(
        "{steps} steps of {} samples will take about {}, {memory} of memory and {disk} of disk",
        trainer.batch_size(),
        terminal::time(estimate.seconds_per_step * steps as f64),
    ));
    ensure!(
        estimate.disk_bytes <= free || trainer.steps_done() > 0,
        "training needs {disk} of disk and {} has {} free; choose another folder with --out",
        run.folder.display(),
        terminal::bytes(free)
    );
    Ok(estimate.disk_bytes)
}

/// Trains to the last step, and returns the held-out error there.
fn fit(run: &Run, config: &Config, trainer: &mut Trainer) -> Result<Option<HeldOut>> {
    let (first, last) = (trainer.steps_done(), trainer.steps());
    if first == last {
        return trainer.evaluate();
    }
    let mut log = Log::new(run, config.arms(), trainer)?;
    let interval = Duration::from_secs(config.train.checkpoint_seconds.unwrap_or(300));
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
