//! Datasets, the folder that their results go to, and the settings of one command.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use anyhow::{Context, Result, ensure};
use awr_data::{Camera, Check, Dataset, Digest, OpenOptions, Request, hub::Hub};
use awr_policy::PolicySettings;

use crate::{
    agreement,
    config::{Config, Layer},
    datasets::{self, Datasets, RunEpisode},
    folder::{self, Given, Labels, Record, Remembered},
    ids::{EpisodeId, Episodes, Ids, Shard},
    reporter::Reporter,
    start, train,
};

#[derive(Default)]
pub struct Options {
    /// A config file or a preset. It and `flags` are laid over what the run folder remembers.
    pub config: Option<Config>,
    pub flags: Config,
    /// The run folder; by default, `runs/` and the first dataset's name.
    pub out: Option<PathBuf>,
    /// Whether work that was done with other settings may be replaced.
    pub overwrite: bool,
    pub shard: Option<Shard>,
    /// For a command that changes only labels and caches. It neither waits for another nor keeps one out.
    pub beside_others: bool,
}

pub struct Run {
    pub config: Config,
    pub datasets: Datasets,
    /// The datasets as they were named.
    pub sources: Vec<String>,
    pub folder: PathBuf,
    pub reporter: Arc<dyn Reporter>,
    pub(crate) overwrite: bool,
    pub(crate) shard: Option<Shard>,
    /// The episodes that `--episodes` chose, now or earlier.
    pub(crate) chosen: Option<Ids>,
    /// The settings that this command names.
    pub(crate) named: Layer,
    labels: Labels,
    /// The folder's settings before this command, and with it.
    remembered: [Remembered; 2],
    was_annotated: bool,
    /// What the check of the recording found, by episode, and with how many cameras.
    checks: Mutex<HashMap<Digest, (usize, Arc<Check>)>>,
    policy: OnceLock<PolicySettings>,
    /// What is odd or wrong in the recordings, as it has been reported.
    findings: Mutex<Vec<String>>,
    _lock: Option<File>,
}

/// Which stage has accepted a command's settings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Annotate,
    Eval,
    Train,
}

impl Run {
    /// Each of `sources` is a folder or a Hub id. Labels are saved at once, and settings once a stage accepts them.
    pub fn open(sources: &[String], options: Options, reporter: Arc<dyn Reporter>) -> Result<Self> {
        let first = sources.first().context("name a dataset")?;
        let folder =
            options.out.clone().unwrap_or_else(|| Path::new("runs").join(datasets::base_name(first)));
        let datasets = open_datasets(sources, &folder, &options, &*reporter)?;
        let lock = match folder::claim(&folder, options.shard.is_some()) {
            Err(_) if options.beside_others && folder.is_dir() => None,
            lock => Some(lock?),
        };
        let relabelled = options.overwrite
            || options.config.iter().chain([&options.flags]).any(|it| it.dataset.failed.is_some());
        reporter.notes(folder::migrate(&folder, &datasets, relabelled)?.as_slice());

        let (record, earlier, mut labels) =
            (Record::read(&folder)?, Remembered::read(&folder)?, Labels::read(&folder)?);
        let mut settings = earlier.clone();
        let Given { mut config, named, mut taken } =
            settings.update(options.config.as_ref(), &options.flags, record.as_ref().map(Record::latest))?;
        if let Some(copy) =
            config.train.init.as_ref().map(|init| start::keep(&folder, init.as_ref())).transpose()?.flatten()
        {
            settings.flags.insert("train.init".into(), copy.clone().into());
            config.train.init = Some(copy);
        }
        let chosen = match &config.dataset.episodes {
            Some(Episodes::All) => None,
            Some(Episodes::Only(ids)) => Some(datasets.spell(ids).context("cannot use --episodes")?),
            None => chosen_earlier(&earlier, &datasets)?.inspect(|ids| {
                let left_out = datasets.episodes.len() - ids.0.len();
                taken.push(format!(
                    "--episodes {ids} (which leaves out {left_out}; `--episodes all` takes every one)"
                ));
            }),
        };
        let (failed, succeeded) = (config.dataset.failed.as_ref(), config.dataset.succeeded.as_ref());
        if failed.is_none() || succeeded.is_some() {
            taken.extend(labels.as_flags(&datasets));
        }
        if !taken.is_empty() {
            reporter.note(&format!("Remembered in {}: {}", folder.display(), taken.join(" ")));
        }
        if failed.or(succeeded).is_some() {
            let update = |labels: &mut Labels| {
                labels.update(&datasets, failed, succeeded).map(|notes| reporter.notes(&notes))
            };
            labels = Labels::edit(&folder, update)?;
        }
        settings.datasets.extend(datasets.all[1..].iter().map(|(name, _)| name.clone()));
        for absent in
            settings.datasets.iter().filter(|&known| datasets.all.iter().all(|(name, _)| name != known))
        {
            reporter.note(&format!(
                "The dataset {absent} was used here before, and is left out; name it too to use it"
            ));
        }
        Ok(Self {
            was_annotated: record.is_some_and(|record| !record.episodes.is_empty()),
            remembered: [earlier, settings],
            overwrite: options.overwrite,
            shard: options.shard,
            checks: Mutex::default(),
            policy: OnceLock::new(),
            findings: Mutex::default(),
            _lock: lock.filter(|_| !options.beside_others),
            sources: sources.into(),
            config,
            datasets,
            folder,
            reporter,
            chosen,
            named,
            labels,
        })
    }

