//! Each policy's scores, and a verdict on each pair. This is also what `--json` prints.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    intervals::{ALPHA, Corrected, Gap, Interval, NEGLIGIBLE, Sample, holm},
    sheet::{Name, Policy, Sheet, Trial},
};

/// Two policies are compared start by start if at least this share of their trials has a partner.
const PAIRED_SHARE: f64 = 0.8;

#[derive(Serialize)]
pub struct Standings<'a> {
    pub policies: Vec<Standing<'a>>,
    pub comparisons: Vec<Comparison<'a>>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Standing<'a> {
    pub policy: &'a str,
    #[serde(flatten)]
    pub scores: Scores,
    pub tasks: Vec<TaskScores<'a>>,
}

#[derive(Serialize)]
pub struct TaskScores<'a> {
    pub task: &'a str,
    #[serde(flatten)]
    pub scores: Scores,
}

#[derive(Serialize)]
pub struct Scores {
    pub trials: usize,
    /// The share of subtasks done.
    pub partial: Interval,
    /// The share of trials with every subtask done.
    pub success: Interval,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    pub ahead: &'a str,
    pub behind: &'a str,
    pub paired: bool,
    pub trials: [usize; 2],
    /// Trials without a partner, or of a task that only one of the two has tried.
    pub left_out: usize,
    pub gap: Interval,
    pub p: f64,
    pub p_holm: f64,
    pub verdict: Conclusion,
    /// Of each policy, while the verdict is open.
    pub more_trials: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Conclusion {
    Better,
    Alike,
    Open,
}

type ByTask<'a> = BTreeMap<&'a str, Vec<&'a Trial>>;

fn by_task(policy: &Policy) -> ByTask<'_> {
    let mut tasks = ByTask::new();
    policy.trials.iter().for_each(|trial| tasks.entry(&trial.task).or_default().push(trial));
    tasks
}

fn scores(trials: &[&Trial]) -> Vec<f64> {
    trials.iter().map(|trial| trial.score).collect()
}

fn size(tasks: &[Vec<f64>]) -> usize {
    tasks.iter().map(Vec::len).sum()
}

impl Scores {
    fn of(tasks: &[Vec<f64>]) -> Self {
        let whole = |task: &Vec<f64>| task.iter().map(|score| score.floor()).collect();
        let success = Sample::of(&tasks.iter().map(whole).collect::<Vec<_>>()).wilson_interval();
        Self { trials: size(tasks), partial: Sample::of(tasks).interval(), success }
    }
}

impl<'a> Standing<'a> {
    fn of(policy: &'a Policy, sheet: &'a Sheet) -> Self {
        let (names, tasks): (Vec<_>, Vec<_>) =
            by_task(policy).iter().map(|(&task, trials)| (&sheet.tasks[task].name, scores(trials))).unzip();
        let each = names.into_iter().zip(tasks.chunks(1));
        Self {
            policy: &policy.name,
            scores: Scores::of(&tasks),
            tasks: each.map(|(task, scores)| TaskScores { task, scores: Scores::of(scores) }).collect(),
        }
    }
}

/// The differences between trials of one start. If a start is repeated, its trials pair off in order.
fn differences(a: &[&Trial], b: &[&Trial]) -> Vec<f64> {
    let mut waiting = HashMap::<_, Vec<_>>::new();
    b.iter().rev().for_each(|trial| waiting.entry(trial.start.as_ref()).or_default().push(trial.score));
    waiting.remove(&None);
    a.iter().filter_map(|trial| Some(trial.score - waiting.get_mut(&trial.start.as_ref())?.pop()?)).collect()
}

/// Two policies on the tasks that both have tried.
struct Pair<'a> {
    policies: [&'a Policy; 2],
    trials: [usize; 2],
    gap: Gap,
}

