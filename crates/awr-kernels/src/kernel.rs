//! The choice of instructions for one matmul.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod winograd;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::cast_slice;

use crate::{isa::Isa, line::Line, precision::Precision, tile::Tile};

#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub isa: Isa,
    pub precision: Precision,
    /// Whether it is Winograd's inner product, which only [`Kernel::new`] may choose.
    paired: bool,
}

impl Kernel {
    pub fn new(isa: Isa, precision: Precision) -> Self {
        Self { isa, precision, paired: precision == Precision::Int16 && isa.adds_beside_multiplying() }
    }

    /// For a matmul over a part of each column, whose excess is not known.
    pub fn unpaired(self) -> Self {
        Self { paired: false, ..self }
    }

    pub fn is_paired(self) -> bool {
        self.paired
    }

    /// The most words to sum at a time, so that a strip of columns stays in the second-level cache.
    pub fn depth(self) -> usize {
        // Every CPU that pairs has a megabyte of it.
        if self.paired { 1536 } else { 768 }
    }

    /// By how much the sums of this row of the left operand come out too large.
    #[inline(always)]
    pub fn row_excess(self, words: &[u32]) -> i32 {
        match self.precision {
            // Each byte of the right operand is stored plus 128, which Arm's tile takes off again.
            #[cfg(target_arch = "aarch64")]
            Precision::Int8 if self.isa == Isa::Dot => 0,
            Precision::Int8 => {
                128 * cast_slice::<_, i8>(words).iter().map(|&byte| i32::from(byte)).sum::<i32>()
            }
            // SAFETY: an `Isa` that pairs has AVX-512.
            #[cfg(target_arch = "x86_64")]
            _ if self.paired => unsafe { winograd::row_excess(words) },
            _ => 0,
        }
    }

    /// The same for each column of the right operand, in panels of `depth` lines. Empty if there is none.
    pub fn column_excess(self, _lines: &[Line], _depth: usize) -> Vec<i32> {
        #[cfg(target_arch = "x86_64")]
        if self.paired {
            // SAFETY: as above.
            return _lines
                .chunks(_depth)
                .flat_map(|panel| unsafe { winograd::column_excess(panel) })
                .collect();
        }
        vec![]
    }

    /// The sums come out too large by the excesses.
    #[inline(always)]
    pub fn multiply(self, mut tile: Tile) {
        tile.check_bounds();
        // SAFETY: the bounds are checked, and an `Isa` vouches for its instructions.
        unsafe {
            match self.isa {
                #[cfg(target_arch = "x86_64")]
                _ if self.paired => winograd::multiply(&mut tile),
                #[cfg(target_arch = "x86_64")]
                isa if isa >= Isa::Avx2 => x86::multiply(&mut tile, isa, self.precision),
                #[cfg(target_arch = "aarch64")]
                Isa::Dot if self.precision == Precision::Int8 => arm::multiply(&mut tile),
                _ => tile.portable(self.precision),
            }
        }
    }
}
