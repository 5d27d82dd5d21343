//! Training curves: a TensorBoard run per weighting, and the progress bar.

use std::{
    mem::ManuallyDrop,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use awr_core::files::write_json;
use awr_policy::{HeldOut, Step, Trainer};
use awr_reward::Weighting;
use serde::{Deserialize, Serialize};
use tensorboard_rs::summary_writer::SummaryWriter;

use crate::{
    reporter::Progress,
    run::{Run, read_optional},
};

pub const FOLDER: &str = "tensorboard";

/// The most points on a curve. Each is the mean of the steps since the one before.
const POINTS: usize = 500;

/// tensorboard-rs panics when it cannot write, even while it is dropped. This turns that into an error.
struct Scalars {
    writer: ManuallyDrop<SummaryWriter>,
    folder: PathBuf,
}

impl Scalars {
    fn new(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { writer: ManuallyDrop::new(guarded(&folder, || SummaryWriter::new(&folder))?), folder })
    }

    fn add(&mut self, step: usize, scalars: &[(&str, f32)]) -> Result<()> {
        guarded(&self.folder, || {
            scalars.iter().for_each(|&(tag, value)| self.writer.add_scalar(tag, value, step));
            self.writer.flush();
        })
    }

    fn close(self) -> Result<()> {
        guarded(&self.folder, || drop(ManuallyDrop::into_inner(self.writer)))
    }
}

fn guarded<R>(folder: &std::path::Path, write: impl FnOnce() -> R) -> Result<R> {
    let failed =
        |_| anyhow!("cannot write to {}; free some disk and run the command again", folder.display());
    catch_unwind(AssertUnwindSafe(write)).map_err(failed)
}

/// `curves.json`, which the report draws. Values are by weighting.
#[derive(Default, Serialize, Deserialize)]
struct Curves {
    #[serde(rename = "arms")]
    weightings: Vec<Weighting>,
    train: Vec<Losses>,
    held_out: Vec<Errors>,
}

#[derive(Serialize, Deserialize)]
struct Losses {
    step: usize,
    loss: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Errors {
    step: usize,
    errors: Vec<f32>,
    mean_action_error: f32,
}

pub struct Log {
    curves: Curves,
    curves_path: PathBuf,
    weightings: Vec<(Weighting, Scalars)>,
    progress: Box<dyn Progress>,
    batch_size: usize,
    every: usize,
    last: usize,
    /// Each weighting's loss and gradient norm, summed over the steps since the last point.
    sums: Vec<[f32; 2]>,
    steps: usize,
    since: Instant,
}

impl Log {
    pub fn new(run: &Run, trainer: &Trainer) -> Result<Self> {
        let weightings = run.config.weightings();
        let open = |&weighting: &Weighting| {
            Ok((weighting, Scalars::new(run.folder.join(FOLDER).join(weighting.name))?))
        };
        let (curves_path, done) = (run.folder.join("curves.json"), trainer.steps_done());
        let mut curves: Curves =
            if done > 0 { read_optional(&curves_path)?.unwrap_or_default() } else { Curves::default() };
        curves.weightings = weightings.to_vec();
        curves.train.retain(|point| point.step <= done);
        curves.held_out.retain(|point| point.step <= done);
        Ok(Self {
            curves,
            curves_path,
            weightings: weightings.iter().map(open).collect::<Result<_>>()?,
            progress: run.reporter.progress("Steps", trainer.steps_done(), trainer.steps()),
            batch_size: trainer.batch_size(),
            every: trainer.steps().div_ceil(POINTS),
            last: trainer.steps(),
            sums: vec![[0.; 2]; weightings.len()],
            steps: 0,
            since: Instant::now(),
        })
    }

    pub fn step(&mut self, step: usize, result: &Step) -> Result<()> {
        self.steps += 1;
        for (sums, weighting) in self.sums.iter_mut().zip(&result.weightings) {
            *sums = [sums[0] + weighting.loss, sums[1] + weighting.gradient_norm];
        }
        if step.is_multiple_of(self.every) || step == self.last {
            let speed = (self.steps * self.batch_size) as f32 / self.since.elapsed().as_secs_f32();
            let mut losses = vec![];
            for ((_, scalars), sums) in self.weightings.iter_mut().zip(&mut self.sums) {
                let [loss, gradient_norm] = std::mem::take(sums).map(|sum| sum / self.steps as f32);
                let rate = result.learning_rate as f32;
                scalars.add(
                    step,
                    &[
                        ("train/loss", loss),
                        ("train/gradient_norm", gradient_norm),
                        ("train/learning_rate", rate),
                        ("train/samples_per_second", speed),
                    ],
                )?;
                losses.push(loss);
            }
            let shown: Vec<_> = self
                .weightings
                .iter()
                .zip(&losses)
                .map(|((weighting, _), loss)| format!("{weighting} {loss:.3}"))
                .collect();
            self.progress.status(format!("loss: {}", shown.join(", ")));
            self.curves.train.push(Losses { step, loss: losses });
            (self.steps, self.since) = (0, Instant::now());
        }
        self.progress.advance(1);
        Ok(())
    }

    pub fn held_out(&mut self, step: usize, held_out: Option<&HeldOut>) -> Result<()> {
        let Some(HeldOut { errors, mean_action_error, .. }) = held_out else { return Ok(()) };
        for ((_, scalars), &error) in self.weightings.iter_mut().zip(errors) {
            scalars.add(
                step,
                &[("held_out/action_error", error), ("held_out/mean_action_error", *mean_action_error)],
            )?;
        }
        self.curves.held_out.push(Errors {
            step,
            errors: errors.clone(),
            mean_action_error: *mean_action_error,
        });
        self.since = Instant::now();
        Ok(())
    }

    /// Goes with each checkpoint, so that a resumed run has its whole curves.
    pub fn save(&self) -> Result<()> {
        write_json(&self.curves_path, &self.curves)
    }

    pub fn finish(self) -> Result<()> {
        self.weightings.into_iter().try_for_each(|(_, scalars)| scalars.close())
    }
}
