//! The innermost matmul: a few rows times a few panels, summed in registers.

use std::array::from_fn;

use crate::{
    isa::prefetch_for_later,
    line::{LANES, Line},
    precision::Precision,
};

pub(crate) const ROWS: usize = 6;
pub(crate) const PANELS: usize = 4;
/// Winograd's inner product takes words in groups: a pair, and one that it multiplies plainly, which keeps the
/// adders and the multipliers equally busy. Words after the last whole group are multiplied plainly too.
pub(crate) const GROUP: usize = 3;

// A const parameter cannot be an enum.
pub(crate) const F32: u8 = Precision::F32 as u8;
pub(crate) const BF16: u8 = Precision::Bf16 as u8;
pub(crate) const INT16: u8 = Precision::Int16 as u8;
pub(crate) const INT8: u8 = Precision::Int8 as u8;

/// `c = a b`, or `c += a b`. The sums are `f32` or, for integers, `i32`, held as bits.
pub(crate) struct Tile<'a> {
    /// [rows, depth], with rows `a_stride` words apart.
    pub a: &'a [u32],
    pub a_stride: usize,
    /// [panels, depth], with panels `b_stride` lines apart.
    pub b: &'a [Line],
    pub b_stride: usize,
    /// [rows, panels], with rows `c_stride` lines apart.
    pub c: &'a mut [Line],
    pub c_stride: usize,
    pub rows: usize,
    pub panels: usize,
    pub depth: usize,
    pub accumulate: bool,
    /// Fetched from memory meanwhile.
    pub ahead: &'a [Line],
}

impl Tile<'_> {
    /// What every unsafe method relies on.
    #[inline(always)]
    pub fn check_bounds(&self) {
        assert!((1..=ROWS).contains(&self.rows) && (1..=PANELS).contains(&self.panels));
        assert!(self.a.len() >= (self.rows - 1) * self.a_stride + self.depth);
        assert!(self.b.len() >= (self.panels - 1) * self.b_stride + self.depth);
        assert!(self.c.len() >= (self.rows - 1) * self.c_stride + self.panels);
    }

    /// Each call asks for a bit more of `ahead`. Asked for all at once, it would fill the queue to memory and
    /// stop the sums.
    #[inline(always)]
    pub fn fetcher(&self, calls: usize) -> impl FnMut() + use<> {
        // An address that is not mapped would cost a walk of the page tables.
        let (mut next, step) = match self.ahead {
            [] => (self.b.as_ptr(), 0),
            ahead => (ahead.as_ptr(), size_of_val(ahead) / calls.max(1)),
        };
        move || {
            prefetch_for_later(next);
            next = next.wrapping_byte_add(step);
        }
    }

    #[inline(never)]
    pub unsafe fn portable(&mut self, precision: Precision) {
        unsafe {
            match precision {
                Precision::F32 => self.panel_by_panel::<Portable<F32>>(),
                Precision::Bf16 => self.panel_by_panel::<Portable<BF16>>(),
                Precision::Int16 => self.panel_by_panel::<Portable<INT16>>(),
                Precision::Int8 => self.panel_by_panel::<Portable<INT8>>(),
            }
        }
    }

    /// For CPUs whose registers hold the sums of one panel only.
    #[inline(always)]
    pub unsafe fn panel_by_panel<V: Vector>(&mut self) {
        for panel in 0..self.panels {
            unsafe { self.any_rows::<V, 1>(panel) }
        }
    }

    #[inline(always)]
    pub unsafe fn any_rows<V: Vector, const P: usize>(&mut self, first: usize) {
        unsafe {
            match self.rows {
                1 => self.sum::<V, 1, P>(first),
                2 => self.sum::<V, 2, P>(first),
                3 => self.sum::<V, 3, P>(first),
                4 => self.sum::<V, 4, P>(first),
                5 => self.sum::<V, 5, P>(first),
                _ => self.sum::<V, ROWS, P>(first),
            }
        }
    }

    /// `R` rows times the `P` panels from `first` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn sum<V: Vector, const R: usize, const P: usize>(&mut self, first: usize) {
        unsafe {
            let (a, b) = (self.a.as_ptr(), self.b.as_ptr().add(first * self.b_stride));
            let c = self.c.as_mut_ptr().add(first);
            let zero = V::load(Line([0; LANES]));
            let mut sums = [[zero; P]; R];
            if self.accumulate {
                for row in 0..R {
                    for panel in 0..P {
                        sums[row][panel] = V::load(*c.add(row * self.c_stride + panel));
                    }
                }
            }
            let mut fetch = self.fetcher(self.depth);
            for word in 0..self.depth {
                fetch();
                let mut columns = [zero; P];
                for panel in 0..P {
                    columns[panel] = V::load(*b.add(panel * self.b_stride + word));
                }
                for row in 0..R {
                    let value = *a.add(row * self.a_stride + word);
                    for panel in 0..P {
                        sums[row][panel] = sums[row][panel].add_product(value, columns[panel]);
                    }
                }
            }
            for row in 0..R {
                for panel in 0..P {
                    *c.add(row * self.c_stride + panel) = sums[row][panel].store();
                }
            }
        }
    }
}

/// A line in registers. The methods need the instructions that the type is named for.
pub(crate) trait Vector: Copy {
    unsafe fn load(line: Line) -> Self;
    unsafe fn store(self) -> Line;
    /// Adds to each lane the dot product of the values in `word` with those in that lane of `columns`.
    unsafe fn add_product(self, word: u32, columns: Self) -> Self;
}

/// Plain code.
#[derive(Clone, Copy)]
struct Portable<const PRECISION: u8>([u32; LANES]);

impl<const PRECISION: u8> Vector for Portable<PRECISION> {
    #[inline(always)]
    unsafe fn load(line: Line) -> Self {
        Self(line.0)
    }

    #[inline(always)]
    unsafe fn store(self) -> Line {
        Line(self.0)
    }

    #[inline(always)]
    unsafe fn add_product(self, word: u32, columns: Self) -> Self {
        let fma = |sum, a, b| f32::from_bits(a).mul_add(f32::from_bits(b), f32::from_bits(sum)).to_bits();
        Self(from_fn(|lane| {
            let (sum, column) = (self.0[lane], columns.0[lane]);
            match PRECISION {
                F32 => fma(sum, word, column),
                INT16 => [0, 16].iter().fold(sum, |sum, shift| {
                    sum.wrapping_add_signed(
                        i32::from((word >> shift) as i16) * i32::from((column >> shift) as i16),
                    )
                }),
                BF16 => fma(fma(sum, word >> 16 << 16, column >> 16 << 16), word << 16, column << 16),
                _ => (0..4).fold(sum, |sum, byte| {
                    let (signed, unsigned) = ((word >> (8 * byte)) as i8, (column >> (8 * byte)) as u8);
                    sum.wrapping_add_signed(i32::from(signed) * i32::from(unsigned))
                }),
            }
        }))
    }
}
