//! A copy of the datasets without the failed episodes and the idle frames, for any tool to train on.

mod judged;
mod scores;

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use awr_core::files::write_json;
use awr_data::{Excerpt, write_dataset};
use awr_reward::{Assessed, Evidence, Verdict, trim};
use rayon::prelude::*;
use serde_json::json;

use self::judged::Judged;
use crate::{
    datasets::{RunEpisode, base_name},
    folder::{claim, remove, resolve},
    ids::Ids,
    run::Run,
    tables::unannotated,
};

/// Where each episode came from.
const SOURCES: &str = "meta/awr.json";

pub struct Exported {
    pub episodes: usize,
    pub frames: usize,
    pub failed: Ids,
    /// These are kept.
    pub unsure: Ids,
    /// Not annotated, or not chosen.
    pub left_out: Ids,
    /// Of the episodes that are kept: frames before the first move, in pauses and detours, after the final hold, and in which
    /// a policy drove.
    pub lead_ins: usize,
    pub pauses: usize,
    pub tails: usize,
    pub by_policy: usize,
    /// Idle frames that stay, since the video has no key frame to go on from.
    pub uncut: usize,
    pub columns_left_out: Vec<String>,
    /// `lerobot-train`, for ACT and for SmolVLA with our weights.
    pub commands: [String; 2],
}

/// `repo_id` is by default `local/` and the name of `to`.
pub fn export(run: &Run, to: &Path, repo_id: Option<&str>) -> Result<Exported> {
    let (target, name) = (resolve(to)?, base_name(&to.to_string_lossy()));
    check_target(run, to, &target)?;
    let repo_id = repo_id.map_or(format!("local/{name}"), |id| id.trim().into());
    ensure!(
        matches!(Vec::from_iter(repo_id.split('/'))[..], [owner, name] if !owner.is_empty() && !name.is_empty()),
        "--repo-id is {repo_id:?}; write it as owner/name"
    );
    let (failed, kept): (Vec<_>, Vec<_>) =
        judged::all(run)?.into_iter().partition(|it| it.verdict == Some(Verdict::Failed));
    ensure!(
        !kept.is_empty(),
        "every episode has failed, so there is nothing to export; check them with `awr review`"
    );
    for (_, dataset) in &run.datasets.all {
        let own = kept.iter().filter(|it| std::sync::Arc::ptr_eq(&it.episode.dataset, dataset));
        dataset.download(
            own.map(|it| it.episode.id),
            &Vec::from_iter(dataset.cameras()),
            run.reporter.downloads(),
        )?;
    }

    let demonstrations = Vec::from_iter(kept.iter().map(|it| unannotated(run, &it.episode)));
    let evidence = Evidence { episodes: &demonstrations, fps: run.datasets.fps(), sees_task: false };
    let assessed =
        Vec::from_iter(kept.iter().map(|it| Assessed { progress: &it.progress, weights: &it.weights }));
    let takes = trim(&evidence, &assessed, |at| {
        // A video that cannot be cut at all is reported below.
        let can_skip = Excerpt::can_skip(&kept[at].episode.dataset, &kept[at].episode);
        move |frames| can_skip.as_ref().is_ok_and(|can_skip| can_skip(frames))
    });
    let wanted = Vec::from_iter(
        kept.iter().zip(&takes).flat_map(|(it, takes)| takes.iter().map(move |take| (it, take))),
    );
    let cut = wanted.par_iter().map(|(Judged { episode, .. }, take)| {
        Excerpt::new(&episode.dataset, episode, take)
            .with_context(|| format!("cannot export episode {}", episode.name))
    });
    let (excerpts, sources) =
        (cut.collect::<Result<Vec<_>>>()?, Vec::from_iter(wanted.iter().map(|it| it.0)));

    let names = |all: &[Judged], test: fn(&&Judged) -> bool| {
        RunEpisode::names(all.iter().filter(test).map(|it| &it.episode))
    };
    let (failed, all_kept) = (names(&failed, |_| true), names(&kept, |_| true));
    let frames = excerpts.iter().map(Excerpt::len).sum();
    let mut exported = Exported {
        episodes: excerpts.len(),
        frames,
        unsure: names(&kept, |it| it.verdict == Some(Verdict::Unsure)),
        left_out: Ids(&(&RunEpisode::names(&run.datasets.episodes).0 - &failed.0) - &all_kept.0),
        failed,
        lead_ins: 0,
        pauses: 0,
        tails: 0,
        by_policy: 0,
        uncut: frames - takes.iter().flatten().flatten().map(ExactSizeIterator::len).sum::<usize>(),
        columns_left_out: vec![],
        commands: scores::commands(&repo_id, to)?,
    };
    exported.count_dropped(&sources, &excerpts);

    // It is written beside its place and then renamed. The next export clears what a killed one has left.
    let desk = target.with_file_name(format!(".{name}.partial"));
    let (_lock, draft) = (claim(&desk, false).context("cannot use --to")?, desk.join("dataset"));
    let mut write = || {
        remove(&draft)?;
        exported.columns_left_out = write_dataset(&draft, &excerpts)?;
        scores::write(&draft, &repo_id, &sources, &excerpts)?;
        write_sources(run, &draft, &exported, &sources, &excerpts)?;
        anyhow::Ok(fs::rename(&draft, &target)?)
    };
    let written = write().with_context(|| format!("cannot write {}", to.display()));
    written.and(remove(&desk)).map(|()| exported)
}

