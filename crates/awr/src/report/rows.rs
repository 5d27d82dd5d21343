//! The annotated episodes as the page lists them, worst first.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use awr_reward::{Demonstration, SignalCheck, clocks, linspace_indices};
use awr_run::{
    Run,
    tables::{Annotations, Weights},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    marks::{Span, pauses, setbacks},
    strips::{self, Strip},
    weights::{self, Distribution},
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
    /// A number in the first dataset, and `NAME:3` in another.
    id: Value,
    #[serde(skip)]
    pub name: String,
    /// Among the episodes of all datasets.
    position: usize,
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
    pub fn new(run: &Run, annotations: &Annotations, weights: Option<&Weights>) -> Result<Self> {
        let Annotations { scoring, episodes, calibration, signal, .. } = annotations;
        let (demonstrations, fps) = (annotations.demonstrations(run), run.datasets.fps());
        let (columns, mut rows_of, mut end) = (weights::columns(weights), HashMap::new(), 0);
        for episode in weights.iter().flat_map(|weights| &weights.episodes) {
            end += episode.len();
            rows_of.insert(episode.identity, end - episode.len()..end);
        }
        let mut strips = strips::gather(run, &scoring.camera, episodes);

        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        (0..episodes.len()).for_each(|i| by_task.entry(episodes[i].task()).or_default().push(i));
        let mut rows = vec![];
        for (task, positions) in by_task.values().enumerate() {
            let own: Vec<Demonstration> = positions.iter().map(|&i| demonstrations[i]).collect();
            for (&i, clock) in positions.iter().zip(clocks(&own, fps)) {
                let (name, progress) = (&episodes[i].name, &calibration.progress[i]);
                let (pauses, setbacks) = (pauses(&clock, fps), setbacks(progress));
                let own_rows = rows_of.get(&episodes[i].identity);
                rows.push(Row {
                    id: if name.dataset.is_some() {
                        json!(name.to_string())
                    } else {
                        json!(name.episode_index)
                    },
                    name: name.to_string(),
                    position: i,
                    task,
                    frames: progress.len(),
                    verdict: match demonstrations[i].failed {
                        Some(true) => Verdict::Failed,
                        Some(false) => Verdict::Succeeded,
                        None if calibration.suspects.contains(&i) => Verdict::Suspect,
                        None => Verdict::Unknown,
                    },
                    outcome: calibration.outcome[i],
                    paused_seconds: frames(pauses.iter()) as f64 / fps,
                    lost: frames(pauses.iter().chain(&setbacks)) as f32 / progress.len() as f32,
                    pauses,
                    setbacks,
                    prefixes: annotations.scores[i].frame_index.clone(),
                    topreward: annotations.curves[i].progress().into_iter().map(rounded).collect(),
                    progress: thinned(progress),
                    weights: columns
                        .iter()
                        .filter_map(|column| Some(thinned(&column.1[own_rows?.clone()])))
                        .collect(),
                    strip: strips[i].take(),
                });
            }
        }
        rows.sort_by(|a, b| a.standing().partial_cmp(&b.standing()).unwrap_or(a.position.cmp(&b.position)));
        Ok(Self {
            model: scoring.model.model.clone(),
            camera: scoring.camera.clone(),
            fps,
            verdict: signal.to_string().lines().last().unwrap_or_default().into(),
            caveats: annotations.caveats(),
            tasks: by_task.into_keys().map(String::from).collect(),
            episodes: rows,
            distributions: weights::distributions(&columns),
            signal: signal.clone(),
        })
    }
}

impl Row {
    /// Lower is worse. Bad endings go by their outcome, and the rest by the time lost on the way.
    fn standing(&self) -> (u8, f32, f32, usize) {
        let lost = self.lost;
        match self.verdict {
            Verdict::Failed => (0, 0., -lost, self.position),
            Verdict::Suspect => (1, self.outcome, -lost, self.position),
            Verdict::Unknown | Verdict::Succeeded => (2, -lost, self.outcome, self.position),
        }
    }
}

/// Where spans overlap, their frames count once.
fn frames<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    spans.flat_map(|&[first, last]| first..last).collect::<HashSet<_>>().len()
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
