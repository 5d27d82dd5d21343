//! Training curves: `curves.json`, a TensorBoard run per weighting, and the progress bar.

use std::{path::PathBuf, time::Instant};

use anyhow::Result;
use awr_core::files::write_json;
use awr_policy::{Evaluation, Step, Trainer};
use serde::{Deserialize, Serialize};

use super::tensorboard::Writer;
use crate::{
    folder::{read_optional, remove},
    reporter::Progress,
    run::Run,
};

/// The most points on a curve. Each is the mean of the steps since the one before.
const POINTS: usize = 500;

/// What the report draws. Each point has a value for each weighting that was trained at its step.
#[derive(Default, Serialize, Deserialize)]
struct Curves {
    #[serde(rename = "arms")]
    weightings: Vec<String>,
    train: Vec<Losses>,
    held_out: Vec<Errors>,
}

#[derive(Default, Serialize, Deserialize)]
struct Losses {
    step: usize,
    loss: Vec<Option<f32>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Errors {
    step: usize,
    errors: Vec<Option<f32>>,
    mean_action_error: f32,
}

/// One weighting's part of the log.
struct Track {
    name: &'static str,
    /// In [`Curves`].
    column: usize,
    /// `None` if it has nothing left to learn.
    tensorboard: Option<Writer>,
    /// Its loss and gradient norm, summed over the steps that it has made since the last point.
    sums: [f32; 2],
    steps: usize,
}

pub struct Log {
    curves: Curves,
    path: PathBuf,
    tracks: Vec<Track>,
    progress: Box<dyn Progress>,
    batch_size: usize,
    last: usize,
    since: (usize, Instant),
}

impl Log {
    pub fn new(run: &Run, trainer: &Trainer) -> Result<Self> {
        let (path, mut tracks) = (run.folder.join("curves.json"), vec![]);
        let mut curves: Curves = read_optional(&path)?.unwrap_or_default();
        for (i, weighting) in run.config.weightings().iter().enumerate() {
            let (name, done) = (weighting.name, trainer.steps_done_by(i));
            let column =
                curves.weightings.iter().position(|known| known == name).unwrap_or(curves.weightings.len());
            curves.weightings.extend((column == curves.weightings.len()).then(|| name.into()));
            let losses = curves.train.iter_mut().map(|point| (point.step, &mut point.loss));
            for (step, values) in
                losses.chain(curves.held_out.iter_mut().map(|point| (point.step, &mut point.errors)))
            {
                values.resize(curves.weightings.len(), None);
                values[column].take_if(|_| step > done);
            }
            let folder = run.folder.join("tensorboard").join(name);
            if done == 0 {
                remove(&folder)?;
            }
            let tensorboard = (done < trainer.steps()).then(|| Writer::new(&folder, done + 1)).transpose()?;
            tracks.push(Track { name, column, tensorboard, sums: [0.; 2], steps: 0 });
        }
        curves.train.retain(|point| point.loss.iter().any(Option::is_some));
        curves.held_out.retain(|point| point.errors.iter().any(Option::is_some));
        let (done, last) = (trainer.steps_done(), trainer.steps());
        let progress = run.reporter.progress("Steps", done, last);
        Ok(Self {
            curves,
            path,
            tracks,
            progress,
            batch_size: trainer.batch_size(),
            last,
            since: (done, Instant::now()),
        })
    }

    pub fn step(&mut self, step: usize, result: &Step) -> Result<()> {
        self.progress.advance(1);
        for (track, made) in self.tracks.iter_mut().zip(&result.weightings) {
            let Some(made) = made else { continue };
            (track.sums, track.steps) =
                ([track.sums[0] + made.loss, track.sums[1] + made.gradient_norm], track.steps + 1);
        }
        if !step.is_multiple_of(self.last.div_ceil(POINTS)) && step < self.last {
            return Ok(());
        }
        let speed = ((step - self.since.0) * self.batch_size) as f32 / self.since.1.elapsed().as_secs_f32();
        let new = Losses { step, loss: vec![None; self.curves.weightings.len()] };
        let (point, mut shown) = (at_step(&mut self.curves.train, new, |point| point.step), vec![]);
        for Track { name, column, tensorboard, sums, steps } in &mut self.tracks {
            let Some(tensorboard) = tensorboard.as_mut().filter(|_| *steps > 0) else { continue };
            let [loss, gradient_norm] = sums.map(|sum| sum / *steps as f32);
            let rate = result.learning_rate as f32;
            let scalars = [
                ("train/loss", loss),
                ("train/gradient_norm", gradient_norm),
                ("train/learning_rate", rate),
                ("train/samples_per_second", speed),
            ];
            tensorboard.add(step, &scalars)?;
            (point.loss[*column], *sums, *steps) = (Some(loss), [0.; 2], 0);
            shown.push(format!("{name} {loss:.3}"));
        }
        self.progress.status(format!("loss: {}", shown.join(", ")));
        self.since = (step, Instant::now());
        Ok(())
    }

    /// Of the weightings that have just `made` this step.
    pub fn evaluation(&mut self, step: usize, made: &[usize], found: &Evaluation) -> Result<()> {
        let new = Errors { step, errors: vec![None; self.curves.weightings.len()], ..Errors::default() };
        let point = at_step(&mut self.curves.held_out, new, |point| point.step);
        point.mean_action_error = found.mean_action_error;
        for &i in made {
            let Track { column, tensorboard, .. } = &mut self.tracks[i];
            point.errors[*column] = Some(found.errors[i]);
            let scalars = [
                ("held_out/action_error", found.errors[i]),
                ("held_out/mean_action_error", found.mean_action_error),
                ("held_out/holding_still_error", found.holding_still_error),
            ];
            tensorboard.iter_mut().try_for_each(|tensorboard| tensorboard.add(step, &scalars))?;
        }
        self.since = (step, Instant::now());
        Ok(())
    }

    /// Goes with each checkpoint, so that a resumed run has its whole curves.
    pub fn save(&self) -> Result<()> {
        write_json(&self.path, &self.curves)
    }
}

/// The point at `new`'s step, which is `new` unless another weighting has been there.
fn at_step<T>(points: &mut Vec<T>, new: T, step: fn(&T) -> usize) -> &mut T {
    match points.binary_search_by_key(&step(&new), step) {
        Ok(place) => &mut points[place],
        Err(place) => points.insert_mut(place, new),
    }
}
