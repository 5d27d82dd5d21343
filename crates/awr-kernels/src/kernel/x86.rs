//! The tile's multiply-add in AVX2 and AVX-512.

use std::{arch::x86_64::*, mem::transmute};

use crate::{
    isa::Isa,
    line::Line,
    precision::Precision,
    tile::{BF16, F32, INT8, INT16, PANELS, Tile, Vector},
};

/// Needs [`Tile::check_bounds`], and an `isa` above `Portable`.
#[inline(always)]
pub(super) unsafe fn multiply(tile: &mut Tile, isa: Isa, precision: Precision) {
    #[target_feature(enable = "avx2,fma")]
    unsafe fn avx2<const PRECISION: u8>(tile: &mut Tile) {
        unsafe { tile.panel_by_panel::<Avx2<PRECISION, false>>() }
    }
    #[target_feature(enable = "avx2,avxvnni")]
    unsafe fn avx2_vnni<const PRECISION: u8>(tile: &mut Tile) {
        unsafe { tile.panel_by_panel::<Avx2<PRECISION, true>>() }
    }
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn avx512<const PRECISION: u8>(tile: &mut Tile) {
        unsafe { all_panels::<Avx512<PRECISION, false>>(tile) }
    }
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn avx512_vnni<const PRECISION: u8>(tile: &mut Tile) {
        unsafe { all_panels::<Avx512<PRECISION, true>>(tile) }
    }
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn avx512_bf16(tile: &mut Tile) {
        unsafe { all_panels::<Avx512<BF16, true>>(tile) }
    }
    unsafe {
        match (isa, precision) {
            (Isa::Avx2 | Isa::Avx2Vnni, Precision::F32) => avx2::<F32>(tile),
            (Isa::Avx2 | Isa::Avx2Vnni, Precision::Bf16) => avx2::<BF16>(tile),
            (Isa::Avx2, Precision::Int16) => avx2::<INT16>(tile),
            (Isa::Avx2 | Isa::Avx512Bw, Precision::Int8) => avx2::<INT8>(tile),
            (Isa::Avx2Vnni, Precision::Int16) => avx2_vnni::<INT16>(tile),
            (Isa::Avx2Vnni, Precision::Int8) => avx2_vnni::<INT8>(tile),
            (Isa::Avx512Bf16 | Isa::Zen, Precision::Bf16) => avx512_bf16(tile),
            (_, Precision::F32) => avx512::<F32>(tile),
            (_, Precision::Bf16) => avx512::<BF16>(tile),
            (Isa::Avx512Bw, Precision::Int16) => avx512::<INT16>(tile),
            (_, Precision::Int16) => avx512_vnni::<INT16>(tile),
            (_, Precision::Int8) => avx512_vnni::<INT8>(tile),
        }
    }
}

#[inline(always)]
unsafe fn all_panels<V: Vector>(tile: &mut Tile) {
    unsafe {
        match tile.panels {
            1 => tile.any_rows::<V, 1>(0),
            2 => tile.any_rows::<V, 2>(0),
            3 => tile.any_rows::<V, 3>(0),
            _ => tile.any_rows::<V, PANELS>(0),
        }
    }
}

#[derive(Clone, Copy)]
struct Avx2<const PRECISION: u8, const VNNI: bool>([__m256i; 2]);

impl<const PRECISION: u8, const VNNI: bool> Avx2<PRECISION, VNNI> {
    #[inline(always)]
    unsafe fn fma(sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
        unsafe {
            let (a, b) = (_mm256_castsi256_ps(a), _mm256_castsi256_ps(b));
            _mm256_castps_si256(_mm256_fmadd_ps(a, b, _mm256_castsi256_ps(sum)))
        }
    }

