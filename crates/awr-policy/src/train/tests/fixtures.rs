//! A miniature pi0 with random weights, and a small robot to imitate.

use std::path::{Path, PathBuf};

use anyhow::Result;
use awr_core::{
    Array2, Compute, Device, Precision,
    files::write_json,
    safetensors::{self, Entry, Reader},
};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    config::Recording,
    data::{Camera, ImageFeatures, TrainingSet, Weighting},
    ops::to_vec,
    policy::Policy,
    settings::PolicySettings,
    train::{
        settings::{Start, TrainSettings},
        trainer::Trainer,
    },
};

pub const FRAMES: usize = 30;
const WIDTH: usize = 32;
/// Two cameras of four tokens.
const FEATURES: usize = 2 * 4 * WIDTH;

/// The scorer's tests have a tiny one.
const SMOLVLM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../awr-vlm/tests/fixtures/smolvlm");

/// Made of SmolVLM2's parts, and spelled as openpi's conversions are: with no outer `model.`, and the
/// embeddings only as the head.
fn write_pi0(folder: &Path) {
    let config = json!({
        "type": "pi0", "max_state_dim": 4, "max_action_dim": 4, "image_resolution": [32, 32], "push_to_hub": true,
        "input_features": {"observation.state": {"type": "STATE", "shape": [4]}},
        "output_features": {"action": {"type": "ACTION", "shape": [4]}},
    });
    write_json(&folder.join("config.json"), &config).unwrap();
    let (vlm, mut shapes) = (Reader::open(&[format!("{SMOLVLM}/model.safetensors")]).unwrap(), vec![]);
    for (theirs, ours, width) in [
        ("model.vision_model", "paligemma.model.vision_tower.vision_model", WIDTH),
        ("model.text_model", "paligemma.model.language_model", WIDTH),
        ("lm_head", "paligemma.lm_head", WIDTH),
        ("model.text_model", "gemma_expert.model", 12),
        ("lm_head", "gemma_expert.lm_head", 12),
    ] {
        for name in
            vlm.names().into_iter().filter(|it| it.starts_with(theirs) && !it.contains("embed_tokens"))
        {
            // The tower gets 4 patches for its 256, and the expert is narrower in all but its queries.
            let mut shape = vlm.get(name).unwrap().shape.clone();
            let queries = ["q_proj", "o_proj"].iter().position(|part| name.contains(part));
            for (_, size) in shape.iter_mut().enumerate().filter(|(axis, _)| queries != Some(*axis)) {
                *size = match *size {
                    256 => 4,
                    WIDTH => width,
                    other => other,
                };
            }
            shapes.push((format!("paligemma_with_expert.{}", name.replace(theirs, ours)), shape));
        }
    }
    for (name, outputs, inputs) in [
        ("state_proj", 12, 4),
        ("action_in_proj", 12, 4),
        ("action_out_proj", 4, 12),
        ("action_time_mlp_in", 12, 24),
        ("action_time_mlp_out", 12, 12),
        ("paligemma_with_expert.paligemma.model.multi_modal_projector.linear", WIDTH, 16),
    ] {
        shapes.push((format!("{name}.weight"), vec![outputs, inputs]));
        shapes.push((format!("{name}.bias"), vec![outputs]));
    }
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let entries = shapes.into_iter().map(|(name, shape)| {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.random_range(-0.3..0.3)).collect();
        (name, Entry::new(&shape, move || values.clone()))
    });
    safetensors::write(&folder.join("model.safetensors"), entries, ("format", "pt".into())).unwrap();
}

pub fn features(row: usize) -> Vec<f32> {
    (0..FEATURES).map(|i| ((row * 31 + i * 7) as f32).sin()).collect()
}

/// Two joints swing, with actions a little ahead of the state; the third never moves.
pub fn data() -> TrainingSet {
    let joints = |at: f32| [50. + 20. * (at * 0.6).sin(), 10. * (at * 0.6).cos(), 7.];
    let table = |lead: f32| Array2 {
        width: 3,
        values: (0..FRAMES).flat_map(|row| joints(row as f32 + lead)).collect(),
    };
    let names = ["pan", "lift", "roll"].map(String::from).to_vec();
    let camera =
        |name: &str, height| Camera { name: format!("observation.images.{name}"), height, width: 64 };
    let fill = |row, seed: Option<u64>, out: &mut [f32]| {
        out.copy_from_slice(&features(row + seed.unwrap_or(0) as usize % 1000));
        Ok(())
    };
    TrainingSet {
        state: table(0.),
        action: table(1.),
        environment_state: Some(Array2 {
            width: 1,
            values: (0..FRAMES).map(|row| (row % 2) as f32).collect(),
        }),
        state_names: names.clone(),
        recording: Recording { action_feature_names: names, ..Recording::default() },
        episodes: vec![0..2, 2..22],
        held_out: vec![22..26, 26..FRAMES],
        left_out: vec![],
        tasks: vec![vec![1, 2], vec![3, 4, 5, 9]],
        task_of_frame: (0..FRAMES).map(|row| row / 4 % 2).collect(),
        images: Some(ImageFeatures {
            cameras: vec![camera("wrist", 48), camera("front", 36)],
            tokens: 4,
            width: WIDTH,
            on_arm: vec![true, false],
            stride: 1,
            augmented: false,
            source: String::new(),
            fill: Box::new(fill),
        }),
    }
}

