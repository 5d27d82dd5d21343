//! Annotations as the folder holds them, gathered into the evidence that weights are made from.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use awr_core::Compute;
use awr_data::Episode;
use awr_reward::{Curve, Demonstration, SignalCheck, feature_frames, probe_episodes};

use crate::{
    encoder::FrozenEncoder,
    features::{FeatureCache, Frames},
    ids::Ids,
    record::{Record, Scoring},
    run::{Run, read_optional},
    scoring::{CHAT_TEMPLATE, Scores, TRUE},
};

const FOLDER: &str = "annotations";

pub fn path(run: &Run, episode: usize) -> PathBuf {
    run.folder.join(FOLDER).join(format!("episode-{episode:06}.json"))
}

pub fn scores(run: &Run, episode: usize) -> Result<Option<Scores>> {
    read_optional(&path(run, episode))
}

/// Leaves any other files in their folder alone.
pub fn remove_scores(run: &Run) -> Result<()> {
    for entry in std::fs::read_dir(run.folder.join(FOLDER)).into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name
            .trim_start_matches("episode-")
            .trim_end_matches(".json")
            .parse()
            .is_ok_and(|id| path(run, id).ends_with(&name))
        {
            run.remove(format!("{FOLDER}/{name}"))?;
        }
    }
    Ok(())
}

/// Roughly, for this many frames: calibration's features, and the tables.
pub fn bytes(frames: usize, fps: f64) -> u64 {
    (feature_frames(frames, fps).len() * 6144 + frames * 32) as u64
}

/// By episode.
pub struct Annotations {
    pub scores: Vec<Scores>,
    pub curves: Vec<Curve>,
    features: Vec<Vec<f32>>,
    pub signal: SignalCheck,
}

impl Annotations {
    pub fn read(run: &Run, record: &Record, episodes: &[&Episode]) -> Result<Self> {
        let read = |id: usize| {
            let path = path(run, id);
            read_optional::<Scores>(&path)?
                .with_context(|| format!("{} is missing; run `awr annotate` again", path.display()))
        };
        let scores = episodes.iter().map(|episode| read(episode.id)).collect::<Result<Vec<_>>>()?;
        ensure!(
            scores.windows(2).all(|pair| pair[0].chat_template == pair[1].chat_template),
            "the server applied its chat template to some episodes and not to others, so their scores cannot \
             be compared; delete {} and annotate again",
            run.folder.join(FOLDER).display()
        );
        let mut probes = vec![];
        for i in probe_episodes(record.episodes.len()) {
            probes.extend(read(record.episodes[i])?.probe()?);
        }
        let cache = Self::fill_features(run, &record.scoring, episodes)?;
        let camera = run.dataset.camera(&record.scoring.camera)?;
        Ok(Self {
            curves: scores.iter().map(Scores::curve).collect::<Result<_>>()?,
            features: episodes
                .iter()
                .map(|episode| cache.read_episode(camera, episode))
                .collect::<Result<_>>()?,
            signal: SignalCheck::new(&probes),
            scores,
        })
    }

    /// What a server made of TOPReward's question, where that falls short.
    pub fn caveats(&self) -> Vec<String> {
        let bounds = self.scores.iter().filter_map(|scores| scores.bounds.get(TRUE)).flatten().count();
        let all: usize = self.scores.iter().map(|scores| scores.log_p_true.len()).sum();
        let closed = self.scores.iter().any(|scores| scores.chat_template).then(|| CHAT_TEMPLATE.into());
        let bounded = (bounds > 0).then(|| {
            format!("{bounds} of {all} scores are only upper bounds: the server did not list \"True\".")
        });
        closed.into_iter().chain(bounded).collect()
    }

    pub fn fill_features(run: &Run, scoring: &Scoring, episodes: &[&Episode]) -> Result<FeatureCache> {
        let compute = Compute { device: run.config.device(), precision: scoring.model.precision };
        let frozen = FrozenEncoder::for_calibration(compute, &*run.reporter)?;
        let cache = FeatureCache::open(run, &frozen, Frames::ForCalibration)?;
        let camera = run.dataset.camera(&scoring.camera)?;
        cache.fill(&cache.missing(&[camera], episodes), run, &frozen)?;
        Ok(cache)
    }
}

/// Whether each episode failed, as far as the user and the dataset's success column say.
pub fn failures(run: &Run, episodes: &[&Episode], named: Option<&Ids>) -> Result<Vec<Option<bool>>> {
    let named = named.map(|ids| &ids.0);
    let unknown: Ids =
        named.into_iter().flatten().copied().filter(|&id| run.dataset.episode(id).is_err()).collect();
    ensure!(unknown.0.is_empty(), "--failed names episodes that the dataset does not have: {unknown}");
    let failed = |episode: &&Episode| {
        let by_column = episode.success.map(|success| !success);
        named.map_or(by_column, |ids| Some(ids.binary_search(&episode.id).is_ok() || by_column == Some(true)))
    };
    Ok(episodes.iter().map(failed).collect())
}

pub fn demonstrations<'a>(
    episodes: &[&'a Episode],
    annotations: Option<&'a Annotations>,
    failed: &[Option<bool>],
) -> Vec<Demonstration<'a>> {
    let demonstration = |(i, episode): (usize, &&'a Episode)| Demonstration {
        id: episode.id,
        task: episode.task(),
        length: episode.len(),
        state: &episode.state.values,
        action: &episode.action.values,
        curve: annotations.map(|annotations| &annotations.curves[i]),
        features: annotations.map_or(&[], |annotations| &annotations.features[i]),
        failed: failed[i],
    };
    episodes.iter().enumerate().map(demonstration).collect()
}
