//! The vision-language model's opinion of each ending. Unlike a fit, it does not care which endings are common.

use std::collections::BTreeMap;

use awr_stats::{mean, quantile, roc_auc, std_dev};

use super::{outcome::GOOD_ENDING, teacher::Teacher};
use crate::{evidence::Demonstration, series::weighted_mean};

/// The ROC-AUC at which a camera's answers tell ends from starts.
const TELLS_APART: f64 = 0.9;
/// Starts that all look alike get the same answer, which says nothing of how steady a camera's answers are.
const LEAST_NOISE: f32 = 0.15;

pub struct Witness<'a> {
    /// By episode: 0 at a usual start and 1 at a good end.
    pub opinions: Vec<Option<f32>>,
    /// Whether each camera that was asked about passed the check.
    cameras: BTreeMap<&'a str, bool>,
}

impl<'a> Witness<'a> {
    /// The mean of every camera that passes, and of the teacher. A camera counts by the inverse variance of its
    /// answers at the start, where the task is never done.
    pub fn new(episodes: &[Demonstration<'a>], teacher: Option<&Teacher>) -> Self {
        // By episode: opinions, and their weights.
        let mut opinions = vec![(vec![], vec![]); episodes.len()];
        let mut by_camera = BTreeMap::<_, Vec<_>>::new();
        for (at, episode) in episodes.iter().enumerate() {
            episode
                .answers
                .iter()
                .for_each(|answer| by_camera.entry(&*answer.camera).or_default().push((at, answer)));
        }
        let mut cameras = BTreeMap::new();
        for (camera, answers) in by_camera {
            let (starts, ends): (Vec<_>, Vec<_>) = answers.iter().map(|(_, it)| (it.start, it.end)).unzip();
            let (start, good) = (quantile(&starts, 0.5), quantile(&ends, GOOD_ENDING));
            let weight = (std_dev(&starts) / (good - start)).abs().max(LEAST_NOISE).powi(-2);
            if *cameras.entry(camera).or_insert(tells_apart(starts, ends)) {
                for (at, answer) in answers {
                    opinions[at].0.push((answer.end - start) / (good - start));
                    opinions[at].1.push(weight);
                }
            }
        }
        for ((opinions, weights), outcome) in
            opinions.iter_mut().zip(teacher.into_iter().flat_map(Teacher::outcomes))
        {
            opinions.push(outcome);
            weights.push(mean(weights).max(LEAST_NOISE));
        }
        let combine = |(all, weights): (Vec<_>, Vec<_>)| {
            (!all.is_empty()).then(|| weighted_mean(&all, weights.into_iter()))
        };
        Self { opinions: opinions.into_iter().map(combine).collect(), cameras }
    }

    pub fn note(&self, task: &str) -> String {
        let passed = Vec::from_iter(self.cameras.iter().filter(|camera| *camera.1).map(|camera| *camera.0));
        let why = match &passed[..] {
            [_, ..] => {
                return format!(
                    "The model can tell when {task:?} is done, through {}.",
                    passed.join(" and ")
                );
            }
            _ if self.opinions.iter().any(Option::is_some) => {
                return format!("The model's progress scores tell when {task:?} is done.");
            }
            _ if self.cameras.is_empty() => "No model was asked whether",
            _ => "The model cannot tell whether",
        };
        format!(
            "{why} {task:?} is done, so an unusual ending only makes an episode `unsure`. Label a few of those with \
             --failed and --succeeded, and the rest are judged by them."
        )
    }
}

/// Only the higher half of each is compared, so that half of the episodes may have failed.
fn tells_apart(starts: Vec<f32>, ends: Vec<f32>) -> bool {
    let half = starts.len() / 2;
    let higher = |mut values: Vec<f32>| {
        values.sort_by(f32::total_cmp);
        values.split_off(values.len() - half)
    };
    let is_end = Vec::from_iter((0..2 * half).map(|at| at >= half));
    2 * half >= super::LEAST_EPISODES
        && roc_auc(&[higher(starts), higher(ends)].concat(), &is_end).is_some_and(|auc| auc >= TELLS_APART)
}
