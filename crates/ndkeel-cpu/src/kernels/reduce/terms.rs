//! What each pass of a reduction adds up, and its two inner loops.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndkeel_core::Element;

use crate::loops::LANES;
use crate::math;
use crate::memory::tile::Tile;
use crate::simd::fold::{INTERLEAVED, fold, fold_interleaved};
use crate::simd::{Level, Real, Simd, multiversion};

/// From this many terms, a row of a [light](Term::LIGHT) pass is read beside others.
pub(super) const LONG_ROW: usize = 1024;

/// Some terms of some neighbouring results.
pub(super) struct TermBlock<'a> {
    pub(super) inputs: [Tile<'a>; 2],
    /// The first pass's accumulator for each result. Only later passes read it.
    pub(super) earlier: &'a [u8],
    /// The position of the first term among all of a result's.
    pub(super) position: usize,
    pub(super) param: f64,
}

/// Which way a block lies in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Orientation {
    /// Each row holds the terms of one result.
    Rows,
    /// Each row holds one term of every result, and there are at least [`LANES`] results.
    Columns,
}

impl Orientation {
    /// The rows and columns of a block.
    pub(super) fn shape(self, results: usize, terms: usize) -> [usize; 2] {
        if self == Self::Rows { [results, terms] } else { [terms, results] }
    }
}

/// One pass over the inputs, with its types erased.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// Fills a slice with one accumulator for each result.
    pub(super) fold: fn(&mut [u8], &TermBlock<'_>),
    /// Joins later accumulators into earlier ones.
    pub(super) merge: fn(&mut [u8], &[u8]),
    /// The bytes in an accumulator.
    pub(super) size: usize,
    /// Whether it takes long rows of any length, and does best with [`INTERLEAVED`] of them.
    pub(super) interleaves: bool,
}

impl Pass {
    pub(super) fn of<T: Term>(level: Level, orientation: Orientation) -> Self {
        let fold =
            if orientation == Orientation::Rows { rows::<T>(level) } else { columns::<T>(level) };
        let (merge, size) = (merge::<T::Acc, T::Join>(level), size_of::<T::Acc>());
        Self { fold, merge, size, interleaves: T::LIGHT }
    }
}

/// An associative operation.
pub(super) trait Join<A>: 'static {
    const IDENTITY: A;
    fn join(a: A, b: A) -> A;
}

/// What is joined.
pub(super) trait Term: 'static {
    type In: Pod;
    type Acc: Pod;
    type Join: Join<Self::Acc>;
    /// Whether it looks at `earlier`.
    const LATER: bool = false;
    /// Whether it is common, has one input, and is so cheap that memory alone sets its speed.
    const LIGHT: bool = false;

    /// With one input, `b` is `a`.
    fn term<S: Simd>(a: Self::In, b: Self::In, earlier: Self::Acc, param: f64) -> Self::Acc;
}

