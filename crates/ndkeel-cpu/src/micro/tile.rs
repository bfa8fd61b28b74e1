//! The register tile: up to six rows of sums, a few vectors across.
//!
//! Whatever the tile's shape, each sum starts at zero and takes its terms in order, one
//! multiply-add each. That is why no choice of tile, packing or threads changes a bit.

use std::array::from_fn;
use std::hint::black_box;

use super::Routines;
use super::panels::{Panels, RawPanels};
use crate::memory::prefetch::Prefetch;
use crate::memory::tile::{Tile, TileMut};
use crate::simd::cache::{LINE, prefetch_line};
use crate::simd::copy::Strided;
use crate::simd::{Stored, Vector, first_lanes};

/// The rows of a full tile.
pub(crate) const TILE_ROWS: usize = 6;

/// The terms of one block: six rows of them take a small part of L1. It decides how sums round.
pub(crate) const DEPTH_BLOCK: usize = 256;

/// The terms in one turn of the fastest loop.
const UNROLLED: usize = 4;

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Addend<'a> {
    Nothing,
    /// What its sums held before.
    Sums,
    Of(Tile<'a>),
}

impl Routines {
    /// `sums = addend + left · right`, over few enough terms to sum in one go. Panels of half
    /// precision are padded to whole vectors. Meanwhile it fetches more of `right`, or the next job.
    #[inline]
    pub(crate) fn multiply(
        &self,
        left: Tile<'_>,
        right: Panels<'_>,
        addend: Addend<'_>,
        sums: TileMut<'_>,
        (ahead, next): (Ahead, Option<&Prefetch>),
    ) {
        let block = Block { ahead, next, ..Block::new(self, left, right.raw, addend, &sums) };
        let is_native = right.dtype == self.dtype;
        let read = if is_native { block.columns } else { self.padded(block.columns) };
        assert!(
            right.width == self.panel && right.shape[0] == block.depth && right.shape[1] >= read
        );
        // SAFETY: all four have been checked against each other.
        unsafe { (self.reading(right.dtype).multiply)(&block) };
    }

    /// Whether [`multiply`](Self::multiply) takes this as an addend.
    #[inline]
    pub(crate) fn can_add(&self, addend: Tile<'_>) -> bool {
        addend.dtype() == self.dtype && (addend.has_rows() || addend.steps()[1] == 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// In the type of the sums, with any strides.
    pub left: Strided,
    pub right: RawPanels,
    /// Its rows are contiguous.
    pub sums: Strided,
    /// Its rows are contiguous, or one number each. It may be `sums`.
    pub addend: Option<Strided>,
    pub ahead: Ahead,
    pub next: Option<&'a Prefetch>,
}

/// What a tile asks the cache for while it works, in bytes: where to begin, from the start of its
/// panel, and how far to move on with each term.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ahead {
    pub offset: isize,
    pub step: isize,
}

impl Block<'_> {
    /// Checks all but the right operand.
    #[inline]
    pub(super) fn new(
        routines: &Routines,
        left: Tile<'_>,
        right: RawPanels,
        addend: Addend<'_>,
        sums: &TileMut<'_>,
    ) -> Self {
        let (sums, [rows, depth]) = (sums.view(), left.shape());
        assert!(left.dtype() == routines.dtype && routines.can_load(sums) && sums.rows() == rows);
        let addend = match addend {
            Addend::Nothing => None,
            Addend::Sums => Some(sums.strided()),
            Addend::Of(addend) => {
                assert!(routines.can_add(addend) && addend.shape() == sums.shape());
                Some(addend.strided())
            }
        };
        let (columns, left, sums) = (sums.columns(), left.strided(), sums.strided());
        Self {
            rows,
            columns,
            depth,
            left,
            right,
            sums,
            addend,
            ahead: Ahead::default(),
            next: None,
        }
    }

    /// Drops the first `count` rows.
    #[inline(always)]
    fn skip_rows<T>(&mut self, count: usize) {
        self.rows -= count;
        self.ahead.offset += self.ahead.step * self.depth as isize;
        for matrix in [&mut self.left, &mut self.sums].into_iter().chain(&mut self.addend) {
            matrix.start = matrix.at::<T>(count, 0).cast();
        }
    }
}