    /// Saves this command's settings for the next.
    pub(crate) fn remember(&self, stage: Stage) -> Result<()> {
        self.settings_after(stage).write(&self.folder)
    }

    /// Training has refused its settings, which annotation may have saved.
    pub(crate) fn forget_training_settings(&self) -> Result<()> {
        let mut settings = Remembered::read(&self.folder)?;
        let tables = [&["train"], &awr_policy::policy_names()[..]].concat();
        settings.revert(&self.remembered[0], |key| {
            key.split_once('.').is_some_and(|(table, _)| tables.contains(&table))
        });
        settings.write(&self.folder)
    }

    fn settings_after(&self, stage: Stage) -> Remembered {
        let [earlier, mut settings] = self.remembered.clone();
        if stage == Stage::Eval && self.was_annotated {
            // Evaluation tries other scorers beside the folder's own.
            settings.revert(&earlier, |key| {
                key.starts_with("annotate.") || ["precision", "dataset.task"].contains(&key)
            });
        }
        settings.episodes = None;
        let Some(chosen) = &self.chosen else { return settings };
        let episodes = self.datasets.episodes.iter().filter(|episode| chosen.0.contains(&episode.name));
        let mut episodes: BTreeMap<_, _> =
            episodes.map(|episode| (episode.identity, episode.name.clone())).collect();
        // What is annotated accumulates. Only training narrows the choice.
        let replaces = stage == Stage::Train && self.config.dataset.episodes.is_some();
        settings.episodes = match earlier.episodes {
            None if self.was_annotated && !replaces => None,
            Some(before) if !replaces => {
                let has_grown = episodes.keys().any(|identity| !before.contains_key(identity));
                episodes = before.into_iter().chain(episodes).collect();
                let is_all =
                    self.datasets.episodes.iter().all(|episode| episodes.contains_key(&episode.identity));
                (!(has_grown && is_all)).then_some(episodes)
            }
            _ => Some(episodes),
        };
        settings
    }

    /// The episodes that training would be asked for after this command: `None` is those that are annotated.
    pub(crate) fn chosen_after(&self, stage: Stage) -> Result<Option<Ids>> {
        chosen_earlier(&self.settings_after(stage), &self.datasets)
    }

    /// Whether an episode failed, as far as the user and the dataset's success column say.
    pub fn failed(&self, episode: &RunEpisode) -> Option<bool> {
        self.labels.failed(episode)
    }

    pub(crate) fn labels_digest(&self) -> Digest {
        self.labels.digest(&self.datasets)
    }

    /// What the checks of the recordings have found so far.
    pub fn findings(&self) -> Vec<String> {
        let on_opening =
            self.datasets.all.iter().enumerate().flat_map(|(i, (_, it))| self.about(i, it.notes()));
        let mut all = Vec::from_iter(
            on_opening.chain(self.findings.lock().unwrap_or_else(PoisonError::into_inner).clone()),
        );
        let mut seen = HashSet::new();
        all.retain(|note| seen.insert(note.clone()));
        all
    }

