//! AV1, through rav1d.

use anyhow::{Context, Result, ensure};
use re_rav1d::pixel::YUVRange;
use re_rav1d::{Decoder, Error, Picture, PixelLayout, PlanarImageComponent, Settings};

use super::codec::{Codec, FrameBuffer};
use super::yuv::{Colour, Plane, Yuv};
use crate::limits;
use crate::rgb::Image;

const DAMAGED: &str = "the AV1 data is damaged";

pub(super) struct Av1 {
    decoder: Decoder,
    /// The sequence header, for a file whose key frames do not repeat it.
    header: Vec<u8>,
    is_fresh: bool,
}

impl Av1 {
    pub fn new(av1c: &[u8]) -> Result<Self> {
        let mut settings = Settings::new();
        // Callers decode several episodes at once, which scales better than threads within a frame.
        settings.set_n_threads(1);
        settings.set_max_frame_delay(1);
        settings.set_all_layers(false);
        settings.set_frame_size_limit((limits::FRAME_SIDE * limits::FRAME_SIDE) as u32);
        let header = av1c.get(4..).unwrap_or_default().to_vec();
        Ok(Self { decoder: Decoder::with_settings(&settings)?, header, is_fresh: true })
    }
}

impl Codec for Av1 {
    fn decode(&mut self, sample: usize, mut bytes: Vec<u8>, output: &mut FrameBuffer) -> Result<()> {
        ensure!(!bytes.is_empty(), DAMAGED);
        if std::mem::take(&mut self.is_fresh) {
            bytes.splice(..0, self.header.iter().copied());
        }
        // Every frame is taken before more is sent, so the decoder always has room.
        self.decoder.send_data(bytes, None, Some(sample as i64), None).ok().context(DAMAGED)?;
        loop {
            match self.decoder.get_picture() {
                Err(Error::Again) => return Ok(()),
                picture => {
                    let picture = picture.ok().context(DAMAGED)?;
                    let to_rgb = if picture.bit_depth() == 8 { to_rgb::<u8> } else { to_rgb::<u16> };
                    output.offer(sample, || to_rgb(&picture));
                }
            }
        }
    }

    fn restart(&mut self, _: &mut FrameBuffer) -> Result<()> {
        self.decoder.flush();
        self.is_fresh = true;
        Ok(())
    }
}

fn to_rgb<T: bytemuck::Pod + Into<u16>>(picture: &Picture) -> Image {
    use PlanarImageComponent::{U, V, Y};
    fn view<T: bytemuck::Pod>((bytes, stride): &(re_rav1d::Plane, u32)) -> Plane<'_, T> {
        Plane { samples: bytemuck::cast_slice(bytes), stride: *stride as usize / size_of::<T>() }
    }
    let plane = |component| (picture.plane(component), picture.stride(component));
    let layout = picture.pixel_layout();
    let (y, chroma) = (plane(Y), (layout != PixelLayout::I400).then(|| [U, V].map(plane)));
    let yuv = Yuv::<T> {
        width: picture.width() as usize,
        height: picture.height() as usize,
        y: view(&y),
        chroma: chroma.as_ref().map(|planes| planes.each_ref().map(view)),
        halved: (layout != PixelLayout::I444, layout == PixelLayout::I420),
        bits: picture.bits_per_component().map_or(8, |bits| bits.0 as u8),
        colour: Colour {
            matrix: picture.matrix_coefficients() as u8,
            full_range: picture.color_range() == YUVRange::Full,
        },
    };
    yuv.to_rgb()
}