multiversion! { narrow
    fn rows<S, T: Term>(out: &mut [u8], block: &TermBlock<'_>) {
        let out: &mut [T::Acc] = cast_slice_mut(out);
        fold_rows::<S, T>(block, #[inline(always)] |result, total| out[result] = total);
    }
}

/// Hands `deliver` the total of each row of the block.
#[inline(always)]
pub(super) fn fold_rows<S: Simd, T: Term>(
    block: &TermBlock<'_>,
    mut deliver: impl FnMut(usize, T::Acc),
) {
    let (identity, join, param) = (T::Join::IDENTITY, T::Join::join, block.param);
    let ([a, b], mut result) = (block.inputs, 0);
    assert!(a.rows() == b.rows() && a.columns() == b.columns());
    while const { T::LIGHT } && a.columns() >= LONG_ROW && result < a.rows() {
        // A row that has no companions is read in quarters.
        let (row, quarter) = (a.row::<T::In>(result), a.columns() / INTERLEAVED);
        let alone = a.rows() - result < INTERLEAVED;
        let mut lines = [row; INTERLEAVED];
        for (n, line) in lines.iter_mut().enumerate() {
            *line = if alone { &row[n * quarter..][..quarter] } else { a.row(result + n) };
        }
        let term = |element| T::term::<S>(element, element, identity, param);
        let mut totals = fold_interleaved(lines, identity, term, join);
        if alone {
            let [first, second, third, fourth] = totals;
            let rest = row[INTERLEAVED * quarter..].iter().map(|&element| term(element));
            totals[0] = rest.fold(join(join(first, second), join(third, fourth)), join);
        }
        for &total in &totals[..if alone { 1 } else { INTERLEAVED }] {
            deliver(result, total);
            result += 1;
        }
    }
    for result in result..a.rows() {
        let earlier = if T::LATER { cast_slice(block.earlier)[result] } else { identity };
        let total = fold::<S, false, _, _, _>(
            (a.row(result), b.row(result)),
            identity,
            #[inline(always)]
            |a, b| T::term::<S>(a, b, earlier, param),
            join,
        );
        deliver(result, total);
    }
}

/// Where each strip of [`LANES`] columns starts. The last may overlap the one before it.
#[inline(always)]
pub(super) fn strips(columns: usize) -> impl Iterator<Item = usize> {
    let last = columns.strict_sub(LANES);
    (0..columns).step_by(LANES).map(move |start| start.min(last))
}

multiversion! { narrow
    fn columns<S, T: Term>(out: &mut [u8], block: &TermBlock<'_>) {
        let (out, [a, b], param) = (cast_slice_mut::<u8, T::Acc>(out), block.inputs, block.param);
        assert!(a.rows() == b.rows() && a.columns() == b.columns());
        for start in strips(a.columns()) {
            let [mut totals, mut earlier] = [[T::Join::IDENTITY; LANES]; 2];
            if T::LATER {
                earlier.copy_from_slice(&cast_slice(block.earlier)[start..][..LANES]);
            }
            for row in 0..a.rows() {
                let (a, b) = (&a.row(row)[start..][..LANES], &b.row(row)[start..][..LANES]);
                for (lane, total) in totals.iter_mut().enumerate() {
                    *total = T::Join::join(*total, T::term::<S>(a[lane], b[lane], earlier[lane], param));
                }
            }
            out[start..][..LANES].copy_from_slice(&totals);
        }
    }
}

multiversion! { narrow
    pub(super) fn merge<S, A: Pod, J: Join<A>>(into: &mut [u8], from: &[u8]) {
        for (total, &later) in cast_slice_mut::<u8, A>(into).iter_mut().zip(cast_slice(from)) {
            *total = J::join(*total, later);
        }
    }
}

pub(super) struct Add;
pub(super) struct Multiply;
/// The greatest, or with `LEAST` the least. NaN wins either way.
pub(super) struct Extreme<const LEAST: bool>;

impl<T: Real> Join<T> for Add {
    const IDENTITY: T = T::ZERO;

    #[inline(always)]
    fn join(a: T, b: T) -> T {
        a + b
    }
}

impl<T: Real> Join<T> for Multiply {
    const IDENTITY: T = T::ONE;

    #[inline(always)]
    fn join(a: T, b: T) -> T {
        a * b
    }
}

/// The wrapping sum, or with `PRODUCT` the wrapping product.
pub(super) struct Wrap<const PRODUCT: bool>;

impl<const PRODUCT: bool> Join<u64> for Wrap<PRODUCT> {
    const IDENTITY: u64 = PRODUCT as u64;

    #[inline(always)]
    fn join(a: u64, b: u64) -> u64 {
        if PRODUCT { a.wrapping_mul(b) } else { a.wrapping_add(b) }
    }
}

/// A type with extremes to look for.
pub(super) trait Ordered: Element + Pod {
    const LOWEST: Self;
    const HIGHEST: Self;

    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// `self`, made NaN if `other` is.
    #[inline(always)]
    fn tainted_by(self, _other: Self) -> Self {
        self
    }
}

macro_rules! ordered {
    ($($int:ty)*; $($float:ty)*) => {
        $(impl Ordered for $int {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;
        })*
        $(impl Ordered for $float {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            /// All ones is a NaN, and is what a vector comparison gives.
            #[inline(always)]
            fn tainted_by(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() | if other.is_nan() { !0 } else { 0 })
            }
        })*
    };
}

ordered!(u8 i32 i64 u64; f32 f64);

impl<const LEAST: bool> Extreme<LEAST> {
    #[inline(always)]
    pub(super) fn beats<T: Ordered>(challenger: T, holder: T) -> bool {
        if LEAST { challenger < holder } else { challenger > holder }
    }
}