    /// The episodes, checked for everything that the rows and these cameras need; and the cameras, each at the
    /// size that it has in the dataset with most of the episodes.
    pub(crate) fn select(
        &self,
        ids: Option<&Ids>,
        cameras: &[String],
    ) -> Result<(Vec<RunEpisode>, Vec<Camera>)> {
        let (mut selected, mut sized) = (Ids::default(), (0, vec![]));
        for (i, (name, dataset)) in self.datasets.all.iter().enumerate() {
            let name = (i > 0).then(|| name.clone());
            let own = ids.map(|ids| {
                Vec::from_iter(ids.0.iter().filter(|id| id.dataset == name).map(|id| id.episode_index))
            });
            if own.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            let cameras = &cameras.iter().map(|key| dataset.camera(key)).collect::<Result<Vec<_>>>()?;
            let request = Request {
                episodes: own.as_deref(),
                cameras,
                skip_broken: self.config.dataset.skip_broken == Some(true),
            };
            let selection = dataset.select(&request, self.reporter.downloads())?;
            self.notes_of(i, &selection.notes);
            selected.0.extend(
                selection
                    .episodes
                    .iter()
                    .map(|episode| EpisodeId { dataset: name.clone(), episode_index: episode.id }),
            );
            if selection.episodes.len() > sized.0 {
                sized = (selection.episodes.len(), selection.cameras);
            }
        }
        let episodes = Vec::from_iter(
            self.datasets.episodes.iter().filter(|episode| selected.0.contains(&episode.name)).cloned(),
        );
        self.check(&episodes)?;
        Ok((episodes, sized.1))
    }

    /// The check of the recording, for the episodes that have not had it.
    pub(crate) fn check(&self, episodes: &[RunEpisode]) -> Result<()> {
        let mut checks = self.checks.lock().unwrap_or_else(PoisonError::into_inner);
        for (i, (_, dataset)) in self.datasets.all.iter().enumerate() {
            let cameras = dataset.cameras_at_hand();
            let is_checked = |episode: &RunEpisode| {
                checks.get(&episode.identity).is_some_and(|done| done.0 == cameras.len())
            };
            let own = Vec::from_iter(
                episodes.iter().filter(|e| Arc::ptr_eq(&e.dataset, dataset) && !is_checked(e)),
            );
            if !own.is_empty() {
                let check = Arc::new(
                    dataset.check(&Vec::from_iter(own.iter().map(|&episode| &**episode)), &cameras)?,
                );
                self.notes_of(i, &check.notes);
                checks.extend(own.iter().map(|episode| (episode.identity, (cameras.len(), check.clone()))));
            }
        }
        Ok(())
    }

    /// For each frame of a checked episode, whether it cannot be true of the joints or of one of these cameras.
    pub(crate) fn unusable(&self, episode: &RunEpisode, cameras: &[String]) -> Vec<bool> {
        let cameras =
            Vec::from_iter(episode.dataset.cameras().iter().filter(|camera| cameras.contains(&camera.key)));
        self.checks.lock().unwrap_or_else(PoisonError::into_inner)[&episode.identity]
            .1
            .unusable(episode, &cameras)
    }

    /// Whether this camera is black or frozen in some of a checked episode.
    pub(crate) fn camera_fails(&self, episode: &RunEpisode, camera: &str) -> bool {
        self.unusable(episode, &[camera.into()]) != self.unusable(episode, &[])
    }

    /// The policy that is trained, or would be.
    pub(crate) fn policy(&self) -> Result<&PolicySettings> {
        match self.policy.get() {
            Some(policy) => Ok(policy),
            None => train::policy(self).map(|policy| self.policy.get_or_init(|| policy)),
        }
    }

    /// The keys of the cameras that the policy sees, in its order.
    pub(crate) fn policy_cameras(&self) -> Result<Vec<String>> {
        if !self.policy()?.uses_images() {
            return Ok(vec![]);
        }
        let cameras: Vec<_> = match &self.config.train.cameras {
            Some(keys) => keys.iter().map(|key| self.datasets.camera(key)).collect::<Result<_>>()?,
            None => self.datasets.first().cameras().iter().filter(|camera| !camera.is_depth).collect(),
        };
        ensure!(
            !cameras.is_empty(),
            "this policy needs a camera; to train on joints alone, use --policy compact without use_images"
        );
        Ok(cameras.iter().map(|camera| camera.key.clone()).collect())
    }

