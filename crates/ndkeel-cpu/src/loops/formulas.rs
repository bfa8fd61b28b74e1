//! Turns the catalogue's formulas into loops.

use std::marker::PhantomData;

use ndkeel_core::{DType, Element};
use ndkeel_ops::Op;
use ndkeel_ops::formula::{Body, Formula, Int, Visitor};

use super::float::FloatLane;
use super::int::IntLane;
use crate::simd::map::{Loop, Map, each_lane};
use crate::simd::{Level, Real, Simd, dispatch};

/// The loop of a formula for a dtype other than half precision, if it takes that dtype.
#[inline]
pub(crate) fn formula(level: Level, formula: Formula, dtype: DType) -> Option<Loop> {
    dispatch!(level, find(formula, dtype))
}

/// The nanoseconds that a formula takes for an element, beyond moving it. Only roughly right.
pub(crate) fn weight(op: Op, dtype: DType) -> f32 {
    let single = match op {
        Op::POW => 2.5,
        Op::FLOOR_DIVIDE | Op::REMAINDER | Op::FMOD => 0.6,
        _ if !dtype.is_float() => 0.0,
        Op::DIVIDE | Op::RECIPROCAL | Op::SQRT | Op::RSQRT | Op::SOFTSIGN => 0.2,
        Op::HARD_SIGMOID | Op::HARD_SWISH => 0.2,
        Op::ADD | Op::SUBTRACT | Op::MULTIPLY | Op::AXPY | Op::SQUARE | Op::NEGATIVE => 0.0,
        Op::ABS | Op::SIGN | Op::COPYSIGN | Op::SQUARED_DIFFERENCE => 0.0,
        Op::RELU | Op::LEAKY_RELU | Op::MAXIMUM | Op::MINIMUM | Op::CLIP => 0.0,
        Op::FLOOR | Op::CEIL | Op::ROUND | Op::TRUNC => 0.0,
        _ if Formula::of(op).is_some_and(Formula::is_test) => 0.0,
        _ => 0.4,
    };
    if dtype.size() == 8 { 3.0 * single } else { single }
}

fn find<S: Simd>(formula: Formula, dtype: DType) -> Option<Loop> {
    fn int<S: Simd, T: Element>(formula: Formula) -> Option<Loop>
    where
        IntLane<T>: Int,
    {
        formula.visit_int(Ints::<S::Narrow, T, false>(PhantomData))?
    }

    match dtype {
        DType::F32 => formula.visit_float(Floats::<S, f32>(PhantomData)),
        DType::F64 => formula.visit_float(Floats::<S::Narrow, f64>(PhantomData)),
        DType::Bool => formula.visit_int(Ints::<S::Narrow, u8, true>(PhantomData))?,
        DType::I8 => int::<S, i8>(formula).or_else(|| int::<S, u8>(formula)),
        DType::I16 => int::<S, i16>(formula).or_else(|| int::<S, u16>(formula)),
        DType::I32 => int::<S, i32>(formula).or_else(|| int::<S, u32>(formula)),
        DType::I64 => int::<S, i64>(formula).or_else(|| int::<S, u64>(formula)),
        DType::U8 => int::<S, u8>(formula),
        DType::U16 => int::<S, u16>(formula),
        DType::U32 => int::<S, u32>(formula),
        DType::U64 => int::<S, u64>(formula),
        _ => None,
    }
}

struct Floats<S, T>(PhantomData<(S, T)>);

impl<S: Simd, T: Real> Visitor<FloatLane<S, T>> for Floats<S, T> {
    type Output = Loop;

    fn visit<B: Body<FloatLane<S, T>>>(self) -> Loop {
        if const { B::TEST } {
            Loop::of::<S, Test<FloatMap<S, T, B>>>()
        } else {
            Loop::of::<S, FloatMap<S, T, B>>()
        }
    }
}

struct FloatMap<S, T, B>(PhantomData<(S, T, B)>);

impl<S: Simd, T: Real, B: Body<FloatLane<S, T>>> FloatMap<S, T, B> {
    /// Whether the formula rests on a primitive that gives up on huge arguments. One that is
    /// missing here is still right, but runs a lane at a time.
    const HAS_SLOW_PATH: bool =
        matches!(B::OP, Op::SIN | Op::COS | Op::TAN | Op::FMOD | Op::REMAINDER | Op::FLOOR_DIVIDE);

    #[inline(always)]
    fn eval(a: T, b: T, c: T, branch_free: bool) -> T {
        B::eval([
            FloatLane::new(a, branch_free),
            FloatLane::new(b, branch_free),
            FloatLane::new(c, branch_free),
        ])
        .value
    }

