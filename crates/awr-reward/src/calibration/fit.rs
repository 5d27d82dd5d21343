//! What calibration, or an outside curve, makes of one episode.

use super::verdict::Judgement;

#[derive(Clone, Default)]
pub struct EpisodeFit {
    pub progress: Vec<f32>,
    /// What the step from each frame adds, in any unit that the task's episodes share.
    pub gains: Vec<f32>,
    /// `None` for a correction, which is no attempt at the task.
    pub judgement: Option<Judgement>,
}
