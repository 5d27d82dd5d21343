//! `awr compare`: which policy won, from a sheet of trials.

mod blank;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result};
use awr_reward::Weighting;
use awr_run::robot::PRETRAINED;
use awr_stats::{sheet::Sheet, standings::Standings};
use clap::Args;

use self::blank::BlankSheet;
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    /// A CSV file with the columns policy, task, subtasks done, subtasks in all and, to pair trials, start
    #[arg(value_name = "TRIALS.csv")]
    sheet: PathBuf,
    /// Compare the others with this policy alone, which takes fewer trials than comparing every pair
    #[arg(long, value_name = "POLICY", conflicts_with = "blank")]
    baseline: Option<String>,
    /// Print one JSON object
    #[arg(long, conflicts_with = "blank")]
    json: bool,
    /// Write a sheet to fill in, with the policies in shuffled order
    #[arg(long, requires_all = ["task", "subtasks"])]
    blank: bool,
    #[command(flatten)]
    blank_sheet: BlankSheet,
}

pub fn compare(arguments: &Arguments) -> Result<()> {
    let name = arguments.sheet.display();
    if arguments.blank {
        let trials = arguments.blank_sheet.write(&arguments.sheet)?;
        return terminal::result(format_args!(
            "Wrote {trials} trials to {name}. Run them from the top, with the scene set alike for all \
             trials of one start, and fill in `subtasks done`."
        ));
    }
    let sheet = Sheet::read(&arguments.sheet).with_context(|| format!("cannot read the trials in {name}"))?;
    let usual = Vec::from_iter([PRETRAINED].into_iter().chain(Weighting::ALL.iter().map(|it| it.name)));
    let standings = Standings::of(&sheet, arguments.baseline.as_deref(), &usual)?;
    standings.notes.iter().for_each(terminal::note);
    match arguments.json {
        true => terminal::result(serde_json::to_string(&standings)?),
        false => terminal::result(std::fmt::from_fn(|f| table::write(f, &standings))),
    }
}
