//! How one product is multiplied.

use bytemuck::cast_slice;

#[cfg(target_arch = "x86_64")]
use crate::tile::winograd;
use crate::{
    Precision,
    isa::Isa,
    pack::{LANES, Line},
};

#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub isa: Isa,
    pub precision: Precision,
    /// Whether it is Winograd's product, which only [`Kernel::new`] may choose.
    paired: bool,
}

impl Kernel {
    pub fn new(isa: Isa, precision: Precision) -> Self {
        Self {
            isa,
            precision,
            paired: matches!(precision, Precision::Int16 | Precision::Balanced)
                && isa.adds_beside_multiplying(),
        }
    }

    /// For a product over a part of each column, whose excess is not known.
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

    /// By how much the sums of this row of the left operand come out too large. A float is given as bits.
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
            _ if self.paired => unsafe { winograd::row_excess(self.precision, words) },
            _ => 0,
        }
    }

    /// The same for each column of a panel of the right operand.
    pub fn column_excess(self, _lines: &[Line]) -> [i32; LANES] {
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        if self.paired {
            return unsafe { winograd::column_excess(self.precision, _lines) };
        }
        [0; LANES]
    }
}
