//! Frozen image features, computed once and kept on disk: a file of plain numbers per episode and camera.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use anyhow::{Context, Result};
use awr_core::{Precision, files::write_atomically_with};
use awr_data::{Camera, Dataset, Episode, Image};
use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, slice::HalfFloatSliceExt};

use crate::{encoder::FrozenEncoder, run::Run};

/// Frames decoded before they are encoded together.
const BATCH: usize = 12;
/// Episodes worked on at once, at most, so that one decodes while another is in the network.
const WORKERS: usize = 8;

#[derive(Clone, Copy, Hash)]
pub enum Frames {
    All,
    ForCalibration,
}

pub struct FeatureCache {
    folder: PathBuf,
    frames: Frames,
    fps: f64,
    /// Per frame.
    values: usize,
    /// Whether values are stored as `f32`, rather than as `bf16`.
    exact: bool,
}

impl FeatureCache {
    /// Also removes what was cached from other versions of the dataset.
    pub fn open(run: &Run, frozen: &FrozenEncoder, frames: Frames) -> Result<Self> {
        let fingerprint = run.dataset.fingerprint()?;
        for entry in fs::read_dir(run.folder.join("features")).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_ours =
                name.len() == fingerprint.len() && name.bytes().all(|byte| byte.is_ascii_hexdigit());
            if is_ours && name != fingerprint {
                run.remove(Path::new("features").join(name))?;
            }
        }
        let mut hasher = DefaultHasher::new();
        (&frozen.identity, frames).hash(&mut hasher);
        let [tokens, width] = frozen.encoder.shape();
        Ok(Self {
            folder: run.folder.join("features").join(fingerprint).join(format!("{:016x}", hasher.finish())),
            frames,
            fps: run.dataset.fps(),
            values: tokens * width,
            exact: tokens == 1 || frozen.precision == Precision::F32.into(),
        })
    }

    fn frames(&self, length: usize) -> Vec<usize> {
        match self.frames {
            Frames::All => (0..length).collect(),
            Frames::ForCalibration => awr_reward::feature_frames(length, self.fps),
        }
    }

    fn path(&self, camera: &Camera, episode: usize) -> PathBuf {
        let camera = camera.key.replace(['/', '\\', ':'], "_");
        self.folder.join(format!("{camera}-{episode:06}.{}", if self.exact { "f32" } else { "bf16" }))
    }

    fn frame_bytes(&self) -> u64 {
        self.values as u64 * if self.exact { 4 } else { 2 }
    }

    pub fn missing<'a>(&self, cameras: &[&'a Camera], episodes: &[&'a Episode]) -> Missing<'a> {
        let mut missing = Missing { files: vec![], frames: 0, bytes: 0 };
        for &episode in episodes {
            let frames = self.frames(episode.len()).len();
            let bytes = frames as u64 * self.frame_bytes();
            for &camera in cameras {
                if !self.path(camera, episode.id).metadata().is_ok_and(|file| file.len() == bytes) {
                    missing.files.push((camera, episode));
                    missing.frames += frames;
                    missing.bytes += bytes;
                }
            }
        }
        missing
    }

    pub fn fill(&self, missing: &Missing, run: &Run, frozen: &FrozenEncoder) -> Result<()> {
        let progress = run.reporter.progress("Image features", 0, missing.frames);
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(&(camera, episode)) = missing.files.get(next.fetch_add(1, Ordering::Relaxed)) {
                write_atomically_with(self.path(camera, episode.id), |file| {
                    encode(&run.dataset, frozen, camera, episode, self.frames(episode.len()), |features| {
                        progress.advance(features.len() / self.values);
                        if self.exact {
                            return Ok(file.write_all(cast_slice(features))?);
                        }
                        let halves: Vec<_> = features.iter().map(|&value| bf16::from_f32(value)).collect();
                        Ok(file.write_all(cast_slice(&halves))?)
                    })
                })
                .inspect_err(|_| next.store(missing.files.len(), Ordering::Relaxed))?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> =
                (0..rayon::current_num_threads().min(WORKERS)).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|e| std::panic::resume_unwind(e)))
        })
    }

    /// Fills `out` with the features of the cached frames from `first` on.
    pub fn read(&self, camera: &Camera, episode: usize, first: usize, out: &mut [f32]) -> Result<()> {
        let path = self.path(camera, episode);
        let mut read = || {
            let mut file = File::open(&path)?;
            file.seek(SeekFrom::Start(first as u64 * self.frame_bytes()))?;
            if self.exact {
                return file.read_exact(cast_slice_mut(out));
            }
            let mut halves = vec![bf16::ZERO; out.len()];
            file.read_exact(cast_slice_mut(&mut halves))?;
            halves.convert_to_f32_slice(out);
            Ok(())
        };
        read()
            .with_context(|| format!("cannot read {}; run the command again to make it anew", path.display()))
    }

    pub fn read_episode(&self, camera: &Camera, episode: &Episode) -> Result<Vec<f32>> {
        let mut features = vec![0.; self.frames(episode.len()).len() * self.values];
        self.read(camera, episode.id, 0, &mut features)?;
        Ok(features)
    }

    /// One frame's features without the disk, rounded as the disk would have rounded them.
    pub fn compute(&self, frozen: &FrozenEncoder, image: &Image, out: &mut [f32]) -> Result<()> {
        for (out, value) in out.iter_mut().zip(frozen.encoder.features(&[frozen.encoder.prepare(image)])?) {
            *out = if self.exact { value } else { bf16::from_f32(value).to_f32() };
        }
        Ok(())
    }
}

/// What a cache lacks.
pub struct Missing<'a> {
    files: Vec<(&'a Camera, &'a Episode)>,
    pub frames: usize,
    pub bytes: u64,
}

impl Missing<'_> {
    /// How long filling it will take, judged from a few frames.
    pub fn seconds(&self, dataset: &Dataset, frozen: &FrozenEncoder) -> Result<f64> {
        let Some(&(camera, episode)) = self.files.first() else { return Ok(0.) };
        let (frames, start) = (episode.len().min(BATCH / 2), Instant::now());
        encode(dataset, frozen, camera, episode, (0..frames).collect(), |_| Ok(()))?;
        Ok(start.elapsed().as_secs_f64() / frames as f64 * self.frames as f64)
    }
}

/// Hands `take` the features of these frames, a few at a time.
fn encode(
    dataset: &Dataset,
    frozen: &FrozenEncoder,
    camera: &Camera,
    episode: &Episode,
    frames: Vec<usize>,
    mut take: impl FnMut(&[f32]) -> Result<()>,
) -> Result<()> {
    let mut images = dataset.frames(camera, episode, frames)?;
    loop {
        let batch = images.by_ref().take(BATCH).map(|image| Ok(frozen.encoder.prepare(&image?)));
        let batch = batch.collect::<Result<Vec<_>>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        // Entering the thread pool once costs less than entering it for every layer.
        take(&rayon::scope(|_| frozen.encoder.features(&batch))?)?;
    }
}