pub fn weighting(name: &str, weight: impl Fn(usize) -> f32) -> Weighting {
    Weighting { name: name.into(), weights: (0..FRAMES).map(weight).collect(), source: String::new() }
}

/// All that a trainer is made from but its data.
pub struct Run {
    pub folder: TempDir,
    pub compute: Compute,
    pub policy: PolicySettings,
    pub train: TrainSettings,
    pub start: Start,
    pub weightings: Vec<Weighting>,
}

impl Run {
    fn new(name: &str, mut settings: Value) -> Self {
        (settings["chunk_size"], settings["n_action_steps"], settings["optimizer_lr"]) =
            (4.into(), 4.into(), 1e-2.into());
        Self {
            folder: TempDir::new().unwrap(),
            compute: Compute::cpu(Precision::F32),
            policy: PolicySettings::new(name, &settings).unwrap(),
            train: TrainSettings { steps: Some(10), batch_size: Some(5), ..TrainSettings::default() },
            start: Start::default(),
            weightings: vec![weighting("bc", |_| 1.), weighting("weighted", |row| (row % 3) as f32)],
        }
    }

    /// Changes some of the policy's settings.
    pub fn set(&mut self, changes: Value) -> Result<()> {
        let mut fields = self.policy.fields.clone();
        fields.extend(changes.as_object().unwrap().clone());
        self.policy = fields.try_into()?;
        Ok(())
    }

    pub fn smolvla() -> Self {
        let mut run = Self::new(
            "smolvla",
            json!({"max_action_dim": 4, "resize_imgs_with_padding": [128, 128], "num_vlm_layers": 2}),
        );
        run.start.vlm = Some(SMOLVLM.into());
        run
    }

    pub fn pi0(train_expert_only: bool, lora_rank: usize) -> Self {
        let settings = json!({"tokenizer_name": "stand-in", "train_expert_only": train_expert_only, "lora_rank": lora_rank});
        let mut run = Self::new("pi0", settings);
        write_pi0(run.folder.path());
        run.policy = run.policy.with_architecture_of(run.folder.path()).unwrap();
        run.start.init = Some(run.folder.path().into());
        run
    }

    pub fn compact(use_images: bool) -> Self {
        Self::new("compact", json!({"width": 32, "use_images": use_images}))
    }

    pub fn each() -> Vec<Self> {
        let two_gpus = Compute { device: Device::Rehearsal(2), precision: Precision::F32.into() };
        vec![
            Self::smolvla(),
            Self::pi0(true, 0),
            Self::pi0(false, 2),
            Self::pi0(false, 0),
            Self::compact(false),
            Self::compact(true),
            Self { compute: two_gpus, ..Self::smolvla() },
        ]
    }

    pub fn on(&self, data: TrainingSet) -> Result<Trainer> {
        Trainer::new(&self.policy, &self.train, &self.start, data, self.weightings.clone(), self.compute)
    }

    pub fn after(&self, steps: usize) -> Trainer {
        let mut trainer = self.on(data()).unwrap();
        for _ in 0..steps {
            trainer.step().unwrap();
        }
        trainer
    }

    /// The first weighting's policy after so many steps.
    pub fn export(&self, steps: usize) -> PathBuf {
        let folder = self.folder.path().join(format!("after-{steps}"));
        self.after(steps).export(0, &folder).unwrap();
        folder
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.folder.path().join("checkpoint.safetensors")
    }

    pub fn load(&self, folder: &Path) -> Result<Policy> {
        Policy::load(folder, self.start.vlm.as_deref(), self.compute)
    }
}

pub fn bits(trainer: &Trainer, weighting: usize) -> Vec<u32> {
    trainer.learners()[weighting].parameters().iter().flat_map(to_vec).map(f32::to_bits).collect()
}

/// Bit for bit on a CPU. A GPU's rounding depends on how many weightings share a pass.
#[track_caller]
pub fn assert_same(run: &Run, got: &[u32], want: &[u32]) {
    if run.compute.device == Device::Cpu {
        return assert!(got == want);
    }
    let [got, want] = [got, want].map(|bits| Vec::from_iter(bits.iter().copied().map(f32::from_bits)));
    assert_close(&got, &want, 1e-5);
}

#[track_caller]
pub fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_eq!(got.len(), want.len());
    let distance: f32 = got.iter().zip(want).map(|(got, want)| (got - want).powi(2)).sum();
    let error = (distance / want.iter().map(|want| want * want).sum::<f32>()).sqrt();
    assert!(error < tolerance, "off by {error}");
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = format!("{:#}", result.err().expect("an error"));
    assert!(message.contains(words), "{message}");
}
