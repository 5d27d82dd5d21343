//! What calibration, or an outside curve, makes of one episode.

#[derive(Clone, Default)]
pub struct EpisodeFit {
    pub progress: Vec<f32>,
    /// What the step from each frame adds, in any unit that the task's episodes share.
    pub gains: Vec<f32>,
    pub outcome: f32,
    /// How far `outcome` may lower the episode's weights, from 0 to 1.
    pub trust: f32,
}
