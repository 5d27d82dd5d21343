//! Whether a model sees the task done, at an episode's start and at its end.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use awr_core::files::write_json;
use awr_reward::{Answer, ending_frames, ending_question};
use awr_vlm::{Scorer, remote::is_remote};

use super::control::Sampled;
use crate::{
    datasets::RunEpisode,
    folder::{Scoring, read_optional, video_id},
    run::Run,
    tables::unannotated,
};

/// About one episode, through one camera.
pub(crate) struct Question {
    pub camera: String,
    text: String,
    frames: Vec<usize>,
    /// Of the log-odds for each frame.
    path: PathBuf,
}

impl Question {
    /// One for each camera that works. A server is shown no camera but the one that it scores.
    pub fn all(run: &Run, scoring: &Scoring, episode: &RunEpisode) -> Vec<Self> {
        if scoring.model.is_none() || episode.is_correction() {
            return vec![];
        }
        let model = &scoring.model;
        let text = ending_question(scoring.task.as_ref().unwrap_or(&episode.recorded_task_spelling));
        let frames = ending_frames(&unannotated(run, episode), run.datasets.fps());
        let settings =
            (&text, &frames, &model.model, model.image_size, model.precision, scoring.prompt_version);
        let question = |camera: &String| {
            let key = video_id(&run.folder, episode, camera).ok()?.and(&serde_json::to_vec(&settings).ok()?);
            let path = run.folder.join(format!("annotations/endings/{key}.json"));
            Some(Self { camera: camera.clone(), text: text.clone(), frames: frames.clone(), path })
        };
        (episode.dataset.cameras().iter().filter(|camera| !camera.is_depth).map(|camera| &camera.key))
            .filter(|&camera| *camera == scoring.camera || !is_remote(&model.model))
            .filter(|camera| !run.camera_fails(episode, camera))
            .filter_map(question)
            .collect()
    }

    pub fn answer(&self) -> Result<Option<Answer>> {
        let log_odds = read_optional::<Vec<f32>>(&self.path)?.unwrap_or_default();
        Ok(log_odds.split_first().and_then(|(&start, ends)| {
            Some(Answer { camera: self.camera.clone(), start, end: ends.iter().copied().reduce(f32::max)? })
        }))
    }

    /// Saves the answer. Frames that the `scored` video of this camera has are not encoded again.
    pub fn ask(
        &self,
        model: &dyn Scorer,
        episode: &RunEpisode,
        mut scored: Option<&mut Sampled>,
    ) -> Result<()> {
        let mut log_odds = vec![];
        for frame in &self.frames {
            let known =
                scored.as_mut().and_then(|it| Some((it.sampling.frames.binary_search(frame).ok()?, it)));
            log_odds.extend(match known {
                Some((image, video)) => video.clip.yes_or_no(&[image], &self.text)?,
                None => model
                    .clip(&mut episode.frames(&self.camera, vec![*frame])?)?
                    .yes_or_no(&[0], &self.text)?,
            });
        }
        ensure!(log_odds.iter().all(|it| it.is_finite()), "the model's answers are not finite: {log_odds:?}");
        write_json(&self.path, &log_odds)
    }
}
