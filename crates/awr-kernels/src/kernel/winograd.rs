//! Winograd's inner product (1968), which trades half of the multiplications for additions.
//!
//! ```text
//! (a0 + b1) (a1 + b0)  =  a0 b0 + a1 b1  +  a0 a1  +  b0 b1
//!                         what is wanted    a row's   a column's excess
//! ```
//! An excess is worked out once for its row or column, and taken off afterwards. In integers the identity is
//! exact, so the results are those of the plain tile, bit for bit. It pays on cores whose adders are not also
//! their multipliers.
#![allow(clippy::needless_range_loop)]

use std::{
    arch::{asm, x86_64::*},
    array::from_fn,
    mem::transmute,
};

use crate::{
    line::Line,
    tile::{GROUP, PANELS, ROWS, Tile},
};

/// The first word of each of the five groups that fit a register.
const FIRSTS: u16 = 0b001_001_001_001_001;

#[target_feature(enable = "avx512bw,avx512vnni")]
pub(super) fn row_excess(words: &[u32]) -> i32 {
    let mut excess = _mm512_setzero_si512();
    for groups in words.as_chunks::<GROUP>().0.chunks(5) {
        let (mask, first) = (FIRSTS >> (GROUP * (5 - groups.len())), groups.as_ptr().cast::<i32>());
        // SAFETY: the mask keeps to these groups.
        let (a0, a1) =
            unsafe { (_mm512_maskz_loadu_epi32(mask, first), _mm512_maskz_loadu_epi32(mask, first.add(1))) };
        excess = add_products(excess, a0, a1);
    }
    _mm512_reduce_add_epi32(excess)
}

/// Of each column of a panel.
#[target_feature(enable = "avx512bw,avx512vnni")]
pub(super) fn column_excess(lines: &[Line]) -> [i32; 16] {
    let mut excess = _mm512_setzero_si512();
    for &[b0, b1, _] in lines.as_chunks::<GROUP>().0 {
        // SAFETY: here and below, both types are 64 plain bytes.
        let [b0, b1] = unsafe { transmute::<[Line; 2], [__m512i; 2]>([b0, b1]) };
        excess = add_products(excess, b0, b1);
    }
    unsafe { transmute::<__m512i, [i32; 16]>(excess) }
}

/// Needs [`Tile::check_bounds`].
#[target_feature(enable = "avx512bw,avx512vnni")]
pub(super) unsafe fn multiply(tile: &mut Tile) {
    unsafe {
        match tile.rows.div_ceil(2) {
            1 => sum::<2>(tile),
            2 => sum::<4>(tile),
            _ => sum::<ROWS>(tile),
        }
    }
}

/// A tile of fewer than `R` rows, or of fewer panels than the most, repeats its last.
#[inline(always)]
unsafe fn sum<const R: usize>(tile: &mut Tile) {
    let rows: [_; R] = from_fn(|row| row.min(tile.rows - 1));
    let panels: [_; PANELS] = from_fn(|panel| panel.min(tile.panels - 1));
    unsafe {
        let a = rows.map(|row| tile.a.as_ptr().add(row * tile.a_stride).cast::<i32>());
        let b = panels.map(|panel| tile.b.as_ptr().add(panel * tile.b_stride).cast::<__m512i>());
        let c = rows.map(|row| tile.c.as_mut_ptr().add(row * tile.c_stride).cast::<__m512i>());
        let mut sums = [[_mm512_setzero_si512(); PANELS]; R];
        if tile.accumulate {
            for row in 0..R {
                for panel in 0..PANELS {
                    sums[row][panel] = *c[row].add(panels[panel]);
                }
            }
        }
        let groups = tile.depth / GROUP;
        let mut fetch = tile.fetcher(2 * groups);
        for word in GROUP * groups..tile.depth {
            add_single(&mut sums, a, b, word);
        }
        for group in 0..groups {
            fetch();
            add_pair(&mut sums, a, b, GROUP * group);
            fetch();
            add_single(&mut sums, a, b, GROUP * group + 2);
        }
        for row in 0..R {
            for panel in 0..PANELS {
                *c[row].add(panels[panel]) = sums[row][panel];
            }
        }
    }
}

#[inline(always)]
unsafe fn add_pair<const R: usize>(
    sums: &mut [[__m512i; PANELS]; R],
    a: [*const i32; R],
    b: [*const __m512i; PANELS],
    word: usize,
) {
    unsafe {
        // The registers hold the words of two panels at a time.
        for first in [0, 2] {
            let b = [first, first + 1].map(|panel| [*b[panel].add(word), *b[panel].add(word + 1)]);
            for row in 0..R {
                // Volatile, or the compiler keeps these for the other two panels, and spills the sums.
                let a0 = _mm512_set1_epi32(a[row].add(word).read_volatile());
                let a1 = _mm512_set1_epi32(a[row].add(word + 1).read_volatile());
                for (sum, [b0, b1]) in sums[row][first..].iter_mut().zip(b) {
                    *sum = add_products(*sum, _mm512_add_epi16(a0, b1), _mm512_add_epi16(a1, b0));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add_single<const R: usize>(
    sums: &mut [[__m512i; PANELS]; R],
    a: [*const i32; R],
    b: [*const __m512i; PANELS],
    word: usize,
) {
    unsafe {
        let b = b.map(|panel| *panel.add(word));
        for row in 0..R {
            let a = _mm512_set1_epi32(*a[row].add(word));
            for panel in 0..PANELS {
                sums[row][panel] = add_products(sums[row][panel], a, b[panel]);
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx512bw,avx512vnni")]
fn add_products(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // The compiler would split the intrinsic into a multiply and an addition, for which no adder is free.
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        )
    };
    sum
}
