//! Hints for data that passes through once: prefetches, and stores that bypass the cache.
//!
//! An ordinary store first reads the line that it is about to overwrite. For an output too large to
//! stay in cache, that read is a third of all the traffic of a copy.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::isa::{Level, Simd};
use crate::scratch::LINE;

/// The bytes from which an output would be evicted before its next use on common processors.
pub(crate) const UNCACHED: usize = 16 << 20;

/// About the bytes that one core can have on their way from memory.
const AHEAD: usize = 2048;

/// The masks of [`store`]. A test of the address, unlike one of a flag, does not tempt the compiler
/// to make two copies of the loop around it.
pub(crate) const STREAMED: usize = LINE / 2 - 1;
pub(crate) const CACHED: usize = usize::MAX;

/// `write(to, from, bytes)`, for runs that do not overlap. [`fence`] must follow.
pub(crate) type Streamer = unsafe fn(*mut u8, *const u8, usize);

/// The level's streaming copy, if it has one. ARM processors notice such writes by themselves.
pub(crate) fn streamer(level: Level) -> Option<Streamer> {
    match level.isa() {
        #[cfg(target_arch = "x86_64")]
        crate::Isa::Avx2 | crate::Isa::Avx512 => Some(write),
        _ => None,
    }
}

/// Asks for some bytes from `start` on to be brought into cache. They need not exist.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, bytes: Range<usize>) {
    let mut at = bytes.start;
    while at < bytes.end {
        let line = start.wrapping_add(at);
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
        at += LINE;
    }
}

/// Asks for the line that a loop which is now at `at` will need shortly. The hardware's own
/// prefetcher stops at each page, and falls behind a loop that does much with each line.
#[inline(always)]
pub(crate) fn look_ahead<T>(at: *const T, len: usize) {
    prefetch(at.cast(), AHEAD..AHEAD + len * size_of::<T>());
}

/// Stores `value`, past the cache if no bit of `mask` is set in the address. [`fence`] must then
/// follow before anything else touches it.
///
/// # Safety
///
/// `to` is writable, and `mask` is [`STREAMED`] or [`CACHED`].
#[inline(always)]
pub(crate) unsafe fn store<S: Simd, T>(to: *mut T, value: T, _mask: usize) {
    #[cfg(target_arch = "x86_64")]
    if const { !matches!(S::ISA, crate::Isa::Portable) && size_of::<T>().is_multiple_of(LINE / 2) }
        && to.addr() & _mask == 0
    {
        use std::arch::x86_64::{__m256i, _mm256_stream_si256};
        for at in 0..size_of::<T>() / size_of::<__m256i>() {
            // SAFETY: the level has AVX, `to` is aligned, and both hold this many vectors.
            unsafe {
                let part = (&raw const value).cast::<__m256i>().add(at).read_unaligned();
                _mm256_stream_si256(to.cast::<__m256i>().add(at), part);
            }
        }
        return;
    }
    // SAFETY: the caller's promise.
    unsafe { to.write(value) }
}

/// Orders this thread's streaming stores before its later ordinary ones.
#[inline]
pub(crate) fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn write(to: *mut u8, from: *const u8, bytes: usize) {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_stream_si256};

    // Only whole lines are streamed: a partial one would be written to memory in pieces.
    let start = (to.addr().wrapping_neg() % LINE).min(bytes);
    let end = start + (bytes - start) / LINE * LINE;
    // SAFETY: both runs have `bytes`, and the streamed stores are aligned.
    unsafe {
        for at in (start..end).step_by(LINE / 2) {
            _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
        }
        if end - start < bytes {
            to.copy_from_nonoverlapping(from, start);
            to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
        }
    }
}
