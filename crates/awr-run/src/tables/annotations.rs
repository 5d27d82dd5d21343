//! The annotated episodes that the datasets still have, and their calibration.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use awr_data::Digest;
use awr_reward::{Answer, Calibration, Curve, Demonstration, Evidence, PROBES, SignalCheck, View, calibrate};
use rayon::prelude::*;

use crate::{
    datasets::RunEpisode,
    features::FeatureCache,
    folder::{Record, Scoring, read_optional, scores_path},
    run::Run,
    scoring::{CHAT_TEMPLATE, Question, Scores, TRUE},
};

/// By episode.
pub struct Annotations {
    pub scoring: Scoring,
    pub episodes: Vec<RunEpisode>,
    positions: HashMap<Digest, usize>,
    /// Empty with `--model none`, as `curves` is.
    pub scores: Vec<Scores>,
    pub curves: Vec<Curve>,
    answers: Vec<Vec<Answer>>,
    /// What its scores and features were made from.
    pub(super) sources: Vec<Digest>,
    /// The scored camera's first.
    views: Vec<Vec<View>>,
    pub signal: Option<SignalCheck>,
    pub calibration: Calibration,
}

/// The positions of the episodes whose controls the signal check reads. They are a sample that the episodes' own
/// identities decide, so recording more never asks for an old one's controls.
pub fn probes(run: &Run, record: &Record, episodes: &[RunEpisode]) -> Vec<usize> {
    let mut positions = Vec::from_iter(0..episodes.len());
    positions.sort_by_cached_key(|&i| {
        let RunEpisode { identity, .. } = episodes[i];
        let is_unfit = episodes[i].is_correction() || run.camera_fails(&episodes[i], &record.scoring.camera);
        (!record.probes.contains(&identity), is_unfit, identity)
    });
    positions.truncate(PROBES);
    positions
}

/// From the probes that are scored.
pub fn signal_check(run: &Run, record: &Record, episodes: &[RunEpisode]) -> Result<SignalCheck> {
    let probe = |i: usize| {
        let scores = read_optional::<Scores>(&scores_path(&run.folder, &episodes[i], &record.scoring)?)?;
        scores.map_or(Ok(None), |scores| scores.probe())
    };
    let probes = probes(run, record, episodes).into_iter().filter_map(|i| probe(i).transpose());
    Ok(SignalCheck::new(&probes.collect::<Result<Vec<_>>>()?))
}

impl Annotations {
    pub(crate) fn required(run: &Run) -> Result<Self> {
        Self::read(run)?.with_context(|| {
            format!("{} has no annotations that are finished; run `awr annotate` first", run.folder.display())
        })
    }

    /// An episode whose video or task has changed since it was scored is not among them.
    pub(crate) fn read(run: &Run) -> Result<Option<Self>> {
        let Some(record) = Record::read(&run.folder)? else { return Ok(None) };
        let curves = record.curves();
        let read = |episode: &RunEpisode| {
            // A video that cannot be read any more is for `select` to report, if it is needed.
            let path = scores_path(&run.folder, episode, &curves).ok()?;
            let scores = read_optional::<Scores>(&path).transpose();
            (scores.is_some() || record.scoring.model.is_none())
                .then(|| Ok((episode.clone(), scores.transpose()?)))
        };
        let recorded = run
            .datasets
            .episodes
            .par_iter()
            .filter(|episode| record.episodes.contains_key(&episode.identity));
        let (episodes, scores): (Vec<_>, Vec<_>) = recorded.filter_map(read).collect::<Result<_>>()?;
        let scores = Vec::from_iter(scores.into_iter().flatten());
        if episodes.is_empty() {
            return Ok(None);
        }
        ensure!(
            scores.iter().all(|own| own.chat_template == scores[0].chat_template),
            "the server applied its chat template to some episodes and not to others, so their scores cannot \
             be compared; delete {} and annotate again",
            run.folder.join("annotations").display()
        );
        run.check(&episodes)?;
        let caches = FeatureCache::for_calibration(run, &record.scoring, &episodes)?;
        let answers = |episode| {
            let questions = Question::all(run, &record.scoring, episode);
            questions.iter().filter_map(|question| question.answer().transpose()).collect()
        };
        let source = |i: usize| {
            let video = caches[0].entries[i].video;
            let scored = scores.get(i).map_or(video, |it| video.and(&it.log_p_true));
            caches[1..].iter().fold(scored, |digest, cache| digest.and(&[cache.entries[i].video.0]))
        };
        let view = |cache: &FeatureCache, i: usize| {
            let entry = &cache.entries[i];
            Ok(View {
                features: cache.read_whole(entry)?,
                camera_fails: run.camera_fails(&entry.episode, &entry.camera),
            })
        };
        let views = |i| caches.iter().map(|cache| view(cache, i)).collect();
        let mut annotations = Self {
            signal: (!scores.is_empty()).then(|| signal_check(run, &record, &episodes)).transpose()?,
            curves: scores.iter().map(Scores::curve).collect::<Result<_>>()?,
            answers: episodes.par_iter().map(answers).collect::<Result<_>>()?,
            sources: (0..episodes.len()).map(source).collect(),
            views: (0..episodes.len()).map(views).collect::<Result<_>>()?,
            scoring: record.scoring,
            calibration: Calibration::default(),
            positions: episodes.iter().map(|episode| episode.identity).zip(0..).collect(),
            episodes,
            scores,
        };
        let demonstrations = annotations.demonstrations(run);
        let evidence = Evidence {
            episodes: &demonstrations,
            fps: run.datasets.fps(),
            sees_task: annotations.sees_task(),
        };
        annotations.calibration = calibrate(&evidence)?;
        run.reporter.notes(&annotations.calibration.notes);
        run.reporter.notes(&annotations.caveats());
        let spellings = annotations.episodes.iter().map(|episode| (episode.task(), episode.task_spelling()));
        for (other, first) in BTreeSet::from_iter(spellings.filter(|(own, first)| own != first)) {
            run.reporter.note(&format!("{other:?} is taken for another spelling of {first:?}"));
        }
        Ok(Some(annotations))
    }

    pub fn sees_task(&self) -> bool {
        self.signal.as_ref().is_some_and(SignalCheck::sees_task)
    }

    pub fn position(&self, episode: &RunEpisode) -> Option<usize> {
        self.positions.get(&episode.identity).copied()
    }

    pub fn demonstrations(&self, run: &Run) -> Vec<Demonstration<'_>> {
        let annotated = |(i, episode): (usize, _)| Demonstration {
            curve: self.curves.get(i),
            answers: Vec::as_slice(&self.answers[i]),
            features: &self.views[i][0].features,
            camera_fails: self.views[i][0].camera_fails,
            other_views: &self.views[i][1..],
            ..unannotated(run, episode)
        };
        self.episodes.iter().enumerate().map(annotated).collect()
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
}

pub fn unannotated<'a>(run: &Run, episode: &'a RunEpisode) -> Demonstration<'a> {
    Demonstration {
        name: &episode.name,
        task: episode.task_spelling(),
        length: episode.len(),
        state: &episode.state.values,
        action: &episode.action.values,
        curve: None,
        answers: &[],
        interventions: &episode.interventions,
        features: &[],
        camera_fails: false,
        other_views: &[],
        failed: run.failed(episode),
    }
}
