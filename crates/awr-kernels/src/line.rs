//! The unit in which packed operands and sums are held.

use bytemuck::{Pod, Zeroable};

pub(crate) const LANES: usize = 16;

/// One word of each of a panel's columns: a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [u32; LANES]);

// SAFETY: sixteen integers fill the 64 bytes.
unsafe impl Zeroable for Line {}
unsafe impl Pod for Line {}
