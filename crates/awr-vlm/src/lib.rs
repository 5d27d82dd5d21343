//! Vision-language models: TOPReward's [`Scorer`], run here in candle or behind a server, and the frozen
//! image encoders whose features calibration and the policies read.

mod backbone;
mod backbones;
mod backend;
#[cfg(test)]
mod candle_parity;
mod decoder;
mod dinov2;
mod encoder;
mod local;
mod ops;
mod patches;
mod pixels;
mod prompt_version;
pub mod remote;
mod resnet;
mod scorer;
mod sequence;
mod siglip;
mod source;
mod tokenizer;
mod weights;

pub use backend::{check_device, free_gpu_memory};
pub use dinov2::Dinov2;
pub use encoder::ImageEncoder;
pub use local::{Answer, Follower, LocalScorer};
pub use pixels::Pixels;
pub use prompt_version::prompt_version;
pub use resnet::ResNet;
pub use scorer::{Answers, Clip, Frame, LogP, PromptSegment, Scorer, Turn, bare_task};
pub use sequence::Token;
pub use siglip::SiglipTower;
pub use source::Source;
pub use tokenizer::TaskTokenizer;
