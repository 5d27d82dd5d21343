//! Frozen image features, computed once and kept on disk: a file of plain numbers per episode and camera.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use awr_core::{Compute, files::write_atomically_with};
use awr_data::{Camera, Digest, Image};
use awr_policy::relight;
use awr_reward::feature_frames;
use awr_vlm::Pixels;
use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, slice::HalfFloatSliceExt};
use rand::{SeedableRng, rngs::ChaCha8Rng};
use rayon::prelude::*;

use crate::{
    datasets::RunEpisode,
    encoder::FrozenEncoder,
    folder::{Scoring, video_id},
    run::Run,
};

/// Frames decoded before they are encoded together.
const BATCH: usize = 12;
/// Episodes worked on at once, at most, so that one decodes while another is in the network.
const WORKERS: usize = 8;

/// One episode, through one camera.
pub struct Entry {
    pub episode: RunEpisode,
    pub camera: String,
    pub video: Digest,
    frames: Vec<usize>,
    path: PathBuf,
}

pub struct FeatureCache {
    pub frozen: Arc<FrozenEncoder>,
    /// Each episode's cameras in turn.
    pub entries: Vec<Entry>,
    /// Per frame.
    values: usize,
    /// A GPU takes one batch at a time: more would only hold more of its memory.
    gpu: Option<Mutex<()>>,
}

impl FeatureCache {
    /// Filled, with the frames that calibration reads: for the scored camera, then each other that can be read.
    pub fn for_calibration(run: &Run, scoring: &Scoring, episodes: &[RunEpisode]) -> Result<Vec<Self>> {
        let frozen = Self::calibration_encoder(run, scoring)?;
        let of_camera = |camera: &str| Self::of_camera(run, frozen.clone(), camera, episodes);
        let mut caches = vec![of_camera(&scoring.camera)?];
        for Camera { key, .. } in run.datasets.first().cameras_at_hand() {
            if *key != scoring.camera {
                let unread =
                    |error| run.reporter.note(&format!("Endings are judged without {key}: {error:#}"));
                caches.extend(of_camera(key).map_err(unread));
            }
        }
        Ok(caches)
    }

    pub fn calibration_encoder(run: &Run, scoring: &Scoring) -> Result<Arc<FrozenEncoder>> {
        let compute = Compute { device: run.config.device(), precision: scoring.model.precision };
        FrozenEncoder::for_calibration(compute, &*run.reporter).map(Arc::new)
    }

    pub fn of_camera(
        run: &Run,
        frozen: Arc<FrozenEncoder>,
        camera: &str,
        episodes: &[RunEpisode],
    ) -> Result<Self> {
        let fps = run.datasets.fps();
        let cache =
            Self::open(run, frozen, &[camera.into()], episodes, |length| feature_frames(length, fps))?;
        cache.fill(run).map(|()| cache)
    }

    /// `frames` says which to keep of an episode of some length.
    pub fn open(
        run: &Run,
        frozen: Arc<FrozenEncoder>,
        cameras: &[String],
        episodes: &[RunEpisode],
        frames: impl Fn(usize) -> Vec<usize> + Sync,
    ) -> Result<Self> {
        let [tokens, width] = frozen.encoder.shape();
        let folder = run.folder.join("features").join(Digest::of(frozen.identity.as_bytes()).to_string());
        let entry = |(episode, camera): (&RunEpisode, &String)| {
            let (video, frames) = (video_id(&run.folder, episode, camera)?, frames(episode.len()));
            let path =
                folder.join(format!("{}.{}", video.and(&frames), if frozen.exact { "f32" } else { "bf16" }));
            Ok(Entry { episode: episode.clone(), camera: camera.clone(), video, frames, path })
        };
        let pairs =
            episodes.par_iter().flat_map_iter(|episode| cameras.iter().map(move |camera| (episode, camera)));
        let gpu = run.config.device().gpus().next().map(|_| Mutex::default());
        Ok(Self { entries: pairs.map(entry).collect::<Result<_>>()?, values: tokens * width, gpu, frozen })
    }

