//! `awr annotate` and `awr train`: what they print when the pipeline is done.

use anyhow::Result;
use awr_reward::Verdict;
use awr_run::{Run, datasets::RunEpisode, train::Trained};

use crate::{
    report::{Page, Videos},
    terminal::result,
};

pub fn annotate(run: &Run) -> Result<()> {
    let tables = awr_run::annotate(run)?;
    let Some((tables, annotations)) =
        tables.as_ref().and_then(|tables| Some((tables, tables.annotations.as_ref()?)))
    else {
        return result("This shard is scored. When all are, run the command without --shard to merge them.");
    };
    annotations.signal.iter().try_for_each(result)?;
    let (page, episodes, calibration) =
        (Page::new(run, tables, Videos::InThePage)?, &annotations.episodes, &annotations.calibration);
    result(page.worst_episodes())?;
    for (verdict, words) in
        [(Verdict::Failed, "that look failed"), (Verdict::Unsure, "that awr is unsure of")]
    {
        let own = calibration
            .listed
            .iter()
            .filter(|&&i| calibration.judgements[i].is_some_and(|it| it.verdict == verdict));
        let worst_first = Vec::from_iter(own.map(|&i| episodes[i].name.to_string())).join(",");
        if !worst_first.is_empty() {
            result(format_args!("Episodes {words}, worst first: {worst_first}"))?;
        }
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
    Page::new(run, &tables, Videos::InThePage)?.write(run)
}
