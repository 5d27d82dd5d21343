//! Many prompts that start alike, laid out as one sequence.

use anyhow::Result;
use awr_kernels::Visible;
use candle_core::Tensor;
use serde::Serialize;

use crate::scorer::PromptSegment;

/// What a vision tower made of one block of frames.
#[derive(Clone)]
pub(crate) struct ImageEmbeddings {
    /// The tokens, [tokens, width], then whatever is added to them after each of the decoder's first layers.
    pub levels: Vec<Tensor>,
    /// The side of the square that the tokens' positions form, if they do not simply count on.
    pub grid: Option<usize>,
}

impl ImageEmbeddings {
    /// Each of `levels` holds `blocks` blocks, end to end.
    pub fn split(levels: &[Tensor], blocks: usize, grid: Option<usize>) -> Result<Vec<Self>> {
        let levels = levels.iter().map(|level| level.chunk(blocks, 0)).collect::<Result<Vec<_>, _>>()?;
        Ok((0..blocks)
            .map(|i| Self { levels: levels.iter().map(|level| level[i].clone()).collect(), grid })
            .collect())
    }
}

/// With token ids for text.
pub(crate) type EncodedSegment = PromptSegment<ImageEmbeddings, Vec<u32>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Token {
    /// `None` for a token of an image.
    pub id: Option<u32>,
    /// In time, height and width. They differ only within an image that has a grid.
    pub position: [usize; 3],
}

/// The end of a prompt so far, from which it can be continued any number of times.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub tokens: usize,
    position: usize,
}

/// A trunk, then tails. A tail sees the trunk up to its mark, and itself, at the positions that it would
/// have had alone.
///
/// ```text
///            trunk     tail  tail
/// position   0 1 2 3   2 3   4 5
/// trunk      x x x x   . .   . .      what the last token of each sees
/// tail at 2  x x . .   x x   . .
/// tail at 4  x x x x   . .   x x
/// ```
#[derive(Default)]
pub(crate) struct Sequence {
    pub tokens: Vec<Token>,
    /// In the order of their tokens.
    pub images: Vec<ImageEmbeddings>,
    pub visible: Vec<Visible>,
    /// The tokens whose logits are wanted: the last of each tail.
    pub outputs: Vec<usize>,
    /// The tokens before these, whose keys are cached. `visible` counts them; `outputs` does not.
    cached: usize,
}

impl Sequence {
    /// The continuation of a trunk that is cached up to `end`.
    pub fn after(end: Mark) -> Self {
        Self { cached: end.tokens, ..Self::default() }
    }

    /// `end` is the trunk's end so far. No tail may have been added yet.
    pub fn extend_trunk(&mut self, end: Mark, segments: &[EncodedSegment]) -> Mark {
        assert!(end.tokens == self.cached + self.tokens.len() && self.outputs.is_empty());
        self.continue_from(end, segments)
    }

    /// Its last `outputs` tokens get logits.
    pub fn add_tail(&mut self, mark: Mark, segments: &[EncodedSegment], outputs: usize) -> Mark {
        let end = self.continue_from(mark, segments);
        self.outputs.extend(self.tokens.len() - outputs..self.tokens.len());
        end
    }

    fn continue_from(&mut self, mark: Mark, segments: &[EncodedSegment]) -> Mark {
        let (start, mut next) = (self.cached + self.tokens.len(), mark.position);
        for segment in segments {
            let (ids, grid) = match segment {
                PromptSegment::Text(ids) => (ids.iter().copied().map(Some).collect(), None),
                PromptSegment::Image(image) => {
                    self.images.push(image.clone());
                    (vec![None; image.levels[0].dims()[0]], image.grid)
                }
            };
            let position = |i| grid.map_or([next + i; 3], |side| [next, next + i / side, next + i % side]);
            self.tokens.extend(ids.iter().enumerate().map(|(i, &id)| Token { id, position: position(i) }));
            next += grid.unwrap_or(ids.len());
        }
        let end = self.cached + self.tokens.len();
        self.visible.extend((start..end).map(|token| Visible { shared: mark.tokens, own: start..token + 1 }));
        Mark { tokens: end, position: next }
    }

    /// What the last token of each tail sees, in order.
    pub fn prompts(&self) -> Vec<Vec<Token>> {
        let prompt = |&last: &usize| {
            let visible = self.tokens.iter().enumerate().filter(|(key, _)| self.visible[last].contains(*key));
            visible.map(|(_, &token)| token).collect()
        };
        self.outputs.iter().map(prompt).collect()
    }
}
