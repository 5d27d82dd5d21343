//! The dataset as the plain arrays that a policy trains on.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use awr_core::Array2;
use awr_data::{Camera, Dataset, Episode};
use awr_policy::{ImageFeatures, PolicySettings, TrainingSet, Transform};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use crate::{
    encoder::{FrozenEncoder, Tokenizer},
    features::{FeatureCache, Frames},
    ids::Ids,
    reporter::{bytes, duration},
    run::Run,
};

/// The positions of the episodes to hold out, spread evenly. By default they are a tenth, and at most ten.
pub fn held_out(episodes: usize, given: Option<usize>) -> Result<Vec<usize>> {
    let count = given.unwrap_or(if episodes < 5 { 0 } else { (episodes / 10).clamp(1, 10) });
    ensure!(count < episodes, "held_out_episodes is {count}, which leaves none of {episodes} to train on");
    Ok((0..count).map(|i| (2 * i + 1) * episodes / (2 * count)).collect())
}

pub fn training_set(
    run: &Run,
    policy: &PolicySettings,
    episodes: &[&Episode],
    images: Option<&Arc<Images>>,
) -> Result<TrainingSet> {
    let held = held_out(episodes.len(), run.config.train.held_out_episodes)?;
    let (mut trained, mut held_out, mut end) = (vec![], vec![], 0);
    for (i, episode) in episodes.iter().enumerate() {
        if held.contains(&i) { &mut held_out } else { &mut trained }.push(end..end + episode.len());
        end += episode.len();
    }
    if !held.is_empty() {
        let ids: Ids = held.iter().map(|&i| episodes[i].id).collect();
        run.reporter.note(&format!("Held out from training: episodes {ids}"));
    }

    let frames =
        || episodes.iter().flat_map(|&episode| (0..episode.len()).map(move |frame| (episode, frame)));
    let (tokenizer, mut known) = (Tokenizer::of(policy, &*run.reporter)?, HashMap::new());
    let (mut tasks, mut task_of_frame) = (vec![], vec![]);
    for task in frames().map(|(episode, frame)| episode.task_at(frame)) {
        if !known.contains_key(task) {
            let (tokens, cut) = tokenizer.tokens(task)?;
            if cut {
                run.reporter.note(&format!(
                    "The policy reads only {} tokens of {task:?}; shorten it with --task",
                    tokens.len()
                ));
            }
            known.insert(task, tasks.len());
            tasks.push(tokens);
        }
        task_of_frame.push(known[task]);
    }

    let joined = |rows: Vec<&Array2>| Array2 {
        width: rows[0].width,
        values: rows.iter().flat_map(|rows| &rows.values).copied().collect(),
    };
    let environment: Option<Vec<_>> =
        episodes.iter().map(|episode| episode.environment_state.as_ref()).collect();
    Ok(TrainingSet {
        state: joined(episodes.iter().map(|episode| &episode.state).collect()),
        action: joined(episodes.iter().map(|episode| &episode.action).collect()),
        environment_state: environment.filter(|_| policy.uses_environment_state()).map(joined),
        state_names: run.dataset.state_names().to_vec(),
        action_names: run.dataset.action_names().to_vec(),
        episodes: trained,
        held_out,
        tasks,
        task_of_frame,
        images: images
            .map(|images| images.features(frames().map(|(episode, frame)| (episode.id, frame)).collect())),
    })
}

/// Every camera's features, from the cache or, if they are augmented or too large for it, from the videos.
pub struct Images {
    dataset: Arc<Dataset>,
    cameras: Vec<Camera>,
    frozen: FrozenEncoder,
    /// Whether training changes each image at random before it is encoded.
    augmented: bool,
    cache: FeatureCache,
    cached: AtomicBool,
}

impl Images {
    pub fn new(run: &Run, frozen: FrozenEncoder, cameras: &[&Camera]) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            dataset: run.dataset.clone(),
            cameras: cameras.iter().copied().cloned().collect(),
            cache: FeatureCache::open(run, &frozen, Frames::All)?,
            frozen,
            augmented: run.config.train.image_transforms,
            cached: AtomicBool::new(false),
        }))
    }

    /// Fills the cache, if that leaves `reserved` bytes free.
    pub fn prepare(&self, run: &Run, episodes: &[&Episode], reserved: u64) -> Result<()> {
        if self.augmented {
            run.reporter
                .note("Images are augmented, so their features are computed at every step and not cached");
            return Ok(());
        }
        let missing = self.cache.missing(&self.cameras.iter().collect::<Vec<_>>(), episodes);
        if missing.frames > 0 {
            let (size, free) = (bytes(missing.bytes), fs4::available_space(&run.folder)?);
            let time = duration(missing.seconds(&self.dataset, &self.frozen)?);
            if missing.bytes + reserved > free {
                run.reporter.note(&format!(
                    "Image features would take {size} of disk, more than is free. They will be computed as \
                     training goes, which adds about {time} to each pass over the data"
                ));
                return Ok(());
            }
            run.reporter.note(&format!(
                "Image features for {} frames will take about {time} and {size} of disk",
                missing.frames
            ));
            self.cache.fill(&missing, run, &self.frozen)?;
        }
        self.cached.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// `rows` gives the episode and frame of each row of the training set.
    fn features(self: &Arc<Self>, rows: Vec<(usize, usize)>) -> ImageFeatures {
        let ([tokens, width], images) = (self.frozen.encoder.shape(), self.clone());
        let fill = move |row: usize, seed: Option<u64>, out: &mut [f32]| {
            let mut rng = seed.map(ChaCha8Rng::seed_from_u64);
            let (Self { dataset, cameras, frozen, cache, cached, .. }, (episode, frame)) =
                (&*images, rows[row]);
            cameras.iter().zip(out.chunks_mut(tokens * width)).try_for_each(|(camera, out)| {
                match cached.load(Ordering::Relaxed) {
                    true => cache.read(camera, episode, frame, out),
                    false => {
                        let frames = dataset.frames(camera, dataset.episode(episode)?, vec![frame])?;
                        let mut image = frames.last().context("a frame is missing")??;
                        let transforms =
                            rng.as_mut().map(|rng| Transform::draw(rng, image.width, image.height));
                        for transform in transforms.unwrap_or_default() {
                            transform.apply(&mut image.rgb, image.width);
                        }
                        cache.compute(frozen, &image, out)
                    }
                }
            })
        };
        let named = |camera: &Camera| awr_policy::Camera {
            name: camera.key.clone(),
            height: camera.height,
            width: camera.width,
        };
        ImageFeatures {
            cameras: self.cameras.iter().map(named).collect(),
            tokens,
            width,
            augmented: self.augmented,
            fill: Box::new(fill),
        }
    }
}
