//! Eight elements of a table's row, and the ways to reach them.
//!
//! The threads of a relaxed job read and write the same rows with no lock. With plain accesses that
//! is a data race, and Rust has no atomic vectors. So [`Separate`] uses a relaxed atomic for each
//! element, and `Avx2` uses vector moves in inline assembly, which the compiler cannot reason about
//! and which x86 carries out as just such accesses: an aligned element is never torn.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::isa::Simd;
use crate::real::Real;

pub(super) const LANES: usize = 8;

pub(super) trait Lanes: Copy + From<[f32; LANES]> + Into<[f32; LANES]> {
    /// The `chunk`-th eight elements of a row of `width`, with zeros past its end.
    ///
    /// # Safety
    ///
    /// The row is borrowed, it has that chunk, and the type's own conditions hold.
    unsafe fn load(row: *mut f32, stride: isize, chunk: usize, width: usize) -> Self;

    /// # Safety
    ///
    /// As for [`load`](Self::load).
    unsafe fn store(self, row: *mut f32, stride: isize, chunk: usize, width: usize);

    #[inline(always)]
    fn prefetch(_row: *mut f32, _width: usize) {}

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (a, b): ([f32; LANES], [f32; LANES]) = (self.into(), other.into());
        std::array::from_fn(|k| a[k] + b[k]).into()
    }

    #[inline(always)]
    fn mul_add<S: Simd>(self, factor: Self, term: Self) -> Self {
        let [a, b, mut c]: [[f32; LANES]; 3] = [self.into(), factor.into(), term.into()];
        for k in 0..LANES {
            c[k] = a[k].mad::<S>(b[k], c[k]);
        }
        c.into()
    }

    #[inline(always)]
    fn total(self) -> f32 {
        let x: [f32; LANES] = self.into();
        ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))
    }
}

/// Portable lanes: atomic for each element at any stride, or else plain.
#[derive(Clone, Copy)]
pub(super) struct Portable<const ATOMIC: bool>([f32; LANES]);

/// For any stride and any number of threads.
pub(super) type Separate = Portable<true>;
/// For contiguous rows and one thread.
pub(super) type Plain = Portable<false>;

impl<const ATOMIC: bool> From<[f32; LANES]> for Portable<ATOMIC> {
    #[inline(always)]
    fn from(lanes: [f32; LANES]) -> Self {
        Self(lanes)
    }
}

impl<const ATOMIC: bool> From<Portable<ATOMIC>> for [f32; LANES] {
    #[inline(always)]
    fn from(lanes: Portable<ATOMIC>) -> Self {
        lanes.0
    }
}

impl<const ATOMIC: bool> Lanes for Portable<ATOMIC> {
    #[inline(always)]
    unsafe fn load(row: *mut f32, stride: isize, chunk: usize, width: usize) -> Self {
        let (first, mut lanes) = (chunk * LANES, [0.0; LANES]);
        if !ATOMIC && first + LANES <= width {
            // SAFETY: the caller's.
            return Self(unsafe { row.add(first).cast::<[f32; LANES]>().read() });
        }
        for (lane, column) in lanes.iter_mut().zip(first..width) {
            // SAFETY: the caller's. The element is aligned, and the table is writable.
            let element =
                unsafe { AtomicU32::from_ptr(row.offset(column as isize * stride).cast()) };
            *lane = f32::from_bits(element.load(Relaxed));
        }
        Self(lanes)
    }

    #[inline(always)]
    unsafe fn store(self, row: *mut f32, stride: isize, chunk: usize, width: usize) {
        let first = chunk * LANES;
        if !ATOMIC && first + LANES <= width {
            // SAFETY: the caller's.
            return unsafe { row.add(first).cast::<[f32; LANES]>().write(self.0) };
        }
        for (lane, column) in self.0.into_iter().zip(first..width) {
            // SAFETY: as in `load`.
            let element =
                unsafe { AtomicU32::from_ptr(row.offset(column as isize * stride).cast()) };
            element.store(lane.to_bits(), Relaxed);
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) use self::x86::Avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::*;

    use super::{LANES, Lanes, Simd};
    use crate::scratch::LINE;

    /// Beyond this many elements of a row, the processor's own prefetcher has caught on.
    const PREFETCHED: usize = 128;

    /// For contiguous rows and any number of threads. Only code that has AVX2 and FMA may use it.
    #[derive(Clone, Copy)]
    pub(in super::super) struct Avx2(__m256);

    impl From<[f32; LANES]> for Avx2 {
        #[inline(always)]
        fn from(lanes: [f32; LANES]) -> Self {
            Self(bytemuck::cast(lanes))
        }
    }

    impl From<Avx2> for [f32; LANES] {
        #[inline(always)]
        fn from(lanes: Avx2) -> Self {
            bytemuck::cast(lanes.0)
        }
    }

    /// All ones in the first `count` lanes.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn mask(count: usize) -> __m256i {
        _mm256_cmpgt_epi32(
            _mm256_set1_epi32(count as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        )
    }

    impl Lanes for Avx2 {
        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn load(row: *mut f32, _: isize, chunk: usize, width: usize) -> Self {
            let (at, left) = (row.wrapping_add(chunk * LANES), width - chunk * LANES);
            let lanes;
            // SAFETY: the caller's. Lanes that the mask leaves out are not accessed.
            unsafe {
                if left >= LANES {
                    asm!("vmovups {}, [{}]", out(ymm_reg) lanes, in(reg) at,
                        options(readonly, nostack, preserves_flags));
                } else {
                    asm!("vmaskmovps {}, {}, [{}]", lateout(ymm_reg) lanes, in(ymm_reg) mask(left),
                        in(reg) at, options(readonly, nostack, preserves_flags));
                }
            }
            Self(lanes)
        }

        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn store(self, row: *mut f32, _: isize, chunk: usize, width: usize) {
            let (at, left) = (row.wrapping_add(chunk * LANES), width - chunk * LANES);
            // SAFETY: as in `load`.
            unsafe {
                if left >= LANES {
                    asm!("vmovups [{}], {}", in(reg) at, in(ymm_reg) self.0,
                        options(nostack, preserves_flags));
                } else {
                    asm!("vmaskmovps [{}], {}, {}", in(reg) at, in(ymm_reg) mask(left),
                        in(ymm_reg) self.0, options(nostack, preserves_flags));
                }
            }
        }

        #[inline(always)]
        fn prefetch(row: *mut f32, width: usize) {
            for column in (0..width.min(PREFETCHED)).step_by(LINE / size_of::<f32>()) {
                // SAFETY: a prefetch accesses nothing, and every x86-64 processor has it.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(row.wrapping_add(column).cast()) };
            }
        }

        #[inline(always)]
        fn add(self, other: Self) -> Self {
            // SAFETY: the type is used only where there is AVX2.
            Self(unsafe { _mm256_add_ps(self.0, other.0) })
        }

        #[inline(always)]
        fn mul_add<S: Simd>(self, factor: Self, term: Self) -> Self {
            // SAFETY: the type is used only where there is FMA.
            Self(unsafe { _mm256_fmadd_ps(self.0, factor.0, term.0) })
        }

        #[inline(always)]
        fn total(self) -> f32 {
            // SAFETY: as in `add`.
            unsafe {
                let four =
                    _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
                let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
                _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
            }
        }
    }
}
