//! PaliGemma's SigLIP tower and projector, as pi0 sees a camera.

use std::path::Path;

use anyhow::Result;
use awr_core::{Compute, Role, siglip::SiglipConfig};
use awr_data::Image;

use crate::{
    backend::Backend,
    encoder::ImageEncoder,
    pixels::Pixels,
    siglip::{Mount, Siglip},
    weights::Weights,
};

pub struct PaliGemmaTower(Siglip);

impl PaliGemmaTower {
    /// `file` holds the tower's tensors under one prefix, and the projector's `weight` and `bias` under another.
    pub fn load(
        file: &Path,
        [tower, projection]: [&str; 2],
        config: &SiglipConfig,
        token_width: usize,
        compute: Compute,
    ) -> Result<Self> {
        let weights = Weights::open(&[file], Backend::new(compute, Role::Pi0Tower)?)?;
        let mount = Mount { tower, projection, window: 1, token_width };
        Siglip::new(&weights, config, mount, config.image_size).map(Self)
    }
}

impl ImageEncoder for PaliGemmaTower {
    fn shape(&self) -> [usize; 2] {
        self.0.shape
    }

    fn prepare(&self, image: &Image) -> Pixels {
        Pixels::fitted(image, self.0.side, |spare| spare / 2)
    }

    fn features(&self, images: &[Pixels]) -> Result<Vec<f32>> {
        self.0.features(images)
    }
}
