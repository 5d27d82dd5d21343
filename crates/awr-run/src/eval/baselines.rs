//! The methods that need no further answers from the model: calibrated progress, similarity and a clock.

use anyhow::Result;
use awr_reward::{Curve, Demonstration, Evidence, calibrate, feature_frames, linspace_indices};

use super::{experiment::Subjects, summary::Reading, traces::Traces};
use crate::{
    datasets::RunEpisode,
    features::{Entry, FeatureCache},
    scoring::Control,
    tables::Annotations,
};

/// At most one in this many episodes is swapped for its control at a time, so that the fit stays the same.
const FOLDS: usize = 10;

/// As many frames as TOPReward has prefixes.
fn frames(subjects: &Subjects, episode: &RunEpisode) -> Vec<usize> {
    linspace_indices(0, episode.len() - 1, subjects.scoring.model.prefixes.min(episode.len()))
}

/// The rows of a table of `count` rows, in the order of a control.
fn shown(control: Control, table: &[f32], count: usize) -> Vec<f32> {
    let width = table.len() / count;
    control.order(count).flat_map(|row| &table[row * width..][..width]).copied().collect()
}

pub fn clock(subjects: &Subjects) -> Vec<Reading> {
    let reading = |episode: &RunEpisode| {
        let frames = frames(subjects, episode);
        let seconds: Vec<_> =
            frames.iter().map(|&frame| (frame as f64 / subjects.run.datasets.fps()) as f32).collect();
        Reading::new(frames, Control::ALL.map(|_| Some(seconds.clone())))
    };
    subjects.episodes.iter().map(reading).collect()
}

/// The cosine between calibration's image features of a frame and of the last frame shown.
pub fn similarity(subjects: &Subjects) -> Result<Vec<Reading>> {
    let Subjects { run, scoring, episodes, .. } = *subjects;
    let cache = FeatureCache::of_camera(
        run,
        FeatureCache::calibration_encoder(run, scoring)?,
        &scoring.camera,
        episodes,
    )?;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let reading = |entry: &Entry| {
        let (features, described) =
            (cache.read_whole(entry)?, feature_frames(entry.episode.len(), run.datasets.fps()));
        let count = described.len();
        let places = linspace_indices(0, count - 1, scoring.model.prefixes.min(count));
        let curve = |control| {
            let features = shown(control, &features, count);
            let rows: Vec<_> = features.chunks(features.len() / count).collect();
            let (last, norm) = (rows[count - 1], |row| dot(row, row).sqrt().max(f64::MIN_POSITIVE.sqrt()));
            Some(places.iter().map(|&i| (dot(rows[i], last) / norm(rows[i]) / norm(last)) as f32).collect())
        };
        Ok(Reading::new(places.iter().map(|&i| described[i]).collect(), Control::ALL.map(curve)))
    };
    cache.entries.iter().map(reading).collect()
}

/// An episode as a control shows it: its joints, its image features and its scores.
struct Swapped {
    tables: [Vec<f32>; 3],
    curve: Option<Curve>,
}

/// Calibrates on all the annotated episodes, with no labels: those are what its outcomes are judged by.
pub fn calibrated(
    subjects: &Subjects,
    annotations: &Annotations,
    topreward: &[Traces],
    notes: &mut Vec<String>,
) -> Result<Vec<Reading>> {
    let (fps, sees_task) = (subjects.run.datasets.fps(), annotations.sees_task());
    let mut real = annotations.demonstrations(subjects.run);
    real.iter_mut().for_each(|episode| episode.failed = None);
    let fit = |episodes: &[Demonstration]| calibrate(&Evidence { episodes, fps, sees_task });
    let places: Vec<_> = subjects.episodes.iter().filter_map(|own| annotations.position(own)).collect();
    let frames: Vec<_> = subjects.episodes.iter().map(|episode| frames(subjects, episode)).collect();
    let at_frames =
        |i: usize, progress: &[f32]| Some(frames[i].iter().map(|&frame| progress[frame]).collect::<Vec<_>>());

    let calibration = fit(&real)?;
    notes.extend_from_slice(&calibration.notes);
    // The instruction reaches calibration only through scores that pass the signal check.
    let mut curves: Vec<_> = (0..places.len())
        .map(|i| Control::ALL.map(|_| at_frames(i, &calibration.progress[places[i]])))
        .collect();
    let controls = &Control::ALL[1..if sees_task { 4 } else { 3 }];
    let folds = (places.len() * FOLDS).div_ceil(real.len()).min(places.len());
    let progress = subjects.run.reporter.progress("Calibrating controls", 0, controls.len() * folds);
    for (&control, fold) in controls.iter().flat_map(|control| (0..folds).map(move |fold| (control, fold))) {
        let members = || (fold..places.len()).step_by(folds);
        let swap = |i: usize| {
            let Demonstration { length, state, action, features, .. } = real[places[i]];
            let tables = [(state, length), (action, length), (features, feature_frames(length, fps).len())];
            Swapped {
                tables: tables.map(|(table, rows)| shown(control, table, rows)),
                curve: topreward[i].reading().curve(control),
            }
        };
        let (swapped, mut episodes): (Vec<_>, _) = (members().map(swap).collect(), real.clone());
        for (i, Swapped { tables: [state, action, features], curve }) in members().zip(&swapped) {
            episodes[places[i]] = Demonstration {
                state,
                action,
                features,
                curve: curve.as_ref(),
                answers: &[],
                ..real[places[i]]
            };
        }
        let found = fit(&episodes)?;
        members().for_each(|i| curves[i][control as usize] = at_frames(i, &found.progress[places[i]]));
        progress.advance(1);
    }
    let reading = |(i, curves): (usize, [Option<Vec<f32>>; 4])| Reading {
        progress: curves[0].clone(),
        success_score: calibration.judgements[places[i]].map(|it| it.outcome),
        ..Reading::new(frames[i].clone(), curves)
    };
    Ok(curves.into_iter().enumerate().map(reading).collect())
}
