//! Several datasets as one.

use std::{collections::HashSet, ops::Deref, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use awr_data::{Camera, Dataset, Digest, Episode, Frames};
use awr_reward::first_spellings;

use crate::ids::{EpisodeId, Ids, SEPARATORS};

/// An episode, with the dataset that it is in.
#[derive(Clone)]
pub struct RunEpisode {
    pub dataset: Arc<Dataset>,
    position: usize,
    pub name: EpisodeId,
    /// What its label follows, whatever its number becomes.
    pub identity: Digest,
    /// The dataset's own, whatever `--task` says.
    pub recorded_task: String,
    /// That task, as the first episode of it spells it.
    pub recorded_task_spelling: String,
    task_is_given: bool,
}

impl Deref for RunEpisode {
    type Target = Episode;

    fn deref(&self) -> &Episode {
        &self.dataset.episodes()[self.position]
    }
}

impl RunEpisode {
    pub fn frames(&self, camera: &str, frames: Vec<usize>) -> Result<Frames> {
        self.dataset.frames(self.dataset.camera(camera)?, self, frames)
    }

    /// The same for every episode of a task, however each spells it.
    pub fn task_spelling(&self) -> &str {
        if self.task_is_given { self.task() } else { &self.recorded_task_spelling }
    }

    /// Whether a person took over from a policy in it.
    pub fn is_correction(&self) -> bool {
        !self.interventions.is_empty()
    }

    pub fn names<'a>(episodes: impl IntoIterator<Item = &'a Self>) -> Ids {
        episodes.into_iter().map(|episode| episode.name.clone()).collect()
    }
}

pub struct Datasets {
    /// With their names. The first one's episodes go by their numbers alone.
    pub all: Vec<(String, Arc<Dataset>)>,
    /// Those whose rows could be read, dataset by dataset.
    pub episodes: Vec<RunEpisode>,
}

/// The last part of a folder's path or of a Hub id.
pub fn base_name(source: &str) -> String {
    // A Hub id may end in `@revision`.
    let path = Path::new(
        source.rsplit_once('@').filter(|_| !Path::new(source).exists()).map_or(source, |(id, _)| id),
    );
    let name = path
        .file_name()
        .map(ToOwned::to_owned)
        .or_else(|| Some(path.canonicalize().ok()?.file_name()?.to_owned()));
    name.map_or("dataset".into(), |name| name.to_string_lossy().into())
}

/// Names that can stand in a list of episodes. One that is taken gets a number: `cube`, `cube-2`.
pub fn names(sources: &[String]) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for source in sources {
        let base = base_name(source).replace(SEPARATORS, "_");
        let numbered = (2..).map(|number| format!("{base}-{number}"));
        names.extend([base.clone()].into_iter().chain(numbered).find(|name| !names.contains(name)));
    }
    names
}

impl Datasets {
    pub fn new(names: Vec<String>, datasets: Vec<Dataset>, task: Option<&str>) -> Result<Self> {
        let (mut all, mut episodes, mut seen) = (Vec::<(_, Arc<Dataset>)>::new(), vec![], HashSet::new());
        for (name, mut dataset) in names.into_iter().zip(datasets) {
            let root = dataset.root().canonicalize()?;
            let is_repeated =
                all.iter().any(|(_, other)| other.root().canonicalize().is_ok_and(|other| other == root));
            ensure!(!is_repeated, "{} is named twice; name each dataset once", root.display());
            let tasks: Vec<String> = dataset.episodes().iter().map(|episode| episode.task().into()).collect();
            task.inspect(|task| dataset.set_task(task));
            let dataset = Arc::new(dataset);
            for (position, (episode, recorded_task)) in dataset.episodes().iter().zip(tasks).enumerate() {
                // A copy of an episode in a later dataset has a label of its own.
                let identity =
                    if seen.insert(episode.key) { episode.key } else { episode.key.and(name.as_bytes()) };
                let name =
                    EpisodeId { dataset: (!all.is_empty()).then(|| name.clone()), episode_index: episode.id };
                episodes.push(RunEpisode {
                    dataset: dataset.clone(),
                    position,
                    name,
                    identity,
                    recorded_task,
                    recorded_task_spelling: String::new(),
                    task_is_given: task.is_some(),
                });
            }
            all.push((name, dataset));
        }
        let spellings = first_spellings(episodes.iter().map(|episode| &*episode.recorded_task));
        let spellings = Vec::from_iter(spellings.into_iter().map(String::from));
        episodes
            .iter_mut()
            .zip(spellings)
            .for_each(|(episode, first)| episode.recorded_task_spelling = first);
        Ok(Self { all, episodes })
    }

    /// It stands for all in what they must agree on: joints, cameras and rate.
    pub fn first(&self) -> &Dataset {
        &self.all[0].1
    }

    pub fn camera(&self, key: &str) -> Result<&Camera> {
        self.first().camera(key)
    }

    pub fn have_environment_state(&self) -> bool {
        self.episodes.iter().all(|episode| episode.environment_state.is_some())
    }

    pub fn fps(&self) -> f64 {
        self.first().fps()
    }

    /// It changes when any of them does.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(self.all.iter().map(|(_, dataset)| dataset.fingerprint()).collect::<Result<Vec<_>>>()?.join(","))
    }

    /// With each dataset's name as [`RunEpisode::name`] has it.
    pub fn spell(&self, ids: &Ids) -> Result<Ids> {
        let spell = |id: &EpisodeId| {
            let Some(name) = &id.dataset else { return Ok(id.clone()) };
            let exact = self.all.iter().position(|(known, _)| known == name);
            match exact.or_else(|| self.all.iter().position(|(known, _)| known.eq_ignore_ascii_case(name))) {
                Some(i) => Ok(EpisodeId { dataset: (i > 0).then(|| self.all[i].0.clone()), ..*id }),
                None => bail!(
                    "{id} is of no dataset here; they are {}",
                    Vec::from_iter(self.all.iter().map(|it| &*it.0)).join(", ")
                ),
            }
        };
        ids.0.iter().map(spell).collect()
    }

    /// The episodes of a list that `flag` gave.
    pub fn find(&self, flag: &str, ids: &Ids) -> Result<Vec<&RunEpisode>> {
        let mut unknown = self.spell(ids).with_context(|| format!("cannot use {flag}"))?;
        let found = self.episodes.iter().filter(|episode| unknown.0.remove(&episode.name)).collect();
        ensure!(unknown.0.is_empty(), "{flag} names episodes that the dataset does not have: {unknown}");
        Ok(found)
    }
}
