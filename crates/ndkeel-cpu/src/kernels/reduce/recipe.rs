//! Each reduction as up to three passes and a last step.

use bytemuck::{cast_slice, cast_slice_mut};
use ndkeel_core::{DType, Result, error};
use ndkeel_ops::{PairReduction, Reduction};

use super::position;
use super::terms::{self, Add, Extreme, Ordered, Orientation, Pass, Plain, Widened, Wrap, shift};
use crate::math;
use crate::simd::{Level, Real, Simd, multiversion};

pub(super) const MOST_PASSES: usize = 3;

/// How a reduction is computed.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    /// The dtype in which the passes read.
    pub(super) reads: DType,
    /// The dtype that the last step gives.
    pub(super) gives: DType,
    pub(super) passes: [Option<Pass>; MOST_PASSES],
    pub(super) param: f64,
    pub(super) finish: Finish,
}

/// How the passes' totals `a`, `b` and `c` become a result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finish {
    /// `a` as it is.
    Total,
    /// The first word of `a`.
    Position,
    /// `a / n`.
    Share(f64),
    /// `b / n`.
    Variance(f64),
    /// `√(b / n)`.
    Deviation(f64),
    /// `a` to this power.
    Root(f64),
    /// `max(a, 0)`.
    AtLeastZero,
    LogSumExp,
    Cosine,
    Jaccard,
}

/// What a recipe is made for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) level: Level,
    pub(super) orientation: Orientation,
    pub(super) dtype: DType,
    /// The number of terms in each result.
    pub(super) count: f64,
}

impl Recipe {
    /// The bytes in an accumulator.
    pub(super) fn size(&self) -> usize {
        self.passes[0].map_or(0, |pass| pass.size)
    }

    /// One pass whose total is the result.
    fn plain(reads: DType, gives: DType, pass: Pass) -> Self {
        Self { reads, gives, passes: [Some(pass), None, None], param: 0.0, finish: Finish::Total }
    }

    /// Passes over floats, whose totals are finished in float64.
    fn real<T: Real>(passes: &[Pass], finish: Finish) -> Self {
        let wide = finish != Finish::Total || passes[0].size == size_of::<f64>();
        let gives = if wide { DType::F64 } else { DType::F32 };
        let passes = std::array::from_fn(|pass| passes.get(pass).copied());
        Self { reads: T::DTYPE, gives, passes, param: 0.0, finish }
    }
}

impl Request {
    fn pass<T: terms::Term>(self) -> Pass {
        Pass::of::<T>(self.level, self.orientation)
    }

    pub(super) fn single(self, kind: Reduction) -> Result<Recipe> {
        use {DType::*, Reduction::*};
        Ok(match (kind, self.dtype) {
            (All, _) => Recipe::plain(Bool, U8, self.pass::<Plain<u8, Extreme<true>>>()),
            (Any, _) => Recipe::plain(Bool, U8, self.pass::<Plain<u8, Extreme<false>>>()),
            (CountNonzero, _) | (Sum, Bool) => {
                Recipe::plain(Bool, U64, self.pass::<terms::Truths>())
            }
            (Max | ArgMax, _) => self.extreme::<false>(kind == ArgMax),
            (Min | ArgMin, _) => self.extreme::<true>(kind == ArgMin),
            (_, F16 | BF16 | F32) => return self.of_reals::<f32>(kind),
            (_, F64) | (Mean | Var(_) | Std(_), _) => return self.of_reals::<f64>(kind),
            (Prod, _) => Recipe::plain(U64, U64, self.pass::<Plain<u64, Wrap<true>>>()),
            (_, I8 | I16 | I32 | U8 | U16) => Recipe::plain(I32, U64, self.pass::<Widened<i32>>()),
            _ => Recipe::plain(U64, U64, self.pass::<Plain<u64, Wrap<false>>>()),
        })
    }

    fn extreme<const LEAST: bool>(self, position: bool) -> Recipe {
        fn of<T: Ordered, const LEAST: bool>(request: Request, position: bool) -> Recipe {
            if !position {
                return Recipe::plain(
                    T::DTYPE,
                    T::DTYPE,
                    request.pass::<Plain<T, Extreme<LEAST>>>(),
                );
            }
            let pass = position::pass::<T, LEAST>(request.level, request.orientation);
            Recipe { finish: Finish::Position, ..Recipe::plain(T::DTYPE, DType::I64, pass) }
        }
        match self.dtype {
            DType::U8 => of::<u8, LEAST>(self, position),
            DType::U32 | DType::I64 => of::<i64, LEAST>(self, position),
            DType::U64 => of::<u64, LEAST>(self, position),
            DType::F16 | DType::BF16 | DType::F32 => of::<f32, LEAST>(self, position),
            DType::F64 => of::<f64, LEAST>(self, position),
            _ => of::<i32, LEAST>(self, position),
        }
    }

