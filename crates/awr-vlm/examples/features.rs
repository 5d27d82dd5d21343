//! Times the image features that training caches, for `scripts/bench`.
//!
//! usage: features MODEL SIZE FRAMES

use std::time::Instant;

use anyhow::{Result, bail};
use awr_core::{Compute, PrecisionPolicy};
use awr_data::Image;
use awr_vlm::{ImageEncoder, SiglipTower, Source};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [name, side, frames] = &args[..] else { bail!("usage: features MODEL SIZE FRAMES") };
    let compute = Compute::cpu(PrecisionPolicy::Mixed);
    let tower = SiglipTower::load_smolvlm(Source { name, progress: &|_| {} }, None, side.parse()?, compute)?;
    let image = Image { width: 640, height: 480, rgb: (0..640 * 480 * 3).map(|i| (i % 251) as u8).collect() };

    tower.features(&[tower.prepare(&image)])?;
    let start = Instant::now();
    let images: Vec<_> = (0..frames.parse()?).map(|_: usize| tower.prepare(&image)).collect();
    tower.features(&images)?;
    println!(
        "{}",
        serde_json::json!({"seconds_per_image": start.elapsed().as_secs_f64() / images.len() as f64})
    );
    Ok(())
}
