//! From each episode's curves to a method's figures: by episode, by task and over the dataset.

use std::collections::BTreeMap;

use awr_reward::Curve;
use awr_stats::{bootstrap::Estimate, mean};
use serde::{Deserialize, Serialize, Serializer};

use super::{experiment::Subjects, stages::Stages};
use crate::{ids::EpisodeId, scoring::Control};

/// One value for each of [`Control::ALL`]. JSON has them by name.
pub struct ByControl<T>(pub [T; 4]);

impl<T> From<[T; 4]> for ByControl<T> {
    fn from(values: [T; 4]) -> Self {
        Self(values)
    }
}

impl<T: Serialize> Serialize for ByControl<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Control::ALL.map(Control::name).into_iter().zip(&self.0))
    }
}

/// By episode.
pub struct Truth {
    pub failed: Vec<Option<bool>>,
    pub stages: Vec<Option<Stages>>,
}

impl Truth {
    pub fn has_both_outcomes(&self) -> bool {
        self.failed.contains(&Some(true)) && self.failed.contains(&Some(false))
    }

    pub fn notes(&self) -> Vec<String> {
        let labels = (!self.has_both_outcomes())
            .then_some("Success AUC needs both successes and failures, from --failed or a success column.");
        let stages = (self.stages.iter().all(Option::is_none))
            .then_some("Stage error needs subtasks, from --subtasks or the dataset.");
        labels.into_iter().chain(stages).map(String::from).collect()
    }
}

/// What GVL asked and was told, for those who want to read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Conversation {
    /// The episode's frame behind each number of the real prompt.
    pub shuffled: Vec<usize>,
    /// To each of [`Control::ALL`].
    pub replies: Vec<String>,
}

/// What a method makes of one episode.
#[derive(Serialize)]
pub struct Reading {
    pub frame_index: Vec<usize>,
    /// A value at each of those frames; `None` if the model's reply could not be read.
    pub curves: ByControl<Option<Vec<f32>>>,
    /// The real curve, as progress from 0 to 1.
    pub progress: Option<Vec<f32>>,
    pub success_score: Option<f32>,
    /// The points of each curve that are only upper bounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds: Option<ByControl<Vec<usize>>>,
    #[serde(flatten)]
    pub conversation: Option<Conversation>,
}

impl Reading {
    /// With TOPReward's rules: progress is scaled within the episode, and success is the mean of the last three.
    pub fn new(frame_index: Vec<usize>, curves: [Option<Vec<f32>>; 4]) -> Self {
        let mut reading = Self {
            frame_index,
            curves: ByControl(curves),
            progress: None,
            success_score: None,
            bounds: None,
            conversation: None,
        };
        if let Some(real) = reading.curve(Control::Real) {
            (reading.progress, reading.success_score) = (Some(real.progress()), Some(real.success_score()));
        }
        reading
    }

    pub fn curve(&self, control: Control) -> Option<Curve> {
        Curve::new(self.frame_index.clone(), self.curves.0[control as usize].clone()?).ok()
    }
}

#[derive(Serialize)]
pub struct Method {
    pub method: String,
    pub voc: ByControl<Option<Estimate>>,
    pub success_auc: Option<Estimate>,
    pub stage_error: Option<Estimate>,
    pub tasks: Vec<Task>,
    episodes: Vec<EpisodeResult>,
}

#[derive(Serialize)]
pub struct Task {
    pub task: String,
    pub voc: ByControl<Option<Estimate>>,
}

#[derive(Serialize)]
struct EpisodeResult {
    #[serde(flatten)]
    id: EpisodeId,
    task: String,
    failed: Option<bool>,
    voc: ByControl<Option<f32>>,
    stage_error: Option<f32>,
    #[serde(flatten)]
    reading: Reading,
}

impl Method {
    pub fn new(method: String, readings: Vec<Reading>, subjects: &Subjects, truth: &Truth) -> Self {
        let (fps, seed) = (subjects.run.datasets.fps(), subjects.seed);
        let judge = |(i, reading): (usize, Reading)| {
            let error = |(stages, progress): (&Stages, &Vec<f32>)| {
                let truth = reading.frame_index.iter().map(|&frame| stages.progress(frame as f64 / fps));
                mean(&truth.zip(progress).map(|(truth, found)| (found - truth).abs()).collect::<Vec<_>>())
            };
            EpisodeResult {
                id: subjects.episodes[i].name.clone(),
                task: subjects.episodes[i].task().into(),
                failed: truth.failed[i],
                voc: ByControl(Control::ALL.map(|control| reading.curve(control).map(|curve| curve.voc()))),
                stage_error: truth.stages[i].as_ref().zip(reading.progress.as_ref()).map(error),
                reading,
            }
        };
        let episodes: Vec<_> = readings.into_iter().enumerate().map(judge).collect();
        let voc = |episodes: &[&EpisodeResult]| {
            ByControl(Control::ALL.map(|control| {
                let values: Vec<_> = episodes.iter().filter_map(|e| e.voc.0[control as usize]).collect();
                Estimate::mean(&values, seed)
            }))
        };
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        episodes.iter().for_each(|episode| tasks.entry(episode.task.clone()).or_default().push(episode));
        let errors: Vec<_> = episodes.iter().filter_map(|episode| episode.stage_error).collect();
        let scores = episodes.iter().map(|episode| episode.reading.success_score);
        Self {
            method,
            voc: voc(&Vec::from_iter(&episodes)),
            success_auc: Estimate::roc_auc(scores, &truth.failed, seed),
            stage_error: Estimate::mean(&errors, seed),
            tasks: tasks.into_iter().map(|(task, episodes)| Task { task, voc: voc(&episodes) }).collect(),
            episodes,
        }
    }
}