    #[inline(always)]
    unsafe fn half(sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
        unsafe {
            match PRECISION {
                F32 => Self::fma(sum, a, b),
                BF16 => {
                    let high = _mm256_set1_epi32(-1 << 16);
                    let sum = Self::fma(sum, _mm256_and_si256(a, high), _mm256_and_si256(b, high));
                    Self::fma(sum, _mm256_slli_epi32(a, 16), _mm256_slli_epi32(b, 16))
                }
                INT16 if VNNI => _mm256_dpwssd_avx_epi32(sum, b, a),
                INT16 => _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)),
                _ if VNNI => _mm256_dpbusd_avx_epi32(sum, b, a),
                // Widened to 16 bits first, since the byte instruction saturates.
                _ => {
                    let even_a = _mm256_srai_epi16(_mm256_slli_epi16(a, 8), 8);
                    let even = _mm256_madd_epi16(even_a, _mm256_and_si256(b, _mm256_set1_epi16(0xff)));
                    let odd = _mm256_madd_epi16(_mm256_srai_epi16(a, 8), _mm256_srli_epi16(b, 8));
                    _mm256_add_epi32(sum, _mm256_add_epi32(even, odd))
                }
            }
        }
    }
}

impl<const PRECISION: u8, const VNNI: bool> Vector for Avx2<PRECISION, VNNI> {
    #[inline(always)]
    unsafe fn load(line: Line) -> Self {
        Self(unsafe { transmute::<Line, [__m256i; 2]>(line) })
    }

    #[inline(always)]
    unsafe fn store(self) -> Line {
        unsafe { transmute::<[__m256i; 2], Line>(self.0) }
    }

    #[inline(always)]
    unsafe fn add_product(self, word: u32, columns: Self) -> Self {
        unsafe {
            let a = _mm256_set1_epi32(word as i32);
            Self([Self::half(self.0[0], a, columns.0[0]), Self::half(self.0[1], a, columns.0[1])])
        }
    }
}

/// `HAS_DOT` is whether there is an instruction for this precision's dot products. `INT8` needs it.
#[derive(Clone, Copy)]
struct Avx512<const PRECISION: u8, const HAS_DOT: bool>(__m512);

impl<const PRECISION: u8, const HAS_DOT: bool> Vector for Avx512<PRECISION, HAS_DOT> {
    #[inline(always)]
    unsafe fn load(line: Line) -> Self {
        Self(unsafe { transmute::<Line, __m512>(line) })
    }

    #[inline(always)]
    unsafe fn store(self) -> Line {
        unsafe { transmute::<__m512, Line>(self.0) }
    }

    #[inline(always)]
    unsafe fn add_product(self, word: u32, columns: Self) -> Self {
        unsafe {
            let (a, b) = (_mm512_set1_epi32(word as i32), _mm512_castps_si512(columns.0));
            Self(match PRECISION {
                F32 => _mm512_fmadd_ps(_mm512_castsi512_ps(a), columns.0, self.0),
                BF16 if HAS_DOT => {
                    let [a, b] = transmute::<[__m512i; 2], [__m512bh; 2]>([a, b]);
                    _mm512_dpbf16_ps(self.0, b, a)
                }
                BF16 => {
                    let high = _mm512_set1_epi32(-1 << 16);
                    let [a_high, b_high, a_low, b_low] = transmute::<[__m512i; 4], [__m512; 4]>([
                        _mm512_and_si512(a, high),
                        _mm512_and_si512(b, high),
                        _mm512_slli_epi32(a, 16),
                        _mm512_slli_epi32(b, 16),
                    ]);
                    _mm512_fmadd_ps(a_low, b_low, _mm512_fmadd_ps(a_high, b_high, self.0))
                }
                INT16 if !HAS_DOT => _mm512_castsi512_ps(_mm512_add_epi32(
                    _mm512_castps_si512(self.0),
                    _mm512_madd_epi16(a, b),
                )),
                INT16 => _mm512_castsi512_ps(_mm512_dpwssd_epi32(_mm512_castps_si512(self.0), b, a)),
                _ => _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(self.0), b, a)),
            })
        }
    }
}
