//! Which rows of a tensor belong to each sample.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use burn::tensor::{Int, Tensor};

use super::backend::{Backend, repeat};

/// Added to the score of a key that is not to be seen.
pub(super) const HIDDEN: f32 = -1e30;

#[derive(Clone)]
pub struct Rows {
    spans: Arc<[Range<usize>]>,
    padding: Arc<OnceLock<Padding>>,
}

/// A GPU wants every sample equally long.
pub(super) struct Padding {
    /// [samples, longest]: 0 for a real row, and [`HIDDEN`] for padding.
    pub hidden: Tensor<2>,
    /// What is added to the scores of the one group of causal queries that reads these rows.
    pub causal: OnceLock<Tensor<2>>,
    /// The rows to take for padding and for its inverse, unless no sample is short.
    moves: Option<[Tensor<1, Int>; 2]>,
}

impl Rows {
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut end = 0;
        let next = |length| {
            end += length;
            end - length..end
        };
        Self { spans: lengths.into_iter().map(next).collect(), padding: Arc::default() }
    }

    pub fn uniform(samples: usize, length: usize) -> Self {
        Self::new(std::iter::repeat_n(length, samples))
    }

    /// Each sample's rows in all the blocks, with their padding.
    pub(super) fn joined<'a>(backend: &Backend, blocks: impl Iterator<Item = &'a Self>) -> Self {
        Self::masked(Tensor::cat(blocks.map(|rows| rows.padding(backend).hidden.clone()).collect(), 1))
    }

    /// For [joined](Backend::join) keys, once for each weighting of a stack.
    pub fn stacked(&self, backend: &Backend) -> Self {
        Self::masked(repeat(self.padding(backend).hidden.clone(), backend.stack))
    }

    fn masked(hidden: Tensor<2>) -> Self {
        let [samples, longest] = hidden.dims();
        let padding = Padding { hidden, causal: OnceLock::new(), moves: None };
        Self { padding: Arc::new(padding.into()), ..Self::uniform(samples, longest) }
    }

    pub fn samples(&self) -> usize {
        self.spans.len()
    }

    pub fn of(&self, sample: usize) -> Range<usize> {
        self.spans[sample].clone()
    }

    pub(super) fn padding(&self, backend: &Backend) -> &Padding {
        self.padding.get_or_init(|| {
            let longest = self.spans.iter().map(Range::len).max().unwrap_or(0);
            let places = self
                .spans
                .iter()
                .flat_map(|span| (span.start..span.start + longest).map(|row| (row, span.end)));
            let hidden = places.clone().map(|(row, end)| if row < end { 0. } else { HIDDEN }).collect();
            let moves = self.spans.iter().any(|span| span.len() < longest).then(|| {
                let real =
                    places.clone().enumerate().filter(|(_, (row, end))| row < end).map(|(place, _)| place);
                [backend.indices(places.map(|(row, end)| row.min(end - 1))), backend.indices(real)]
            });
            Padding { hidden: backend.tensor(hidden, longest), causal: OnceLock::new(), moves }
        })
    }
}

impl Padding {
    pub fn is_rectangle(&self) -> bool {
        self.moves.is_none()
    }

    /// [rows, width] to [samples, longest, width].
    pub fn pad(&self, x: Tensor<2>) -> Tensor<3> {
        let ([samples, longest], [_, width]) = (self.hidden.dims(), x.dims());
        self.moves.iter().fold(x, |x, [pad, _]| x.select(0, pad.clone())).reshape([samples, longest, width])
    }

    pub fn unpad(&self, x: Tensor<3>) -> Tensor<2> {
        self.moves.iter().fold(x.flatten(0, 1), |x, [_, unpad]| x.select(0, unpad.clone()))
    }
}
