//! Which model scores, and how.

use anyhow::{Result, ensure};
use awr_core::{Compute, Device, PrecisionPolicy, Role};
use awr_reward::Sampling;
use awr_vlm::{
    LocalScorer, Scorer, Turn,
    remote::{self, Need, RemoteScorer},
};
use serde::{Deserialize, Serialize};

use crate::{
    config::{AnnotateConfig, Config, NO_MODEL},
    memory,
    reporter::Reporter,
};

pub const CHAT_TEMPLATE: &str = "This server answers only after its chat template. That is not TOPReward's \
    measurement: in the paper it takes Qwen3-VL-8B's VOC from 0.945 to 0.500.";

/// Everything about the model that a score depends on. `None` is the model's own default.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ScorerSettings {
    pub model: String,
    pub prefixes: usize,
    pub max_frames: Option<usize>,
    pub image_size: Option<usize>,
    pub precision: PrecisionPolicy,
}

impl ScorerSettings {
    /// A model that has `recorded` scores keeps their precision.
    pub fn resolve(config: &Config, recorded: Option<&Self>, reporter: &dyn Reporter) -> Result<Self> {
        let (AnnotateConfig { model, prefixes, max_frames, image_size, .. }, device) =
            (config.annotate.clone(), config.device());
        let model = if config.has_model() { model } else { Some(NO_MODEL.into()) };
        let model = model.unwrap_or(match device {
            Device::Cuda(_) => "Qwen/Qwen3-VL-8B-Instruct".into(),
            _ => "HuggingFaceTB/SmolVLM2-500M-Video-Instruct".into(),
        });
        let recorded = recorded.filter(|recorded| recorded.model == model);
        Ok(Self {
            prefixes: prefixes.unwrap_or(15),
            max_frames,
            image_size,
            precision: match recorded.map(|recorded| recorded.precision).or(config.precision) {
                Some(precision) => precision,
                None if model == NO_MODEL || remote::is_remote(&model) => {
                    Compute::new(device, None, Role::Scoring).precision
                }
                None => memory::precision(reporter.source(&model), device)?,
            },
            model,
        })
    }

    pub fn is_none(&self) -> bool {
        self.model == NO_MODEL
    }

    pub fn load(&self, config: &Config, need: Need, reporter: &dyn Reporter) -> Result<Box<dyn Scorer>> {
        let name = &self.model;
        if !remote::is_remote(name) {
            return Ok(Box::new(self.load_local(config, reporter)?));
        }
        // A run folder remembers its model, but a folder is not the user's consent.
        ensure!(
            !config.model_is_remembered,
            "this folder's model is remote, and frames go to it only when it is named; add --model '{name}'"
        );
        let scorer = RemoteScorer::connect(name, self.image_size, need, &config.remote()?)?;
        reporter.note(&format!("Sending frames to {}, for {name}", scorer.origin()));
        if need == Need::LogProbabilities && scorer.turn() == Turn::Closed {
            reporter.note(CHAT_TEMPLATE);
        }
        Ok(Box::new(scorer))
    }

    pub fn load_local(&self, config: &Config, reporter: &dyn Reporter) -> Result<LocalScorer> {
        ensure!(!self.is_none(), "this needs a vision-language model, and --model is none; name one");
        let (source, compute) =
            (reporter.source(&self.model), Compute { device: config.device(), precision: self.precision });
        memory::check(source, compute)?;
        reporter.note(&format!("Scoring with {} in {}", self.model, self.precision));
        LocalScorer::load(source, self.image_size, compute)
    }

    pub fn sampling(&self, model: &dyn Scorer, length: usize, fps: f64) -> Result<Sampling> {
        Sampling::new(length, fps, self.prefixes, self.max_frames.unwrap_or(model.default_max_frames()))
    }
}
