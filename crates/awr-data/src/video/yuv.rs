//! YUV to RGB. For 8-bit video with halved chroma, which is nearly all video, the result is bit for bit
//! what ffmpeg gives LeRobot on x86: the nearest chroma sample, and 16-bit products that round down.

use awr_kernels::vectorised;

use crate::rgb::Image;

/// How a stream says that its colours are coded.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Colour {
    /// `MatrixCoefficients` of ITU-T H.273. Zero is RGB only with full chroma, and otherwise says nothing.
    pub matrix: u8,
    pub full_range: bool,
}

/// What each of Y, U and V adds to R, G and B.
struct Gains {
    black: f32,
    y: f32,
    v_red: f32,
    u_green: f32,
    v_green: f32,
    u_blue: f32,
}

impl Colour {
    fn gains(self) -> Gains {
        let (red, blue) = match self.matrix {
            1 => (0.2126, 0.0722),
            4 => (0.30, 0.11),
            7 => (0.212, 0.087),
            9 | 10 => (0.2627, 0.0593),
            // BT.601, which ffmpeg also assumes when the stream does not say.
            _ => (0.299, 0.114),
        };
        let (black, y, chroma) =
            if self.full_range { (0.0, 1.0, 1.0) } else { (16.0, 255.0 / 219.0, 255.0 / 224.0) };
        let (v_red, u_blue) = (2.0 * (1.0 - red) * chroma, 2.0 * (1.0 - blue) * chroma);
        let green: f32 = 1.0 - red - blue;
        Gains { black, y, v_red, u_green: -u_blue * blue / green, v_green: -v_red * red / green, u_blue }
    }
}

pub(super) struct Plane<'a, T> {
    pub samples: &'a [T],
    pub stride: usize,
}

impl<T> Plane<'_, T> {
    fn row(&self, row: usize, len: usize) -> &[T] {
        &self.samples[row * self.stride..][..len]
    }
}

/// A decoded frame.
pub(super) struct Yuv<'a, T> {
    pub width: usize,
    pub height: usize,
    pub y: Plane<'a, T>,
    /// U and V; a grey frame has none.
    pub chroma: Option<[Plane<'a, T>; 2]>,
    /// Whether chroma has half the width, and half the height.
    pub halved: (bool, bool),
    pub bits: u8,
    pub colour: Colour,
}

impl<T: Copy + Into<u16>> Yuv<'_, T> {
    pub fn to_rgb(&self) -> Image {
        let mut rgb = vec![0; self.width * self.height * 3];
        match &self.chroma {
            Some(chroma) if self.bits == 8 && self.halved.0 => vectorised(
                #[inline(always)]
                || self.convert_in_16_bits(chroma, &mut rgb),
            ),
            _ => self.convert_exactly(&mut rgb),
        }
        Image { width: self.width, height: self.height, rgb }
    }

    /// Each step is its own loop over a row, in the form that the compiler vectorises.
    #[inline(always)]
    fn convert_in_16_bits(&self, [u, v]: &[Plane<T>; 2], rgb: &mut [u8]) {
        let gains = self.colour.gains();
        let [y_gain, v_red, u_green, v_green, u_blue] =
            [gains.y, gains.v_red, gains.u_green, gains.v_green, gains.u_blue]
                .map(|g| (g * 8192.0).round() as i16);
        let black = gains.black as i16;
        let scale = |sample: T, zero: i16, gain: i16| {
            let centred = (sample.into() as i16).wrapping_sub(zero) << 3;
            ((i32::from(centred) * i32::from(gain)) >> 16) as i16
        };

        let (width, pairs) = (self.width, self.width.div_ceil(2));
        let mut tints = [(); 3].map(|()| vec![[0i16; 2]; pairs]);
        for row in 0..self.height {
            let [red, green, blue] = tints.each_mut().map(|tint| &mut tint[..pairs]);
            if !self.halved.1 || row % 2 == 0 {
                let chroma_row = row >> u8::from(self.halved.1);
                let (u, v) = (u.row(chroma_row, pairs), v.row(chroma_row, pairs));
                for i in 0..pairs {
                    red[i] = [scale(v[i], 128, v_red); 2];
                    green[i] = [scale(u[i], 128, u_green) + scale(v[i], 128, v_green); 2];
                    blue[i] = [scale(u[i], 128, u_blue); 2];
                }
            }
            let [red, green, blue] = [red, green, blue].map(|tint| &tint.as_flattened()[..width]);
            let (y, out) = (self.y.row(row, width), &mut rgb[row * width * 3..][..width * 3]);
            for (i, pixel) in (0..width).zip(out.as_chunks_mut::<3>().0) {
                let luma = scale(y[i], black, y_gain);
                let channel = |tint: i16| (luma + tint).clamp(0, 255) as u8;
                (pixel[0], pixel[1], pixel[2]) = (channel(red[i]), channel(green[i]), channel(blue[i]));
            }
        }
    }

    fn convert_exactly(&self, rgb: &mut [u8]) {
        let gains = self.colour.gains();
        let unit = 1.0 / f32::from(1u16 << (self.bits - 8));
        let level = |sample: T| f32::from(sample.into()) * unit;
        let (across, down) = (u8::from(self.halved.0), u8::from(self.halved.1));
        for (row, out) in rgb.chunks_exact_mut(self.width * 3).enumerate() {
            let len = self.width.div_ceil(1 << across);
            let chroma =
                self.chroma.as_ref().map(|planes| planes.each_ref().map(|p| p.row(row >> down, len)));
            for (i, (out, &y)) in
                out.as_chunks_mut().0.iter_mut().zip(self.y.row(row, self.width)).enumerate()
            {
                let [u, v] = chroma.map_or([128.0; 2], |rows| rows.map(|row| level(row[i >> across])));
                let luma = |level: f32| (level - gains.black) * gains.y;
                let pixel = if self.colour.matrix == 0 && chroma.is_some() && !self.halved.0 {
                    // The planes are G, B and R.
                    [v, level(y), u].map(luma)
                } else {
                    let (y, u, v) = (luma(level(y)), u - 128.0, v - 128.0);
                    [y + gains.v_red * v, y + gains.u_green * u + gains.v_green * v, y + gains.u_blue * u]
                };
                *out = pixel.map(|channel| (channel + 0.5) as u8);
            }
        }
    }
}