fn check_target(run: &Run, to: &Path, target: &Path) -> Result<()> {
    for (name, dataset) in &run.datasets.all {
        ensure!(
            !target.starts_with(resolve(dataset.root())?),
            "{} is inside the dataset {name}, which awr never writes to; choose another folder with --to",
            to.display()
        );
    }
    ensure!(
        !target.exists() || fs::read_dir(target).is_ok_and(|mut entries| entries.next().is_none()),
        "{} exists, and awr replaces no dataset; delete it, or choose another folder with --to",
        to.display()
    );
    Ok(())
}

impl Exported {
    fn count_dropped(&mut self, sources: &[&Judged], excerpts: &[Excerpt]) {
        let mut dropped = BTreeMap::new();
        for (Judged { episode, .. }, excerpt) in sources.iter().zip(excerpts) {
            let (_, frames) = dropped.entry(&episode.name).or_insert((episode, vec![true; episode.len()]));
            excerpt.frames().for_each(|frame| frames[frame] = false);
        }
        for (episode, frames) in dropped.into_values() {
            let (first, last) = (frames.iter().position(|it| !it), frames.iter().rposition(|it| !it));
            for frame in (0..frames.len()).filter(|&frame| frames[frame]) {
                *match episode.interventions.get(frame) {
                    Some(false) => &mut self.by_policy,
                    _ if Some(frame) < first => &mut self.lead_ins,
                    _ if Some(frame) > last => &mut self.tails,
                    _ => &mut self.pauses,
                } += 1;
            }
        }
    }
}

fn write_sources(
    run: &Run,
    root: &Path,
    exported: &Exported,
    sources: &[&Judged],
    excerpts: &[Excerpt],
) -> Result<()> {
    let entry = |(number, (Judged { episode, verdict, .. }, excerpt)): (usize, (&&Judged, &Excerpt))| {
        let span = |span: &std::ops::Range<usize>| {
            [span.start, span.end - 1].map(|frame| episode.frame_index[frame])
        };
        json!({
            "episode_index": number,
            "source_dataset": episode.name.dataset.as_ref().unwrap_or(&run.datasets.all[0].0),
            "source_episode_index": episode.id,
            "source_frames": Vec::from_iter(excerpt.spans().iter().map(span)),
            "verdict": verdict,
        })
    };
    let episodes = Vec::from_iter(sources.iter().zip(excerpts).enumerate().map(entry));
    let record = json!({"format_version": 1, "failed": exported.failed, "left_out": exported.left_out, "episodes": episodes});
    write_json(&root.join(SOURCES), &record)
}
