//! Copies a matrix of elements between any two pairs of strides.
//!
//! This is the only code that knows what a stride costs. Every other kernel works on contiguous
//! runs, and brings the rest through here, a small tile at a time.
#![allow(unsafe_code)]

use crate::isa::{Level, multiversion};

/// The side of the squares in which a transposition goes through registers.
const SQUARE: usize = 8;

/// The elements that one load and one store move in a contiguous row.
const CHUNK: usize = 8;

/// The same in a long contiguous row. `memcpy` is slower for a few kilobytes on some processors.
const LONG_CHUNK: usize = 32;

/// A matrix in memory. The steps are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    pub(crate) start: *mut u8,
    pub(crate) down: isize,
    pub(crate) across: isize,
}

impl Matrix {
    /// Rows of `columns` elements, one after another.
    #[inline]
    pub(crate) fn packed(start: *mut u8, columns: usize) -> Self {
        Self { start, down: columns as isize, across: 1 }
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        Self { start: self.start, down: self.across, across: self.down }
    }

    #[inline(always)]
    fn at<T>(self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.down + column as isize * self.across;
        self.start.cast::<T>().wrapping_offset(offset)
    }
}

/// `copy(to, from, rows, columns)`. Both must be valid for that many elements, and be disjoint.
pub(crate) type Copier = unsafe fn(&Matrix, &Matrix, usize, usize);

/// The copier for elements of `size` bytes.
#[inline]
pub(crate) fn copier(level: Level, size: usize) -> Copier {
    match size {
        1 => copy::<u8>(level),
        2 => copy::<u16>(level),
        4 => copy::<u32>(level),
        _ => copy::<u64>(level),
    }
}

multiversion! { narrow
    unsafe fn copy<S, T: Copy>(to: &Matrix, from: &Matrix, rows: usize, columns: usize) {
        // Rows that follow each other on both sides are one long row.
        let joined = |side: &Matrix| side.down == side.across.wrapping_mul(columns as isize);
        let (rows, columns) = if joined(to) && joined(from) { (1, rows * columns) } else { (rows, columns) };
        // The inner loop follows the destination, unless that leaves it almost nothing to do.
        let follows = to.across.unsigned_abs() <= to.down.unsigned_abs();
        let thin = rows.min(columns) < CHUNK / 2;
        let (to, from, rows, columns) = match if thin { columns >= rows } else { follows } {
            true => (*to, *from, rows, columns),
            false => (to.transposed(), from.transposed(), columns, rows),
        };
        // SAFETY: every branch touches only the elements that the caller vouches for.
        unsafe {
            let vectors = const { !matches!(S::ISA, Isa::Portable) };
            if vectors && to.across == 1 && from.down == 1 && from.across != 1 && rows.min(columns) >= SQUARE {
                // The last square of a row or column overlaps the one before it.
                for row in (0..rows).step_by(SQUARE).map(|row| row.min(rows - SQUARE)) {
                    for column in (0..columns).step_by(SQUARE).map(|at| at.min(columns - SQUARE)) {
                        let (target, source) = (to.at::<T>(row, column), from.at(row, column));
                        transpose(target, to.down, source, from.across);
                    }
                }
                return;
            }
            let lines = (0..rows).map(|row| (to.at::<T>(row, 0), from.at::<T>(row, 0)));
            match from.across {
                1 if to.across == 1 && (CHUNK / 2..CHUNK).contains(&columns) => for (target, source) in lines {
                    for at in [0, columns - CHUNK / 2] {
                        *target.add(at).cast::<[T; CHUNK / 2]>() = *source.add(at).cast();
                    }
                },
                0 if to.across == 1 && (CHUNK / 2..CHUNK).contains(&columns) => for (target, source) in lines {
                    for at in [0, columns - CHUNK / 2] {
                        *target.add(at).cast() = [*source; CHUNK / 2];
                    }
                },
                _ if to.across != 1 || columns < CHUNK => for (target, source) in lines {
                    spaced(target, to.across, source, from.across, columns);
                },
                1 if columns >= LONG_CHUNK => for (target, source) in lines {
                    for at in (0..columns).step_by(LONG_CHUNK).map(|at| at.min(columns - LONG_CHUNK)) {
                        *target.add(at).cast::<[T; LONG_CHUNK]>() = *source.add(at).cast();
                    }
                },
                1 => for (target, source) in lines {
                    chunked::<T, 1>(target, source, columns);
                },
                0 if columns >= LONG_CHUNK => for (target, source) in lines {
                    let filling = [*source; LONG_CHUNK];
                    for at in (0..columns).step_by(LONG_CHUNK).map(|at| at.min(columns - LONG_CHUNK)) {
                        *target.add(at).cast() = filling;
                    }
                },
                0 => for (target, source) in lines {
                    chunked::<T, 0>(target, source, columns);
                },
                -1 if vectors => for (target, source) in lines {
                    chunked::<T, -1>(target, source, columns);
                },
                2 if vectors => for (target, source) in lines {
                    chunked::<T, 2>(target, source, columns);
                },
                step => for (target, source) in lines {
                    spaced(target, 1, source, step, columns);
                },
            }
        }
    }
}

