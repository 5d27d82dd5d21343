//! Choosing episodes, and finding every broken one before any long work starts.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::Dataset;
use super::camera::Camera;
use super::episode::Episode;
use super::problems::{Problems, UNLISTED, most_common, name_episodes};
use crate::hub::Progress;

/// What recorders and converters write when nobody gave a task.
const PLACEHOLDERS: [&str; 9] =
    ["none", "null", "nan", "n/a", "todo", "task", "no task", "dummy", "placeholder"];

#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    /// Episode ids; `None` means all.
    pub episodes: Option<&'a [usize]>,
    /// The cameras whose frames will be read.
    pub cameras: &'a [&'a Camera],
    /// Whether to go on without the broken episodes, instead of failing.
    pub skip_broken: bool,
}

#[derive(Debug)]
pub struct Selection<'a> {
    /// By ascending id, and never empty.
    pub episodes: Vec<&'a Episode>,
    /// Those of the request, at the size that most of these episodes have.
    pub cameras: Vec<Camera>,
    /// What the user should be told: what was skipped, and what was odd.
    pub notes: Vec<String>,
}

/// What checking one episode found.
#[derive(Default)]
struct Findings {
    faults: Vec<String>,
    oddities: Vec<String>,
    drift: Option<f64>,
    /// Each camera's width and height.
    sizes: Vec<(usize, usize)>,
}

impl Dataset {
    /// Chooses episodes, downloads their videos if need be, and checks them.
    pub fn select(&self, request: &Request, progress: Progress) -> Result<Selection<'_>> {
        let known: BTreeSet<_> =
            self.listing.episodes.keys().copied().chain(self.broken.episodes()).collect();
        let ids: BTreeSet<_> = request.episodes.map_or(known.clone(), |ids| ids.iter().copied().collect());
        let root = self.root.display();
        ensure!(!ids.is_empty(), "no episodes of {root} are chosen");
        if !ids.is_disjoint(&self.unlisted) {
            bail!("{root} cannot give {}: {UNLISTED}", name_episodes(&ids & &self.unlisted));
        }
        if !ids.is_subset(&known) {
            bail!("{root} has no {}; it has {}", name_episodes(&ids - &known), name_episodes(known));
        }
        self.download(ids.iter().copied(), request.cameras, progress)?;

        let findings: Vec<_> = ids.par_iter().map(|&id| (id, self.examine(id, request.cameras))).collect();
        let (mut broken, mut odd) = (Problems::default(), Problems::default());
        let (mut episodes, mut drifting, mut worst_drift) = (Vec::new(), Vec::new(), 0.0f64);
        let mut all_sizes = Vec::new();
        for (id, Findings { faults, oddities, drift, sizes }) in findings {
            if faults.is_empty() {
                episodes.push(self.episode(id)?);
                all_sizes.push((id, sizes));
                oddities.into_iter().for_each(|oddity| odd.add(id, oddity));
                drifting.extend(drift.map(|_| id));
                worst_drift = worst_drift.max(drift.unwrap_or(0.0));
            }
            faults.into_iter().for_each(|fault| broken.add(id, fault));
        }
        odd.add_all(drifting, format!("timestamps differ from the video's by up to {worst_drift:.3} s"));

