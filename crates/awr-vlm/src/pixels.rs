//! Images as the networks take them.

use awr_data::Image;

/// Each channel's mean, and its deviation.
pub(crate) const IMAGENET: [[f32; 3]; 2] = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];

/// A square, normalised image: [side, side, 3].
#[derive(Clone, Debug)]
pub struct Pixels {
    pub side: usize,
    pub values: Vec<f32>,
}

impl Pixels {
    /// `(value - mean) / deviation` by channel, for values from 0 to 1. The image is already square.
    pub(crate) fn normalised(image: &Image, [mean, deviation]: [[f32; 3]; 2]) -> Self {
        let scale = |rgb: &[u8; 3]| [0, 1, 2].map(|c| (f32::from(rgb[c]) / 255. - mean[c]) / deviation[c]);
        let values: Vec<_> = image.rgb.as_chunks().0.iter().map(scale).collect();
        Self { side: image.width, values: values.into_flattened() }
    }

    /// From -1 to 1.
    pub(crate) fn centred(image: &Image) -> Self {
        Self::normalised(image, [[0.5; 3]; 2])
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
