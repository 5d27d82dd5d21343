//! Vision-language models in candle: the one-pass TOPReward [`Scorer`], and the frozen image encoders whose
//! features calibration and the policies read.

mod ablations;
mod arithmetic;
mod backbone;
mod chat;
mod checkpoint;
mod compute;
mod decoder;
mod encoder;
mod follow;
mod models;
mod ops;
mod pixels;
mod scorer;
mod sequence;
mod text;

pub use arithmetic::{Arithmetic, Role};
pub use chat::Part;
pub use checkpoint::Source;
pub use compute::Compute;
pub use follow::Follower;
pub use models::{dinov2::Dinov2, paligemma::PaliGemmaTower, siglip::SiglipConfig, smolvlm::SmolVlmTower};
pub use pixels::Pixels;
pub use scorer::{Answer, Clip, Frame, Scorer, statement};
pub use sequence::Token;
pub use text::{TaskTokenizer, Text};

/// A frozen network from one image to a fixed number of tokens.
pub trait ImageEncoder: Send + Sync {
    /// Tokens per image, and values per token.
    fn shape(&self) -> [usize; 2];

    /// Resizes and normalises a camera frame as this network expects.
    fn prepare(&self, image: &awr_data::Image) -> Pixels;

    /// [images, tokens, width].
    fn features(&self, images: &[Pixels]) -> anyhow::Result<Vec<f32>>;
}