/// Fills a contiguous row of at least [`CHUNK`] elements from a source with a known step.
#[inline(always)]
unsafe fn chunked<T: Copy, const STEP: isize>(to: *mut T, from: *const T, len: usize) {
    let mut start = 0;
    while start < len {
        let at = start.min(len - CHUNK);
        // SAFETY: `at + CHUNK` is at most `len`.
        unsafe {
            let from = from.offset(at as isize * STEP);
            let mut chunk = [*from; CHUNK];
            for (lane, value) in chunk.iter_mut().enumerate() {
                *value = *from.offset(lane as isize * STEP);
            }
            *to.add(at).cast::<[T; CHUNK]>() = chunk;
        }
        start += CHUNK;
    }
}

/// Copies a row with any steps.
#[inline(always)]
unsafe fn spaced<T: Copy>(to: *mut T, to_step: isize, from: *const T, step: isize, len: usize) {
    for at in 0..len as isize {
        // SAFETY: both rows have `len` elements.
        unsafe { *to.offset(at * to_step) = *from.offset(at * step) };
    }
}

/// Transposes one square, whose lines are contiguous on both sides.
#[inline(always)]
unsafe fn transpose<T: Copy>(to: *mut T, to_step: isize, from: *const T, step: isize) {
    // SAFETY: both squares are whole, and the caller is compiled for a level above the portable.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if size_of::<T>() == 4 {
            return transpose_words(to.cast(), to_step, from.cast(), step);
        }
        for line in 0..SQUARE as isize {
            spaced(to.offset(line * to_step), 1, from.offset(line), step, SQUARE);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn transpose_words(to: *mut f32, to_step: isize, from: *const f32, step: isize) {
    use std::arch::x86_64::*;
    for half in [0, 4] {
        // SAFETY: as in `transpose`. Loading lines `i` and `i + 4` into one register leaves only
        // shuffles within 128-bit lanes.
        unsafe {
            let (from, to) = (from.offset(half), to.offset(half * to_step));
            let a = _mm256_loadu2_m128(from.offset(4 * step), from);
            let b = _mm256_loadu2_m128(from.offset(5 * step), from.offset(step));
            let c = _mm256_loadu2_m128(from.offset(6 * step), from.offset(2 * step));
            let d = _mm256_loadu2_m128(from.offset(7 * step), from.offset(3 * step));
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
            _mm256_storeu_ps(to.offset(to_step), _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
            _mm256_storeu_ps(to.offset(2 * to_step), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
            _mm256_storeu_ps(to.offset(3 * to_step), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
        }
    }
}
