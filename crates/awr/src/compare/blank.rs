//! A sheet to fill in. Each start is tried by every policy in turn, in an order drawn afresh, so that
//! fading light or a warming motor favours none, and a sheet left half done is still paired.

use std::{collections::HashSet, path::Path};

use anyhow::{Result, ensure};
use awr_core::files::write_atomically;
use awr_reward::Weighting;
use awr_run::robot::PRETRAINED;
use awr_stats::sheet::{COLUMNS, FORMULA_SIGNS, Name, POLICY_LIMIT, SUBTASK_LIMIT, TRIAL_LIMIT};
use clap::{Args, value_parser};
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};

#[derive(Args)]
#[command(next_help_heading = "With --blank")]
pub struct BlankSheet {
    /// What the arm is asked to do; repeat for more tasks
    #[arg(long, value_name = "TEXT", requires = "blank")]
    task: Vec<String>,
    /// How many subtasks a trial can complete: one number, or one per task
    #[arg(long, value_name = "N", requires = "blank", value_delimiter = ',',
          value_parser = value_parser!(u32).range(1..=SUBTASK_LIMIT.into()))]
    subtasks: Vec<u32>,
    /// [default: pretrained,bc,top-awr,calibrated]
    #[arg(long, value_name = "A,B", requires = "blank", value_delimiter = ',')]
    policies: Vec<String>,
    /// Trials per policy and task
    #[arg(long, value_name = "N", requires = "blank", default_value_t = 10,
          value_parser = value_parser!(u32).range(1..))]
    starts: u32,
    /// Sets the order
    #[arg(long, value_name = "N", requires = "blank", default_value_t = 0)]
    seed: u64,
}

impl BlankSheet {
    /// Returns the number of trials.
    pub fn write(&self, path: &Path) -> Result<usize> {
        let usual = [PRETRAINED].into_iter().chain(Weighting::DEFAULT.map(|it| it.name)).map(String::from);
        let policies = if self.policies.is_empty() { usual.collect() } else { self.policies.clone() };
        let (mut policies, tasks) = (cells("--policies", &policies)?, cells("--task", &self.task)?);
        ensure!(policies.len() <= POLICY_LIMIT, "--policies may name at most {POLICY_LIMIT}");
        ensure!(
            [1, tasks.len()].contains(&self.subtasks.len()),
            "--subtasks has {} numbers for {} tasks; give one, or one per task",
            self.subtasks.len(),
            tasks.len()
        );
        let trials = policies.len() * tasks.len() * self.starts as usize;
        ensure!(trials <= TRIAL_LIMIT, "that is {trials} trials; a sheet holds at most {TRIAL_LIMIT}");
        ensure!(!path.exists(), "{} exists and may hold results; name a new file", path.display());

        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        // Without a byte order mark, Excel misreads UTF-8.
        let mut sheet = csv::Writer::from_writer(Vec::from("\u{feff}"));
        sheet.write_record(COLUMNS.map(|names| names[0]))?;
        for start in 1..=self.starts {
            for (task, subtasks) in tasks.iter().zip(self.subtasks.iter().cycle()) {
                policies.shuffle(&mut rng);
                for policy in &policies {
                    sheet.write_record([policy, task, "", &subtasks.to_string(), &start.to_string()])?;
                }
            }
        }
        write_atomically(path, sheet.into_inner()?)?;
        Ok(trials)
    }
}

/// Names as cells. A task's text may come from anyone's dataset, so none may open as a formula.
fn cells(flag: &str, texts: &[String]) -> Result<Vec<String>> {
    let mut seen = HashSet::new();
    let cell = |text: &String| {
        let Name { shown, key } = Name::new(text);
        ensure!(!key.is_empty(), "{flag} has an empty name");
        ensure!(seen.insert(key), "{flag} names {shown:?} twice");
        // Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
        let guard = |part: &str| match part.trim_start_matches([' ', '"']).starts_with(FORMULA_SIGNS) {
            true => format!("'{part}"),
            false => part.to_string(),
        };
        Ok(shown.split(';').map(guard).collect::<Vec<_>>().join(";"))
    };
    texts.iter().map(cell).collect()
}
