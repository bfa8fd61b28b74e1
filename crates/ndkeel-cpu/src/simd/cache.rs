//! Hints for data that passes through once: prefetches, and stores that bypass the cache.
//!
//! An ordinary store first reads the line that it is about to overwrite. For an output too large to
//! stay in cache, that read is a third of all the traffic of a copy.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::LazyLock;

use super::target::Simd;

/// The bytes in a cache line, and in the widest vector.
pub(crate) const LINE: usize = 64;

/// The bytes from which an output would be evicted before its next use on common processors.
pub(crate) const UNCACHED: usize = 16 << 20;

/// About the bytes that one core can have on their way from memory.
const AHEAD: usize = 2048;

/// The masks of [`store`]. A test of the address, unlike one of a flag, does not tempt the compiler
/// to make two copies of the loop around it.
pub(crate) const STREAMED: usize = LINE / 2 - 1;
pub(crate) const CACHED: usize = usize::MAX;

/// The size of a core's second-level cache, or zero where the processor does not say.
#[inline]
pub(crate) fn l2_bytes() -> usize {
    // A virtual machine takes many microseconds to answer.
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        {
            use std::arch::x86_64::__cpuid;
            const L2: u32 = 0x8000_0006;
            if __cpuid(0x8000_0000).eax >= L2 {
                return (__cpuid(L2).ecx as usize >> 16) << 10;
            }
        }
        0
    });
    *BYTES
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub(crate) fn prefetch_line<T>(_address: *const T) {
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    // SAFETY: a prefetch never faults, and changes no register.
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Asks for some bytes from `start` on to be brought into cache. They need not exist.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, bytes: Range<usize>) {
    let mut at = bytes.start;
    while at < bytes.end {
        prefetch_line(start.wrapping_add(at));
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
pub(crate) unsafe fn store<S: Simd, T>(to: *mut T, value: T, mask: usize) {
    // SAFETY: the caller's promise. A streamed value is aligned, and is whole pieces.
    unsafe {
        if const { size_of::<T>().is_multiple_of(S::STREAMED) } && to.addr() & mask == 0 {
            for piece in 0..size_of::<T>() / S::STREAMED {
                let at = piece * S::STREAMED;
                S::stream(to.cast::<u8>().add(at), (&raw const value).cast::<u8>().add(at));
            }
        } else {
            to.write(value);
        }
    }
}

/// Orders this thread's streaming stores before its later ordinary ones.
#[inline]
pub(crate) fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