impl<'a> Pair<'a> {
    fn new(a: &'a Policy, b: &'a Policy) -> Option<Self> {
        let (ours, theirs) = (by_task(a), by_task(b));
        let shared = || ours.iter().filter_map(|(task, trials)| Some((trials, theirs.get(task)?)));
        shared().next()?;
        let (first, second): (Vec<_>, Vec<_>) = shared().map(|(a, b)| (scores(a), scores(b))).unzip();
        let matched: Vec<_> =
            shared().map(|(a, b)| differences(a, b)).filter(|task| !task.is_empty()).collect();
        let (trials, gap) = match 2. * size(&matched) as f64
            >= PAIRED_SHARE * (size(&first) + size(&second)) as f64
        {
            true => ([size(&matched); 2], Gap::Paired(Sample::of(&matched))),
            false => ([size(&first), size(&second)], Gap::Unpaired(Sample::of(&first), Sample::of(&second))),
        };
        Some(Self { policies: [a, b], trials, gap })
    }

    /// With the policy that is ahead first.
    fn between(a: &'a Policy, b: &'a Policy) -> Option<Self> {
        Self::new(a, b).filter(|pair| pair.gap.interval().mean >= 0.).or_else(|| Self::new(b, a))
    }
}

fn judge<'a>(pairs: &[Pair<'a>]) -> Vec<Comparison<'a>> {
    let ps: Vec<_> = pairs.iter().map(|pair| pair.gap.p()).collect();
    let compare = |((pair, corrected), &p): ((&Pair<'a>, Corrected), &f64)| {
        let ([ahead, behind], gap) = (pair.policies, pair.gap.interval());
        let verdict = if corrected.p < ALPHA && gap.low > 0. {
            Conclusion::Better
        } else if gap.low > -NEGLIGIBLE && gap.high < NEGLIGIBLE {
            Conclusion::Alike
        } else {
            Conclusion::Open
        };
        Comparison {
            ahead: &ahead.name,
            behind: &behind.name,
            paired: matches!(pair.gap, Gap::Paired(_)),
            trials: pair.trials,
            left_out: ahead.trials.len() + behind.trials.len() - pair.trials.iter().sum::<usize>(),
            gap,
            p,
            p_holm: corrected.p,
            verdict,
            more_trials: (verdict == Conclusion::Open).then(|| pair.gap.more_trials(corrected.alpha)),
        }
    };
    pairs.iter().zip(holm(&ps)).zip(&ps).map(compare).collect()
}

impl<'a> Standings<'a> {
    /// The `usual` policies come first and in that order, whatever the order of the rows.
    pub fn of(sheet: &'a Sheet, baseline: Option<&str>, usual: &[&str]) -> Result<Self> {
        let mut policies: Vec<_> = sheet.policies.iter().collect();
        policies.sort_by_key(|(key, _)| usual.iter().position(|name| name == key).unwrap_or(usual.len()));
        let find = |name: &str| {
            let known: Vec<_> = policies.iter().map(|(_, policy)| &policy.name[..]).collect();
            let found = sheet.policies.get_key_value(&Name::new(name).key).map(|(key, _)| key);
            found.with_context(|| format!("--baseline is {name:?}, but the sheet has {}", known.join(", ")))
        };
        let baseline = baseline.map(find).transpose()?;

        let (mut pairs, mut notes) = (vec![], vec![]);
        if let Some(line) = sheet.unfilled.first() {
            let count = sheet.unfilled.len();
            notes.push(format!("Rows left out for having no result: {count}, the first on line {line}"));
        }
        for (i, (key, policy)) in policies.iter().enumerate() {
            let rivals =
                policies[..i].iter().filter(|(rival, _)| baseline.is_none_or(|b| b == *key || b == *rival));
            for (_, rival) in rivals {
                match Pair::between(policy, rival) {
                    Some(pair) => pairs.push(pair),
                    None => notes.push(format!("{} and {} have no task in common", policy.name, rival.name)),
                }
            }
        }
        let policies = policies.iter().map(|(_, policy)| Standing::of(policy, sheet)).collect();
        Ok(Self { policies, comparisons: judge(&pairs), notes })
    }
}
