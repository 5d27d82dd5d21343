//! Annotates datasets and trains on them: `cargo run --release --example pipeline -- DATASET...`.

use std::{env, path::Path, sync::Arc};

use anyhow::{Context, Result};
use awr_run::{Config, Options, Run, reporter::Silent};

fn main() -> Result<()> {
    let datasets: Vec<String> = env::args().skip(1).collect();
    let mut options = Options { config: Some(Config::read(Path::new("demo"))?), ..Options::default() };
    options.flags.train.steps = Some(200);
    let run = Run::open(&datasets, options, Arc::new(Silent))?;

    awr_run::annotate(&run)?;
    let trained = awr_run::train(&run)?.context("only a shard has no result")?;
    trained.policies.iter().for_each(|policy| println!("{}", policy.display()));
    Ok(())
}
