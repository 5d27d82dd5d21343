//! `awr annotate` and `awr train`: what they print when the pipeline is done.

use anyhow::Result;
use awr_run::{Run, ids::Ids, train::Trained};

use crate::{
    report::{self, Page, Shown},
    terminal::result,
};

pub fn annotate(run: &Run) -> Result<()> {
    let Some((record, signal)) = awr_run::annotate(run)? else {
        return result("This shard is scored. When all are, run the command without --shard to merge them.");
    };
    result(signal)?;
    let page = Page::new(run, Shown::Planned)?;
    result(page.worst_episodes())?;
    if !record.suspects.is_empty() {
        let worst_first: Vec<_> = record.suspects.iter().map(usize::to_string).collect();
        result(format_args!("Episodes that look failed, worst first: {}", worst_first.join(",")))?;
    }
    let (count, ids) = (record.episodes.len(), Ids(record.episodes));
    result(format_args!("Annotated {count} episodes ({ids}) in {}", run.folder.display()))?;
    page.write(run)
}

pub fn train(run: &Run) -> Result<()> {
    let Some(Trained { policies, held_out, instructions }) = awr_run::train(run)? else {
        return result("This shard's features are cached. When all are, run the command without --shard.");
    };
    result(format_args!("{:<12} {:>14}  policy", "weighting", "held-out error"))?;
    for (i, (weighting, folder)) in run.config.weightings().iter().zip(policies).enumerate() {
        let error = held_out.as_ref().map_or("-".into(), |held_out| format!("{:.3}", held_out.errors[i]));
        result(format_args!("{weighting:<12} {error:>14}  {}", folder.display()))?;
    }
    if let Some(held_out) = held_out {
        result(format_args!("{:<12} {:>14.3}", "mean action", held_out.mean_action_error))?;
        result("Error does not show which policy is best: held-out episodes have flaws too.")?;
    }
    result(instructions)?;
    report::write(run)
}
