//! Whether a camera's frame is like those that a policy learned from.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use awr_data::Image;
use awr_policy::Camera;

/// openpi's clients shrink frames to this, whatever the policy.
const OPENPI_SIDE: usize = 224;

/// The frame without any padding. `side` is that of the images which the policy's encoder takes.
pub fn accept<'a>(image: &'a Image, camera: &Camera, side: usize) -> Result<Cow<'a, Image>> {
    let (Camera { name, height, width }, size) = (camera, format!("{} x {}", image.width, image.height));
    ensure!(image.rgb.len() == 3 * image.width * image.height, "{name} does not fill its {size} pixels");
    // A frame of another shape shows the scene as the policy has never seen it.
    let stretch = image.width as f64 * *height as f64 / (image.height as f64 * *width as f64);
    let whole = if (stretch - 1.).abs() < 0.01 {
        Some(Cow::Borrowed(image))
    } else {
        unpadded(image, camera).map(Cow::Owned)
    };
    let least = *width.max(height).min(&side).min(&OPENPI_SIDE);
    let Some(whole) = whole.filter(|whole| whole.width.max(whole.height) >= least) else {
        anyhow::bail!(
            "{name} is {size}, but the policy learned from {width} x {height}; send whole frames of that shape, at \
             least {least} pixels across"
        );
    };
    let pixels = whole.rgb.as_chunks::<3>().0;
    ensure!(pixels.iter().any(|pixel| *pixel != pixels[0]), "{name} is all one colour; check the camera");
    Ok(whole)
}

/// Undoes openpi's `resize_with_pad`, which fits the frame in the middle of a black one. `None` if the
/// margins are not black.
fn unpadded(image: &Image, camera: &Camera) -> Option<Image> {
    let ratio = (camera.width as f64 / image.width as f64).max(camera.height as f64 / image.height as f64);
    let [width, height] = [camera.width, camera.height].map(|length| (length as f64 / ratio) as usize);
    let (left, top) = (image.width.checked_sub(width)? / 2, image.height.checked_sub(height)? / 2);
    let mut rgb = Vec::with_capacity(3 * width * height);
    for (at, pixel) in image.rgb.as_chunks::<3>().0.iter().enumerate() {
        if (left..left + width).contains(&(at % image.width))
            && (top..top + height).contains(&(at / image.width))
        {
            rgb.extend(pixel);
        } else if *pixel != [0; 3] {
            return None;
        }
    }
    Some(Image { width, height, rgb })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Black but for a ramp in the rows from `top`, less as many at the bottom.
    fn frame(width: usize, height: usize, top: usize) -> Image {
        let value = |at: usize| {
            if (top..height - top).contains(&(at / 3 / width)) { (at % 250 + 1) as u8 } else { 0 }
        };
        Image { width, height, rgb: (0..3 * width * height).map(value).collect() }
    }

    #[test]
    fn a_frame_is_whole_or_padded_as_openpi_pads_it_and_neither_tiny_nor_blank() {
        let camera = Camera { name: "front".into(), width: 640, height: 480 };
        let outcome = |image: Image| {
            accept(&image, &camera, 512)
                .map(|it| (it.width, it.height, it.rgb.contains(&0)))
                .map_err(|it| it.to_string())
        };
        assert_eq!(outcome(frame(320, 240, 0)), Ok((320, 240, false)));
        assert_eq!(outcome(frame(224, 224, 28)), Ok((224, 168, false)));
        for odd in [frame(224, 224, 0), frame(640, 360, 0), frame(4, 3, 0), frame(1, 1, 0), frame(0, 0, 0)] {
            assert!(outcome(odd).unwrap_err().contains("learned from 640 x 480"));
        }
        assert!(outcome(frame(640, 480, 240)).unwrap_err().contains("all one colour"));
    }
}
