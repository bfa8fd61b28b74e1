//! The pass of `argmax` and `argmin`.
#![allow(unsafe_code)]

use super::terms::{
    Block, Extreme, Join, Ordered, Orientation, Pass, Plain, Term, fold_rows, merge,
};
use crate::loops::LANES;
use crate::loops::fold::fold;
use crate::simd::{Level, Simd, multiversion};

/// The accumulator. It is two words for any `T`, of which the first is the result.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Best<T> {
    position: u64,
    value: T,
}

pub(super) fn pass<T: Ordered, const LEAST: bool>(level: Level, orientation: Orientation) -> Pass {
    let fold = if orientation == Orientation::Rows {
        rows::<T, LEAST>(level)
    } else {
        columns::<T, LEAST>(level)
    };
    let (merge, size) = (merge::<Best<T>, First<LEAST>>(level), size_of::<Best<T>>());
    Pass { fold, merge, size, interleaves: Plain::<T, Extreme<LEAST>>::LIGHT }
}

/// Keeps the earlier of two, unless the later one is better.
struct First<const LEAST: bool>;

#[inline(always)]
fn displaces<T: Ordered, const LEAST: bool>(later: T, earlier: T) -> bool {
    Extreme::<LEAST>::beats(later, earlier) | (later.is_unordered() & !earlier.is_unordered())
}

impl<T: Ordered, const LEAST: bool> Join<Best<T>> for First<LEAST> {
    const IDENTITY: Best<T> = Best { position: 0, value: Extreme::<LEAST>::IDENTITY };

    #[inline(always)]
    fn join(a: Best<T>, b: Best<T>) -> Best<T> {
        std::hint::select_unpredictable(displaces::<T, LEAST>(b.value, a.value), b, a)
    }
}

multiversion! { narrow
    /// Finds the extreme, then where it first is. Both passes are vector loops over cached data.
    unsafe fn rows<S, T: Ordered; LEAST: bool>(out: *mut u8, block: &Block) {
        // SAFETY: each row has `len` terms, and `out` has room for each result.
        unsafe {
            fold_rows::<S, Plain<T, Extreme<LEAST>>>(block, #[inline(always)] |result, value| {
                let row = std::slice::from_raw_parts(block.inputs[0].row::<T>(result), block.len);
                let found = match value.is_unordered() {
                    true => row.iter().take_while(|term| !term.is_unordered()).count(),
                    false => find::<S, T>(row, value),
                };
                let position = (block.position + found) as u64;
                *out.cast::<Best<T>>().add(result) = Best { position, value };
            });
        }
    }
}

/// The first place of a value that the row is known to hold.
#[inline(always)]
fn find<S: Simd, T: Ordered>(row: &[T], value: T) -> usize {
    /// Searching this many to the end costs about what a mispredicted exit does.
    const STRETCH: usize = 256;
    let mut start = 0;
    for stretch in row.chunks(STRETCH) {
        let place = |at: usize| {
            // SAFETY: `fold` stays below the length.
            if unsafe { *stretch.get_unchecked(at) } == value { at as u32 } else { u32::MAX }
        };
        match fold::<S, _>(stretch.len(), u32::MAX, place, u32::min) {
            u32::MAX => start += STRETCH,
            first => return start + first as usize,
        }
    }
    start
}

multiversion! { narrow
    unsafe fn columns<S, T: Ordered; LEAST: bool>(out: *mut u8, block: &Block) {
        // The last strip may overlap the one before it.
        for start in (0..block.results).step_by(LANES).map(|at| at.min(block.results - LANES)) {
            let (mut values, mut rows) = ([<Extreme<LEAST> as Join<T>>::IDENTITY; LANES], [0u32; LANES]);
            // SAFETY: each of `len` rows has a term of each result, and `out` has room for each.
            unsafe {
                for row in 0..block.len {
                    let terms = *block.inputs[0].row::<T>(row).add(start).cast::<[T; LANES]>();
                    for lane in 0..LANES {
                        let better = displaces::<T, LEAST>(terms[lane], values[lane]);
                        values[lane] = if better { terms[lane] } else { values[lane] };
                        rows[lane] = if better { row as u32 } else { rows[lane] };
                    }
                }
                deliver(out.cast::<Best<T>>().add(start), block.position, &values, &rows);
            }
        }
    }
}

/// Apart, so that its scattered stores do not spoil the vector loop of its caller.
#[inline(never)]
unsafe fn deliver<T: Copy>(
    out: *mut Best<T>,
    first: usize,
    values: &[T; LANES],
    rows: &[u32; LANES],
) {
    for (lane, (&value, &row)) in values.iter().zip(rows).enumerate() {
        // SAFETY: the caller has room for a strip.
        unsafe { *out.add(lane) = Best { position: first as u64 + u64::from(row), value } };
    }
}
