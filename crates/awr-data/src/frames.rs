//! The iterator over chosen frames, whether they come from a video or from a table of images.

use anyhow::{Result, ensure};

use crate::rgb::Image;

/// Decodes frames as they are asked for, and ends after the first error.
pub struct Frames {
    /// The frames still to give, as the source numbers them.
    wanted: std::vec::IntoIter<usize>,
    read: Box<dyn FnMut(usize) -> Result<Image> + Send>,
    /// The frame just given, kept only if it is asked for again.
    repeated: Option<Image>,
}

impl Frames {
    /// `read` is called once for each distinct frame of `wanted`, in order.
    pub(crate) fn new(wanted: Vec<usize>, read: impl FnMut(usize) -> Result<Image> + Send + 'static) -> Self {
        Self { wanted: wanted.into_iter(), read: Box::new(read), repeated: None }
    }
}

impl Iterator for Frames {
    type Item = Result<Image>;

    fn next(&mut self) -> Option<Self::Item> {
        let frame = self.wanted.next()?;
        let image = self.repeated.take().map_or_else(|| (self.read)(frame), Ok);
        match &image {
            Ok(image) => self.repeated = self.wanted.as_slice().starts_with(&[frame]).then(|| image.clone()),
            Err(_) => self.wanted = Default::default(),
        }
        Some(image)
    }
}

/// Collects a request for frames out of `len`.
pub(crate) fn ascending(frames: impl IntoIterator<Item = usize>, len: usize) -> Result<Vec<usize>> {
    let within = |frame| {
        ensure!(frame < len, "frame {frame} was asked for, but there are only {len}");
        Ok(frame)
    };
    let frames = frames.into_iter().map(within).collect::<Result<Vec<_>>>()?;
    ensure!(frames.is_sorted(), "frames must be asked for in ascending order");
    Ok(frames)
}
