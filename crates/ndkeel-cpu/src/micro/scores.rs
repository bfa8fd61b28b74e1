//! The scores of a few queries against keys that are read where they lie, in any precision.

use super::Routines;
use crate::memory::tile::{Tile, TileMut};
use crate::simd::cache::prefetch;
use crate::simd::copy::Strided;
use crate::simd::{MAX_LANES, Stored, Vector};

impl Routines {
    /// `results = queries · keysᵀ`. All rows are contiguous and whole vectors, the results' included.
    /// Meanwhile it fetches `upcoming`, which has a row for each key.
    #[inline]
    pub(crate) fn scores(
        &self,
        queries: Tile<'_>,
        keys: Tile<'_>,
        results: TileMut<'_>,
        upcoming: Tile<'_>,
    ) {
        let ([count, width], rows, results) = (keys.shape(), queries.rows(), results.view());
        assert!(keys.has_rows() && self.can_load(queries) && self.can_load(results));
        assert!(width == self.padded(width) && queries.columns() == width);
        assert!(results.rows() == rows && results.columns() >= self.padded(count));
        let (run, size) = (self.reading(keys.dtype()).scores, upcoming.dtype().size());
        let bytes = Strided { down: upcoming.steps()[0] * size as isize, ..upcoming.strided() };
        let upcoming = (bytes, upcoming.columns() * size);
        let [keys, queries, results] = [keys, queries, results].map(|tile| tile.strided());
        // SAFETY: the three have been checked against each other.
        unsafe { run(&Scores { keys, count, width, queries, rows, results, upcoming }) };
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scores {
    keys: Strided,
    count: usize,
    width: usize,
    queries: Strided,
    rows: usize,
    results: Strided,
    /// In bytes, with the length of a row.
    upcoming: (Strided, usize),
}

/// How many keys ahead they are fetched.
const AHEAD: usize = 32;

pub(super) unsafe fn scores<V: Vector, S: Stored<V>>(call: &Scores) {
    let Scores { keys, count, width, queries, rows, results, upcoming } = *call;
    V::enter(
        #[inline(always)]
        || {
            for first in (0..count).step_by(V::LANES) {
                for key in first..first + V::LANES {
                    prefetch(keys.at::<S>(key + AHEAD, 0).cast(), 0..width * size_of::<S>());
                    prefetch(upcoming.0.at::<u8>(key, 0), 0..upcoming.1);
                }
                for row in 0..rows {
                    let mut sums = [V::zero(); MAX_LANES];
                    for column in (0..width).step_by(V::LANES) {
                        let query = V::load(queries.at::<V::Lane>(row, 0).add(column));
                        for (key, sum) in sums[..V::LANES].iter_mut().enumerate() {
                            let key = keys.at::<S>((first + key).min(count - 1), 0);
                            *sum = S::load(key.add(column)).mul_add(query, *sum);
                        }
                    }
                    // Each round halves the lanes that a key's sum is spread over.
                    for round in 1..=V::LANES.ilog2() {
                        for n in 0..V::LANES >> round {
                            sums[n] = sums[2 * n].pair_sums(sums[2 * n + 1]);
                        }
                    }
                    sums[0].store(results.at::<V::Lane>(row, 0).add(first));
                }
            }
        },
    );
}
