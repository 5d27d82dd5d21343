//! A miniature SmolVLM2 and pi0 with random weights, and a small robot to imitate.

use std::path::{Path, PathBuf};

use anyhow::Result;
use awr_core::{
    Array2, Compute, Device, Precision,
    files::write_json,
    safetensors::{self, Entry},
};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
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
const WIDTH: usize = 16;
/// Two cameras of four tokens.
const FEATURES: usize = 2 * 4 * WIDTH;

type Shapes = Vec<(String, Vec<usize>)>;

fn tower(name: &str, width: usize, patch: usize, patches: usize) -> Shapes {
    let square = ["q_proj", "k_proj", "v_proj", "out_proj"].map(|part| format!("self_attn.{part}"));
    let square = square.into_iter().chain(["mlp.fc1".into(), "mlp.fc2".into()]);
    let mut biased: Shapes =
        square.map(|part| (format!("encoder.layers.0.{part}"), vec![width, width])).collect();
    let norms = ["encoder.layers.0.layer_norm1", "encoder.layers.0.layer_norm2", "post_layernorm"];
    biased.extend(norms.map(|part| (part.into(), vec![width])));
    biased.push(("embeddings.patch_embedding".into(), vec![width, 3, patch, patch]));
    let both = |(part, shape)| {
        [(format!("{name}.{part}.weight"), shape), (format!("{name}.{part}.bias"), vec![width])]
    };
    let positions = (format!("{name}.embeddings.position_embedding.weight"), vec![patches, width]);
    biased.into_iter().flat_map(both).chain([positions]).collect()
}

/// Three layers, whose queries are 16 wide and whose keys are 8.
fn decoder(name: &str, width: usize) -> Shapes {
    let layer = [
        ("input_layernorm", vec![width]),
        ("post_attention_layernorm", vec![width]),
        ("self_attn.q_proj", vec![16, width]),
        ("self_attn.k_proj", vec![8, width]),
        ("self_attn.v_proj", vec![8, width]),
        ("self_attn.o_proj", vec![width, 16]),
        ("mlp.gate_proj", vec![24, width]),
        ("mlp.up_proj", vec![24, width]),
        ("mlp.down_proj", vec![width, 24]),
    ];
    let layers = (0..3)
        .flat_map(|i| layer.clone().map(|(part, shape)| (format!("{name}.layers.{i}.{part}.weight"), shape)));
    layers.chain([(format!("{name}.norm.weight"), vec![width])]).collect()
}

fn write_random(folder: &Path, shapes: Shapes) {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let entries = shapes.into_iter().map(|(name, shape)| {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.random_range(-0.5..0.5)).collect();
        (name, Entry::new(&shape, move || values.clone()))
    });
    safetensors::write(&folder.join("model.safetensors"), entries, ("format", "pt".into())).unwrap();
}

fn write_vlm(folder: &Path) {
    let config = json!({
        "scale_factor": 2,
        "vision_config": {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "image_size": 8, "patch_size": 2},
        "text_config": {
            "vocab_size": 10, "hidden_size": WIDTH, "intermediate_size": 24, "num_hidden_layers": 3,
            "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4, "rms_norm_eps": 1e-5,
            "initializer_range": 0.2,
        },
    });
    write_json(&folder.join("config.json"), &config).unwrap();
    let mut shapes = [tower("model.vision_model", 4, 2, 16), decoder("model.text_model", WIDTH)].concat();
    shapes.push(("model.connector.modality_projection.proj.weight".into(), vec![WIDTH, 16]));
    shapes.extend(
        ["model.text_model.embed_tokens.weight", "lm_head.weight"].map(|name| (name.into(), vec![10, WIDTH])),
    );
    write_random(folder, shapes);
}

/// Spelled as openpi's conversions are: with no outer `model.`, and the embeddings only as the head.
fn write_pi0(folder: &Path) {
    let config = json!({
        "type": "pi0", "max_state_dim": 4, "max_action_dim": 4, "image_resolution": [4, 4], "push_to_hub": true,
        "input_features": {"observation.state": {"type": "STATE", "shape": [4]}},
        "output_features": {"action": {"type": "ACTION", "shape": [4]}},
    });
    write_json(&folder.join("config.json"), &config).unwrap();
    let name = |part: &str| format!("paligemma_with_expert.{part}");
    let mut shapes = [
        tower(&name("paligemma.model.vision_tower.vision_model"), 4, 2, 4),
        decoder(&name("paligemma.model.language_model"), WIDTH),
        decoder(&name("gemma_expert.model"), 12),
        vec![
            (name("paligemma.lm_head.weight"), vec![10, WIDTH]),
            (name("gemma_expert.lm_head.weight"), vec![10, 12]),
        ],
    ]
    .concat();
    let projector = name("paligemma.model.multi_modal_projector.linear");
    let linears = [
        ("state_proj", 12, 4),
        ("action_in_proj", 12, 4),
        ("action_out_proj", 4, 12),
        ("action_time_mlp_in", 12, 24),
        ("action_time_mlp_out", 12, 12),
        (&projector, WIDTH, 4),
    ];
    for (name, outputs, inputs) in linears {
        shapes.extend([
            (format!("{name}.weight"), vec![outputs, inputs]),
            (format!("{name}.bias"), vec![outputs]),
        ]);
    }
    write_random(folder, shapes);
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
        action_names: names,
        episodes: vec![0..2, 2..22],
        held_out: vec![22..26, 26..FRAMES],
        left_out: vec![],
        tasks: vec![vec![1, 2], vec![3, 4, 5, 9]],
        task_of_frame: (0..FRAMES).map(|row| row / 4 % 2).collect(),
        images: Some(ImageFeatures {
            cameras: vec![camera("wrist", 48), camera("front", 36)],
            tokens: 4,
            width: WIDTH,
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
            json!({"max_action_dim": 4, "resize_imgs_with_padding": [8, 8], "num_vlm_layers": 2}),
        );
        write_vlm(run.folder.path());
        run.start.vlm = Some(run.folder.path().into());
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
    trainer.learners()[weighting].parameters.iter().flat_map(to_vec).map(f32::to_bits).collect()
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
