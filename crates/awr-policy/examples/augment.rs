//! Augments an image, for `scripts/parity`.
//!
//! `augment RGB WIDTH DRAWS` prints a JSON line per draw, with its transforms, and writes what each alone
//! makes of the image to `RGB.out`.

use std::{env, fs};

use anyhow::{Result, bail};
use awr_policy::Transform;
use rand::{SeedableRng, rngs::ChaCha8Rng};

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [path, width, draws] = &args[..] else { bail!("usage: augment RGB WIDTH DRAWS") };
    let (rgb, width, mut out) = (fs::read(path)?, width.parse()?, Vec::new());
    for seed in 0..draws.parse()? {
        let transforms = Transform::draw(&mut ChaCha8Rng::seed_from_u64(seed), width, rgb.len() / 3 / width);
        println!("{}", serde_json::to_string(&transforms)?);
        for transform in transforms {
            let mut changed = rgb.clone();
            transform.apply(&mut changed, width);
            out.extend(changed);
        }
    }
    Ok(fs::write(format!("{path}.out"), out)?)
}
