//! Every camera's features, from the cache or, if they are augmented or too large for it, from the videos.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};
use awr_data::{Camera, Digest};
use awr_policy::{ImageFeatures, Transform};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use crate::{
    datasets::RunEpisode,
    encoder::FrozenEncoder,
    features::FeatureCache,
    reporter::{bytes, duration},
    run::Run,
};

pub struct Images {
    cameras: Vec<Camera>,
    /// Whether training changes each image at random before it is encoded.
    augmented: bool,
    /// Every so many frames of an episode are trained on.
    stride: usize,
    cache: FeatureCache,
    cached: AtomicBool,
}

impl Images {
    pub fn new(
        run: &Run,
        frozen: FrozenEncoder,
        cameras: &[Camera],
        episodes: &[RunEpisode],
    ) -> Result<Arc<Self>> {
        let keys = Vec::from_iter(cameras.iter().map(|camera| camera.key.clone()));
        let stride = run.policy()?.stride();
        Ok(Arc::new(Self {
            stride,
            cameras: cameras.into(),
            augmented: run.config.train.image_transforms == Some(true),
            cache: FeatureCache::open(run, frozen.into(), &keys, episodes, |length| {
                (0..length).step_by(stride).collect()
            })?,
            cached: AtomicBool::new(false),
        }))
    }

    /// Fills the cache, if that leaves `reserved` bytes free.
    pub fn prepare(&self, run: &Run, reserved: u64) -> Result<()> {
        if self.augmented {
            run.reporter
                .note("Images are augmented, so their features are computed at every step and not cached");
            return Ok(());
        }
        let frames = self.cache.missing_frames();
        if frames > 0 {
            let (size, time) = (
                frames as u64 * self.cache.frame_bytes(),
                duration(self.cache.seconds_per_frame()? * frames as f64),
            );
            let (fits, size) = (size + reserved <= fs4::available_space(&run.folder)?, bytes(size));
            if !fits {
                run.reporter.note(&format!(
                    "Image features would take {size} of disk, more than is free. They will be computed as \
                     training goes, which adds about {time} to each pass over the data"
                ));
                return Ok(());
            }
            run.reporter.note(&format!(
                "Image features for {frames} frames will take about {time} and {size} of disk"
            ));
            self.cache.fill(run)?;
        }
        self.cached.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub fn features(self: &Arc<Self>) -> ImageFeatures {
        let ([tokens, width], images) = (self.cache.frozen.encoder.shape(), self.clone());
        // For each row of the training set, its episode's first entry in the cache, and its frame.
        let firsts = self.cache.entries.iter().enumerate().step_by(self.cameras.len());
        let rows = Vec::from_iter(
            firsts.flat_map(|(first, entry)| (0..entry.episode.len()).map(move |frame| (first, frame))),
        );
        let fill = move |row: usize, seed: Option<u64>, out: &mut [f32]| {
            let (mut rng, (first, frame), cache) =
                (seed.map(ChaCha8Rng::seed_from_u64), rows[row], &images.cache);
            cache.entries[first..].iter().zip(out.chunks_mut(tokens * width)).try_for_each(|(entry, out)| {
                if images.cached.load(Ordering::Relaxed) {
                    return cache.read(entry, frame / images.stride, out);
                }
                let mut image = entry
                    .episode
                    .frames(&entry.camera, vec![frame])?
                    .last()
                    .context("a frame is missing")??;
                for transform in rng
                    .as_mut()
                    .map(|rng| Transform::draw(rng, image.width, image.height))
                    .unwrap_or_default()
                {
                    transform.apply(&mut image.rgb, image.width);
                }
                cache.compute(entry, frame, &image, out)
            })
        };
        let named = |camera: &Camera| awr_policy::Camera {
            name: camera.key.clone(),
            height: camera.height,
            width: camera.width,
        };
        let videos = String::from_iter(self.cache.entries.iter().map(|entry| entry.video.to_string()));
        ImageFeatures {
            cameras: self.cameras.iter().map(named).collect(),
            source: Digest::of(videos.as_bytes()).to_string(),
            tokens,
            width,
            on_arm: self.cameras.iter().map(Camera::is_on_the_arm).collect(),
            stride: self.stride,
            augmented: self.augmented,
            fill: Box::new(fill),
        }
    }
}
