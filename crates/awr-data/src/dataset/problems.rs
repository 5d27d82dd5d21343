//! What is wrong or odd about which episodes, gathered so that it can all be said at once.

use std::collections::{BTreeMap, BTreeSet};

/// Past this many different remarks, the rest are given by episode only.
const MAX_LINES: usize = 20;

pub(super) const UNLISTED: &str = "not in the table of episodes under meta/, so left out, as in LeRobot. A recording \
    that is killed loses the table's last entries; restore it from a copy, or record them again";

#[derive(Default)]
pub(super) struct Problems(BTreeMap<usize, Vec<String>>);

impl Problems {
    pub fn add(&mut self, episode: usize, problem: impl Into<String>) {
        self.0.entry(episode).or_default().push(problem.into());
    }

    pub fn add_all(&mut self, episodes: impl IntoIterator<Item = usize>, problem: String) {
        episodes.into_iter().for_each(|episode| self.add(episode, problem.clone()));
    }

    pub fn of(&self, episode: usize) -> &[String] {
        self.0.get(&episode).map_or(&[], Vec::as_slice)
    }

    pub fn episodes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.keys().copied()
    }

    /// One line for each different remark, with the episodes that it is about.
    pub fn lines(&self) -> Vec<String> {
        let mut groups = BTreeMap::<&str, BTreeSet<usize>>::new();
        for (&episode, problems) in &self.0 {
            for problem in problems {
                groups.entry(problem).or_default().insert(episode);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, episodes)| episodes.first().copied());
        if groups.len() > MAX_LINES {
            let rest = groups.drain(MAX_LINES..).flat_map(|(_, episodes)| episodes).collect();
            groups.push(("more, left out here; choose these with --episodes to see it", rest));
        }
        groups
            .into_iter()
            .map(|(problem, episodes)| format!("{}: {problem}", name_episodes(episodes)))
            .collect()
    }
}

/// `episode 3` or `episodes 0-9,12`, from ascending ids, in the form that `--episodes` takes.
pub(super) fn name_episodes(ids: impl IntoIterator<Item = usize>) -> String {
    let ids: Vec<_> = ids.into_iter().collect();
    let ranges = ids.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("episode{} {}", if ids.len() == 1 { "" } else { "s" }, ranges.collect::<Vec<_>>().join(","))
}

/// What the others are odd beside. Of equally common values, the greatest.
pub(super) fn most_common<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}
