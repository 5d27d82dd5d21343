//! The standings as text. Scores are out of 10, as in the paper, which sums them over ten trials.

use std::{collections::BTreeSet, fmt};

use awr_stats::{
    intervals::{Interval, NEGLIGIBLE},
    standings::{Comparison, Conclusion, Scores, Standing, Standings},
};
use unicode_width::UnicodeWidthStr;

const SCALE: f64 = 10.;

fn score(Interval { mean, low, high }: Interval) -> String {
    format!("{:.2} ({:.1} to {:.1})", SCALE * mean, SCALE * low, SCALE * high)
}

fn percent(Interval { mean, low, high }: Interval) -> String {
    format!("{:.0}% ({:.0} to {:.0})", 100. * mean, 100. * low, 100. * high)
}

fn columns(f: &mut fmt::Formatter, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    rows.iter().try_for_each(|row| {
        let padded = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.width());
        let cells: Vec<_> = row.iter().zip(&widths).map(padded).collect();
        writeln!(f, "{}", cells.join("   ").trim_end())
    })
}

fn comparison_row(comparison: &Comparison) -> Vec<String> {
    let Comparison { ahead, behind, trials: [first, second], left_out, .. } = comparison;
    let mut trials =
        if comparison.paired { format!("{first} paired") } else { format!("{first} and {second}, unpaired") };
    if *left_out > 0 {
        trials += &format!(", {left_out} left out");
    }
    let verdict = match comparison.verdict {
        Conclusion::Better => format!("{ahead} is better"),
        Conclusion::Alike => format!("alike, to within {}", SCALE * NEGLIGIBLE),
        Conclusion::Open => {
            format!("open: about {} more trials of each", comparison.more_trials.unwrap_or(0))
        }
    };
    let p = if comparison.p_holm < 0.001 { "<0.001".into() } else { format!("{:.3}", comparison.p_holm) };
    vec![format!("{ahead} over {behind}"), score(comparison.gap), trials, p, verdict]
}

fn score_rows(standings: &Standings) -> Vec<Vec<String>> {
    let row = |label: &str, cell: &dyn Fn(&Standing) -> String| {
        [label.to_string()].into_iter().chain(standings.policies.iter().map(cell)).collect()
    };
    let every = || standings.policies.iter().flat_map(|policy| &policy.tasks);
    let tasks: BTreeSet<_> = every().map(|scores| scores.task).collect();
    let uneven = every().map(|task| task.scores.trials).collect::<BTreeSet<_>>().len() > 1;
    let cell = |policy: &Standing, task: &str| match policy
        .tasks
        .iter()
        .find(|own| own.task == task)
        .map(|own| &own.scores)
    {
        Some(scores) if uneven => format!("{} n={}", score(scores.partial), scores.trials),
        Some(scores) => score(scores.partial),
        None => "-".into(),
    };
    let mut rows = vec![row("task", &|policy| policy.policy.into())];
    rows.extend(tasks.iter().map(|task| row(task, &|policy| cell(policy, task))));
    // A mean over other tasks would invite a false comparison.
    let overall = |label, text: fn(&Scores) -> String| {
        row(label, &|policy| {
            if policy.tasks.len() == tasks.len() { text(&policy.scores) } else { "-".into() }
        })
    };
    rows.extend((tasks.len() > 1).then(|| overall("all tasks", |scores| score(scores.partial))));
    rows.push(overall("fully done", |scores| percent(scores.success)));
    rows.push(row("trials", &|policy| policy.scores.trials.to_string()));
    rows
}

fn conclusion(standings: &Standings) -> String {
    let beaten = |policy: &Standing| {
        standings
            .comparisons
            .iter()
            .filter(|c| c.ahead == policy.policy && c.verdict == Conclusion::Better)
            .count()
    };
    if let Some(winner) =
        standings.policies.iter().find(|policy| beaten(policy) == standings.policies.len() - 1)
    {
        return format!("{} won: it is better than every other policy.", winner.policy);
    }
    match standings.comparisons.iter().any(|comparison| comparison.verdict == Conclusion::Open) {
        true => "No winner yet. The counts of further trials are rough: they take each gap to be as seen.",
        false => "No one policy is shown to be better than all the others.",
    }
    .into()
}

pub fn write(f: &mut fmt::Formatter, standings: &Standings) -> fmt::Result {
    writeln!(f, "Partial success out of {SCALE}, with 95% intervals\n")?;
    columns(f, &score_rows(standings))?;
    if standings.comparisons.is_empty() {
        return write!(f, "\nA verdict needs two policies that have tried the same task.");
    }
    let mut rows = vec![["comparison", "gap", "trials", "p (Holm)", "verdict"].map(String::from).to_vec()];
    rows.extend(standings.comparisons.iter().map(comparison_row));
    writeln!(f)?;
    columns(f, &rows)?;
    write!(f, "\n{}", conclusion(standings))
}
