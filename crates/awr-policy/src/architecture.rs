//! The trait that a policy implements. Nothing outside `policies/` asks which policy it has.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use awr_core::{Role, siglip::SiglipConfig};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{network::Network, optimizer::Optimizer, parameters::Builder};

/// Settings by name, as a config has them.
pub type Fields = Map<String, Value>;

/// What a policy's defaults may depend on.
#[derive(Clone, Copy, Default)]
pub struct DataSummary {
    pub fps: f64,
    pub has_cameras: bool,
    pub has_environment_state: bool,
}

/// What holds for a policy whatever its settings.
pub struct PolicyInfo {
    pub name: &'static str,
    /// The checkpoint that training starts from by default.
    pub base: Option<&'static str>,
    /// Whether it can only start from a checkpoint.
    pub needs_base: bool,
    pub acting: Role,
    /// Otherwise LeRobot needs our plugin.
    pub in_lerobot: bool,
    /// Of a usual run, as is the batch size.
    pub steps: usize,
    pub batch_size: usize,
    pub(crate) optimizer: Optimizer,
    /// The defaults that depend on the data, and on the settings that are given.
    pub(crate) defaults_for: fn(DataSummary, &Fields) -> Fields,
    /// The settings that shape the weights, which training from a checkpoint cannot change.
    pub(crate) shaping: &'static [&'static str],
    /// The settings that name another model. The same model may go by another name, such as a folder's.
    pub(crate) models: &'static [&'static str],
    /// The settings that must be from 1 to 4096, besides `chunk_size`. The first is the sampler's steps.
    pub(crate) counts: &'static [&'static str],
    /// Whether LeRobot's pipelines for the policy have the steps for relative actions.
    pub(crate) has_relative_steps: bool,
    /// Parts of tensor names, each with what some checkpoints have in its place.
    pub(crate) aliases: &'static [[&'static str; 2]],
}

/// The frozen model whose features a policy takes. A `model` is a Hub id or a folder; images are square.
#[derive(Clone, Debug, PartialEq)]
pub enum EncoderSpec {
    Dinov2 {
        model: String,
        size: usize,
    },
    ResNet {
        model: String,
        size: usize,
        /// The strength with which each frame is [`crate::relight`]ed for training.
        lighting: f32,
    },
    SmolVlm {
        model: String,
        size: usize,
        /// A policy's own copy of the weights: the file, and what precedes SmolVLM2's tensor names in it.
        within: Option<(PathBuf, &'static str)>,
    },
    PaliGemma {
        weights: PathBuf,
        /// The modules' names in `weights`.
        tower: String,
        projector: String,
        config: SiglipConfig,
        token_width: usize,
    },
}

impl EncoderSpec {
    /// The side of the images that it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Dinov2 { size, .. } | Self::ResNet { size, .. } | Self::SmolVlm { size, .. } => *size,
            Self::PaliGemma { config, .. } => config.image_size,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenizerSpec {
    /// A Hub id or a folder.
    pub model: String,
    pub max_tokens: usize,
}

/// The sizes of one frame's data.
#[derive(Clone, Copy)]
pub struct Widths {
    pub cameras: usize,
    /// Of all cameras together. Only a network that takes any number of them is sure to be told.
    pub features: usize,
    pub state: usize,
    pub environment: usize,
    pub action: usize,
    /// How many tasks are told apart by number.
    pub tasks: usize,
}

/// A policy's own settings, and all that follows from them. They include `chunk_size` and `n_action_steps`;
/// the optimizer's are kept apart.
pub trait Architecture: Send + Sync {
    /// What can be refused without opening a file.
    fn check(&self) -> Result<()>;

    /// `vlm` is the folder of [`Architecture::vlm`].
    fn build(&self, builder: &mut Builder, widths: Widths, vlm: Option<&Path>) -> Result<Box<dyn Network>>;

    /// `checkpoint` is the policy that is started from or served.
    fn image_encoder(&self, checkpoint: Option<&Path>) -> Result<EncoderSpec>;

    fn uses_images(&self) -> bool {
        true
    }

    fn uses_environment_state(&self) -> bool {
        false
    }

    /// Whether it is told which of the training set's tasks to do, by number.
    fn numbers_tasks(&self) -> bool {
        false
    }

    /// The frames from one predicted action to the next, and from one image that is trained on to the next.
    fn stride(&self) -> usize {
        1
    }

    /// The tokens and channels of each image, if the network takes them as a map, and as they are.
    fn feature_map(&self) -> Option<[usize; 2]> {
        None
    }

    /// How many noises and flow times each observation of a batch is trained with.
    fn noise_draws(&self) -> usize {
        1
    }

    /// Multiplies the noise that the sampler starts from.
    fn temperature(&self) -> f32 {
        1.
    }

    /// The steps and the batch size for so many frames, where [`PolicyInfo`]'s do not hold.
    fn usual_run(&self, _frames: usize) -> Option<[usize; 2]> {
        None
    }

    fn tokenizer(&self) -> Option<TokenizerSpec> {
        None
    }

    /// The model that the policy is built around, and what precedes that model's tensor names in the policy.
    fn vlm(&self) -> Option<(&str, &'static str)> {
        None
    }

    /// Turns our settings into those of `config.json`.
    fn export_config(&self, _config: &mut Fields) {}

    /// The inverse. `tokenizer` is the one that the policy's processors name.
    fn import_config(&self, _config: &mut Fields, _tokenizer: Option<String>) {}
}

/// Reads one policy's settings, and gives them as fields too, with the defaults filled in.
pub type Parse = fn(&Fields) -> serde_json::Result<(Arc<dyn Architecture>, Fields)>;

pub fn parse<A: Architecture + Serialize + DeserializeOwned + 'static>(
    fields: &Fields,
) -> serde_json::Result<(Arc<dyn Architecture>, Fields)> {
    let settings = A::deserialize(fields)?;
    let fields = fields_of(&settings);
    Ok((Arc::new(settings), fields))
}

pub fn fields_of(settings: &impl Serialize) -> Fields {
    serde_json::to_value(settings).and_then(serde_json::from_value).expect("settings are a table")
}

/// Refuses a fresh network that could exhaust memory before its needs are even estimated.
pub fn check_size(parameters: usize, settings: &str) -> Result<()> {
    ensure!(
        parameters <= 1 << 30,
        "with its {settings}, the network has over a billion parameters; make it smaller"
    );
    Ok(())
}