        if episodes.is_empty() || (episodes.len() < ids.len() && !request.skip_broken) {
            let skip = "\nRepair them, or pass --skip-broken to go on without them.";
            let remedy = if episodes.is_empty() { "" } else { skip };
            bail!(
                "{root} is broken in {} of the {} episodes chosen:\n  {}{remedy}",
                broken.episodes().len(),
                ids.len(),
                broken.lines().join("\n  ")
            );
        }
        let skipped = broken.lines().into_iter().map(|line| format!("skipping {line}"));
        let mut notes = Vec::from_iter(skipped);
        let (mut cameras, declared) = (Vec::new(), self.info.cameras());
        for (i, &camera @ Camera { key, .. }) in request.cameras.iter().enumerate() {
            let sizes = all_sizes.iter().map(|(id, sizes)| (*id, sizes[i]));
            let (width, height) = most_common(sizes.clone().map(|(_, size)| size)).unwrap_or_default();
            for (id, (w, h)) in sizes.filter(|&(_, size)| size != (width, height)) {
                let remedy = "if it shows another view, leave it out with --episodes";
                odd.add(id, format!("camera {key} is {w}x{h}, but mostly {width}x{height}; {remedy}"));
            }
            if let Some(said) =
                declared.iter().find(|c| c.key == *key && (c.width, c.height) != (width, height))
            {
                notes.push(format!(
                    "camera {key} is {width}x{height}, not {}x{} as declared",
                    said.width, said.height
                ));
            }
            cameras.push(Camera { width, height, ..camera.clone() });
        }
        Ok(Selection { episodes, cameras, notes: [notes, odd.lines()].concat() })
    }

    /// Gets these episodes' videos, if the dataset is on the Hub.
    pub fn download(
        &self,
        ids: impl Iterator<Item = usize>,
        cameras: &[&Camera],
        progress: Progress,
    ) -> Result<()> {
        let clips = ids.flat_map(|id| cameras.iter().filter_map(move |camera| self.clip(camera, id)));
        let files = clips.map(|clip| clip.file.as_str());
        self.snapshot.as_ref().map_or(Ok(()), |snapshot| snapshot.download(files, progress))
    }

    fn examine(&self, id: usize, cameras: &[&Camera]) -> Findings {
        let mut findings = Findings { faults: self.broken.of(id).to_vec(), ..Findings::default() };
        let episode = match self.episode(id) {
            Ok(episode) => episode,
            Err(_) if !findings.faults.is_empty() => return findings,
            Err(error) => return Findings { faults: vec![error.to_string()], ..findings },
        };
        let vectors = [
            ("action", Some(&episode.action)),
            ("state", Some(&episode.state)),
            ("environment state", episode.environment_state.as_ref()),
        ];
        for (name, rows) in vectors.into_iter().filter_map(|(name, rows)| Some((name, rows?))) {
            if let Some(position) = rows.values.iter().position(|value| !value.is_finite()) {
                findings
                    .faults
                    .push(format!("the {name} is NaN or infinite at frame {}", position / rows.width));
            }
        }
        if let Some((_, task)) = episode.tasks.runs.iter().find(|(_, task)| is_placeholder(task)) {
            findings.faults.push(format!("the task is {task:?}, which says nothing; give one with --task"));
        }
        for camera in cameras {
            if let Err(error) = self.examine_camera(camera, episode, &mut findings) {
                findings.faults.push(format!("{error:#}"));
            }
        }
        findings
    }

    fn examine_camera(&self, camera: &Camera, episode: &Episode, findings: &mut Findings) -> Result<()> {
        let mut first = if camera.is_video {
            if !camera.has_files {
                let first = self.listing.episodes.keys().find_map(|&id| self.clip(camera, id));
                let example = first.map_or("", |clip| &clip.file);
                let cause = self
                    .misplaced(camera)
                    .unwrap_or(format!(", such as {example}; is the download complete?"));
                bail!("every video of {} is missing{cause}", camera.key);
            }
            let (video, alignment) = self.aligned_video(camera, episode)?;
            if alignment.has_tail {
                let key = &camera.key;
                findings
                    .oddities
                    .push(format!("the video of {key} goes on after the last row; the rest is not used"));
            }
            findings.drift = findings.drift.into_iter().chain(alignment.drift).reduce(f64::max);
            video.frames([alignment.frames[0]])?
        } else {
            self.frames(camera, episode, [0])?
        };
        // One frame shows that there is a decoder for it.
        first.try_for_each(|image| image.map(|image| findings.sizes.push((image.width, image.height))))
    }
}

fn is_placeholder(task: &str) -> bool {
    let words = task.trim_matches(|c: char| !c.is_alphabetic()).to_lowercase();
    words.is_empty() || PLACEHOLDERS.contains(&words.as_str())
}
