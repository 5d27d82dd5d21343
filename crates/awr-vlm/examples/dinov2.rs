//! Prints DINOv2's hidden states for an image, for `scripts/parity dinov2`.
//!
//! usage: dinov2 MODEL IMAGE LAYER...

use anyhow::{Result, bail};
use awr_core::{Compute, Precision};
use awr_data::Image;
use awr_vlm::{Dinov2, ImageEncoder, Source};

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [name, image, layers @ ..] = &args[..] else { bail!("usage: dinov2 MODEL IMAGE LAYER...") };
    let layers = layers.iter().map(|layer| layer.parse()).collect::<Result<Vec<_>, _>>()?;
    let image = Image::decode(&std::fs::read(image)?)?;
    let dinov2 =
        Dinov2::load(Source { name, progress: &|_| {} }, image.width, &layers, Compute::cpu(Precision::F32))?;
    println!("{}", serde_json::to_string(&dinov2.features(&[dinov2.prepare(&image)])?)?);
    Ok(())
}
