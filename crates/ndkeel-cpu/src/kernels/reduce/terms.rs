//! What each pass of a reduction adds up, and its two inner loops.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use ndkeel_core::Element;

use crate::loops::LANES;
use crate::loops::fold::{INTERLEAVED, fold, fold_interleaved};
use crate::math;
use crate::memory::port::Rows;
use crate::simd::{Level, Real, Simd, multiversion};

/// From this many terms, a row of a [light](Term::LIGHT) pass is read beside others.
pub(super) const LONG_ROW: usize = 1024;

/// Some terms of some neighbouring results.
pub(super) struct Block {
    pub(super) inputs: [Rows; 2],
    /// The first pass's total for each result, as accumulators. Only later passes read it.
    pub(super) earlier: *const u8,
    pub(super) results: usize,
    pub(super) len: usize,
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

/// One pass over the inputs, with its types erased.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// Writes one accumulator for each result.
    pub(super) fold: unsafe fn(*mut u8, &Block),
    /// Joins later accumulators into earlier ones.
    pub(super) merge: unsafe fn(*mut u8, *const u8, usize),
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
    type In: Copy;
    type Acc: Copy;
    type Join: Join<Self::Acc>;
    /// Whether it looks at `earlier`.
    const LATER: bool = false;
    /// Whether it is common, has one input, and is so cheap that memory alone sets its speed.
    const LIGHT: bool = false;

    /// With one input, `b` is `a`.
    fn term<S: Simd>(a: Self::In, b: Self::In, earlier: Self::Acc, param: f64) -> Self::Acc;
}

#[inline(always)]
unsafe fn earlier<T: Term>(block: &Block, result: usize) -> T::Acc {
    if T::LATER {
        // SAFETY: a later pass is given an accumulator for each result.
        unsafe { *block.earlier.cast::<T::Acc>().add(result) }
    } else {
        T::Join::IDENTITY
    }
}

multiversion! { narrow
    unsafe fn rows<S, T: Term>(out: *mut u8, block: &Block) {
        // SAFETY: each row has `len` terms, and `out` has room for each result.
        unsafe { fold_rows::<S, T>(block, #[inline(always)] |result, total| *out.cast::<T::Acc>().add(result) = total) }
    }
}

/// Hands `deliver` the total of each row of the block.
#[inline(always)]
pub(super) unsafe fn fold_rows<S: Simd, T: Term>(
    block: &Block,
    mut deliver: impl FnMut(usize, T::Acc),
) {
    let (identity, join, param) = (T::Join::IDENTITY, T::Join::join, block.param);
    let mut result = 0;
    while result < block.results {
        let [a, b] = [0, 1].map(|input| block.inputs[input].row::<T::In>(result));
        let (mut totals, mut count) = ([identity; INTERLEAVED], 1);
        // SAFETY: each row has `len` terms, and the folds stay below the length that they get.
        unsafe {
            if const { T::LIGHT } && block.len >= LONG_ROW {
                // A row that has no companions is read in quarters.
                let (alone, quarter) =
                    (block.results - result < INTERLEAVED, block.len / INTERLEAVED);
                let (len, pitch) = if alone {
                    (quarter, quarter as isize)
                } else {
                    (block.len, block.inputs[0].pitch)
                };
                let term = |line: usize, at: usize| {
                    let element = *a.offset(line as isize * pitch).add(at);
                    T::term::<S>(element, element, identity, param)
                };
                (totals, count) = (fold_interleaved(len, identity, term, join), INTERLEAVED);
                if alone {
                    let [first, second, third, fourth] = totals;
                    let rest = (INTERLEAVED * len..block.len).map(|at| term(0, at));
                    (totals[0], count) =
                        (rest.fold(join(join(first, second), join(third, fourth)), join), 1);
                }
            } else {
                let earlier = earlier::<T>(block, result);
                totals[0] = fold::<S, _>(
                    block.len,
                    identity,
                    #[inline(always)]
                    |at| T::term::<S>(*a.add(at), *b.add(at), earlier, param),
                    join,
                );
            }
        }
        for &total in &totals[..count] {
            deliver(result, total);
            result += 1;
        }
    }
}

multiversion! { narrow
    unsafe fn columns<S, T: Term>(out: *mut u8, block: &Block) {
        // The last strip may overlap the one before it.
        for start in (0..block.results).step_by(LANES).map(|at| at.min(block.results - LANES)) {
            let mut totals = [T::Join::IDENTITY; LANES];
            // SAFETY: each of `len` rows has a term of each result, and `out` has room for each.
            unsafe {
                for row in 0..block.len {
                    let a = block.inputs[0].row::<T::In>(row).add(start);
                    let b = block.inputs[1].row::<T::In>(row).add(start);
                    for (lane, total) in totals.iter_mut().enumerate() {
                        let earlier = earlier::<T>(block, start + lane);
                        let term = T::term::<S>(*a.add(lane), *b.add(lane), earlier, block.param);
                        *total = T::Join::join(*total, term);
                    }
                }
                *out.cast::<T::Acc>().add(start).cast() = totals;
            }
        }
    }
}

multiversion! { narrow
    pub(super) unsafe fn merge<S, A: Copy, J: Join<A>>(into: *mut u8, from: *const u8, len: usize) {
        for at in 0..len {
            // SAFETY: both hold `len` accumulators.
            unsafe {
                let total = into.cast::<A>().add(at);
                *total = J::join(*total, *from.cast::<A>().add(at));
            }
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
pub(super) trait Ordered: Element {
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

impl<T: Element, J: Join<T>> Term for Plain<T, J> {
    type In = T;
    type Acc = T;
    type Join = J;
    const LIGHT: bool = T::DTYPE.is_float();

    #[inline(always)]
    fn term<S: Simd>(a: T, _: T, _: T, _: f64) -> T {
        a
    }
}

/// The sum of narrow integers, widened on the way.
pub(super) struct Widened<T>(PhantomData<T>);

impl<T: Element + Into<i64>> Term for Widened<T> {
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
    WideProduct: Multiply, f64, false, |a, _, _, _| a.to_f64();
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
