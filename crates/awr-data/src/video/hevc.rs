//! HEVC, 4:2:0 in 8 or 10 bits, through rusty_h265.

use anyhow::{Result, anyhow, ensure};
use rusty_h265::nal::{NalHeader, NalType, unescape};
use rusty_h265::ps::parse_sps;
use rusty_h265::{Decoder, Frame};

use super::boxes::Body;
use super::codec::{Codec, FrameBuffer, nal_units};
use super::yuv::{Colour, Plane, Yuv};
use crate::limits;
use crate::rgb::Image;

pub(super) struct Hevc {
    decoder: Decoder,
    length_size: usize,
    colour: Colour,
}

impl Hevc {
    /// `None` for a kind of stream that this decoder does not read.
    pub fn new(hvcc: &[u8]) -> Result<Option<Self>> {
        let mut record = Body(hvcc);
        let header = record.take(22)?;
        let (profile, length_size) = (header[1] & 0x1f, usize::from(header[21] & 3) + 1);
        // Main, Main 10 and Main Still Picture.
        if !(1..=3).contains(&profile) {
            return Ok(None);
        }
        let mut hevc = Self { decoder: Decoder::new(), length_size, colour: Colour::default() };
        for _ in 0..record.number(1)? {
            record.take(1)?;
            for _ in 0..record.number(2)? {
                let len = record.number(2)?;
                hevc.push(record.take(len as usize)?, None)?;
            }
        }
        Ok(Some(hevc))
    }

    fn push(&mut self, unit: &[u8], sample: Option<i64>) -> Result<()> {
        let damaged = |error| anyhow!("the HEVC data is damaged ({error})");
        if NalHeader::parse(unit)
            .is_some_and(|header| header.nal_type == NalType::Sps && header.layer_id == 0)
        {
            let sps = parse_sps(&unescape(&unit[2..]).data).map_err(damaged)?;
            limits::check_frame_size(sps.width as usize, sps.height as usize)?;
            if let Some(vui) = sps.vui {
                self.colour = Colour { matrix: vui.matrix_coeffs, full_range: vui.video_full_range_flag };
            }
        }
        self.decoder.push_nal(unit, sample).map_err(damaged)
    }

    fn drain(&mut self, output: &mut FrameBuffer) -> Result<()> {
        ensure!(self.decoder.stats.errors == 0, "the HEVC data is damaged");
        while let Ok(frame) = self.decoder.next_frame() {
            if let Some(sample) = frame.pts {
                output.offer(sample as usize, || to_rgb(&frame, self.colour));
            }
        }
        Ok(())
    }
}

impl Codec for Hevc {
    fn decode(&mut self, sample: usize, bytes: Vec<u8>, output: &mut FrameBuffer) -> Result<()> {
        for unit in nal_units(&bytes, self.length_size)? {
            self.push(unit, Some(sample as i64))?;
        }
        self.drain(output)
    }

    fn restart(&mut self, output: &mut FrameBuffer) -> Result<()> {
        self.decoder.flush();
        self.drain(output)
    }
}

fn to_rgb(frame: &Frame, colour: Colour) -> Image {
    let (left, top, width, height) = frame.picture.crop;
    let plane = |i: usize| {
        let (plane, shift) = (&frame.picture.planes[i], u8::from(i > 0));
        Plane {
            samples: &plane.data[(top >> shift) * plane.stride + (left >> shift)..],
            stride: plane.stride,
        }
    };
    let (y, chroma) = (plane(0), Some([1, 2].map(plane)));
    Yuv { width, height, y, chroma, halved: (true, true), bits: frame.bit_depth(), colour }.to_rgb()
}
