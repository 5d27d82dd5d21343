//! The frozen networks that turn a frame into the features which calibration or a policy reads.

use std::path::PathBuf;

use anyhow::{Context, Result};
use awr_core::{Compute, Precision, Role};
use awr_data::Image;
use awr_policy::{EncoderSpec, PolicySettings};
use awr_reward::{
    FEATURE_LAYERS, FEATURE_MODEL, FEATURE_SIZE, FEATURE_VERSION, first_spellings, minmax_pool,
};
use awr_vlm::{Dinov2, ImageEncoder, Pixels, ResNet, SiglipTower, TaskTokenizer};

use crate::{reporter::Reporter, start::tensors_digest};

pub struct FrozenEncoder {
    pub encoder: Box<dyn ImageEncoder>,
    /// Differs whenever the features would.
    pub identity: String,
    /// Whether its features are worth storing as `f32`.
    pub exact: bool,
    /// The side that a frame is shrunk to before it is relit for training, and the strength of that.
    pub lighting: Option<(usize, f32)>,
}

impl FrozenEncoder {
    pub fn for_calibration(compute: Compute, reporter: &dyn Reporter) -> Result<Self> {
        Self::load(EncoderSpec::Dinov2 { model: FEATURE_MODEL.into(), size: FEATURE_SIZE }, compute, reporter)
    }

    pub fn load(spec: EncoderSpec, compute: Compute, reporter: &dyn Reporter) -> Result<Self> {
        let mut precision = compute.precision;
        let (encoder, network): (Box<dyn ImageEncoder>, _) = match spec {
            EncoderSpec::Dinov2 { model, size } => {
                precision = compute.precision_of(Role::Dinov2).into();
                let dinov2 = Dinov2::load(reporter.source(&model), size, &FEATURE_LAYERS, compute)?;
                (Box::new(Pooled(dinov2)), format!("dinov2 {FEATURE_VERSION} {model} {size}"))
            }
            EncoderSpec::ResNet { model, size, lighting } => {
                let source = reporter.source(&model);
                let encoder = Box::new(ResNet::load(source, size)?);
                let is_used = |name: &str| name.starts_with("layer2.") && name.contains(".conv");
                let identity = format!(
                    "resnet {} {size} {lighting}",
                    tensors_digest(&source.file("model.safetensors")?, is_used)?
                );
                return Ok(Self { encoder, identity, exact: false, lighting: Some((size, lighting)) });
            }
            EncoderSpec::SmolVlm { model, size, within } => {
                let (source, within) =
                    (reporter.source(&model), within.as_ref().map(|(file, prefix)| (&**file, *prefix)));
                let tower = SiglipTower::load_smolvlm(source, within, size, compute)?;
                let weights =
                    within.map_or_else(|| source.file("model.safetensors"), |(file, _)| Ok(file.into()))?;
                let is_tower = |name: &str| name.contains(".vision_model.") || name.contains(".connector.");
                (Box::new(tower), format!("smolvlm {} {size}", tensors_digest(&weights, is_tower)?))
            }
            EncoderSpec::PaliGemma { weights, tower, projector, config, token_width } => {
                let digest = tensors_digest(&weights, |name| {
                    name.starts_with(&tower) || name.starts_with(&projector)
                })?;
                let tower = SiglipTower::load_paligemma(
                    &weights,
                    [&tower, &projector],
                    &config,
                    token_width,
                    compute,
                )?;
                (Box::new(tower), format!("paligemma {digest} {}", config.image_size))
            }
        };
        let exact = encoder.shape()[0] == 1 || precision == Precision::F32.into();
        Ok(Self { encoder, identity: format!("{network} {precision}"), exact, lighting: None })
    }
}

/// DINOv2's tokens, pooled into one.
struct Pooled(Dinov2);

impl Pooled {
    fn pool(&self, tokens: &[f32]) -> Vec<f32> {
        minmax_pool(
            &tokens.chunks(tokens.len() / FEATURE_LAYERS.len()).collect::<Vec<_>>(),
            self.0.shape()[1],
        )
    }

    fn values(&self) -> usize {
        self.0.shape().iter().product()
    }
}

impl ImageEncoder for Pooled {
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
pub struct Tokenizer {
    text: Option<TaskTokenizer>,
    /// For a policy that knows tasks by their place here.
    numbered: Vec<String>,
}

impl Tokenizer {
    pub fn of(policy: &PolicySettings, numbered: &[String], reporter: &dyn Reporter) -> Result<Self> {
        let text =
            policy.tokenizer().map(|spec| TaskTokenizer::load(reporter.source(&spec.model), spec.max_tokens));
        Ok(Self { text: text.transpose()?, numbered: numbered.into() })
    }

    pub fn is_used(&self) -> bool {
        self.text.is_some() || !self.numbered.is_empty()
    }

    /// The tokens, and whether the task had to be cut short to fit, as LeRobot cuts it.
    pub fn tokens(&self, task: &str) -> Result<(Vec<u32>, bool)> {
        if self.numbered.is_empty() {
            return self.text.as_ref().map_or(Ok((vec![], false)), |tokenizer| tokenizer.encode(task));
        }
        let known = || self.numbered.iter().map(String::as_str);
        let number = known().position(|known| known == task).or_else(|| {
            let spelling = first_spellings(known().chain([task])).pop()?;
            known().position(|known| known == spelling)
        });
        let unseen = || format!("the policy never saw the task {task:?}; give it one of {:?}", self.numbered);
        Ok((vec![number.with_context(unseen)? as u32], false))
    }
}

/// The local folder of a model or policy, once it holds these files.
pub fn local_folder(name: &str, files: &[&str], reporter: &dyn Reporter) -> Result<PathBuf> {
    let mut folder = PathBuf::new();
    for file in files {
        folder = reporter.source(name).file(file)?;
        folder.pop();
    }
    Ok(folder)
}