    fn notes_of(&self, dataset: usize, notes: &[String]) {
        let notes = self.about(dataset, notes);
        self.reporter.notes(&notes);
        self.findings.lock().unwrap_or_else(PoisonError::into_inner).extend(notes);
    }

    fn about(&self, dataset: usize, notes: &[String]) -> Vec<String> {
        about((self.datasets.all.len() > 1).then(|| &*self.datasets.all[dataset].0), notes)
    }
}

/// With several datasets, a note says which it is about.
fn about(dataset: Option<&str>, notes: &[String]) -> Vec<String> {
    notes.iter().map(|note| dataset.map_or(note.clone(), |name| format!("In {name}: {note}"))).collect()
}

/// Today's numbers of the episodes that were chosen, and all of any dataset that is new since.
fn chosen_earlier(settings: &Remembered, datasets: &Datasets) -> Result<Option<Ids>> {
    let Some(chosen) = &settings.episodes else { return Ok(None) };
    let is_new = |episode: &RunEpisode| {
        episode.name.dataset.as_ref().is_some_and(|name| !settings.datasets.contains(name))
    };
    let ids =
        RunEpisode::names(datasets.episodes.iter().filter(|e| chosen.contains_key(&e.identity) || is_new(e)));
    ensure!(
        !ids.0.is_empty(),
        "none of the episodes that --episodes chose earlier is here; choose others, or `--episodes all`"
    );
    Ok(Some(ids))
}

/// This only reads the run folder, which may turn out to be no place to write.
fn open_datasets(
    sources: &[String],
    folder: &Path,
    options: &Options,
    reporter: &dyn Reporter,
) -> Result<Datasets> {
    let mut settings = Remembered::read(folder)?;
    let config = settings.update(options.config.as_ref(), &options.flags, None)?.config;
    // A mistyped device is worth knowing about before a download.
    awr_vlm::check_device(config.device())?;
    let (names, needed) = (datasets::names(sources), needed_episodes(&config, &settings, folder));
    let mut all = vec![];
    for (source, name) in sources.iter().zip(&names) {
        let [state, action] = [&config.dataset.state_columns, &config.dataset.action_columns]
            .map(|it| it.as_deref().unwrap_or_default());
        let episodes = needed.as_deref().filter(|_| all.is_empty());
        let dataset = Dataset::fetch_with(
            &Hub::from_env(),
            source,
            &OpenOptions { episodes, state, action },
            reporter.downloads(),
        )?;
        reporter.notes(&about((sources.len() > 1).then_some(name), dataset.notes()));
        ensure!(
            !folder::resolve(folder)?.starts_with(folder::resolve(dataset.root())?),
            "{} is inside the dataset, which awr never writes to; choose another folder with --out",
            folder.display()
        );
        all.push(dataset);
    }
    let recorded = folder::recorded_task(folder);
    let datasets =
        Datasets::new(names, all, config.dataset.task.as_deref().or(recorded.as_deref()).map(str::trim))?;
    agreement::check(&datasets).map(|()| datasets)
}

/// The episodes whose rows must be downloaded, of a first dataset that is on the Hub; `None` is all.
fn needed_episodes(config: &Config, settings: &Remembered, folder: &Path) -> Option<Vec<usize>> {
    let earlier = settings.episodes.iter().flat_map(BTreeMap::values);
    let chosen: Vec<_> = match &config.dataset.episodes {
        Some(Episodes::Only(ids)) => ids.0.iter().chain(earlier).collect(),
        None if settings.episodes.is_some() => earlier.collect(),
        _ => return None,
    };
    let record = Record::read(folder).ok()?;
    let labelled =
        [&config.dataset.failed, &config.dataset.succeeded].into_iter().flatten().flat_map(|ids| &ids.0);
    let annotated = record.iter().flat_map(|record| record.episodes.values());
    Some(chosen.into_iter().chain(labelled).chain(annotated).map(|id| id.episode_index).collect())
}
