//! Prints an image's features, for `scripts/parity dinov2 resnet`: DINOv2's after these layers, or else a ResNet's.
//!
//! usage: encode MODEL IMAGE [LAYER...]

use anyhow::{Result, bail};
use awr_core::{Compute, Precision};
use awr_data::Image;
use awr_vlm::{Dinov2, ImageEncoder, ResNet, Source};

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [name, image, layers @ ..] = &args[..] else { bail!("usage: encode MODEL IMAGE [LAYER...]") };
    let layers = layers.iter().map(|layer| layer.parse()).collect::<Result<Vec<_>, _>>()?;
    let (image, source) = (Image::decode(&std::fs::read(image)?)?, Source { name, progress: &|_| {} });
    let encoder: Box<dyn ImageEncoder> = match layers.is_empty() {
        true => Box::new(ResNet::load(source, image.width)?),
        false => Box::new(Dinov2::load(source, image.width, &layers, Compute::cpu(Precision::F32))?),
    };
    println!("{}", serde_json::to_string(&encoder.features(&[encoder.prepare(&image)])?)?);
    Ok(())
}