    #[cold]
    #[inline(never)]
    fn mend(out: &mut [T], a: &[T], b: &[T]) {
        for lane in 0..out.len() {
            if out[lane].is_nan() {
                out[lane] = Self::eval(a[lane], b[lane], T::ZERO, false);
            }
        }
    }
}

impl<S: Simd, T: Real, B: Body<FloatLane<S, T>>> Map for FloatMap<S, T, B> {
    type First = T;
    type Rest = T;
    type Out = T;
    const ARITY: usize = B::ARITY;
    // Each costs build time, so these are the ones that networks spend their time in.
    const DOUBLED: bool = matches!(
        B::OP,
        Op::EXP | Op::LOG | Op::TANH | Op::ERF | Op::SIGMOID | Op::SILU | Op::GELU | Op::GELU_TANH
    );

    #[inline(always)]
    fn lane(a: T, b: T, c: T) -> T {
        Self::eval(a, b, c, Self::HAS_SLOW_PATH)
    }

    #[inline(always)]
    fn turn<const N: usize>(a: &[T; N], b: &[T; N], c: &[T; N]) -> [T; N] {
        let out = each_lane::<Self, N>(a, b, c);
        if const { Self::HAS_SLOW_PATH } {
            let mut gave_up = false;
            for value in out {
                gave_up |= value.is_nan();
            }
            if gave_up {
                let mut mended = out;
                Self::mend(&mut mended, a, b);
                return mended;
            }
        }
        out
    }
}

/// With `TRUTH`, the operands are bool: any byte but zero reads as one.
struct Ints<S, T, const TRUTH: bool>(PhantomData<(S, T)>);

impl<S: Simd, T: Element, const TRUTH: bool> Visitor<IntLane<T>> for Ints<S, T, TRUTH>
where
    IntLane<T>: Int,
{
    /// `None` where the dtype has no loop of its own.
    type Output = Option<Loop>;

    fn visit<B: Body<IntLane<T>>>(self) -> Option<Loop> {
        if const { !has_own_loop(B::OP, T::DTYPE, TRUTH) } {
            None
        } else if const { B::TEST } {
            Some(Loop::of::<S, Test<IntMap<T, B, TRUTH>>>())
        } else {
            Some(Loop::of::<S, IntMap<T, B, false>>())
        }
    }
}

/// Wrapping arithmetic is blind to the sign, so signed integers use the unsigned loops for it.
const fn has_own_loop(op: Op, dtype: DType, truth: bool) -> bool {
    match op {
        Op::LOGICAL_NOT | Op::LOGICAL_AND | Op::LOGICAL_OR | Op::LOGICAL_XOR => truth,
        Op::EQUAL | Op::NOT_EQUAL => !dtype.is_signed(),
        _ if truth => false,
        Op::NEGATIVE
        | Op::SQUARE
        | Op::ADD
        | Op::SUBTRACT
        | Op::MULTIPLY
        | Op::AXPY
        | Op::SQUARED_DIFFERENCE
        | Op::BITWISE_INVERT
        | Op::BITWISE_AND
        | Op::BITWISE_OR
        | Op::BITWISE_XOR
        | Op::BITWISE_LEFT_SHIFT => !dtype.is_signed(),
        _ => true,
    }
}

struct IntMap<T, B, const TRUTH: bool>(PhantomData<(T, B)>);

impl<T: Element, B: Body<IntLane<T>>, const TRUTH: bool> Map for IntMap<T, B, TRUTH> {
    type First = T;
    type Rest = T;
    type Out = T;
    const ARITY: usize = B::ARITY;
    const ON_BOOLS: bool = TRUTH;

    #[inline(always)]
    fn lane(a: T, b: T, c: T) -> T {
        let (a, b) = if const { TRUTH } { (one_or_zero(a), one_or_zero(b)) } else { (a, b) };
        B::eval([IntLane(a), IntLane(b), IntLane(c)]).0
    }
}

#[inline(always)]
fn one_or_zero<T: Element>(value: T) -> T {
    T::from_scalar((value != T::default()).into())
}

/// Stores a formula's one or zero as a bool.
struct Test<M>(PhantomData<M>);

impl<M: Map<Out: PartialEq>> Map for Test<M> {
    type First = M::First;
    type Rest = M::Rest;
    type Out = u8;
    const ARITY: usize = M::ARITY;
    const ON_BOOLS: bool = M::ON_BOOLS;

    #[inline(always)]
    fn lane(a: M::First, b: M::Rest, c: M::Rest) -> u8 {
        u8::from(M::lane(a, b, c) != M::Out::default())
    }
}