impl<T: Ordered, const LEAST: bool> Join<T> for Extreme<LEAST> {
    const IDENTITY: T = if LEAST { T::HIGHEST } else { T::LOWEST };

    #[inline(always)]
    fn join(a: T, b: T) -> T {
        (if Self::beats(b, a) { b } else { a }).tainted_by(b)
    }
}

/// The elements themselves.
pub(super) struct Plain<T, J>(PhantomData<(T, J)>);

impl<T: Element + Pod, J: Join<T>> Term for Plain<T, J> {
    type In = T;
    type Acc = T;
    type Join = J;
    const LIGHT: bool = T::DTYPE.is_float();

    #[inline(always)]
    fn term<S: Simd>(a: T, _: T, _: T, _: f64) -> T {
        a
    }
}

/// A product in float64, where its partial results are far less likely to overflow.
pub(super) struct WideProduct<T>(PhantomData<T>);

impl<T: Real> Term for WideProduct<T> {
    type In = T;
    type Acc = f64;
    type Join = Multiply;
    const LIGHT: bool = true;

    #[inline(always)]
    fn term<S: Simd>(a: T, _: T, _: f64, _: f64) -> f64 {
        a.to_f64()
    }
}

/// The sum of narrow integers, widened on the way.
pub(super) struct Widened<T>(PhantomData<T>);

impl<T: Pod + Into<i64>> Term for Widened<T> {
    type In = T;
    type Acc = u64;
    type Join = Wrap<false>;

    #[inline(always)]
    fn term<S: Simd>(a: T, _: T, _: u64, _: f64) -> u64 {
        Into::<i64>::into(a) as u64
    }
}

/// The number of bytes that are not zero.
pub(super) struct Truths;

impl Term for Truths {
    type In = u8;
    type Acc = u64;
    type Join = Wrap<false>;

    #[inline(always)]
    fn term<S: Simd>(a: u8, _: u8, _: u64, _: f64) -> u64 {
        a.min(1).into()
    }
}

/// Defines terms of floats `T`. Squares and products go to float64, where they cannot overflow.
macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident: $join:ty, $acc:ty, $later:literal,
        |$a:pat_param, $b:pat_param, $earlier:pat_param, $param:pat_param| $term:expr;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name<T>(PhantomData<T>);

        impl<T: Real + Ordered> Term for $name<T> {
            type In = T;
            type Acc = $acc;
            type Join = $join;
            const LATER: bool = $later;

            #[inline(always)]
            fn term<S: Simd>($a: T, $b: T, $earlier: $acc, $param: f64) -> $acc {
                $term
            }
        }
    )*};
}

terms! {
    WideSum: Add, f64, false, |a, _, _, _| a.to_f64();
    /// The parameter is one over the number of terms.
    Deviation: Add, f64, true, |a, _, sum, share| square(a.to_f64() - sum * share);
    Exponential: Add, T, true, |a, _, peak, _| math::exp::<S, T>(a - shift(peak));
    FirstSquare: Add, f64, false, |a, _, _, _| square(a.to_f64());
    SecondSquare: Add, f64, false, |_, b, _, _| square(b.to_f64());
    Size: Add, T, false, |a, _, _, _| a.abs();
    Largest: Extreme<false>, T, false, |a, _, _, _| a.abs();
    /// The parameter is the exponent.
    Power: Add, f64, false, |a, _, _, order| math::exp::<S, f64>(order * math::log::<S, f64>(a.abs().to_f64()));
    Product: Add, T, false, |a, b, _, _| a * b;
    WideDot: Add, f64, false, |a, b, _, _| a.to_f64() * b.to_f64();
    SquaredGap: Add, f64, false, |a, b, _, _| square((a - b).to_f64());
    Gap: Add, T, false, |a, b, _, _| (a - b).abs();
    Mismatch: Add, T, false, |a, b, _, _| if a == b { T::ZERO } else { T::ONE };
    Lesser: Add, T, false, |a, b, _, _| Extreme::<true>::join(a, b);
    Greater: Add, T, false, |a, b, _, _| Extreme::<false>::join(a, b);
}

#[inline(always)]
fn square(value: f64) -> f64 {
    value * value
}

/// What `logsumexp` takes from each element: the greatest, unless that is not finite.
#[inline(always)]
pub(super) fn shift<T: Real>(peak: T) -> T {
    if peak.abs() < T::INFINITY { peak } else { T::ZERO }
}
