//! The three transforms of Winograd's F(2×2, 3×3), each over a row of whole vectors.
//!
//! In one dimension, two outputs of a three-tap filter are `(m₀ + m₁ + m₂, m₁ − m₂ − m₃)`, where
//! `m` is the product of the transformed inputs and filter. Two dimensions do it twice.

use super::Routines;
use crate::memory::tile::{Tile, TileMut};
use crate::simd::copy::Strided;
use crate::simd::{Number, Vector};

/// The points of a transformed cell. A square is a matrix with a row for each point, line by line.
pub(crate) const POINTS: usize = 16;

pub(super) struct Transforms {
    filter: unsafe fn(Strided, usize, Strided),
    input: unsafe fn(Strided, usize, Strided),
    output: unsafe fn(Strided, usize, *const u8, Strided) -> bool,
}

impl Transforms {
    pub(super) const fn of<V: Vector>() -> Self {
        Self { filter: filter::<V>, input: input::<V>, output: output::<V> }
    }
}

impl Routines {
    /// Checks that a tile has these rows of sums, and at least these columns.
    #[inline]
    fn holding(&self, tile: Tile<'_>, [rows, columns]: [usize; 2]) -> Strided {
        assert!(self.can_load(tile) && tile.rows() == rows && tile.columns() >= columns);
        tile.strided()
    }

    /// From 3×3 to 4×4.
    pub(crate) fn transform_filter(&self, from: Tile<'_>, to: TileMut<'_>) {
        let len = self.padded(from.columns());
        let (from, to) = (self.holding(from, [9, len]), self.holding(to.view(), [POINTS, len]));
        // SAFETY: both have been checked.
        unsafe { (self.floats().winograd.filter)(from, len, to) };
    }

    /// From 4×4 to 4×4. `from` is a square for each channel, one vector wide. In `to` each channel's
    /// vector lies a panel after the last.
    #[inline]
    pub(crate) fn transform_input(&self, from: Tile<'_>, to: TileMut<'_>) {
        let channels = from.rows() / POINTS;
        let from = self.holding(from, [channels * POINTS, self.lanes]);
        let to =
            self.holding(to.view(), [POINTS, channels.strict_sub(1) * self.panel + self.lanes]);
        let from = Strided { across: POINTS as isize * from.down, ..from };
        let to = Strided { across: self.panel as isize, ..to };
        // SAFETY: both have been checked.
        unsafe { (self.floats().winograd.input)(from, channels, to) };
    }

    /// From `len` cells of 4×4 to two rows of pixels that are twice as long, adding any bias. It gives
    /// false if some pixel may not be finite.
    #[inline]
    pub(crate) fn transform_output(
        &self,
        (from, len): (Tile<'_>, usize),
        bias: Option<Tile<'_>>,
        to: TileMut<'_>,
    ) -> bool {
        let bias = bias.map_or(std::ptr::null_mut(), |bias| self.holding(bias, [1, 1]).start);
        let from = self.holding(from, [POINTS, self.padded(len)]);
        let to = self.holding(to.view(), [2, 2 * self.padded(len)]);
        // SAFETY: all three have been checked.
        unsafe { (self.floats().winograd.output)(from, len, bias, to) }
    }
}

#[inline(always)]
unsafe fn minus<V: Vector>(left: V, right: V) -> V {
    right.mul_add(V::splat(Number::from_f64(-1.0)), left)
}

/// Applies a transform across each line of a square, and then down each column.
#[inline(always)]
unsafe fn both_ways<V: Vector, const FROM: usize, const TO: usize>(
    load: impl Fn(usize) -> V,
    transform: impl Fn([V; FROM]) -> [V; TO],
) -> [[V; TO]; TO] {
    let mut columns = [[V::zero(); FROM]; TO];
    for line in 0..FROM {
        let mut points = [V::zero(); FROM];
        for (index, point) in points.iter_mut().enumerate() {
            *point = load(line * FROM + index);
        }
        for (column, point) in columns.iter_mut().zip(transform(points)) {
            column[line] = point;
        }
    }
    let mut square = [[V::zero(); TO]; TO];
    for (index, column) in columns.into_iter().enumerate() {
        for (line, point) in square.iter_mut().zip(transform(column)) {
            line[index] = point;
        }
    }
    square
}

unsafe fn filter<V: Vector>(from: Strided, len: usize, to: Strided) {
    V::enter(
        #[inline(always)]
        || {
            let half = V::splat(Number::from_f64(0.5));
            for at in (0..len).step_by(V::LANES) {
                let square = both_ways(
                    #[inline(always)]
                    |point| V::load(from.at(point, at)),
                    #[inline(always)]
                    |[a, b, c]| {
                        let (outer, middle) =
                            (a.add(c).mul_add(half, V::zero()), b.mul_add(half, V::zero()));
                        [a, outer.add(middle), minus(outer, middle), c]
                    },
                );
                for (point, vector) in square.as_flattened().iter().enumerate() {
                    vector.store(to.at(point, at));
                }
            }
        },
    );
}

unsafe fn input<V: Vector>(from: Strided, vectors: usize, to: Strided) {
    V::enter(
        #[inline(always)]
        || {
            for at in 0..vectors {
                let square = both_ways(
                    #[inline(always)]
                    |point| V::load(from.at(point, at)),
                    #[inline(always)]
                    |[a, b, c, d]| [minus(a, c), b.add(c), minus(c, b), minus(b, d)],
                );
                for (point, vector) in square.as_flattened().iter().enumerate() {
                    vector.store(to.at(point, at));
                }
            }
        },
    );
}

unsafe fn output<V: Vector>(from: Strided, len: usize, bias: *const u8, to: Strided) -> bool {
    V::enter(
        #[inline(always)]
        || {
            let bias = V::splat(bias.cast::<V::Lane>().as_ref().copied().unwrap_or_default());
            let mut total = V::zero();
            for at in (0..len).step_by(V::LANES) {
                let square = both_ways(
                    #[inline(always)]
                    |point| V::load(from.at(point, at)),
                    #[inline(always)]
                    |[a, b, c, d]| [a.add(b).add(c), minus(minus(b, c), d)],
                );
                let [[a, b], [c, d]] = square;
                total = total.add(a.add(b).add(c.add(d)));
                for (line, [even, odd]) in square.into_iter().enumerate() {
                    let [first, second] = even.add(bias).interleave(odd.add(bias));
                    first.store(to.at(line, 2 * at));
                    second.store(to.at(line, 2 * at + V::LANES));
                }
            }
            total.sum().to_f64().is_finite()
        },
    )
}
