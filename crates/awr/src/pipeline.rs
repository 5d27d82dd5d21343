//! `awr annotate` and `awr train`: what they print when the pipeline is done.

use anyhow::Result;
use awr_run::{Run, datasets::RunEpisode, train::Trained};

use crate::{report::Page, terminal::result};

pub fn annotate(run: &Run) -> Result<()> {
    let tables = awr_run::annotate(run)?;
    let Some((tables, annotations)) =
        tables.as_ref().and_then(|tables| Some((tables, tables.annotations.as_ref()?)))
    else {
        return result("This shard is scored. When all are, run the command without --shard to merge them.");
    };
    result(&annotations.signal)?;
    let (page, episodes) = (Page::new(run, tables)?, &annotations.episodes);
    result(page.worst_episodes())?;
    let worst_first =
        Vec::from_iter(annotations.calibration.suspects.iter().map(|&i| episodes[i].name.to_string()));
    if !worst_first.is_empty() {
        result(format_args!("Episodes that look failed, worst first: {}", worst_first.join(",")))?;
    }
    result(format_args!(
        "Annotated {} episodes ({}) in {}",
        episodes.len(),
        RunEpisode::names(episodes),
        run.folder.display()
    ))?;
    page.write(run)
}

pub fn train(run: &Run) -> Result<()> {
    let Some(Trained { policies, evaluation, instructions, tables }) = awr_run::train(run)? else {
        return result("This shard's features are cached. When all are, run the command without --shard.");
    };
    let kind = if evaluation.on_training_episodes { "training error" } else { "held-out error" };
    result(format_args!("{:<13} {kind:>14}  policy", "weighting"))?;
    for ((weighting, error), folder) in run.config.weightings().iter().zip(&evaluation.errors).zip(policies) {
        result(format_args!("{weighting:<13} {error:>14.3}  {}", folder.display()))?;
    }
    result(format_args!("{:<13} {:>14.3}", "mean action", evaluation.mean_action_error))?;
    result(format_args!("{:<13} {:>14.3}", "holding still", evaluation.holding_still_error))?;
    result("Error does not show which policy is best: the episodes that it is measured on have flaws too.")?;
    result(instructions)?;
    Page::new(run, &tables)?.write(run)
}
