//! `awr export`: what it says that it has dropped, and how to go on.

use std::path::Path;

use anyhow::Result;
use awr_run::{Run, export::Exported};

use crate::terminal::result;

pub fn export(run: &Run, to: &Path, repo_id: Option<&str>) -> Result<()> {
    let exported = awr_run::export(run, to, repo_id)?;
    let Exported { episodes, frames, commands: [act, smolvla], .. } = &exported;
    result(format_args!("Wrote {episodes} episodes, of {frames} frames, to {}", to.display()))?;
    for (ids, what) in [
        (&exported.failed, "Dropped, as failed"),
        (&exported.left_out, "Dropped, as not annotated or not chosen"),
        (&exported.unsure, "Kept, though awr is unsure of them (`awr review` shows them)"),
    ] {
        if !ids.0.is_empty() {
            result(format_args!("{what}: episodes {ids}"))?;
        }
    }
    for (frames, what) in [
        (exported.lead_ins, "Dropped before the first move"),
        (exported.pauses, "Dropped in pauses, and in detours that gained nothing"),
        (exported.tails, "Dropped after the final hold"),
        (exported.by_policy, "Dropped where a policy drove"),
        (exported.uncut, "Kept though idle, since a video can be cut only at its key frames"),
    ] {
        if frames > 0 {
            result(format_args!("{what}: {:.1} s", frames as f64 / run.datasets.fps()))?;
        }
    }
    if !exported.columns_left_out.is_empty() {
        let columns = &exported.columns_left_out;
        result(format_args!(
            "Dropped, as not plain numbers or text that every dataset declares: columns {columns:?}"
        ))?;
    }
    result(format_args!(
        "\nTo train ACT on it:\n  {act}\n\nTo train SmolVLA with awr's weights:\n  {smolvla}"
    ))
}
