//! Trains on plain arrays, for `scripts/parity` and `scripts/bench`.
//!
//! `train JOB.json` prints a JSON report. Frame `i` takes row `i` of the features, cycling if they run out.

use std::{env, fs, ops::Range, path::PathBuf, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use awr_core::{
    Array2, Compute, Device, PrecisionPolicy,
    safetensors::{self, Entry},
};
use awr_policy::{
    Camera, ImageFeatures, Observation, Policy, PolicySettings, Start, TrainSettings, Trainer, TrainingSet,
    Weighting,
};
use serde::Deserialize;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
struct Job {
    policy: PolicySettings,
    train: TrainSettings,
    start: Start,
    precision: PrecisionPolicy,
    #[serde(default)]
    device: Device,
    arms: Vec<Weighting>,
    state: Array2,
    action: Array2,
    episodes: Vec<Range<usize>>,
    tasks: Vec<Vec<u32>>,
    task_of_frame: Vec<usize>,
    cameras: Vec<Camera>,
    /// Raw `f32`, [frames, cameras, tokens, width].
    features: PathBuf,
    tokens: usize,
    width: usize,
    /// Where to write the first step's gradient, as flat tensors.
    gradient: Option<PathBuf>,
    /// Where to export the policies.
    export: Option<PathBuf>,
    /// Whether to report what each step learned from.
    #[serde(default)]
    draws: bool,
    /// Whether only to count what each step asks of a GPU.
    #[cfg(feature = "cubecl")]
    #[serde(default)]
    launches: bool,
    /// Chunks to sample once training is over.
    #[serde(default)]
    queries: Vec<Query>,
}

#[derive(Deserialize)]
struct Query {
    folder: PathBuf,
    precision: PrecisionPolicy,
    rows: Vec<usize>,
    noise: Vec<Vec<f32>>,
}

fn main() -> Result<()> {
    let job: Job = serde_json::from_slice(&fs::read(env::args().nth(1).context("usage: train JOB.json")?)?)?;
    let values = bytemuck::pod_collect_to_vec(&fs::read(&job.features)?);
    let features = Arc::new(Array2 { width: job.cameras.len() * job.tokens * job.width, values });
    let shared = features.clone();
    let fill = move |row: usize, _: Option<u64>, out: &mut [f32]| {
        out.copy_from_slice(shared.row(row % shared.rows()));
        Ok(())
    };
    let data = TrainingSet {
        state: job.state.clone(),
        action: job.action,
        environment_state: None,
        state_names: Vec::new(),
        recording: Default::default(),
        episodes: job.episodes,
        held_out: Vec::new(),
        left_out: Vec::new(),
        tasks: job.tasks.clone(),
        task_of_frame: job.task_of_frame.clone(),
        images: Some(ImageFeatures {
            cameras: job.cameras,
            tokens: job.tokens,
            width: job.width,
            on_arm: Vec::new(),
            stride: 1,
            augmented: false,
            source: String::new(),
            fill: Box::new(fill),
        }),
    };
    let compute = |precision| Compute { device: job.device, precision };
    let mut trainer =
        Trainer::new(&job.policy, &job.train, &job.start, data, job.arms, compute(job.precision))?;
    #[cfg(feature = "cubecl")]
    if job.launches {
        let count = |_| {
            let mut made = Ok(());
            let launches = awr_policy::count_launches(|| made = trainer.step().and(trainer.wait()));
            made.map(|()| launches)
        };
        println!(
            "{}",
            json!({"launches": (0..job.train.steps.unwrap_or(1)).map(count).collect::<Result<Vec<_>>>()?})
        );
        return Ok(());
    }
    let estimate = trainer.estimate()?;

    if let Some(path) = &job.gradient {
        let gradient = trainer.next_gradient()?;
        let entries =
            gradient.iter().map(|(name, it)| (name.clone(), Entry::new(&[it.len()], || it.clone())));
        safetensors::write(path, entries, ("format", "pt".into()))?;
    }
    let (mut draws, mut steps, mut seconds) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..trainer.steps() {
        draws.extend(job.draws.then(|| trainer.next_batch()));
        let began = Instant::now();
        let step = trainer.step()?;
        seconds.push(began.elapsed().as_secs_f64());
        steps.push(json!({"learning_rate": step.learning_rate, "arms": step.weightings}));
    }
    if let Some(policies) = &job.export {
        for (i, weighting) in trainer.weightings().into_iter().enumerate() {
            trainer.export(i, &policies.join(&weighting.name))?;
        }
    }

    let mut actions = Vec::new();
    for query in &job.queries {
        let policy = Policy::load(&query.folder, job.start.vlm.as_deref(), compute(query.precision))?;
        let act = |(&row, noise): (&usize, &Vec<f32>)| {
            let (state, task) = (job.state.row(row), &job.tasks[job.task_of_frame[row]][..]);
            let features = features.row(row % features.rows());
            Ok(policy.act_from(&Observation { state, features, task, environment_state: &[] }, noise)?.values)
        };
        actions.push(query.rows.iter().zip(&query.noise).map(act).collect::<Result<Vec<_>>>()?);
    }
    let report =
        json!({"estimate": estimate, "draws": draws, "steps": steps, "seconds": seconds, "actions": actions});
    println!("{report}");
    Ok(())
}