pub(super) unsafe fn multiply<V: Vector, S: Stored<V>>(block: &Block<'_>) {
    let (mut block, mut strips) = (*block, 0..);
    let fetch = block.next.map(|next| next.shares(block.rows.div_ceil(TILE_ROWS).max(1)));
    while block.rows > 0 {
        fetch.iter().zip(&mut strips).for_each(|(fetch, strip)| fetch(strip));
        let rows = if const { V::TUNED } {
            tuned_strip::<V, S>(&block)
        } else if const { S::NATIVE } && block.rows >= 4 {
            strip::<V, S, 4, 0>(&block)
        } else {
            strip::<V, S, 1, 0>(&block)
        };
        block.skip_rows::<V::Lane>(rows);
    }
}

#[inline(always)]
unsafe fn tuned_strip<V: Vector, S: Stored<V>>(block: &Block<'_>) -> usize {
    if const { S::NATIVE } {
        match block.rows {
            3 => return strip::<V, S, 3, 4>(block),
            5 | 9 => return strip::<V, S, 5, 0>(block),
            _ => {}
        }
    }
    match block.rows {
        1 => strip::<V, S, 1, 8>(block),
        2 | 3 => strip::<V, S, 2, 4>(block),
        // Six would leave too few sums to hide a multiply-add's latency.
        4 | 5 | 7 | 8 => strip::<V, S, 4, 0>(block),
        _ => strip::<V, S, TILE_ROWS, 0>(block),
    }
}

/// A tile of whole vectors.
const WHOLE: u8 = 0;
/// A tile of two vectors, of which the second is moved back to end where the block does. The
/// columns that they share are computed twice, which is cheaper than a mask and its register.
const OVERLAPPED: u8 = 1;
/// A tile of one vector that may reach past the block.
const MASKED: u8 = 2;

/// The block's first `ROWS` rows, in tiles of `WIDE` vectors (unless that is zero), then of one
/// panel, then of what is left. Returns `ROWS`.
#[inline(always)]
unsafe fn strip<V: Vector, S: Stored<V>, const ROWS: usize, const WIDE: usize>(
    block: &Block<'_>,
) -> usize {
    V::enter(
        #[inline(always)]
        || {
            // Were their spacing known, the compiler would derive each address from the last, in
            // a chain of additions longer than the multiply-adds take.
            let rows: [_; ROWS] =
                black_box(from_fn(|row| block.left.at::<V::Lane>(row, 0).cast_const()));
            let mut column = 0;
            if const { WIDE > V::ACROSS } {
                while column + WIDE * V::LANES <= block.columns {
                    tile::<V, S, ROWS, WIDE, WHOLE>(block, rows, column);
                    column += WIDE * V::LANES;
                }
            }
            while column + V::PANEL <= block.columns {
                if const { V::ACROSS == 2 } {
                    tile::<V, S, ROWS, 2, WHOLE>(block, rows, column);
                } else {
                    tile::<V, S, ROWS, 4, WHOLE>(block, rows, column);
                }
                column += V::PANEL;
            }
            while const { V::TUNED } && column + V::LANES < block.columns {
                tile::<V, S, ROWS, 2, OVERLAPPED>(block, rows, column);
                column += 2 * V::LANES;
            }
            while column < block.columns {
                tile::<V, S, ROWS, 1, MASKED>(block, rows, column);
                column += V::LANES;
            }
        },
    );
    ROWS
}