    fn of_reals<T: Real + Ordered>(self, kind: Reduction) -> Result<Recipe> {
        let one = |pass, finish| Recipe::real::<T>(&[pass], finish);
        let spread = |correction: f64, finish: fn(f64) -> Finish| {
            let passes = [self.pass::<terms::WideSum<T>>(), self.pass::<terms::Deviation<T>>()];
            let finish = finish((self.count - correction).max(0.0));
            Recipe { param: 1.0 / self.count, ..Recipe::real::<T>(&passes, finish) }
        };
        Ok(match kind {
            Reduction::Sum => one(self.pass::<Plain<T, Add>>(), Finish::Total),
            Reduction::Prod => one(self.pass::<terms::WideProduct<T>>(), Finish::Total),
            Reduction::Mean => one(self.pass::<Plain<T, Add>>(), Finish::Share(self.count)),
            Reduction::Var(correction) => spread(correction, Finish::Variance),
            Reduction::Std(correction) => spread(correction, Finish::Deviation),
            Reduction::LogSumExp => {
                let peak = self.pass::<Plain<T, Extreme<false>>>();
                Recipe::real::<T>(&[peak, self.pass::<terms::Exponential<T>>()], Finish::LogSumExp)
            }
            Reduction::Norm(1.0) => one(self.pass::<terms::Size<T>>(), Finish::Total),
            Reduction::Norm(2.0) => one(self.pass::<terms::FirstSquare<T>>(), Finish::Root(0.5)),
            Reduction::Norm(f64::INFINITY) => {
                one(self.pass::<terms::Largest<T>>(), Finish::AtLeastZero)
            }
            Reduction::Norm(param) => {
                Recipe { param, ..one(self.pass::<terms::Power<T>>(), Finish::Root(1.0 / param)) }
            }
            _ => return Err(error!(Unsupported, "the CPU has no kernel for {kind:?}")),
        })
    }

    pub(super) fn pair(self, kind: PairReduction) -> Result<Recipe> {
        if self.dtype == DType::F64 {
            self.of_pairs::<f64>(kind)
        } else {
            self.of_pairs::<f32>(kind)
        }
    }

    fn of_pairs<T: Real + Ordered>(self, kind: PairReduction) -> Result<Recipe> {
        let one = |pass, finish| Recipe::real::<T>(&[pass], finish);
        Ok(match kind {
            PairReduction::Dot => one(self.pass::<terms::Product<T>>(), Finish::Total),
            PairReduction::Euclidean => one(self.pass::<terms::SquaredGap<T>>(), Finish::Root(0.5)),
            PairReduction::Manhattan => one(self.pass::<terms::Gap<T>>(), Finish::Total),
            PairReduction::Hamming => {
                one(self.pass::<terms::Mismatch<T>>(), Finish::Share(self.count))
            }
            PairReduction::Cosine => {
                let first = self.pass::<terms::FirstSquare<T>>();
                let second = self.pass::<terms::SecondSquare<T>>();
                Recipe::real::<T>(
                    &[self.pass::<terms::WideDot<T>>(), first, second],
                    Finish::Cosine,
                )
            }
            PairReduction::Jaccard => {
                let passes = [self.pass::<terms::Lesser<T>>(), self.pass::<terms::Greater<T>>()];
                Recipe::real::<T>(&passes, Finish::Jaccard)
            }
            _ => return Err(error!(Unsupported, "the CPU has no kernel for {kind:?}")),
        })
    }
}

/// Each pass's totals for some neighbouring results. The last pass's stand in for those that are missing.
pub(super) type Totals<'a> = [&'a [u8]; MOST_PASSES];

multiversion! { narrow
    /// Fills `out` with results in the recipe's dtype. All passes of a recipe have one accumulator.
    pub(super) fn finish<S>(recipe: &Recipe, out: &mut [u8], totals: Totals<'_>) {
        match (recipe.finish, recipe.size()) {
            (Finish::Position, _) => {
                for (out, best) in cast_slice_mut(out).iter_mut().zip(cast_slice::<u8, [u64; 2]>(totals[0])) {
                    *out = best[0];
                }
            }
            (finish, 4) => finish_reals::<S, f32>(finish, cast_slice_mut(out), totals.map(cast_slice)),
            (finish, _) => finish_reals::<S, f64>(finish, cast_slice_mut(out), totals.map(cast_slice)),
        }
    }
}

#[inline(always)]
fn finish_reals<S: Simd, T: Real>(finish: Finish, out: &mut [f64], totals: [&[T]; MOST_PASSES]) {
    #[inline(always)]
    fn each<T: Real>(out: &mut [f64], [a, b, c]: [&[T]; 3], result: impl Fn(f64, f64, f64) -> f64) {
        for (out, ((a, b), c)) in out.iter_mut().zip(a.iter().zip(b).zip(c)) {
            *out = result(a.to_f64(), b.to_f64(), c.to_f64());
        }
    }
    let ratio = |above: f64, below: f64, or: f64| if below == 0.0 { or } else { above / below };
    match finish {
        Finish::Share(n) => each(out, totals, |a, _, _| a / n),
        Finish::Variance(n) => each(out, totals, |_, b, _| b / n),
        Finish::Deviation(n) => each(out, totals, |_, b, _| (b / n).sqrt()),
        Finish::Root(0.5) => each(out, totals, |a, _, _| a.sqrt()),
        Finish::Root(power) => each(out, totals, |a, _, _| a.powf(power)),
        Finish::AtLeastZero => each(out, totals, |a, _, _| a.at_least(0.0)),
        Finish::LogSumExp => each(
            out,
            totals,
            #[inline(always)]
            |a, b, _| math::log::<S, f64>(b) + shift(a),
        ),
        Finish::Cosine => each(out, totals, |a, b, c| ratio(a, (b * c).sqrt(), 0.0)),
        Finish::Jaccard => each(out, totals, |a, b, _| 1.0 - ratio(a, b, 1.0)),
        Finish::Total | Finish::Position => unreachable!("they need no arithmetic"),
    }
}
