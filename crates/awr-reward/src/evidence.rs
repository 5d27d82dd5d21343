//! What is known of each episode before it is weighted.

use std::{collections::BTreeMap, fmt::Display};

use anyhow::{Context, Result, ensure};

use crate::ending::Answer;
use crate::features::feature_frames;
use crate::topreward::Curve;

#[derive(Clone, Copy)]
pub struct Demonstration<'a> {
    /// For messages.
    pub name: &'a (dyn Display + Sync),
    pub task: &'a str,
    pub length: usize,
    /// `[length, width]`; the width may be 0.
    pub state: &'a [f32],
    /// Likewise.
    pub action: &'a [f32],
    /// `None` if the dataset is not annotated.
    pub curve: Option<&'a Curve>,
    /// What the model says of its start and its end, through each camera that it was asked about.
    pub answers: &'a [Answer],
    /// By frame, whether a person had taken over from a policy. Empty unless it is a correction.
    pub interventions: &'a [bool],
    /// A [`minmax_pool`](crate::minmax_pool) row for each of [`feature_frames`]; empty if not annotated.
    pub features: &'a [f32],
    /// Whether the camera is black or frozen in some of it. Then its curve and features show nothing.
    pub camera_fails: bool,
    /// The other cameras, which may show better how it ends. Every episode has the same ones.
    pub other_views: &'a [View],
    /// What the user or the dataset says. It overrides our estimate.
    pub failed: Option<bool>,
}

/// As [`Demonstration`] has them for the scored camera.
pub struct View {
    pub features: Vec<f32>,
    pub camera_fails: bool,
}

#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub episodes: &'a [Demonstration<'a>],
    pub fps: f64,
    /// The signal check's verdict. The curves teach nothing without it.
    pub sees_task: bool,
}

/// Only episodes of one kind are compared with each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Attempt,
    /// An attempt whose camera fails.
    Unseen,
    Correction,
}

impl<'a> Demonstration<'a> {
    pub(crate) fn annotated_curve(&self) -> Result<&'a Curve> {
        self.curve.with_context(|| format!("episode {} has no scores; run `awr annotate` first", self.name))
    }
}

impl<'a> Evidence<'a> {
    /// The positions in `episodes` of each task's episodes, of each kind.
    pub(crate) fn tasks(&self) -> BTreeMap<(&'a str, Kind), Vec<usize>> {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for (position, episode) in self.episodes.iter().enumerate() {
            let kind = match episode {
                Demonstration { interventions: [_, ..], .. } => Kind::Correction,
                Demonstration { camera_fails: true, .. } => Kind::Unseen,
                _ => Kind::Attempt,
            };
            tasks.entry((episode.task, kind)).or_default().push(position);
        }
        tasks
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.episodes.is_empty(), "there are no episodes to weight");
        ensure!(self.fps.is_finite() && self.fps > 0.0, "the frame rate is {}; it must be above 0", self.fps);
        let mut widths = [None; 3];
        for episode in self.episodes {
            let (id, length) = (episode.name, episode.length);
            ensure!(length > 0, "episode {id} has no frames");
            let flags = episode.interventions.len();
            ensure!(
                [0, length].contains(&flags),
                "episode {id} has {flags} intervention flags, not {length}"
            );
            ensure!(
                episode.other_views.len() == self.episodes[0].other_views.len()
                    && episode.other_views.iter().all(|view| view.features.len() == episode.features.len()),
                "episode {id} lacks some camera's image features"
            );
            let tables = [
                ("state", episode.state, length),
                ("action", episode.action, length),
                ("image features", episode.features, feature_frames(length, self.fps).len()),
            ];
            for ((name, values, rows), width) in tables.into_iter().zip(&mut widths) {
                let (found, width) = (values.len(), *width.get_or_insert(values.len() / rows));
                ensure!(
                    found == rows * width,
                    "episode {id} has {found} values of {name}, not {rows} x {width}"
                );
                ensure!(
                    values.iter().all(|v| v.is_finite()),
                    "episode {id} has NaN or infinity in its {name}"
                );
            }
        }
        Ok(())
    }
}
