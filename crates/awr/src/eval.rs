//! `awr eval`: its flags, and its results as a table.

use std::{fmt, path::PathBuf};

use anyhow::Result;
use awr_run::{
    Run,
    eval::{EvalSettings, Experiment, FILE, Results},
};
use awr_stats::bootstrap::Estimate;
use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};

use crate::{
    report::{Page, Videos},
    terminal,
};

const HEADS: [&str; 6] = ["VOC", "frozen", "reversed", "wrong task", "success AUC", "stage error"];
/// The most tasks listed, and the most characters of each.
const TASKS: usize = 20;
const TASK_WIDTH: usize = 80;
/// Of the first column.
const NAMES: usize = 22;

#[derive(Args)]
#[command(next_help_heading = "Evaluation")]
pub struct Arguments {
    /// [default: all that the model can run]
    #[arg(long, value_name = "A,B", value_delimiter = ',', ignore_case = true, value_parser = experiments())]
    experiments: Option<Vec<Experiment>>,
    /// A JSON file of subtasks by episode, with start_second and end_second [default: the dataset's]
    #[arg(long, value_name = "FILE")]
    subtasks: Option<PathBuf>,
    /// Of GVL's shuffles and of the bootstrap
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print one JSON object, with every episode's curves
    #[arg(long)]
    json: bool,
}

fn experiments() -> impl TypedValueParser<Value = Experiment> {
    let names =
        PossibleValuesParser::new(Experiment::ALL.map(|(_, name, help)| PossibleValue::new(name).help(help)));
    let named = |name: String| Experiment::ALL.iter().find(|known| known.1.eq_ignore_ascii_case(&name));
    names.try_map(move |name| named(name).map(|known| known.0).ok_or("there is no such experiment"))
}

pub fn eval(run: &Run, Arguments { experiments, subtasks, seed, json }: Arguments) -> Result<()> {
    let (results, tables) = awr_run::eval(run, &EvalSettings { experiments, subtasks, seed })?;
    match json {
        true => terminal::result(serde_json::to_string(&results)?)?,
        false => terminal::result(fmt::from_fn(|f| table(f, &results)))?,
    }
    Page::new(run, &tables, Videos::InThePage)?.write(run)
}

fn heads(f: &mut fmt::Formatter, first: &str, heads: &[&str]) -> fmt::Result {
    write!(f, "{first:<NAMES$}")?;
    heads.iter().try_for_each(|head| write!(f, "{head:>14}"))?;
    writeln!(f)
}

/// The values on one line, and their intervals under them.
fn row(f: &mut fmt::Formatter, name: &str, estimates: &[Option<Estimate>]) -> fmt::Result {
    let line = |cell: fn(Option<Estimate>) -> Option<String>, otherwise: &str| -> String {
        estimates
            .iter()
            .map(|&estimate| format!("{:>14}", cell(estimate).as_deref().unwrap_or(otherwise)))
            .collect()
    };
    writeln!(f, "{name:<NAMES$}{}", line(|estimate| Some(format!("{:.3}", estimate?.value)), "-"))?;
    match line(|estimate| Some(format!("{:.2}..{:.2}", estimate?.low?, estimate?.high?)), "").trim_end() {
        "" => Ok(()),
        intervals => writeln!(f, "{:NAMES$}{intervals}", ""),
    }
}

fn table(f: &mut fmt::Formatter, results: &Results) -> fmt::Result {
    writeln!(f, "{} episodes, {}, 95% bootstrap intervals", results.episodes, results.scoring.model.model)?;
    if let Some(first) = results.methods.first() {
        heads(f, "", &HEADS)?;
        for method in &results.methods {
            row(f, &method.method, &[&method.voc.0[..], &[method.success_auc, method.stage_error]].concat())?;
        }
        writeln!(f, "A VOC means something only where it is above its controls.")?;
        if first.tasks.len() > 1 {
            writeln!(f)?;
            heads(f, &first.method, &HEADS[..4])?;
            for task in first.tasks.iter().take(TASKS) {
                writeln!(f, "{:?}", task.task.chars().take(TASK_WIDTH).collect::<String>())?;
                row(f, "", &task.voc.0)?;
            }
        }
    }
    if !results.answer_tokens.is_empty() {
        writeln!(f)?;
        heads(f, "answer token", &["p(success)", "p(failure)", "success AUC"])?;
        for token in &results.answer_tokens {
            let exact = |value| Some(Estimate { value, low: None, high: None, episodes: 0 });
            let estimates = [exact(token.on_success), exact(token.on_failure), token.success_auc];
            row(f, &format!("{:?}", token.token), &estimates)?;
        }
        writeln!(f, "These are picked on the same episodes, so the first ones' AUC flatters them.")?;
    }
    writeln!(f)?;
    results.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
    write!(f, "{FILE} has every method by task and by episode.")
}