/// One tile of `ACROSS` vectors.
#[inline(always)]
unsafe fn tile<V: Vector, S: Stored<V>, const ROWS: usize, const ACROSS: usize, const EDGE: u8>(
    block: &Block<'_>,
    rows: [*const V::Lane; ROWS],
    column: usize,
) {
    // Seeing through these, the compiler would work out every address of every tile beforehand,
    // which costs a small product more than its arithmetic.
    let Block { left, right: panels, ahead, columns, depth, .. } = *black_box(block);
    let last = (columns - column - (ACROSS - 1) * V::LANES).min(V::LANES);
    let mask = V::mask(first_lanes(last));
    let start = |vector: usize| vector * if EDGE == OVERLAPPED { last } else { V::LANES };

    let mut sums = [[V::zero(); ACROSS]; ROWS];
    if EDGE == WHOLE && ROWS == TILE_ROWS {
        // A sweep's tiles share the fetching of the next strip. The narrowest sweep has a column
        // for each four bytes of a strip's row.
        let (size, line) = (size_of::<V::Lane>(), LINE / size_of::<V::Lane>());
        let (first, share) = (column * (size / 4), V::PANEL * (size / 4));
        for (row, factors) in rows.into_iter().enumerate() {
            let sums = block.sums.at::<V::Lane>(row, 0);
            for at in (0..V::PANEL).step_by(line) {
                prefetch_line(sums.wrapping_add(column + V::PANEL - 1 - at));
            }
            let next = factors.wrapping_offset(ROWS as isize * left.down);
            for at in (0..share).step_by(line) {
                prefetch_line(next.wrapping_add((first + at) % DEPTH_BLOCK));
            }
        }
    }
    let mut terms = panels.column::<S>(column, V::PANEL).cast_const();
    let (mut index, mut wanted) = (0, terms.cast::<u8>().wrapping_offset(ahead.offset));
    let place = |vector| vector / V::ACROSS * panels.step + start(vector % V::ACROSS);
    let fetch = |wanted: *const u8| {
        // A wide tile reads several panels at once, and the hardware follows those better.
        if EDGE == WHOLE && ROWS > 3 {
            for vector in (0..ACROSS).step_by((LINE / (V::LANES * size_of::<S>())).min(V::ACROSS)) {
                prefetch_line(wanted.wrapping_add(place(vector) * size_of::<S>()));
            }
        }
    };
    let mut left_to_add = depth;
    // The usual tile of a large product takes several terms a turn, at offsets that are constants.
    // That spares a tenth of the instructions, which counts on a core that two threads share.
    let is_dense = left.across == 1 && panels.first.down == V::PANEL as isize;
    if const { S::NATIVE && EDGE == WHOLE && ROWS == TILE_ROWS }
        && is_dense
        && UNROLLED as isize * ahead.step <= (V::PANEL * size_of::<S>()) as isize
    {
        while left_to_add >= UNROLLED {
            fetch(wanted);
            for turn in 0..UNROLLED {
                let (terms, index) = (terms.add(turn * V::PANEL), index + turn as isize);
                add_term::<V, S, ROWS, ACROSS, EDGE>(
                    &mut sums,
                    (rows, index),
                    (terms, &place),
                    mask,
                );
            }
            wanted = wanted.wrapping_offset(UNROLLED as isize * ahead.step);
            (index, terms) = (index + UNROLLED as isize, terms.wrapping_add(UNROLLED * V::PANEL));
            left_to_add -= UNROLLED;
        }
    }
    for _ in 0..left_to_add {
        fetch(wanted);
        add_term::<V, S, ROWS, ACROSS, EDGE>(&mut sums, (rows, index), (terms, &place), mask);
        wanted = wanted.wrapping_offset(ahead.step);
        index = index.wrapping_add(left.across);
        terms = terms.wrapping_offset(panels.first.down);
    }

    let block = black_box(block);
    if let Some(addend) = block.addend.filter(|addend| addend.across == 0) {
        for (row, sums) in sums.iter_mut().enumerate() {
            let bias = V::splat(*addend.at(row, 0));
            for sum in sums {
                *sum = sum.add(bias);
            }
        }
    } else if let Some(addend) = block.addend {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (vector, sum) in sums.iter_mut().enumerate() {
                let from = addend.at::<V::Lane>(row, 0).add(column + start(vector));
                *sum = sum.add(if EDGE == MASKED {
                    V::load_masked(from, mask)
                } else {
                    V::load(from)
                });
            }
        }
    }
    let output = block.sums;
    for (row, sums) in sums.into_iter().enumerate() {
        for (vector, sum) in sums.into_iter().enumerate() {
            let to = output.at::<V::Lane>(row, 0).add(column + start(vector));
            if EDGE == MASKED { sum.store_first(to, last) } else { sum.store(to) }
        }
    }
}

/// Adds the products of each row's `index`-th factor and the vectors at their places after `terms`.
#[inline(always)]
unsafe fn add_term<
    V: Vector,
    S: Stored<V>,
    const ROWS: usize,
    const ACROSS: usize,
    const EDGE: u8,
>(
    sums: &mut [[V; ACROSS]; ROWS],
    (rows, index): ([*const V::Lane; ROWS], isize),
    (terms, place): (*const S, &impl Fn(usize) -> usize),
    mask: V::Mask,
) {
    let mut right = [V::zero(); ACROSS];
    for (vector, slot) in right.iter_mut().enumerate() {
        let (from, masked) = (terms.add(place(vector)), S::NATIVE && EDGE == MASKED);
        *slot = if masked { V::load_masked(from.cast(), mask) } else { S::load(from) };
    }
    for (factors, sums) in rows.into_iter().zip(sums) {
        let factor = V::splat(*factors.offset(index));
        for (sum, term) in sums.iter_mut().zip(right) {
            *sum = factor.mul_add(term, *sum);
        }
    }
}
