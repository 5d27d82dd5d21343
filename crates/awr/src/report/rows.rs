//! The annotated episodes as the page lists them, worst first.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use awr_reward::{CORRECTION, Curve, Demonstration, SignalCheck, Verdict, linspace_indices, motions};
use awr_run::{
    Run,
    folder::Labels,
    tables::{Annotations, Weights},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Videos,
    spans::{Span, pauses, setbacks},
    strips::{self, Strip},
    weights::{self, Distribution},
};

/// The most points on a curve.
const POINTS: usize = 200;

#[derive(Serialize)]
pub struct Annotated {
    model: String,
    /// The scored one first.
    pub cameras: Vec<Camera>,
    fps: f64,
    signal: Option<SignalCheck>,
    /// In the words that the terminal has.
    verdict: String,
    caveats: Vec<String>,
    notes: Vec<String>,
    tasks: Vec<String>,
    pub episodes: Vec<Row>,
    distributions: Vec<Distribution>,
}

#[derive(Serialize)]
pub struct Camera {
    pub key: String,
    width: usize,
    height: usize,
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
    /// A correction has neither this nor an outcome.
    pub verdict: Option<Verdict>,
    pub reason: &'static str,
    labelled: Option<&'static str>,
    pub outcome: Option<f32>,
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
    pub fn new(
        run: &Run,
        annotations: &Annotations,
        weights: Option<&Weights>,
        videos: Videos,
    ) -> Result<Self> {
        let Annotations { scoring, episodes, calibration, signal, .. } = annotations;
        let (demonstrations, fps) = (annotations.demonstrations(run), run.datasets.fps());
        let (columns, mut rows_of, mut end) = (weights::columns(weights), HashMap::new(), 0);
        for episode in weights.iter().flat_map(|weights| &weights.episodes) {
            end += episode.len();
            rows_of.insert(episode.identity, end - episode.len()..end);
        }
        let (labels, mut cameras) = (Labels::read(&run.folder)?, vec![run.datasets.camera(&scoring.camera)?]);
        let mut strips = vec![];
        match videos {
            Videos::InThePage => strips = strips::gather(run, &scoring.camera, episodes),
            Videos::Served => cameras.extend(
                run.datasets.first().cameras_at_hand().into_iter().filter(|it| it.key != scoring.camera),
            ),
        }

        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        (0..episodes.len()).for_each(|i| by_task.entry(episodes[i].task_spelling()).or_default().push(i));
        let mut rows = vec![];
        for (task, positions) in by_task.values().enumerate() {
            let own: Vec<Demonstration> = positions.iter().map(|&i| demonstrations[i]).collect();
            for (&i, motion) in positions.iter().zip(motions(&own, fps)) {
                let (name, progress) = (&episodes[i].name, &calibration.progress[i]);
                let (pauses, setbacks) = (pauses(&motion, fps), setbacks(progress));
                let (own_rows, judgement) = (rows_of.get(&episodes[i].identity), calibration.judgements[i]);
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
                    verdict: judgement.map(|it| it.verdict),
                    reason: judgement.map_or(CORRECTION, |it| it.reason),
                    labelled: labels
                        .own(&episodes[i])
                        .map(|_| "by the owner")
                        .or(episodes[i].success.map(|_| "by the dataset")),
                    outcome: judgement.map(|it| it.outcome),
                    paused_seconds: frames(pauses.iter()) as f64 / fps,
                    lost: frames(pauses.iter().chain(&setbacks)) as f32 / progress.len() as f32,
                    pauses,
                    setbacks,
                    prefixes: annotations.scores.get(i).map_or(vec![], |scores| scores.frame_index.clone()),
                    topreward: annotations
                        .curves
                        .get(i)
                        .into_iter()
                        .flat_map(Curve::progress)
                        .map(rounded)
                        .collect(),
                    progress: thinned(progress),
                    weights: columns
                        .iter()
                        .filter_map(|column| Some(thinned(&column.1[own_rows?.clone()])))
                        .collect(),
                    strip: strips.get_mut(i).and_then(Option::take),
                });
            }
        }
        rows.sort_by(|a, b| a.standing().partial_cmp(&b.standing()).unwrap_or(a.position.cmp(&b.position)));
        Ok(Self {
            model: scoring.model.model.clone(),
            cameras: cameras
                .iter()
                .map(|it| Camera { key: it.key.clone(), width: it.width, height: it.height })
                .collect(),
            notes: calibration.notes.clone(),
            fps,
            verdict: signal
                .as_ref()
                .and_then(|it| it.to_string().lines().last().map(String::from))
                .unwrap_or_default(),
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
        let (lost, outcome) = (self.lost, self.outcome.unwrap_or(1.));
        match self.verdict {
            Some(verdict @ (Verdict::Failed | Verdict::Unsure)) => {
                (verdict as u8, outcome, -lost, self.position)
            }
            _ => (2, -lost, outcome, self.position),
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
