//! From images to the tokens that a vision transformer starts with.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::{
    backend::Backend,
    ops::{Linear, Mask},
    pixels::Pixels,
};

pub(crate) struct PatchEmbedding {
    projection: Linear,
    /// [cells, width].
    positions: Tensor,
    /// In the order of the tokens.
    pub cells: Vec<(usize, usize)>,
    patch: usize,
    /// Of an image, in pixels.
    pub side: usize,
    pub backend: Backend,
}

impl PatchEmbedding {
    /// `positions` is a square grid, row by row. The tokens come one `window` x `window` square after another.
    pub fn new(
        projection: Linear,
        positions: &Tensor,
        patch: usize,
        window: usize,
        backend: &Backend,
    ) -> Result<Self> {
        let grid = positions.dim(0)?.isqrt();
        let cells = windows(grid, window);
        let order = backend.indices(cells.iter().map(|(row, column)| row * grid + column))?;
        let positions = backend.place(positions)?.contiguous()?.index_select(&order, 0)?;
        Ok(Self { projection, positions, cells, patch, side: grid * patch, backend: backend.clone() })
    }

    /// [groups * cells, width], and the mask that keeps the groups apart. A token spans a group's images.
    pub fn forward(&self, groups: &[Vec<&Pixels>]) -> Result<(Tensor, Mask)> {
        let (patch, rows) = (self.patch, groups.len() * self.cells.len());
        let mut values = Vec::with_capacity(groups.len() * groups[0].len() * self.side * self.side * 3);
        for group in groups {
            for &(row, column) in &self.cells {
                for Pixels { side, values: pixels } in group {
                    for y in row * patch..(row + 1) * patch {
                        values.extend_from_slice(&pixels[(y * side + column * patch) * 3..][..patch * 3]);
                    }
                }
            }
        }
        let patches = self.backend.tensor(values, (rows, groups[0].len() * patch * patch * 3))?;
        let x = self.projection.add_to(&self.positions.repeat((groups.len(), 1))?, &patches)?;
        Ok((x, Mask::images(groups.len(), self.cells.len())))
    }

    /// Encodes a few images at a time: enough to fill a GPU, or to fit a CPU's cache.
    pub fn in_batches<I, O>(&self, images: &[I], forward: impl Fn(&[I]) -> Result<Vec<O>>) -> Result<Vec<O>> {
        let at_once = if self.backend.device.is_cpu() { 1024 } else { 16_384 } / self.cells.len();
        let mut outputs = vec![];
        for images in images.chunks(at_once.max(1)) {
            outputs.append(&mut forward(images)?);
        }
        Ok(outputs)
    }
}

pub(crate) fn check_side(side: usize, step: usize, most: usize) -> Result<usize> {
    ensure!(
        (1..=most).contains(&side) && side.is_multiple_of(step),
        "this model cannot read {side} px images; choose a multiple of {step} up to {most}"
    );
    Ok(side)
}

/// Reads a square grid of embeddings, [side * side, width], between its cells.
///
/// `centres` says where each new row and column lies in it.
pub(crate) fn resample(grid: &Tensor, centres: &[f32], kernel: fn(f32) -> f32) -> Result<Tensor> {
    let (from, to, width) = (grid.dim(0)?.isqrt(), centres.len(), grid.dim(1)?);
    let mut matrix = vec![0.; to * from];
    for (row, centre) in matrix.chunks_mut(from).zip(centres) {
        for tap in [-1., 0., 1., 2.].map(|offset| centre.floor() + offset) {
            row[(tap.max(0.) as usize).min(from - 1)] += kernel(tap - centre);
        }
    }
    let matrix = Tensor::from_vec(matrix, (to, from), &Device::Cpu)?;
    let rows = matrix.matmul(&grid.reshape((from, ()))?)?.reshape((to, from, width))?;
    Ok(matrix.broadcast_matmul(&rows)?.reshape(((), width))?)
}

/// The cells of a `side` x `side` grid as (row, column), one `window` x `window` square after another.
///
/// ```text
/// side 4, window 1:  0 1 2 3      window 2:  0 1 4 5
///                    4 5 6 7                 2 3 6 7
/// ```
/// Attention does not mind the order, so patches that will be merged can be neighbours from the start.
fn windows(side: usize, window: usize) -> Vec<(usize, usize)> {
    let (across, area) = (side / window, window * window);
    let cell = |i: usize| {
        let (square, within) = (i / area, i % area);
        (square / across * window + within / window, square % across * window + within % window)
    };
    (0..side * side).map(cell).collect()
}
