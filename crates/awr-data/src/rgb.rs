//! An 8-bit RGB image.

use std::io::Cursor;

use anyhow::{Context, Result};
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageReader, RgbImage};

use crate::limits;

#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    pub width: usize,
    pub height: usize,
    /// `[height, width, 3]`
    pub rgb: Vec<u8>,
}

impl Image {
    /// Decodes a PNG or a JPEG.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
        let decoder = reader.into_decoder().context("the image is not a PNG or a JPEG")?;
        let (width, height) = decoder.dimensions();
        limits::check_frame_size(width as usize, height as usize)?;
        Ok(Self::from_dynamic(DynamicImage::from_decoder(decoder).context("the image is damaged")?))
    }

    /// Encodes a JPEG of a `quality` from 1 to 100.
    pub fn jpeg(&self, quality: u8) -> Result<Vec<u8>> {
        let (mut bytes, width, height) = (Vec::new(), self.width as u32, self.height as u32);
        let mut encoder = JpegEncoder::new_with_quality(&mut bytes, quality);
        encoder.encode(&self.rgb, width, height, ExtendedColorType::Rgb8)?;
        Ok(bytes)
    }

    /// Resizes to a size, as PIL's `LANCZOS` does.
    pub fn lanczos(&self, width: usize, height: usize) -> Self {
        self.resize(width, height, FilterType::Lanczos3)
    }

    /// Resizes to a size, as PIL's `BILINEAR` does, which averages when it shrinks.
    pub fn bilinear(&self, width: usize, height: usize) -> Self {
        self.resize(width, height, FilterType::Bilinear)
    }

    /// Resizes to a size, as PIL's `BICUBIC` does.
    pub fn bicubic(&self, width: usize, height: usize) -> Self {
        self.resize(width, height, FilterType::CatmullRom)
    }

    /// PIL rounds to bytes after the horizontal pass, so the order of the passes shows.
    fn resize(&self, width: usize, height: usize, filter: FilterType) -> Self {
        self.convolve(width, self.height, filter).convolve(width, height, filter)
    }

    fn convolve(&self, width: usize, height: usize, filter: FilterType) -> Self {
        let mut rgb = vec![0; width * height * 3];
        let source = TypedImageRef::<U8x3>::from_buffer(self.width as u32, self.height as u32, &self.rgb)
            .expect("an image holds three bytes a pixel");
        let mut target = TypedImage::<U8x3>::from_buffer(width as u32, height as u32, &mut rgb)
            .expect("the buffer was made to fit");
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
        Resizer::new().resize_typed(&source, &mut target, &options).expect("nothing is cropped");
        Self { width, height, rgb }
    }

    pub(crate) fn oriented(self, orientation: Orientation) -> Self {
        let pixels = RgbImage::from_raw(self.width as u32, self.height as u32, self.rgb);
        let mut image = DynamicImage::from(pixels.expect("an image holds three bytes a pixel"));
        image.apply_orientation(orientation);
        Self::from_dynamic(image)
    }

    fn from_dynamic(image: DynamicImage) -> Self {
        let (width, height) = (image.width() as usize, image.height() as usize);
        Self { width, height, rgb: image.into_rgb8().into_raw() }
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Image({}x{})", self.width, self.height)
    }
}

/// The most that any channel of any pixel differs by.
pub(crate) fn largest_difference(a: &[u8], b: &[u8]) -> u8 {
    if a.len() == b.len() { a.iter().zip(b).map(|(a, b)| a.abs_diff(*b)).max().unwrap_or(0) } else { u8::MAX }
}
