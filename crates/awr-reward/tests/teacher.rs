//! The teacher matters: on the demo dataset, curves that know the truth beat a clock.

use awr_data::{Dataset, Episode};
use awr_reward::{Curve, Demonstration, Evidence, Sampling, calibrate, feature_frames};
use awr_stats::{roc_auc, spearman};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde::Deserialize;

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/demo");

#[derive(Deserialize)]
struct Truth {
    success: bool,
    progress: Vec<f32>,
}

/// Stands in for DINOv2, which would need a download: how much of the frame has each of 64 colours.
fn colours(dataset: &Dataset, episode: &Episode) -> Vec<f32> {
    let frames = feature_frames(episode.len(), dataset.fps());
    let mut rows = Vec::new();
    for image in dataset.frames(dataset.scene_camera().unwrap(), episode, frames).unwrap() {
        let mut counts = [0.0_f32; 64];
        for pixel in image.unwrap().bilinear(48, 48).rgb.chunks(3) {
            counts[pixel.iter().fold(0, |bin, channel| 4 * bin + usize::from(channel / 64))] += 1.0;
        }
        rows.extend(counts.map(f32::sqrt));
    }
    rows
}

#[test]
fn noisy_truth_teaches_better_than_a_clock() {
    let dataset = Dataset::open(DEMO).unwrap();
    let truth: Vec<Truth> =
        serde_json::from_slice(&std::fs::read(format!("{DEMO}.truth.json")).unwrap()).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut curve = |truth: &Truth| {
        let frames = Sampling::new(truth.progress.len(), dataset.fps(), 15, 15).unwrap().last_frames();
        let noisy =
            |&frame: &usize| -12.0 + 10.0 * (truth.progress[frame] + random.random_range(-0.15..0.15));
        let scores = frames.iter().map(noisy).collect();
        Curve::new(frames, scores).unwrap()
    };
    let inputs: Vec<_> =
        dataset.episodes().iter().map(|e| (e, curve(&truth[e.id]), colours(&dataset, e))).collect();
    let episodes: Vec<Demonstration> = inputs
        .iter()
        .map(|(episode, curve, features)| Demonstration {
            name: &episode.id,
            camera_fails: false,
            other_views: &[],
            task: episode.task(),
            length: episode.len(),
            state: &episode.state.values,
            action: &episode.action.values,
            curve: Some(curve),
            features,
            answers: &[],
            interventions: &[],
            failed: None,
        })
        .collect();

    let true_progress: Vec<f32> = truth.iter().flat_map(|truth| truth.progress.clone()).collect();
    let succeeded: Vec<bool> = truth.iter().map(|truth| truth.success).collect();
    let [clock, taught] = [false, true].map(|sees_task| {
        let found = calibrate(&Evidence { episodes: &episodes, fps: dataset.fps(), sees_task }).unwrap();
        let order = spearman(&found.progress.concat(), &true_progress).unwrap();
        let outcomes = Vec::from_iter(found.judgements.iter().map(|it| it.unwrap().outcome));
        (order, roc_auc(&outcomes, &succeeded).unwrap())
    });
    println!("(Spearman with true progress, ROC-AUC of outcome): clock {clock:.2?}, taught {taught:.2?}");
    assert!(taught.0 > clock.0 + 0.03 && taught.1 >= clock.1 && taught.1 > 0.95);
}
