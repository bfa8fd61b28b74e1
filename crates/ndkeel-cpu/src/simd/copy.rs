//! Copies a matrix of elements between any two pairs of strides.
//!
//! This is the only code that knows what a stride costs. Every other kernel works on contiguous
//! runs, and brings the rest through here, a small tile at a time.
#![allow(unsafe_code)]

use crate::simd::cache::{LINE, fence};
use crate::simd::{Level, Simd, Vector, dispatch, multiversion};

/// The side of the squares in which a transposition goes through registers.
const SQUARE: usize = 8;

/// The elements that one load and one store move in a contiguous row.
const CHUNK: usize = 8;

/// The same in a long contiguous row. `memcpy` is slower for a few kilobytes on some processors.
const LONG_CHUNK: usize = 32;

/// A matrix in memory. The steps are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided {
    pub(crate) start: *mut u8,
    pub(crate) down: isize,
    pub(crate) across: isize,
}

impl Strided {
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
    pub(crate) fn at<T>(self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.down + column as isize * self.across;
        self.start.cast::<T>().wrapping_offset(offset)
    }
}

/// `copy(to, from, rows, columns)`. Both must be valid for that many elements, and be disjoint.
pub(crate) type Copier = unsafe fn(&Strided, &Strided, usize, usize);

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
    unsafe fn copy<S, T: Copy>(to: &Strided, from: &Strided, rows: usize, columns: usize) {
        // Rows that follow each other on both sides are one long row.
        let joined = |side: &Strided| side.down == side.across.wrapping_mul(columns as isize);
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
            let vectors = S::VECTORS;
            let transposes = vectors && to.across == 1 && from.down == 1 && from.across != 1;
            // The last piece of a row or column overlaps the one before it.
            let starts = |len: usize, size: usize| (0..len).step_by(size).map(move |at| at.min(len - size));
            if transposes && rows.min(columns) >= SQUARE {
                for row in starts(rows, SQUARE) {
                    for column in starts(columns, SQUARE) {
                        let (target, source) = (to.at::<T>(row, column), from.at::<T>(row, column));
                        transpose::<S, T>(target, to.down, source, from.across);
                        transpose::<S, T>(target.offset(4 * to.down), to.down, source.add(4), from.across);
                    }
                }
                return;
            } else if transposes && size_of::<T>() == 4 && rows >= SQUARE / 2 && columns >= SQUARE {
                // As when a few long columns become rows.
                for row in starts(rows, SQUARE / 2) {
                    for column in starts(columns, SQUARE) {
                        transpose::<S, T>(to.at(row, column), to.down, from.at(row, column), from.across);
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

/// Writes four rows of a square from the columns of another. Both are contiguous.
#[inline(always)]
unsafe fn transpose<S: Simd, T: Copy>(to: *mut T, to_step: isize, from: *const T, step: isize) {
    // SAFETY: both halves are whole, and `S` stands for its instructions.
    unsafe {
        if const { size_of::<T>() == 4 && S::F32::LANES == SQUARE } {
            let [a, b, c, d] = S::F32::load_transposed(from.cast(), step);
            a.store(to.cast());
            b.store(to.offset(to_step).cast());
            c.store(to.offset(2 * to_step).cast());
            d.store(to.offset(3 * to_step).cast());
        } else {
            for line in 0..4 {
                spaced(to.offset(line * to_step), 1, from.offset(line), step, SQUARE);
            }
        }
    }
}

/// Copies that are written past the cache. They are complete when this is dropped.
pub(crate) struct Streaming(unsafe fn(*mut u8, *const u8, usize));

impl Streaming {
    /// If the level has such stores.
    pub(crate) fn new(level: Level) -> Option<Self> {
        fn streams<S: Simd>() -> bool {
            S::STREAMED > 0
        }
        dispatch!(level, streams()).then(|| Self(stream(level)))
    }

    /// # Safety
    ///
    /// Nothing touches `to` again before this is dropped.
    #[inline]
    pub(crate) unsafe fn copy(&self, to: &mut [u8], from: &[u8]) {
        // SAFETY: both have that many bytes, and the rest is the caller's promise.
        unsafe { (self.0)(to.as_mut_ptr(), from[..to.len()].as_ptr(), to.len()) }
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        fence();
    }
}

multiversion! { narrow
    unsafe fn stream<S>(to: *mut u8, from: *const u8, bytes: usize) {
        // Only whole lines are streamed: a partial one would be written to memory in pieces.
        let start = (to.addr().wrapping_neg() % LINE).min(bytes);
        let end = start + (bytes - start) / LINE * LINE;
        // SAFETY: both runs have `bytes`, and the streamed stores are aligned.
        unsafe {
            for at in (start..end).step_by(S::STREAMED) {
                S::stream(to.add(at), from.add(at));
            }
            if end - start < bytes {
                to.copy_from_nonoverlapping(from, start);
                to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
            }
        }
    }
}
