//! LeRobot's default image augmentation: torchvision's transforms on bytes, three of six at a time.
//! Also a change of light, which is cheap enough for features that are cached.

use rand::{Rng, RngExt, seq::index};
use serde::{Deserialize, Serialize};

type Rgb = [u8; 3];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transform {
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    /// In turns of the colour wheel.
    Hue(f32),
    Sharpness(f32),
    /// A turn about the centre, then a shift in pixels. What comes into view is black.
    Affine {
        degrees: f32,
        shift: [i32; 2],
    },
}

impl Transform {
    /// The transforms of one image, in the order in which they apply.
    pub fn draw(rng: &mut impl Rng, width: usize, height: usize) -> Vec<Self> {
        let mut within = |middle: f32, reach: f32| middle + rng.random_range(-reach..=reach);
        let all = [
            Self::Brightness(within(1., 0.2)),
            Self::Contrast(within(1., 0.2)),
            Self::Saturation(within(1., 0.5)),
            Self::Hue(within(0., 0.05)),
            Self::Sharpness(within(1., 0.5)),
            Self::Affine {
                degrees: within(0., 5.),
                shift: [width, height].map(|length| within(0., 0.05 * length as f32).round() as i32),
            },
        ];
        let mut chosen = index::sample(rng, all.len(), 3).into_vec();
        chosen.sort();
        chosen.into_iter().map(|i| all[i]).collect()
    }

    /// `rgb` is [height, width, 3].
    pub fn apply(self, rgb: &mut [u8], width: usize) {
        let pixels: &mut [Rgb] = rgb.as_chunks_mut().0;
        let mut each =
            |change: &dyn Fn(Rgb) -> Rgb| pixels.iter_mut().for_each(|pixel| *pixel = change(*pixel));
        match self {
            Self::Brightness(factor) => each(&|pixel| away_from([0.; 3], pixel, factor)),
            Self::Saturation(factor) => each(&|pixel| away_from([grey(pixel); 3], pixel, factor)),
            Self::Hue(turns) => each(&|pixel| turn_hue(pixel, turns)),
            Self::Contrast(factor) => {
                let mean =
                    pixels.iter().map(|&pixel| f64::from(grey(pixel))).sum::<f64>() / pixels.len() as f64;
                pixels.iter_mut().for_each(|pixel| *pixel = away_from([mean as f32; 3], *pixel, factor));
            }
            Self::Sharpness(factor) => sharpen(pixels, width, factor),
            Self::Affine { degrees, shift } => turn_and_shift(pixels, width, degrees, shift),
        }
    }
}

/// As under another lamp: brighter or darker by a factor of up to `exp(strength)`, and tinted a third as much.
pub fn relight(rgb: &mut [u8], strength: f32, rng: &mut impl Rng) {
    let brightness = rng.random_range(-1f32..1.);
    let gains = [(); 3].map(|()| (strength * (brightness + rng.random_range(-1f32..1.) / 3.)).exp());
    for pixel in rgb.as_chunks_mut::<3>().0 {
        *pixel = [0, 1, 2].map(|c| (f32::from(pixel[c]) * gains[c] + 0.5) as u8);
    }
}

/// Multiplies a pixel's distance from `base`. The cast clamps and rounds down, as torchvision does.
fn away_from(base: [f32; 3], pixel: Rgb, factor: f32) -> Rgb {
    [0, 1, 2].map(|c| (base[c] + (f32::from(pixel[c]) - base[c]) * factor) as u8)
}

fn grey(pixel: Rgb) -> f32 {
    let [r, g, b] = pixel.map(f32::from);
    (0.2989 * r + 0.587 * g + 0.114 * b).floor()
}

fn turn_hue(pixel: Rgb, turns: f32) -> Rgb {
    let [r, g, b] = pixel.map(|value| f32::from(value) / 255.);
    let value = r.max(g).max(b);
    let chroma = value - r.min(g).min(b);
    let sixths = match value {
        _ if chroma == 0. => return pixel,
        _ if value == r => (g - b) / chroma,
        _ if value == g => 2. + (b - r) / chroma,
        _ => 4. + (r - g) / chroma,
    };
    [5., 3., 1.].map(|offset| {
        let along = (sixths + 6. * turns + offset).rem_euclid(6.);
        ((value - chroma * along.min(4. - along).clamp(0., 1.)) * 255.999) as u8
    })
}

/// Away from a blur in which a pixel counts five times and each of its neighbours once. The border stays.
fn sharpen(pixels: &mut [Rgb], width: usize, factor: f32) {
    let before = pixels.to_vec();
    for y in 1..before.len() / width - 1 {
        for at in y * width + 1..(y + 1) * width - 1 {
            let around = [at - width, at, at + width].map(|middle| &before[middle - 1..=middle + 1]);
            let sum =
                |c: usize| around.iter().copied().flatten().map(|pixel| u16::from(pixel[c])).sum::<u16>();
            let blurred = [0, 1, 2].map(|c| f32::from((sum(c) + 4 * u16::from(before[at][c]) + 6) / 13));
            pixels[at] = away_from(blurred, before[at], factor);
        }
    }
}

/// Each pixel takes the nearest one to where it came from.
fn turn_and_shift(pixels: &mut [Rgb], width: usize, degrees: f32, shift: [i32; 2]) {
    let (before, size) = (pixels.to_vec(), [width, pixels.len() / width]);
    let ((sin, cos), centre) = (degrees.to_radians().sin_cos(), size.map(|length| (length - 1) as f32 / 2.));
    for (at, pixel) in pixels.iter_mut().enumerate() {
        let place = [at % width, at / width];
        let [x, y] = [0, 1].map(|axis| place[axis] as f32 - centre[axis] - shift[axis] as f32);
        let from = [centre[0] + cos * x + sin * y, centre[1] - sin * x + cos * y].map(f32::round_ties_even);
        let inside = (0..2).all(|axis| (0.0..size[axis] as f32).contains(&from[axis]));
        *pixel = if inside { before[from[1] as usize * width + from[0] as usize] } else { [0; 3] };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(transform: Transform, pixels: &[Rgb], width: usize) -> Vec<Rgb> {
        let mut pixels = pixels.to_vec();
        transform.apply(pixels.as_flattened_mut(), width);
        pixels
    }

    #[test]
    fn transforms_give_values_worked_out_by_hand() {
        let pixels = [[200, 0, 0], [10, 10, 10]];
        assert_eq!(after(Transform::Brightness(1.5), &pixels, 2), [[255, 0, 0], [15; 3]]);
        assert_eq!(after(Transform::Saturation(0.), &pixels, 2)[0], [59; 3]);
        assert_eq!(after(Transform::Contrast(0.), &pixels, 2), [[34; 3]; 2]);
        assert_eq!(after(Transform::Hue(0.5), &pixels, 2), [[0, 200, 200], [10; 3]]);
        assert_eq!(after(Transform::Affine { degrees: 0., shift: [1, 0] }, &pixels, 2), [[0; 3], pixels[0]]);
        assert_eq!(after(Transform::Sharpness(0.), &pixels, 2), pixels);
        let dot: Vec<_> = (0..9).map(|at| [if at == 4 { 130 } else { 0 }; 3]).collect();
        assert_eq!(after(Transform::Sharpness(0.), &dot, 3)[4], [50; 3]);
    }
}
