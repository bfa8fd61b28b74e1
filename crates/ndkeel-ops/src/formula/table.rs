//! The table of elementwise ops. A row and its formula are all that a new one needs: the [`Op`]
//! constant, the call by name, the kernels, the tensor method and the reference come from them.
//!
//! `grad(g, y)` gives each operand's gradient from the result `y` and its gradient `g`. At a kink or a
//! tie it is PyTorch's.

use std::f64::consts::{FRAC_2_SQRT_PI, LOG2_E, LOG10_E};

use ndkeel_core::DTypeSet;

use super::float::{SELU_ALPHA, SELU_SCALE};
use super::{Body, Float, Int, Term, Tracer, Visitor, float, int, number, slope};
use crate::rules::Entry;
use crate::{Family, Kind, Literal, Op, Param, rules};

/// Hands the table to another macro. It serves the facade's methods and is not a stable interface.
#[doc(hidden)]
#[macro_export]
#[rustfmt::skip]
macro_rules! elementwise_table {
    ($reader:ident) => { $reader! {
        /// The absolute value.
        Unary 0 ABS abs(x): NUMBERS { float: V::abs; int: int::abs;
            grad(g, _): g * x.sign(); }
        /// `-x`.
        Unary 1 NEGATIVE negative(x): NUMBERS { float: number::negative; int: number::negative;
            grad(g, _): -g; }
        /// −1, 0 or 1, or NaN for NaN.
        Unary 2 SIGN sign(x): NUMBERS { float: number::sign; int: number::sign;
            grad(g, _): g.zero(); }
        /// `x · x`.
        Unary 3 SQUARE square(x): NUMBERS { float: number::square; int: number::square;
            grad(g, _): g * (x + x); }
        /// `max(x, 0)`.
        Unary 4 RELU relu(x): NUMBERS { float: number::relu; int: number::relu;
            grad(g, y): y.less_equal(0.0).select(0.0, g); }
        /// `1 / x`.
        Unary 5 RECIPROCAL reciprocal(x): FLOATS { float: float::reciprocal;
            grad(g, y): -g * y * y; }
        /// The square root.
        Unary 6 SQRT sqrt(x): FLOATS { float: V::sqrt;
            grad(g, y): g / (y + y); }
        /// `1 / sqrt(x)`.
        Unary 7 RSQRT rsqrt(x): FLOATS { float: float::rsqrt;
            grad(g, y): g * y * y * y * -0.5; }
        /// `e` to the power `x`.
        Unary 8 EXP exp(x): FLOATS { float: V::exp;
            grad(g, y): g * y; }
        /// `exp(x) − 1`, accurate near zero.
        Unary 9 EXPM1 expm1(x): FLOATS { float: V::expm1;
            grad(g, _): g * x.exp(); }
        /// The natural logarithm.
        Unary 10 LOG log(x): FLOATS { float: V::log;
            grad(g, _): g / x; }
        /// `log(1 + x)`, accurate near zero.
        Unary 11 LOG1P log1p(x): FLOATS { float: V::log1p;
            grad(g, _): g / (x + 1.0); }
        /// The logarithm to base 2.
        Unary 12 LOG2 log2(x): FLOATS { float: V::log2;
            grad(g, _): g * LOG2_E / x; }
        /// The logarithm to base 10.
        Unary 13 LOG10 log10(x): FLOATS { float: V::log10;
            grad(g, _): g * LOG10_E / x; }
        /// The sine.
        Unary 14 SIN sin(x): FLOATS { float: V::sin;
            grad(g, _): g * x.cos(); }
        /// The cosine.
        Unary 15 COS cos(x): FLOATS { float: V::cos;
            grad(g, _): -g * x.sin(); }
        /// The tangent.
        Unary 16 TAN tan(x): FLOATS { float: V::tan;
            grad(g, y): g * (y * y + 1.0); }
        /// The inverse sine.
        Unary 17 ASIN asin(x): FLOATS { float: V::asin;
            grad(g, _): g * ((1.0 - x) * (x + 1.0)).rsqrt(); }
        /// The inverse cosine.
        Unary 18 ACOS acos(x): FLOATS { float: V::acos;
            grad(g, _): -g * ((1.0 - x) * (x + 1.0)).rsqrt(); }
        /// The inverse tangent.
        Unary 19 ATAN atan(x): FLOATS { float: V::atan;
            grad(g, _): g / (x * x + 1.0); }
        /// The hyperbolic sine.
        Unary 20 SINH sinh(x): FLOATS { float: float::sinh;
            grad(g, _): g * x.cosh(); }
        /// The hyperbolic cosine.
        Unary 21 COSH cosh(x): FLOATS { float: float::cosh;
            grad(g, _): g * x.sinh(); }
        /// The hyperbolic tangent.
        Unary 22 TANH tanh(x): FLOATS { float: V::tanh;
            grad(g, y): g * (1.0 - y * y); }
        /// The inverse hyperbolic sine.
        Unary 23 ASINH asinh(x): FLOATS { float: float::asinh;
            grad(g, _): g / x.hypot(1.0); }
        /// The inverse hyperbolic cosine.
        Unary 24 ACOSH acosh(x): FLOATS { float: float::acosh;
            grad(g, _): g * (x - 1.0).rsqrt() * (x + 1.0).rsqrt(); }
        /// The inverse hyperbolic tangent.
        Unary 25 ATANH atanh(x): FLOATS { float: float::atanh;
            grad(g, _): g / ((1.0 - x) * (x + 1.0)); }
        /// The error function.
        Unary 26 ERF erf(x): FLOATS { float: V::erf;
            grad(g, _): g * (-x * x).exp() * FRAC_2_SQRT_PI; }
        /// `1 − erf(x)`, accurate for large `x`.
        Unary 27 ERFC erfc(x): FLOATS { float: V::erfc;
            grad(g, _): g * (-x * x).exp() * -FRAC_2_SQRT_PI; }
        /// Rounds down.
        Unary 28 FLOOR floor(x): FLOATS { float: V::floor;
            grad(g, _): g.zero(); }
        /// Rounds up.
        Unary 29 CEIL ceil(x): FLOATS { float: V::ceil;
            grad(g, _): g.zero(); }
        /// Rounds to the nearest whole number, and ties to even.
        Unary 30 ROUND round(x): FLOATS { float: V::rint;
            grad(g, _): g.zero(); }
        /// Rounds toward zero.
        Unary 31 TRUNC trunc(x): FLOATS { float: V::trunc;
            grad(g, _): g.zero(); }
        /// Whether it is NaN.
        Unary 32 ISNAN isnan(x) -> bool: FLOATS { float: float::isnan; }
        /// Whether it is infinite.
        Unary 33 ISINF isinf(x) -> bool: FLOATS { float: float::isinf; }
        /// Whether it is neither infinite nor NaN.
        Unary 34 ISFINITE isfinite(x) -> bool: FLOATS { float: float::isfinite; }
        /// Whether the sign bit is set, as it is for −0.
        Unary 35 SIGNBIT signbit(x) -> bool: FLOATS { float: float::signbit; }
        /// Not `x`.
        Unary 36 LOGICAL_NOT logical_not(x) -> bool: BOOL { int: int::logical_not; }
        /// Flips every bit.
        Unary 37 BITWISE_INVERT bitwise_invert(x): INTEGERS { int: int::bitwise_invert; }

        /// `1 / (1 + exp(−x))`.
        Activation 0 SIGMOID sigmoid(x): FLOATS { float: float::sigmoid;
            grad(g, y): g * y * (1.0 - y); }
        /// `log(sigmoid(x))`.
        Activation 1 LOG_SIGMOID log_sigmoid(x): FLOATS { float: float::log_sigmoid;
            grad(g, _): g * (-x).sigmoid(); }
        /// `x · sigmoid(x)`.
        Activation 2 SILU silu(x): FLOATS { float: float::silu;
            grad(g, y): g * (x.sigmoid() * (1.0 - y) + y); }
        /// `log(1 + exp(x))`.
        Activation 3 SOFTPLUS softplus(x): FLOATS { float: float::softplus;
            grad(g, _): g * x.sigmoid(); }
        /// `x / (1 + abs(x))`.
        Activation 4 SOFTSIGN softsign(x): FLOATS { float: float::softsign;
            grad(g, _): g / (x.abs() + 1.0).square(); }
        /// `x · tanh(softplus(x))`.
        Activation 5 MISH mish(x): FLOATS { float: float::mish;
            grad(g, _): g * slope::mish(x); }
        /// `x` above zero, else `alpha · expm1(x)`.
        Activation 6 ELU elu(x, alpha = 1.0): FLOATS { float: float::elu;
            grad(g, _): g * x.greater(0.0).select(1.0, alpha * x.minimum(1.0).exp()), g * x.minimum(0.0).expm1(); }
        /// `elu` with the constants that keep a layer's mean and variance.
        Activation 7 SELU selu(x): FLOATS { float: float::selu;
            grad(g, _): g * x.greater(0.0).select(SELU_SCALE, x.minimum(1.0).exp() * (SELU_SCALE * SELU_ALPHA)); }
        /// `x` above zero, else `alpha · x`.
        Activation 8 LEAKY_RELU leaky_relu(x, alpha = 0.01): FLOATS { float: float::leaky_relu;
            grad(g, _): x.greater(0.0).select(g, alpha * g), g * x.minimum(0.0); }
        /// `x` times the standard normal distribution function of `x`.
        Activation 9 GELU gelu(x): FLOATS { float: float::gelu;
            grad(g, _): g * slope::gelu(x); }
        /// The approximation of `gelu` by `tanh` that GPT-2 uses.
        Activation 10 GELU_TANH gelu_tanh(x): FLOATS { float: float::gelu_tanh;
            grad(g, _): g * slope::gelu_tanh(x); }
        /// `clip(x / 6 + 0.5, 0, 1)`.
        Activation 11 HARD_SIGMOID hard_sigmoid(x): FLOATS { float: float::hard_sigmoid;
            grad(g, _): x.abs().less(3.0).select(g / 6.0, 0.0); }
        /// `x · hard_sigmoid(x)`.
        Activation 12 HARD_SWISH hard_swish(x): FLOATS { float: float::hard_swish;
            grad(g, _): x.less_equal(-3.0).select(0.0, x.less(3.0).select(g * (x / 3.0 + 0.5), g)); }

        /// The sum.
        Binary 0 ADD add(x1, x2): NUMBERS { float: number::add; int: number::add;
            grad(g, _): g, g; }
        /// The difference.
        Binary 1 SUBTRACT subtract(x1, x2): NUMBERS { float: number::subtract; int: number::subtract;
            grad(g, _): g, -g; }
        /// The product.
        Binary 2 MULTIPLY multiply(x1, x2): NUMBERS { float: number::multiply; int: number::multiply;
            grad(g, _): g * x2, g * x1; }
        /// The quotient, rounded down. An integer divided by zero gives 0.
        Binary 3 FLOOR_DIVIDE floor_divide(x1, x2): NUMBERS { float: float::floor_divide; int: int::floor_divide;
            grad(g, _): g.zero(), g.zero(); }
        /// The remainder with the divisor's sign, as Python's `%`.
        Binary 4 REMAINDER remainder(x1, x2): NUMBERS { float: float::remainder; int: int::remainder;
            grad(g, _): g, -g * x1.floor_divide(x2); }
        /// The remainder with the dividend's sign, as Rust's `%`.
        Binary 5 FMOD fmod(x1, x2): NUMBERS { float: V::fmod; int: int::fmod;
            grad(g, y): g, -g * ((x1 - y) / x2).round(); }
        /// The greater, or NaN if either is.
        Binary 6 MAXIMUM maximum(x1, x2): NUMBERS { float: float::maximum; int: int::maximum;
            grad(g, _): slope::unless_less(g, x1, x2), slope::unless_less(g, x2, x1); }
        /// The lesser, or NaN if either is.
        Binary 7 MINIMUM minimum(x1, x2): NUMBERS { float: float::minimum; int: int::minimum;
            grad(g, _): slope::unless_less(g, x2, x1), slope::unless_less(g, x1, x2); }
        /// The square of the difference.
        Binary 8 SQUARED_DIFFERENCE squared_difference(x1, x2): NUMBERS { float: number::squared_difference; int: number::squared_difference;
            grad(g, _): g * (x1 - x2) * 2.0, g * (x2 - x1) * 2.0; }
        /// `x1 < x2`.
        Binary 9 LESS less(x1, x2) -> bool: NUMBERS { float: number::less; int: number::less; }
        /// `x1 <= x2`.
        Binary 10 LESS_EQUAL less_equal(x1, x2) -> bool: NUMBERS { float: number::less_equal; int: number::less_equal; }
        /// `x1 > x2`.
        Binary 11 GREATER greater(x1, x2) -> bool: NUMBERS { float: number::greater; int: number::greater; }
        /// `x1 >= x2`.
        Binary 12 GREATER_EQUAL greater_equal(x1, x2) -> bool: NUMBERS { float: number::greater_equal; int: number::greater_equal; }
        /// The quotient.
        Binary 13 DIVIDE divide(x1, x2): FLOATS { float: float::divide;
            grad(g, y): g / x2, -g * y / x2; }
        /// `x1` to the power `x2`.
        Binary 14 POW pow(x1, x2): FLOATS { float: V::pow;
            grad(g, y): x2.equal(0.0).select(0.0, g * x2 * x1.pow(x2 - 1.0)), g * y * slope::log_of_base(x1, x2); }
        /// The angle of the point (`x2`, `x1`).
        Binary 15 ATAN2 atan2(x1, x2): FLOATS { float: V::atan2;
            grad(g, _): g * slope::over_squares(x2, x1), -g * slope::over_squares(x1, x2); }
        /// `sqrt(x1² + x2²)`, without overflow on the way.
        Binary 16 HYPOT hypot(x1, x2): FLOATS { float: float::hypot;
            grad(g, y): g * x1 / y, g * x2 / y; }
        /// `x1` with the sign of `x2`.
        Binary 17 COPYSIGN copysign(x1, x2): FLOATS { float: V::copysign;
            grad(g, y): g * x1.sign() * y.sign(), g.zero(); }
        /// `log(exp(x1) + exp(x2))`, without overflow on the way.
        Binary 18 LOGADDEXP logaddexp(x1, x2): FLOATS { float: float::logaddexp;
            grad(g, _): g * (x1 - x2).sigmoid(), g * (x2 - x1).sigmoid(); }
        /// `x1 == x2`.
        Binary 19 EQUAL equal(x1, x2) -> bool: ANY { float: number::equal; int: number::equal; }
        /// `x1 != x2`.
        Binary 20 NOT_EQUAL not_equal(x1, x2) -> bool: ANY { float: number::not_equal; int: number::not_equal; }
        /// Whether both are true.
        Binary 21 LOGICAL_AND logical_and(x1, x2) -> bool: BOOL { int: int::logical_and; }
        /// Whether either is true.
        Binary 22 LOGICAL_OR logical_or(x1, x2) -> bool: BOOL { int: int::logical_or; }
        /// Whether exactly one is true.
        Binary 23 LOGICAL_XOR logical_xor(x1, x2) -> bool: BOOL { int: int::logical_xor; }
        /// The bits set in both.
        Binary 24 BITWISE_AND bitwise_and(x1, x2): INTEGERS { int: int::bitwise_and; }
        /// The bits set in either.
        Binary 25 BITWISE_OR bitwise_or(x1, x2): INTEGERS { int: int::bitwise_or; }
        /// The bits set in exactly one.
        Binary 26 BITWISE_XOR bitwise_xor(x1, x2): INTEGERS { int: int::bitwise_xor; }
        /// `x1 << x2`. A count outside the width gives 0.
        Binary 27 BITWISE_LEFT_SHIFT bitwise_left_shift(x1, x2): INTEGERS { int: int::bitwise_left_shift; }
        /// `x1 >> x2`. A count outside the width leaves only the sign.
        Binary 28 BITWISE_RIGHT_SHIFT bitwise_right_shift(x1, x2): INTEGERS { int: int::bitwise_right_shift; }

        /// `minimum(maximum(x, min), max)`.
        Ternary 1 CLIP clip(x, min, max): NUMBERS { float: float::clip; int: int::clip;
            grad(g, _): x.greater_equal(min).logical_and(x.less_equal(max)).select(g, 0.0),
            x.less(min).logical_and(min.less(max)).select(g, 0.0),
            x.greater(max).logical_or(max.less(min)).select(g, 0.0); }
        /// `y + alpha · x`.
        Ternary 2 AXPY axpy(alpha, x, y): NUMBERS { float: number::axpy; int: number::axpy;
            grad(g, _): g * x, g * alpha, g; }
    } };
}

