//! Which vector instructions this CPU has.

use std::sync::LazyLock;

/// From slowest to fastest. A value exists only on a CPU that has its instructions, which is what makes the
/// kernels that match on it safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Isa {
    /// Whatever the compiler assumes of the target, which on 64-bit Arm includes NEON.
    Portable,
    /// NEON with dot products of bytes.
    #[cfg(target_arch = "aarch64")]
    Dot,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx2Vnni,
    /// The first generation of AVX-512.
    #[cfg(target_arch = "x86_64")]
    Avx512Bw,
    /// With VNNI.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16,
    /// The same instructions on AMD's cores.
    #[cfg(target_arch = "x86_64")]
    Zen,
}

impl Isa {
    #[cfg(target_arch = "x86_64")]
    pub fn available() -> Vec<Self> {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = has!("avx2") && has!("fma");
        let wide = avx2 && has!("avx512bw") && has!("avx512vl") && has!("avx512dq");
        let avx512 = wide && has!("avx512vnni");
        let bf16 = avx512 && has!("avx512bf16");
        let amd = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
        let levels = [
            (Self::Portable, true),
            (Self::Avx2, avx2),
            (Self::Avx2Vnni, avx2 && has!("avxvnni")),
            (Self::Avx512Bw, wide),
            (Self::Avx512, avx512),
            (Self::Avx512Bf16, bf16),
            (Self::Zen, bf16 && amd),
        ];
        levels.into_iter().filter_map(|(isa, present)| present.then_some(isa)).collect()
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            return vec![Self::Portable, Self::Dot];
        }
        vec![Self::Portable]
    }

    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(|| Isa::available().pop().unwrap_or(Isa::Portable));
        *BEST
    }

    /// Whether two vector units can add while the other two multiply.
    pub fn adds_beside_multiplying(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Self::Zen;
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

/// Starts loading a cache line. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    // SAFETY: it is a hint, which never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0)
    }
}

/// The same, as far as the second-level cache.
#[inline(always)]
pub(crate) fn prefetch_for_later<T>(_address: *const T) {
    // SAFETY: as above.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T1)
    }
}

/// Runs plain loops compiled for this CPU's widest vectors.
///
/// Only inlined code gains: mark the closure, and what it calls, `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx512bw,avx512vl,avx512dq")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `best` found these features.
        match Isa::best() {
            Isa::Portable => work(),
            Isa::Avx2 | Isa::Avx2Vnni => unsafe { avx2(work) },
            Isa::Avx512Bw | Isa::Avx512 | Isa::Avx512Bf16 | Isa::Zen => unsafe { avx512(work) },
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    work()
}
