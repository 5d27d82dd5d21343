//! The tile's multiply-add for `Int8`, with Arm's dot product.

use std::{
    arch::{aarch64::*, asm},
    mem::transmute,
};

use crate::{
    line::Line,
    tile::{Tile, Vector},
};

/// Needs [`Tile::check_bounds`].
#[target_feature(enable = "dotprod")]
pub(super) unsafe fn multiply(tile: &mut Tile) {
    unsafe { tile.panel_by_panel::<Dot>() }
}

#[derive(Clone, Copy)]
struct Dot([int32x4_t; 4]);

impl Vector for Dot {
    #[inline(always)]
    unsafe fn load(line: Line) -> Self {
        Self(unsafe { transmute::<Line, [int32x4_t; 4]>(line) })
    }

    #[inline(always)]
    unsafe fn store(self) -> Line {
        unsafe { transmute::<[int32x4_t; 4], Line>(self.0) }
    }

    #[inline(always)]
    unsafe fn add_product(mut self, word: u32, columns: Self) -> Self {
        unsafe {
            let (word, offset) = (vdupq_n_s32(word as i32), vreinterpretq_s32_u8(vdupq_n_u8(128)));
            for (sum, columns) in self.0.iter_mut().zip(columns.0) {
                *sum = sdot(*sum, word, veorq_s32(columns, offset));
            }
        }
        self
    }
}

/// Of signed bytes. Its intrinsic is not in stable Rust.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        )
    };
    sum
}
