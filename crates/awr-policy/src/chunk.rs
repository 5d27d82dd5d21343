//! Which steps of a chunk a network predicts.

use awr_core::Array2;

/// Every `stride`-th of `size` steps is predicted, and the last. Those between lie on straight lines, so a higher
/// frame rate makes the motion smoother and the network no larger.
#[derive(Clone, Copy, Debug)]
pub struct Chunking {
    pub size: usize,
    pub stride: usize,
}

impl Chunking {
    /// How many steps are predicted.
    pub fn knots(self) -> usize {
        (self.size - 1).div_ceil(self.stride) + 1
    }

    fn step(self, knot: usize) -> usize {
        (knot * self.stride).min(self.size - 1)
    }

    pub fn steps(self) -> impl Iterator<Item = usize> {
        (0..self.knots()).map(move |knot| self.step(knot))
    }

    /// From a row per predicted step to a row per step.
    pub fn interpolate(self, predicted: Array2) -> Array2 {
        if self.stride == 1 {
            return predicted;
        }
        let row = |step: usize| {
            let (before, after) = (step / self.stride, step.div_ceil(self.stride));
            let share =
                (step - self.step(before)) as f32 / (self.step(after) - self.step(before)).max(1) as f32;
            predicted.row(before).iter().zip(predicted.row(after)).map(move |(a, b)| a + share * (b - a))
        };
        Array2 { width: predicted.width, values: (0..self.size).flat_map(row).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_straight_line_is_recovered_from_any_of_its_steps() {
        for (size, stride) in (1..12).flat_map(|size| (1..14).map(move |stride| (size, stride))) {
            let (chunking, point) =
                (Chunking { size, stride }, |step: usize| [step as f32, 7. - step as f32]);
            let line =
                chunking.interpolate(Array2 { width: 2, values: chunking.steps().flat_map(point).collect() });
            assert_eq!(line.rows(), size);
            let mut pairs = line.values.iter().zip((0..size).flat_map(point));
            assert!(pairs.all(|(got, want)| (got - want).abs() < 1e-5), "{chunking:?}");
        }
    }
}
