//! The frames, noise and flow times of each step, as functions of the seed and the step alone.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng, seq::SliceRandom};
use serde::Serialize;

use crate::{data::Frame, flow};

/// Keeps the random numbers of each purpose apart. Stream 0 makes the starting weights.
#[derive(Clone, Copy)]
pub enum Purpose {
    Epoch = 1,
    Step = 2,
    HeldOut = 3,
}

pub fn rng(seed: u64, purpose: Purpose, index: usize) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream((index as u64) << 2 | purpose as u64);
    rng
}

/// What one step learns from. Every weighting gets the same.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Batch {
    /// The row of each sample.
    pub rows: Vec<usize>,
    /// [noise draws, samples, steps, padded action width], and a time for each chunk.
    pub noise: Vec<f32>,
    pub times: Vec<f32>,
    #[serde(skip)]
    pub(crate) frames: Vec<Frame>,
    /// Of each sample's augmentation.
    #[serde(skip)]
    pub(crate) seeds: Vec<u64>,
}

/// Goes through the frames in a new order each epoch.
#[derive(Clone)]
pub struct BatchSampler {
    seed: u64,
    chunk_len: usize,
    draws: usize,
    frames: Vec<Frame>,
    /// The last epoch that was asked for, and its order.
    shuffled: Option<(usize, Vec<Frame>)>,
}

impl BatchSampler {
    pub fn new(frames: Vec<Frame>, chunk_len: usize, draws: usize, seed: u64) -> Self {
        Self { seed, chunk_len, draws, frames, shuffled: None }
    }

    fn frame(&mut self, sample: usize) -> Frame {
        let epoch = sample / self.frames.len();
        self.shuffled.take_if(|(last, _)| *last != epoch);
        let (_, order) = self.shuffled.get_or_insert_with(|| {
            let mut order = self.frames.clone();
            order.shuffle(&mut rng(self.seed, Purpose::Epoch, epoch));
            (epoch, order)
        });
        order[sample % order.len()]
    }

    pub fn at(&mut self, step: usize, batch_size: usize) -> Batch {
        let frames: Vec<_> =
            (step * batch_size..(step + 1) * batch_size).map(|sample| self.frame(sample)).collect();
        let mut rng = rng(self.seed, Purpose::Step, step);
        let times = (0..self.draws * batch_size).map(|_| flow::draw_time(&mut rng)).collect();
        let noise = flow::draw_noise(&mut rng, self.draws * batch_size * self.chunk_len, 1.);
        let seeds = rng.random_iter().take(batch_size).collect();
        Batch { rows: Frame::rows(&frames), noise, times, frames, seeds }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_has_every_frame_once_in_an_order_of_its_own() {
        let mut sampler = BatchSampler::new(Frame::all(&[0..6, 10..14], &[]), 1, 1, 7);
        let rows: Vec<_> = (0..5).flat_map(|step| sampler.at(step, 4).rows).collect();
        assert_ne!(rows[..10], rows[10..]);
        for epoch in rows.chunks(10) {
            let mut epoch = epoch.to_vec();
            epoch.sort();
            assert_eq!(epoch, [0, 1, 2, 3, 4, 5, 10, 11, 12, 13]);
        }
        assert_eq!(sampler.at(0, 4).rows, rows[..4]);
    }
}
