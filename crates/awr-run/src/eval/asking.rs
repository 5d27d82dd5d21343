//! The experiments that ask the model. Each episode's answers are saved as they come, so a run resumes.

use std::{collections::BTreeSet, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use awr_core::files::write_json;
use awr_vlm::{Clip, Frame, Turn, remote::Need};

use super::{
    experiment::{Experiment, Subjects},
    gvl,
    summary::Reading,
    traces::{Traces, prefixes},
};
use crate::{
    datasets::RunEpisode,
    folder::{read_optional, scores_path},
    reporter::{bytes, duration},
    scoring::{CHAT_TEMPLATE, Control, Sampled, Scores, bounds, check_bounds, values},
};

/// Rises whenever a prompt changes, or the way that a reply is read.
const VERSION: u32 = 1;
const PREFIX_COUNTS: [usize; 6] = [3, 5, 10, 15, 20, 30];
/// The answers kept of each episode.
const ANSWERS: usize = 100;

/// By experiment, then by episode.
pub struct Asked(Vec<(Experiment, Vec<Traces>)>);

impl Asked {
    pub fn gather(subjects: &Subjects, wanted: &[Experiment]) -> Result<Self> {
        use Experiment::*;
        // TOPReward comes first, since `prefixes` may reuse its curves.
        let is_needed = |experiment: &Experiment| {
            wanted.contains(experiment) || *experiment == Topreward && wanted.contains(&Calibrated)
        };
        let experiments: Vec<_> = [Topreward, ChatTemplate, Instruction, AnswerToken, Prefixes, Gvl]
            .into_iter()
            .filter(is_needed)
            .collect();
        let mut jobs = vec![];
        for episode in subjects.episodes {
            let store = Store::new(subjects, episode)?;
            let lacking = Vec::from_iter(experiments.iter().copied().filter(|&e| !store.path(e).exists()));
            jobs.extend((!lacking.is_empty()).then_some((episode, lacking)));
        }
        if !jobs.is_empty() {
            ask_all(subjects, &jobs)?;
        }
        let read = |experiment| {
            let one = |episode| {
                Store::new(subjects, episode)?.read(experiment)?.context("a saved answer has vanished")
            };
            Ok((experiment, subjects.episodes.iter().map(one).collect::<Result<_>>()?))
        };
        experiments.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn traces(&self, experiment: Experiment) -> &[Traces] {
        self.0.iter().find(|(own, _)| *own == experiment).map_or(&[], |(_, traces)| traces)
    }

    /// A method for each count that the videos have frames for, other than the `usual` one.
    pub fn by_prefix_count(&self, usual: usize) -> Vec<(String, Vec<Reading>)> {
        let all = self.traces(Experiment::Prefixes);
        let most = all.iter().map(|traces| traces.sampled.len()).max().unwrap_or(0);
        let method = |count| {
            (format!("{count} prefixes"), all.iter().map(|traces| traces.thinned(count).reading()).collect())
        };
        PREFIX_COUNTS.into_iter().filter(|&count| count <= most && count != usual).map(method).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = vec![];
        if self.0.iter().flat_map(|(_, traces)| traces).any(|traces| traces.chat_template) {
            notes.push(CHAT_TEMPLATE.into());
        }
        for (experiment, all) in &self.0 {
            let (name, curves) = (experiment.name(), all.iter().flat_map(|traces| &traces.curves));
            let bounds = all.iter().flat_map(|traces| &traces.bounds).flatten().count();
            if bounds > 0 {
                let points = curves.clone().flatten().flatten().count();
                notes.push(format!(
                    "`{name}`: {bounds} of {points} points, controls included, are only upper bounds."
                ));
            }
            let (unread, replies) = (curves.filter(|curve| curve.is_none()).count(), 4 * all.len());
            if *experiment == Experiment::Gvl && unread > 0 {
                notes.push(format!(
                    "`{name}`: {unread} of {replies} replies, controls included, lack a percentage for some frame, \
                     and are left out."
                ));
            }
        }
        notes
    }
}

/// One episode's answers. They are filed as its scores are, so several models can be judged side by side.
struct Store {
    scores: PathBuf,
    folder: PathBuf,
    /// What GVL's shuffle depends on.
    shuffle: String,
}

impl Store {
    fn new(Subjects { run, scoring, seed, .. }: &Subjects, episode: &RunEpisode) -> Result<Self> {
        let scores = scores_path(&run.folder, episode, scoring)?;
        let folder = run.folder.join("eval").join(scores.file_stem().unwrap_or_default());
        Ok(Self { scores, folder, shuffle: format!("-{seed}-{}", episode.id) })
    }

    fn path(&self, experiment: Experiment) -> PathBuf {
        let shuffle = if experiment == Experiment::Gvl { &self.shuffle } else { "" };
        self.folder.join(format!("{}{shuffle}-v{VERSION}.json", experiment.name()))
    }

    fn read(&self, experiment: Experiment) -> Result<Option<Traces>> {
        read_optional(&self.path(experiment))
    }
}

fn ask_all(subjects: &Subjects, jobs: &[(&RunEpisode, Vec<Experiment>)]) -> Result<()> {
    let Subjects { run, scoring, seed, .. } = *subjects;
    let only_text = jobs.iter().all(|(_, experiments)| *experiments == [Experiment::Gvl]);
    let model = scoring.model.load(
        &run.config,
        if only_text { Need::Text } else { Need::LogProbabilities },
        &*run.reporter,
    )?;
    let (progress, start) = (run.reporter.progress("Episodes", 0, jobs.len()), Instant::now());
    for (i, (episode, experiments)) in jobs.iter().enumerate() {
        let mut video = Sampled::of_episode(&*model, &scoring.model, &scoring.camera, episode)?;
        let store = Store::new(subjects, episode)?;
        let scores = read_optional::<Scores>(&store.scores)?;
        for &experiment in experiments {
            let traces = match experiment {
                Experiment::Gvl => gvl::ask(&mut video, scoring.task_of(episode), seed, episode.id),
                _ => {
                    let topreward = store.read(Experiment::Topreward)?;
                    ask(experiment, &mut video, scoring.task_of(episode), scores.as_ref(), topreward)
                }
            };
            let failed = || format!("cannot run `{}` on episode {}", experiment.name(), episode.name);
            write_json(&store.path(experiment), &traces.with_context(failed)?)?;
        }
        progress.advance(1);
        if i == 0 && jobs.len() > 1 {
            let time = duration(start.elapsed().as_secs_f64() * (jobs.len() - 1) as f64);
            let disk = bytes((jobs.len() * experiments.len() * 4096) as u64);
            run.reporter.note(&format!(
                "This will take about {time} and {disk} of disk; --episodes and --experiments make it less"
            ));
        }
    }
    Ok(())
}

/// `scores` and `topreward` are what is known of this episode already.
fn ask(
    experiment: Experiment,
    video: &mut Sampled,
    task: &str,
    scores: Option<&Scores>,
    topreward: Option<Traces>,
) -> Result<Traces> {
    let (sampled, own_turn) = (video.sampling.frames.clone(), video.turn);
    let mut traces = Traces { chat_template: own_turn == Turn::Closed, ..Traces::default() };
    if experiment == Experiment::AnswerToken {
        traces.answers = video.clip.likeliest_answers(&video.video(Control::Real), task, ANSWERS)?;
        return Ok(traces);
    }
    let held: Vec<usize> = match experiment {
        Experiment::Prefixes => {
            BTreeSet::from_iter(PREFIX_COUNTS.iter().flat_map(|&count| prefixes(sampled.len(), count)))
                .into_iter()
                .collect()
        }
        _ => video.sampling.prefixes.clone(),
    };
    let turn = if experiment == Experiment::ChatTemplate { Turn::Closed } else { own_turn };
    let is_topreward =
        experiment != Experiment::Instruction && turn == own_turn && held == video.sampling.prefixes;
    if let Some(topreward) = topreward.filter(|_| is_topreward) {
        return Ok(topreward);
    }

    let curve = |clip: &mut dyn Clip, frames: &[Frame], task| match experiment {
        Experiment::Instruction => clip.task_likelihood(frames, &held, task),
        Experiment::ChatTemplate => clip.true_in_chat(frames, &held, task),
        _ => clip.answers(frames, &held, task).map(|answers| answers.log_p_true),
    };
    for control in Control::ALL {
        let frames = video.video(control);
        let curve = match scores.filter(|_| is_topreward).and_then(|scores| scores.log_p(control)) {
            Some(known) => known,
            None => curve(&mut *video.clip, &frames, control.task(task))?,
        };
        if control == Control::Real && turn == own_turn {
            check_bounds(&curve)?;
        }
        (traces.curves[control as usize], traces.bounds[control as usize]) =
            (Some(values(&curve)), bounds(&curve));
    }
    Ok(Traces { frame_index: held.iter().map(|held| sampled[held - 1]).collect(), sampled, ..traces })
}
