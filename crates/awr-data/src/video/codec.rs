//! What each built-in codec implements.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::boxes::Body;
use crate::rgb::Image;

pub(super) trait Codec: Send {
    /// Whether decoding can begin at this key frame.
    fn starts_at(&self, _key_frame: &[u8]) -> bool {
        true
    }

    /// Decodes the sample numbered `sample`, which may finish frames of earlier samples too.
    fn decode(&mut self, sample: usize, bytes: Vec<u8>, output: &mut FrameBuffer) -> Result<()>;

    /// Gives up the frames that are held back, and gets ready to begin at another key frame.
    fn restart(&mut self, output: &mut FrameBuffer) -> Result<()>;
}

/// Takes the wanted frames from a codec, by sample number.
pub(super) struct FrameBuffer {
    pub wanted: HashSet<usize>,
    pub ready: HashMap<usize, Image>,
}

impl FrameBuffer {
    pub fn wants(&self, sample: usize) -> bool {
        self.wanted.contains(&sample)
    }

    pub fn offer(&mut self, sample: usize, convert: impl FnOnce() -> Image) {
        if self.wanted.remove(&sample) {
            self.ready.insert(sample, convert());
        }
    }
}

/// Splits an H.264 or HEVC sample into its units, each of which follows its length.
pub(super) fn nal_units(sample: &[u8], length_size: usize) -> Result<Vec<&[u8]>> {
    let (mut rest, mut units) = (Body(sample), Vec::new());
    while !rest.0.is_empty() {
        let unit = rest.number(length_size).and_then(|len| rest.take(len as usize));
        units.push(unit.ok().context("the data is damaged")?);
    }
    units.retain(|unit| !unit.is_empty());
    Ok(units)
}
