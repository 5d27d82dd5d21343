//! A matrix of plain numbers.

use serde::{Deserialize, Serialize};

/// Row-major. A row is usually a frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Array2 {
    pub width: usize,
    pub values: Vec<f32>,
}

impl Array2 {
    pub fn rows(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(0)
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = f32> + Clone {
        self.values.iter().copied().skip(column).step_by(self.width)
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        Self { width: self.width, values: rows.iter().flat_map(|&row| self.row(row)).copied().collect() }
    }

    /// With zeros after each row.
    pub fn padded(&self, width: usize) -> Self {
        let mut values = vec![0.; self.rows() * width];
        for (row, padded) in values.chunks_mut(width).enumerate() {
            padded[..self.width].copy_from_slice(self.row(row));
        }
        Self { width, values }
    }
}
