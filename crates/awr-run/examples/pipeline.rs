//! Annotates a dataset and trains on it: `cargo run --release --example pipeline -- DATASET`.

use std::{env, path::Path, sync::Arc};

use anyhow::{Context, Result};
use awr_run::{Config, Options, Run, reporter::Silent};

fn main() -> Result<()> {
    let dataset = env::args().nth(1).context("name a LeRobot dataset")?;
    let mut config = Config::read(Path::new("demo"))?;
    config.train.steps = Some(200);
    let run = Run::open(&dataset, config, Options::default(), Arc::new(Silent))?;

    awr_run::annotate(&run)?;
    let trained = awr_run::train(&run)?.context("only a shard has no result")?;
    trained.policies.iter().for_each(|policy| println!("{}", policy.display()));
    Ok(())
}