    pub fn frame_bytes(&self) -> u64 {
        self.values as u64 * if self.frozen.exact { 4 } else { 2 }
    }

    fn missing(&self) -> Vec<&Entry> {
        let bytes = |entry: &Entry| entry.frames.len() as u64 * self.frame_bytes();
        self.entries
            .iter()
            .filter(|entry| !entry.path.metadata().is_ok_and(|file| file.len() == bytes(entry)))
            .collect()
    }

    pub fn missing_frames(&self) -> usize {
        self.missing().iter().map(|entry| entry.frames.len()).sum()
    }

    /// Judged from a few frames.
    pub fn seconds_per_frame(&self) -> Result<f64> {
        let (entry, start) = (&self.entries[0], Instant::now());
        let frames = &entry.frames[..entry.frames.len().min(BATCH / 2)];
        self.encode(entry, frames, |_| Ok(()))?;
        Ok(start.elapsed().as_secs_f64() / frames.len() as f64)
    }

    pub fn fill(&self, run: &Run) -> Result<()> {
        let (missing, next) = (self.missing(), AtomicUsize::new(0));
        let progress = run.reporter.progress("Image features", 0, self.missing_frames());
        let work = || {
            while let Some(entry) = missing.get(next.fetch_add(1, Ordering::Relaxed)) {
                write_atomically_with(&entry.path, |file| {
                    self.encode(entry, &entry.frames, |features| {
                        progress.advance(features.len() / self.values);
                        if self.frozen.exact {
                            return Ok(file.write_all(cast_slice(features))?);
                        }
                        let halves: Vec<_> = features.iter().map(|&value| bf16::from_f32(value)).collect();
                        Ok(file.write_all(cast_slice(&halves))?)
                    })
                })
                .inspect_err(|_| next.store(missing.len(), Ordering::Relaxed))?;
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

    /// Each frame gets a light of its own, and keeps it. Neighbours are alike, so a policy meets every pose in many.
    fn prepare(&self, entry: &Entry, frame: usize, image: &Image) -> Pixels {
        let Some((side, strength)) = self.frozen.lighting else { return self.frozen.encoder.prepare(image) };
        let mut small = image.bilinear(side, side);
        relight(&mut small.rgb, strength, &mut ChaCha8Rng::seed_from_u64(entry.video.and(&[frame as u64]).0));
        self.frozen.encoder.prepare(&small)
    }

    /// Hands `take` the features of these frames, a few at a time.
    fn encode(
        &self,
        entry: &Entry,
        frames: &[usize],
        mut take: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let mut images = entry.episode.frames(&entry.camera, frames.into())?.zip(frames);
        loop {
            let batch =
                images.by_ref().take(BATCH).map(|(image, &frame)| Ok(self.prepare(entry, frame, &image?)));
            let batch = batch.collect::<Result<Vec<_>>>()?;
            if batch.is_empty() {
                return Ok(());
            }
            let turn = self.gpu.as_ref().map(Mutex::lock);
            // Entering the thread pool once costs less than entering it for every layer.
            let features = rayon::scope(|_| self.frozen.encoder.features(&batch))?;
            drop(turn);
            take(&features)?;
        }
    }

    /// Fills `out` with the features of the cached frames from `first` on.
    pub fn read(&self, Entry { path, .. }: &Entry, first: usize, out: &mut [f32]) -> Result<()> {
        let mut read = || {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(first as u64 * self.frame_bytes()))?;
            if self.frozen.exact {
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

    pub fn read_whole(&self, entry: &Entry) -> Result<Vec<f32>> {
        let mut features = vec![0.; entry.frames.len() * self.values];
        self.read(entry, 0, &mut features).map(|()| features)
    }

    /// One frame's features without the disk, rounded as the disk would have rounded them.
    pub fn compute(&self, entry: &Entry, frame: usize, image: &Image, out: &mut [f32]) -> Result<()> {
        let encoder = &self.frozen.encoder;
        for (out, value) in out.iter_mut().zip(encoder.features(&[self.prepare(entry, frame, image)])?) {
            *out = if self.frozen.exact { value } else { bf16::from_f32(value).to_f32() };
        }
        Ok(())
    }
}
