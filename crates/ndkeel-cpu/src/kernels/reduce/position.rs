//! The pass of `argmax` and `argmin`.

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use bytemuck::{bytes_of, bytes_of_mut, cast_slice_mut, pod_read_unaligned};

use super::terms::{
    Extreme, Join, Ordered, Orientation, Pass, Plain, Term, TermBlock, fold_rows, merge, strips,
};
use crate::loops::LANES;
use crate::simd::fold::fold;
use crate::simd::{Level, Simd, multiversion};

/// The accumulator: a position, and a word that starts with the value there.
type Best = [u64; 2];

#[inline(always)]
fn best<T: Ordered>(position: usize, value: T) -> Best {
    let mut word = 0;
    bytes_of_mut(&mut word)[..size_of::<T>()].copy_from_slice(bytes_of(&value));
    [position as u64, word]
}

pub(super) fn pass<T: Ordered, const LEAST: bool>(level: Level, orientation: Orientation) -> Pass {
    let fold = if orientation == Orientation::Rows {
        rows::<T, LEAST>(level)
    } else {
        columns::<T, LEAST>(level)
    };
    let (merge, size) = (merge::<Best, First<T, LEAST>>(level), size_of::<Best>());
    Pass { fold, merge, size, interleaves: Plain::<T, Extreme<LEAST>>::LIGHT }
}

/// Keeps the earlier of two, unless the later one is better.
struct First<T, const LEAST: bool>(PhantomData<T>);

#[inline(always)]
fn displaces<T: Ordered, const LEAST: bool>(later: T, earlier: T) -> bool {
    Extreme::<LEAST>::beats(later, earlier) | (later.is_unordered() & !earlier.is_unordered())
}

impl<T: Ordered, const LEAST: bool> Join<Best> for First<T, LEAST> {
    /// Never read: this only merges, and every block has a term.
    const IDENTITY: Best = [0; 2];

    #[inline(always)]
    fn join(a: Best, b: Best) -> Best {
        let value = |best: Best| pod_read_unaligned::<T>(&bytes_of(&best[1])[..size_of::<T>()]);
        let later = displaces::<T, LEAST>(value(b), value(a));
        [select_unpredictable(later, b[0], a[0]), select_unpredictable(later, b[1], a[1])]
    }
}

multiversion! { narrow
    /// Finds the extreme, then where it first is. Both passes are vector loops over cached data.
    fn rows<S, T: Ordered; LEAST: bool>(out: &mut [u8], block: &TermBlock<'_>) {
        let out: &mut [Best] = cast_slice_mut(out);
        fold_rows::<S, Plain<T, Extreme<LEAST>>>(block, #[inline(always)] |result, value| {
            let row = block.inputs[0].row::<T>(result);
            let found = match value.is_unordered() {
                true => row.iter().take_while(|term| !term.is_unordered()).count(),
                false => find::<S, T>(row, value),
            };
            out[result] = best(block.position + found, value);
        });
    }
}

/// The first place of a value that the row is known to hold.
#[inline(always)]
fn find<S: Simd, T: Ordered>(row: &[T], value: T) -> usize {
    /// Searching this many to the end costs about what a mispredicted exit does.
    const STRETCH: usize = 256;
    static PLACES: [u32; STRETCH] = {
        let (mut places, mut at) = ([0; STRETCH], 0);
        while at < STRETCH {
            (places[at], at) = (at as u32, at + 1);
        }
        places
    };
    let mut start = 0;
    for stretch in row.chunks(STRETCH) {
        let place = |term: T, at| if term == value { at } else { u32::MAX };
        match fold::<S, false, _, _, _>((stretch, &PLACES), u32::MAX, place, u32::min) {
            u32::MAX => start += STRETCH,
            first => return start + first as usize,
        }
    }
    start
}

multiversion! { narrow
    fn columns<S, T: Ordered; LEAST: bool>(out: &mut [u8], block: &TermBlock<'_>) {
        let (out, input) = (cast_slice_mut::<u8, Best>(out), block.inputs[0]);
        for start in strips(input.columns()) {
            let (mut values, mut rows) = ([<Extreme<LEAST> as Join<T>>::IDENTITY; LANES], [0u32; LANES]);
            for row in 0..input.rows() {
                let terms = &input.row::<T>(row)[start..][..LANES];
                for lane in 0..LANES {
                    let better = displaces::<T, LEAST>(terms[lane], values[lane]);
                    values[lane] = if better { terms[lane] } else { values[lane] };
                    rows[lane] = if better { row as u32 } else { rows[lane] };
                }
            }
            deliver(&mut out[start..][..LANES], block.position, &values, &rows);
        }
    }
}

/// Apart, so that its scattered stores do not spoil the vector loop of its caller.
#[inline(never)]
fn deliver<T: Ordered>(out: &mut [Best], first: usize, values: &[T; LANES], rows: &[u32; LANES]) {
    for (out, (&value, &row)) in out.iter_mut().zip(values.iter().zip(rows)) {
        *out = best(first + row as usize, value);
    }
}
