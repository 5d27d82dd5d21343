//! Images as the networks take them.

use anyhow::{Result, ensure};
use awr_data::Image;
use candle_core::{Device, Tensor};

use crate::backend::Backend;

/// A square, normalised image: [side, side, 3].
#[derive(Clone, Debug)]
pub struct Pixels {
    pub side: usize,
    pub values: Vec<f32>,
}

impl Pixels {
    /// `(value - mean) / deviation` by channel, for values from 0 to 1. The image is already square.
    pub(crate) fn normalised(image: &Image, mean: [f32; 3], deviation: [f32; 3]) -> Self {
        let scale = |rgb: &[u8; 3]| [0, 1, 2].map(|c| (f32::from(rgb[c]) / 255. - mean[c]) / deviation[c]);
        let values: Vec<_> = image.rgb.as_chunks().0.iter().map(scale).collect();
        Self { side: image.width, values: values.into_flattened() }
    }

    /// From -1 to 1.
    pub(crate) fn centred(image: &Image) -> Self {
        Self::normalised(image, [0.5; 3], [0.5; 3])
    }

    /// From -1 to 1, scaled to fit a black square. Of the spare rows or columns, `before` come first.
    pub(crate) fn fitted(image: &Image, side: usize, before: fn(usize) -> usize) -> Self {
        let ratio = image.width.max(image.height) as f64 / side as f64;
        let size = [image.width, image.height].map(|length| ((length as f64 / ratio) as usize).max(1));
        Self::interpolated(image, side, size, size.map(|length| before(side - length)))
    }

    /// From -1 to 1, stretched to `width` x `height` and placed with its corner at `x`, `y` in a black square.
    ///
    /// This is PyTorch's bilinear interpolation, which has no antialiasing and so is not an image library's.
    pub(crate) fn interpolated(
        image: &Image,
        side: usize,
        [width, height]: [usize; 2],
        [x, y]: [usize; 2],
    ) -> Self {
        let taps = |from: usize, to: usize| -> Vec<(usize, usize, f32)> {
            let tap = |i: usize| {
                let at = (from as f32 / to as f32).mul_add(i as f32 + 0.5, -0.5).max(0.);
                (at as usize, (at as usize + 1).min(from - 1), at.fract())
            };
            (0..to).map(tap).collect()
        };
        let columns = taps(image.width, width);
        let line = |y: usize| image.rgb[y * image.width * 3..][..image.width * 3].as_chunks::<3>().0;
        let mix = |a: f32, b: f32, share: f32| a + (b - a) * share;

        let mut values = vec![[-1.; 3]; side * side];
        let rows = values.chunks_mut(side).skip(y);
        for (row, (above, below, down)) in rows.zip(taps(image.height, height)) {
            let (above, below) = (line(above), line(below));
            for (pixel, &(left, right, across)) in row[x..].iter_mut().zip(&columns) {
                *pixel = [0, 1, 2].map(|c| {
                    let along = |line: &[[u8; 3]]| mix(line[left][c].into(), line[right][c].into(), across);
                    mix(along(above), along(below), down) / 127.5 - 1.
                });
            }
        }
        Self { side, values: values.into_flattened() }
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
/// `centres` says where each new row and column lies in it. The result has a row for each of `cells`.
pub(crate) fn resample(
    grid: &Tensor,
    centres: &[f32],
    kernel: fn(f32) -> f32,
    cells: &[(usize, usize)],
) -> Result<Tensor> {
    let (from, to, width) = (grid.dim(0)?.isqrt(), centres.len(), grid.dim(1)?);
    let mut matrix = vec![0.; to * from];
    for (row, centre) in matrix.chunks_mut(from).zip(centres) {
        for tap in [-1., 0., 1., 2.].map(|offset| centre.floor() + offset) {
            row[(tap.max(0.) as usize).min(from - 1)] += kernel(tap - centre);
        }
    }
    let matrix = Tensor::from_vec(matrix, (to, from), &Device::Cpu)?;
    let rows = matrix.matmul(&grid.reshape((from, ()))?)?.reshape((to, from, width))?;
    let order =
        Tensor::from_iter(cells.iter().map(|(row, column)| (row * to + column) as u32), &Device::Cpu)?;
    Ok(matrix.broadcast_matmul(&rows)?.reshape(((), width))?.index_select(&order, 0)?)
}

/// The cells of a `side` x `side` grid as (row, column), one `window` x `window` square after another.
///
/// ```text
/// side 4, window 1:  0 1 2 3      window 2:  0 1 4 5
///                    4 5 6 7                 2 3 6 7
/// ```
/// Attention does not mind the order, so patches that will be merged can be neighbours from the start.
pub(crate) fn windows(side: usize, window: usize) -> Vec<(usize, usize)> {
    let (across, area) = (side / window, window * window);
    let cell = |i: usize| {
        let (square, within) = (i / area, i % area);
        (square / across * window + within / window, square % across * window + within % window)
    };
    (0..side * side).map(cell).collect()
}

/// [groups * cells, images of a group * patch * patch * 3].
pub(crate) fn patches(
    groups: &[Vec<&Pixels>],
    cells: &[(usize, usize)],
    patch: usize,
    backend: &Backend,
) -> Result<Tensor> {
    let (rows, width) = (groups.len() * cells.len(), groups[0].len() * patch * patch * 3);
    let mut values = Vec::with_capacity(rows * width);
    for group in groups {
        for &(row, column) in cells {
            for image in group {
                let Pixels { side, values: pixels } = image;
                for y in row * patch..(row + 1) * patch {
                    values.extend_from_slice(&pixels[(y * side + column * patch) * 3..][..patch * 3]);
                }
            }
        }
    }
    backend.tensor(values, (rows, width))
}
