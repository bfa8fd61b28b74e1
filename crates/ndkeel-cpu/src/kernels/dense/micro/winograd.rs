//! The three transforms of Winograd's F(2×2, 3×3), each over a row of whole vectors.
//!
//! In one dimension, two outputs of a three-tap filter are `(m₀ + m₁ + m₂, m₁ − m₂ − m₃)`, where
//! `m` is the product of the transformed inputs and filter. Two dimensions do it twice.

use ndkeel_core::Element;

use crate::kernels::dense::matrix::Matrix;
use crate::simd::{Number, Vector};

/// Each takes matrices with a row for each of the points of a square, row by row, and a length.
pub(crate) struct Transforms {
    /// From 3×3 to 4×4.
    pub filter: unsafe fn(Matrix, usize, Matrix),
    /// From 4×4 to 4×4. A matrix's `column` is the step between vectors.
    pub input: unsafe fn(Matrix, usize, Matrix),
    /// From 4×4 to two rows of pixels that are twice as long, adding the bias if it is not null. It
    /// gives false if some pixel may not be finite.
    pub output: unsafe fn(Matrix, usize, *const u8, Matrix) -> bool,
}

impl Transforms {
    pub(super) const fn of<V: Vector>() -> Self {
        if V::Lane::DTYPE.is_float() {
            Self { filter: filter::<V>, input: input::<V>, output: output::<V> }
        } else {
            Self {
                filter: |_, _, _| unreachable!(),
                input: |_, _, _| unreachable!(),
                output: |_, _, _, _| unreachable!(),
            }
        }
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

unsafe fn filter<V: Vector>(from: Matrix, len: usize, to: Matrix) {
    V::enter(
        #[inline(always)]
        || {
            let half = V::splat(Number::from_f64(0.5));
            for at in (0..len).step_by(V::LANES) {
                let square = both_ways(
                    #[inline(always)]
                    |point| V::load(from.element(point, at)),
                    #[inline(always)]
                    |[a, b, c]| {
                        let (outer, middle) =
                            (a.add(c).mul_add(half, V::zero()), b.mul_add(half, V::zero()));
                        [a, outer.add(middle), minus(outer, middle), c]
                    },
                );
                for (point, vector) in square.as_flattened().iter().enumerate() {
                    vector.store(to.element(point, at));
                }
            }
        },
    );
}

unsafe fn input<V: Vector>(from: Matrix, vectors: usize, to: Matrix) {
    V::enter(
        #[inline(always)]
        || {
            for at in 0..vectors {
                let square = both_ways(
                    #[inline(always)]
                    |point| V::load(from.element(point, at)),
                    #[inline(always)]
                    |[a, b, c, d]| [minus(a, c), b.add(c), minus(c, b), minus(b, d)],
                );
                for (point, vector) in square.as_flattened().iter().enumerate() {
                    vector.store(to.element(point, at));
                }
            }
        },
    );
}

unsafe fn output<V: Vector>(from: Matrix, len: usize, bias: *const u8, to: Matrix) -> bool {
    V::enter(
        #[inline(always)]
        || {
            let bias = V::splat(bias.cast::<V::Lane>().as_ref().copied().unwrap_or_default());
            let mut total = V::zero();
            for at in (0..len).step_by(V::LANES) {
                let square = both_ways(
                    #[inline(always)]
                    |point| V::load(from.element(point, at)),
                    #[inline(always)]
                    |[a, b, c, d]| [a.add(b).add(c), minus(minus(b, c), d)],
                );
                let [[a, b], [c, d]] = square;
                total = total.add(a.add(b).add(c.add(d)));
                for (line, [even, odd]) in square.into_iter().enumerate() {
                    let [first, second] = even.add(bias).interleave(odd.add(bias));
                    first.store(to.element(line, 2 * at));
                    second.store(to.element(line, 2 * at + V::LANES));
                }
            }
            total.sum().to_f64().is_finite()
        },
    )
}
