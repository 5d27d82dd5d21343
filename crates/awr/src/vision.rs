//! The frozen networks that turn a frame into the features which calibration or a policy reads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use awr_data::Image;
use awr_kernels::Precision;
use awr_policy::{Pi0Tower, PolicySettings, VLM_PREFIX};
use awr_reward::{FEATURE_LAYERS, FEATURE_MODEL, FEATURE_SIZE, FEATURE_VERSION, describe};
use awr_vlm::{
    Arithmetic, Compute, Dinov2, ImageEncoder, PaliGemmaTower, Pixels, Role, SiglipConfig, SmolVlmTower,
    TaskTokenizer,
};

use crate::{machine::Device, terminal::source};

const WEIGHTS: &str = "model.safetensors";

pub struct Vision {
    pub encoder: Box<dyn ImageEncoder>,
    /// Differs whenever the features would.
    pub identity: String,
    pub precision: Arithmetic,
}

impl Vision {
    pub fn for_calibration(device: Device, precision: Arithmetic) -> Result<Self> {
        Self::described(FEATURE_MODEL, FEATURE_SIZE, device, precision)
    }

    /// `None` for a policy that sees no images. `folder` is a policy whose own tower is to be used.
    pub fn for_policy(
        policy: &PolicySettings,
        folder: Option<&Path>,
        device: Device,
        precision: Arithmetic,
    ) -> Result<Option<Self>> {
        let Some(awr_policy::Vision { model, size: [side, height], .. }) = policy.vision() else {
            return Ok(None);
        };
        ensure!(
            side == height,
            "the policy's images are {side} x {height} px, but its vision model needs a square"
        );
        let (own, compute) = (folder.map(|folder| folder.join(WEIGHTS)), device.compute(precision)?);
        let (family, encoder): (_, Box<dyn ImageEncoder>) = match policy {
            PolicySettings::Compact(_) => return Self::described(&model, side, device, precision).map(Some),
            PolicySettings::SmolVla(_) => {
                let within = own.as_deref().map(|file| (file, VLM_PREFIX));
                ("smolvlm", Box::new(SmolVlmTower::load(source(&model), within, side, &compute)?))
            }
            PolicySettings::Pi0(_) => {
                let folder = folder.context("pi0 needs a checkpoint to start from; name one with --init")?;
                ("paligemma", Box::new(paligemma(folder, &compute)?))
            }
        };
        let weights = own.map_or_else(|| source(&model).file(WEIGHTS), Ok)?;
        let identity = format!("{family} {} {side} {precision}", file_identity(&weights)?);
        Ok(Some(Self { encoder, identity, precision }))
    }

    fn described(model: &str, side: usize, device: Device, precision: Arithmetic) -> Result<Self> {
        // These features are cheap already, and calibration looks for small differences between them.
        let asked = if precision == Precision::Int8.into() { device.default_precision() } else { precision };
        let precision = device.precision(asked, Role::Other).into();
        let dinov2 = Dinov2::load(source(model), side, &FEATURE_LAYERS, &device.compute(precision)?)?;
        let identity = format!("described {FEATURE_VERSION} {model} {side} {precision}");
        Ok(Self { encoder: Box::new(Described(dinov2)), identity, precision })
    }
}

fn paligemma(folder: &Path, compute: &Compute) -> Result<PaliGemmaTower> {
    let Pi0Tower { prefix, sizes, token_width } = Pi0Tower::read(folder)?;
    let config = SiglipConfig {
        hidden_size: sizes.hidden_size,
        intermediate_size: sizes.intermediate_size,
        num_hidden_layers: sizes.num_hidden_layers,
        image_size: sizes.image_size,
        patch_size: sizes.patch_size,
        // No tensor's shape shows these.
        num_attention_heads: 16,
        layer_norm_eps: 1e-6,
    };
    PaliGemmaTower::load((&folder.join(WEIGHTS), prefix), &config, token_width, compute)
}

fn file_identity(path: &Path) -> Result<String> {
    let metadata = path.metadata()?;
    let modified = metadata.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    Ok(format!("{} {}", metadata.len(), modified.as_nanos()))
}

/// DINOv2's tokens, pooled into one.
struct Described(Dinov2);

impl Described {
    fn pool(&self, tokens: &[f32]) -> Vec<f32> {
        describe(&tokens.chunks(tokens.len() / FEATURE_LAYERS.len()).collect::<Vec<_>>(), self.0.shape()[1])
    }

    fn values(&self) -> usize {
        self.0.shape().iter().product()
    }
}

impl ImageEncoder for Described {
    fn shape(&self) -> [usize; 2] {
        [1, self.pool(&vec![0.; self.values()]).len()]
    }

    fn prepare(&self, image: &Image) -> Pixels {
        self.0.prepare(image)
    }

    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        Ok(self.0.features(images)?.chunks(self.values()).flat_map(|tokens| self.pool(tokens)).collect())
    }
}

/// Task text as a policy reads it.
pub struct Language(Option<TaskTokenizer>);

impl Language {
    pub fn of(policy: &PolicySettings) -> Result<Self> {
        let language = policy.vision().and_then(|vision| Some((vision.model, vision.max_task_tokens?)));
        Ok(Self(language.map(|(model, most)| TaskTokenizer::load(source(&model), most)).transpose()?))
    }

    pub fn is_used(&self) -> bool {
        self.0.is_some()
    }

    /// The tokens, and whether the task had to be cut short to fit, as LeRobot cuts it.
    pub fn tokens(&self, task: &str) -> Result<(Vec<u32>, bool)> {
        self.0.as_ref().map_or(Ok((vec![], false)), |tokenizer| tokenizer.encode(task))
    }
}

/// The local folder of a model or policy, once it holds these files.
pub fn local_folder(name: &str, files: &[&str]) -> Result<PathBuf> {
    let mut folder = PathBuf::new();
    for file in files {
        folder = source(name).file(file)?;
        folder.pop();
    }
    Ok(folder)
}
