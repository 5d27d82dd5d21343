//! The dataset as the plain arrays that a policy trains on.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use awr_core::Array2;
use awr_policy::{ImageFeatures, PolicySettings, Recording, TrainingSet};
use awr_reward::first_spellings;

use crate::{datasets::RunEpisode, encoder::Tokenizer, run::Run, tables::Weights};

/// The positions of the episodes to hold out, spread evenly. By default they are a tenth, and at most ten.
pub fn held_out(episodes: usize, given: Option<usize>) -> Result<Vec<usize>> {
    let count = given.unwrap_or(if episodes < 5 { 0 } else { (episodes / 10).clamp(1, 10) });
    ensure!(count < episodes, "held_out_episodes is {count}, which leaves none of {episodes} to train on");
    Ok((0..count).map(|i| (2 * i + 1) * episodes / (2 * count)).collect())
}

/// The distinct tasks, if there are several. No episode is `held` out whose task would then never be trained on.
fn number_tasks(episodes: &[RunEpisode], held: &mut Vec<usize>) -> Vec<String> {
    let of_episode =
        |i: usize| BTreeSet::from_iter((0..episodes[i].len()).map(|frame| episodes[i].task_at(frame)));
    let all = Vec::from_iter(
        (0..episodes.len()).flat_map(|i| of_episode(i).into_iter().map(move |task| (i, task))),
    );
    let spellings = first_spellings(all.iter().map(|(_, task)| *task));
    let pairs = || all.iter().map(|(episode, _)| episode).zip(&spellings);
    let trained = BTreeSet::from_iter(pairs().filter(|(i, _)| !held.contains(i)).map(|(_, task)| task));
    held.retain(|held| pairs().all(|(i, task)| i != held || trained.contains(task)));
    let tasks = BTreeSet::from_iter(&spellings);
    if tasks.len() > 1 { tasks.into_iter().map(|task| task.to_string()).collect() } else { vec![] }
}

pub fn training_set(
    run: &Run,
    policy: &PolicySettings,
    Weights { episodes, left_out, .. }: &Weights,
    images: Option<ImageFeatures>,
) -> Result<TrainingSet> {
    let mut held = held_out(episodes.len(), run.config.train.held_out_episodes)?;
    let numbered = if policy.numbers_tasks() { number_tasks(episodes, &mut held) } else { vec![] };
    let (mut trained, mut held_out, mut end) = (vec![], vec![], 0);
    for (i, episode) in episodes.iter().enumerate() {
        if held.contains(&i) { &mut held_out } else { &mut trained }.push(end..end + episode.len());
        end += episode.len();
    }
    if !held.is_empty() {
        let ids = RunEpisode::names(held.iter().map(|&i| &episodes[i]));
        run.reporter.note(&format!("Held out from training: episodes {ids}"));
    }

    let frames = || episodes.iter().flat_map(|episode| (0..episode.len()).map(move |frame| (episode, frame)));
    let (tokenizer, mut known) = (Tokenizer::of(policy, &numbered, &*run.reporter)?, HashMap::new());
    let (mut tasks, mut task_of_frame) = (vec![], vec![]);
    for task in frames().map(|(episode, frame)| episode.task_at(frame)) {
        if !known.contains_key(task) {
            let (tokens, cut) = tokenizer.tokens(task)?;
            if cut {
                run.reporter.note(&format!(
                    "The policy reads only {} tokens of {task:?}; shorten it with --task",
                    tokens.len()
                ));
            }
            known.insert(task, tasks.len());
            tasks.push(tokens);
        }
        task_of_frame.push(known[task]);
    }

    let joined = |rows: Vec<&Array2>| Array2 {
        width: rows[0].width,
        values: rows.iter().flat_map(|rows| &rows.values).copied().collect(),
    };
    let environment: Option<Vec<_>> =
        episodes.iter().map(|episode| episode.environment_state.as_ref()).collect();
    Ok(TrainingSet {
        state: joined(episodes.iter().map(|episode| &episode.state).collect()),
        action: joined(episodes.iter().map(|episode| &episode.action).collect()),
        environment_state: environment.filter(|_| policy.uses_environment_state()).map(joined),
        state_names: run.datasets.first().state_names().to_vec(),
        recording: Recording {
            fps: Some(run.datasets.fps()),
            action_feature_names: run.datasets.first().action_names().to_vec(),
            tasks: numbered,
        },
        episodes: trained,
        held_out,
        tasks,
        task_of_frame,
        left_out: left_out.clone(),
        images,
    })
}