macro_rules! formulas {
    ($(
        #[doc = $doc:literal]
        $family:ident $number:literal $constant:ident
        $name:ident $params:tt $(-> $test:ident)?: $dtypes:ident
        {
            $(float: $float:path;)? $(int: $int:path;)?
            $(grad($g:ident, $y:pat): $($grad:expr),+;)?
        }
    )*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        enum Row { $($constant),* }

        impl Op {
            $(#[doc = $doc] pub const $constant: Self = Self::new(Family::$family, $number);)*
        }

        pub(crate) static ENTRIES: &[Entry] = &[$(Entry {
            op: Op::$constant,
            name: stringify!($name),
            summary: $doc,
            dtypes: DTypeSet::$dtypes,
            params: formulas!(@params $params),
            counts: rules::Counts::of(formulas!(@params $params)),
            rule: (rules::elementwise::map, rules::elementwise::map),
        }),*];

        impl Formula {
            /// The formula of `op`, if it has one.
            #[inline]
            pub fn of(op: Op) -> Option<Self> {
                match op {
                    $(Op::$constant => Some(Self(Row::$constant)),)*
                    _ => None,
                }
            }

            /// Whether the result is bool, whatever the operands are.
            #[inline]
            pub const fn is_test(self) -> bool {
                match self.0 { $(Row::$constant => formulas!(@test $($test)?)),* }
            }

            /// Shows the visitor the formula for floats, if there is one.
            #[doc(hidden)]
            #[inline(always)]
            pub fn visit_float<V: Float, T: Visitor<V>>(self, visitor: T) -> Option<T::Output> {
                match self.0 {
                    $($(Row::$constant => formulas!(@visit visitor Float $constant $float, $params),)?)*
                    _ => None,
                }
            }

            /// The gradient of the `n`-th of its operands, given its result and the gradient of that.
            #[doc(hidden)]
            pub fn gradient<'a, T: Tracer>(
                self,
                n: usize,
                operands: &[Term<'a, T>],
                result: Term<'a, T>,
                gradient: Term<'a, T>,
            ) -> Option<Term<'a, T>> {
                match self.0 {
                    $($(Row::$constant => {
                        let ($g, $y) = (gradient, result);
                        formulas!(@gradient n operands $params $($grad),+)
                    })?)*
                    _ => None,
                }
            }

            /// Shows the visitor the formula for integers and bool, if there is one.
            #[doc(hidden)]
            pub fn visit_int<V: Int, T: Visitor<V>>(self, visitor: T) -> Option<T::Output> {
                match self.0 {
                    $($(Row::$constant => formulas!(@visit visitor Int $constant $int, $params),)?)*
                    _ => None,
                }
            }
        }

        #[allow(missing_docs, clippy::should_implement_trait)]
        impl<'a, T: Tracer> Term<'a, T> {
            $(formulas!(@method $constant $name $params);)*
        }
    };
    (@method $row:ident $name:ident ($first:ident $(, $param:ident $(= $default:literal)?)*)) => {
        pub fn $name(self $(, $param: impl Into<super::term::Argument<T::Value>>)*) -> Self {
            self.apply(Op::$row, &[$($param.into()),*])
        }
    };
    (@gradient $n:ident $operands:ident ($($param:ident $(= $default:literal)?),*) $($grad:expr),+) => {{
        #[allow(unused_variables)]
        let &[$($param),*] = $operands else { return None };
        [$(&(|| $grad) as &dyn Fn() -> Term<'a, T>),+].get($n).map(|gradient| gradient())
    }};
    (@test) => { false };
    (@test bool) => { true };
    (@params ($($param:ident $(= $default:literal)?),*)) => {
        &[$(Param::new(stringify!($param), Kind::Operand)$(.or(Literal::Real($default)))?),*]
    };
    (@visit $visitor:ident $bound:ident $row:ident $body:path, ($($param:ident $(= $default:literal)?),*)) => {{
        struct Of;
        impl<V: $bound> Body<V> for Of {
            const OP: Op = Op::$row;
            const ARITY: usize = [$(stringify!($param)),*].len();
            const TEST: bool = Formula(Row::$row).is_test();

            #[inline(always)]
            fn eval([$($param,)* ..]: [V; 3]) -> V {
                $body($($param),*)
            }
        }
        Some($visitor.visit::<Of>())
    }};
}

elementwise_table!(formulas);

/// The formula of an elementwise op, as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Formula(Row);

impl Formula {
    /// Its op.
    #[inline]
    pub fn op(self) -> Op {
        self.entry().op
    }

    /// How many operands it reads.
    #[inline]
    pub fn arity(self) -> usize {
        self.entry().params.len()
    }

    /// A small number that no other formula has, for tables. It may change between releases.
    #[doc(hidden)]
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub(crate) fn entry(self) -> &'static Entry {
        &ENTRIES[self.index()]
    }
}
