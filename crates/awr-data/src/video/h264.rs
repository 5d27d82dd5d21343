//! H.264, 8-bit 4:2:0 and progressive, through rusty_h264.

use anyhow::{Context, Result, anyhow};
use h264_reader::avcc::AvcDecoderConfigurationRecord;
use h264_reader::nal::sps::{ChromaFormat, FrameMbsFlags};
use rusty_h264_decoder::Decoder;

use super::codec::{Codec, FrameBuffer, nal_units};
use super::yuv::{Colour, Plane, Yuv};
use crate::limits;

const START_CODE: &[u8] = &[0, 0, 0, 1];
const SLICE: u8 = 1;
const IDR_SLICE: u8 = 5;

pub(super) struct H264 {
    decoder: Decoder,
    length_size: usize,
    colour: Colour,
}

impl H264 {
    /// `None` for a kind of stream that this decoder does not read.
    pub fn new(avcc: &[u8], mut colour: Colour) -> Result<Option<Self>> {
        const DAMAGED: &str = "its H.264 header is damaged";
        let record = AvcDecoderConfigurationRecord::try_from(avcc).ok().context(DAMAGED)?;
        let context = record.create_context().ok().context(DAMAGED)?;
        let Some(sps) = context.sps().next() else { return Ok(None) };
        let (width, height) = sps.pixel_dimensions().ok().context(DAMAGED)?;
        limits::check_frame_size(width as usize, height as usize)?;
        let chroma = &sps.chroma_info;
        if chroma.chroma_format != ChromaFormat::YUV420
            || chroma.bit_depth_luma_minus8 > 0
            || chroma.qpprime_y_zero_transform_bypass_flag
            || !matches!(sps.frame_mbs_flags, FrameMbsFlags::Frames)
        {
            return Ok(None);
        }

        // What the stream says overrides its container. In ffmpeg, AV1 and HEVC never heed the container.
        if let Some(signal) = sps.vui_parameters.as_ref().and_then(|vui| vui.video_signal_type.as_ref()) {
            colour.full_range = signal.video_full_range_flag;
            colour.matrix =
                signal.colour_description.as_ref().map_or(colour.matrix, |c| c.matrix_coefficients);
        }
        let mut decoder = Decoder::new();
        for unit in record.sequence_parameter_sets().chain(record.picture_parameter_sets()) {
            if decoder.decode(&[START_CODE, unit.ok().context(DAMAGED)?].concat()).is_err() {
                return Ok(None);
            }
        }
        Ok(Some(Self { decoder, length_size: usize::from(record.length_size_minus_one()) + 1, colour }))
    }
}

fn kind(unit: &[u8]) -> u8 {
    unit[0] & 0x1f
}

impl Codec for H264 {
    /// The other key frames, of open groups, rely on a decoder that makes up the references it lacks.
    fn starts_at(&self, key_frame: &[u8]) -> bool {
        nal_units(key_frame, self.length_size).is_ok_and(|units| units.iter().any(|u| kind(u) == IDR_SLICE))
    }

    fn decode(&mut self, sample: usize, bytes: Vec<u8>, output: &mut FrameBuffer) -> Result<()> {
        let mut units = nal_units(&bytes, self.length_size)?;
        if !output.wants(sample) {
            let is_reference = |unit: &[u8]| unit[0] & 0x60 != 0;
            units.retain(|unit| kind(unit) != SLICE || is_reference(unit));
        }
        let stream = units.into_iter().flat_map(|unit| [START_CODE, unit]).collect::<Vec<_>>().concat();
        let frame = self
            .decoder
            .decode(&stream)
            .map_err(|error| anyhow!("the H.264 data is damaged, or must be re-encoded ({error})"))?;
        if let Some(frame) = frame {
            let yuv = Yuv {
                width: frame.width,
                height: frame.height,
                y: Plane { samples: &frame.y, stride: frame.width },
                chroma: Some([&frame.u, &frame.v].map(|samples| Plane { samples, stride: frame.width / 2 })),
                halved: (true, true),
                bits: 8,
                colour: self.colour,
            };
            output.offer(sample, || yuv.to_rgb());
        }
        Ok(())
    }

    /// Frames come out as they are decoded, and the next IDR slice clears the references.
    fn restart(&mut self, _: &mut FrameBuffer) -> Result<()> {
        Ok(())
    }
}
