//! The annotated episodes as the page lists them, worst first.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use awr_data::table::Table;
use awr_reward::{Demonstration, Evidence, SignalCheck, clocks, linspace_indices};
use awr_run::{
    Run,
    annotate::{Annotations, demonstrations, failures},
    ids::Ids,
    record::Record,
};
use serde::Serialize;

use super::{
    marks::{Span, pauses, setbacks},
    strips::{self, Strip},
    weights::{Distribution, Shown, Weights},
};

/// The most points on a curve.
const POINTS: usize = 200;

#[derive(Serialize)]
pub struct Annotated {
    model: String,
    camera: String,
    fps: f64,
    signal: SignalCheck,
    /// In the words that the terminal has.
    verdict: String,
    caveats: Vec<String>,
    tasks: Vec<String>,
    pub episodes: Vec<Row>,
    weights: Option<Shown>,
    distributions: Vec<Distribution>,
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// By a label.
    Failed,
    Suspect,
    Unknown,
    /// By a label.
    Succeeded,
}

#[derive(Serialize)]
pub struct Row {
    pub id: usize,
    /// Its place in `tasks`.
    task: usize,
    frames: usize,
    pub verdict: Verdict,
    pub outcome: f32,
    pub paused_seconds: f64,
    pauses: Vec<Span>,
    pub setbacks: Vec<Span>,
    /// The share of its time in either.
    #[serde(skip)]
    lost: f32,
    /// The last frame of each prefix, and TOPReward's progress there.
    prefixes: Vec<usize>,
    topreward: Vec<f32>,
    /// This and each weighting are spread evenly from the first frame to the last.
    progress: Vec<f32>,
    weights: Vec<Vec<f32>>,
    strip: Option<Strip>,
}

impl Annotated {
    pub fn new(run: &Run, record: &Record, shown: Shown) -> Result<Self> {
        let episodes = record.episodes_in(run);
        let annotations = Annotations::read(run, record, &episodes)?;
        let named = run.config.dataset.failed.clone().or(record.failed.clone().map(Ids));
        let named =
            named.map(|ids| ids.0.into_iter().filter(|&id| run.dataset.episode(id).is_ok()).collect());
        let failed = failures(run, &episodes, named.as_ref())?;
        let demonstrations = demonstrations(&episodes, Some(&annotations), &failed);
        let (fps, sees_task) = (run.dataset.fps(), annotations.signal.sees_task());

        let weights = match (shown == Shown::Trained).then(|| Weights::trained(run, &episodes)).transpose()? {
            Some(Some(weights)) => Some(weights),
            _ => Weights::planned(&Evidence { episodes: &demonstrations, fps, sees_task }, record.weights)?,
        };
        let progress = by_episode(run, "progress.parquet", "progress_sparse")?;
        let outcomes = by_episode(run, "episodes.parquet", "outcome")?;
        let camera = run.dataset.camera(&record.scoring.camera)?;
        let mut strips = strips::gather(run, camera, &episodes)?;

        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        (0..episodes.len()).for_each(|i| by_task.entry(episodes[i].task()).or_default().push(i));
        let mut rows = vec![];
        for (task, positions) in by_task.values().enumerate() {
            let own: Vec<Demonstration> = positions.iter().map(|&i| demonstrations[i]).collect();
            for (&i, clock) in positions.iter().zip(clocks(&own, fps)) {
                let id = episodes[i].id;
                let [progress, outcome] =
                    [&progress, &outcomes].map(|all| all.get(&id).map_or(&[][..], |own| own));
                ensure!(
                    progress.len() == episodes[i].len() && outcome.len() == 1,
                    "the tables do not hold episode {id}; run `awr annotate` again"
                );
                let (pauses, setbacks) = (pauses(&clock, fps), setbacks(progress));
                let columns = weights.as_ref().and_then(|weights| weights.episodes.get(&id));
                rows.push(Row {
                    id,
                    task,
                    frames: progress.len(),
                    verdict: match failed[i] {
                        Some(true) => Verdict::Failed,
                        Some(false) => Verdict::Succeeded,
                        None if record.suspects.contains(&id) => Verdict::Suspect,
                        None => Verdict::Unknown,
                    },
                    outcome: outcome[0],
                    paused_seconds: frames(pauses.iter()) as f64 / fps,
                    lost: frames(pauses.iter().chain(&setbacks)) as f32 / progress.len() as f32,
                    pauses,
                    setbacks,
                    prefixes: annotations.scores[i].frame_index.clone(),
                    topreward: annotations.curves[i].progress().into_iter().map(rounded).collect(),
                    progress: thinned(progress),
                    weights: columns.into_iter().flatten().map(|column| thinned(column)).collect(),
                    strip: strips[i].take(),
                });
            }
        }
        rows.sort_by(|a, b| a.standing().partial_cmp(&b.standing()).unwrap_or(a.id.cmp(&b.id)));
        Ok(Self {
            model: record.scoring.model.model.clone(),
            camera: camera.key.clone(),
            fps,
            verdict: annotations.signal.to_string().lines().last().unwrap_or_default().into(),
            caveats: annotations.caveats(),
            tasks: by_task.into_keys().map(String::from).collect(),
            episodes: rows,
            distributions: weights.as_ref().map_or(vec![], Weights::distributions),
            weights: weights.map(|weights| weights.shown),
            signal: annotations.signal,
        })
    }
}

impl Row {
    /// Lower is worse. Bad endings go by their outcome, and the rest by the time lost on the way.
    fn standing(&self) -> (u8, f32, f32, usize) {
        let lost = self.lost;
        match self.verdict {
            Verdict::Failed => (0, 0., -lost, self.id),
            Verdict::Suspect => (1, self.outcome, -lost, self.id),
            Verdict::Unknown | Verdict::Succeeded => (2, -lost, self.outcome, self.id),
        }
    }
}

/// Where spans overlap, their frames count once.
fn frames<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    spans.flat_map(|&[first, last]| first..last).collect::<HashSet<_>>().len()
}

fn by_episode(run: &Run, file: &str, column: &str) -> Result<HashMap<usize, Vec<f32>>> {
    let (table, mut episodes) = (Table::read(run.folder.join(file))?, HashMap::<_, Vec<_>>::new());
    for (id, value) in table.i64s("episode_index")?.into_iter().zip(table.f32s(column)?) {
        episodes.entry(id as usize).or_default().push(value);
    }
    Ok(episodes)
}

fn thinned(values: &[f32]) -> Vec<f32> {
    linspace_indices(0, values.len() - 1, POINTS.min(values.len()))
        .iter()
        .map(|&frame| rounded(values[frame]))
        .collect()
}

fn rounded(value: f32) -> f32 {
    (value * 100.).round() / 100.
}
