//! Formulas that read the same for floats and integers.

use super::Number;

/// A mask as 1 or 0, in the type of `like`.
#[inline(always)]
pub(super) fn truth<V: Number>(like: V, mask: V::Mask) -> V {
    V::select(mask, like.lit(1.0), like.lit(0.0))
}

#[inline(always)]
pub(super) fn is_zero<V: Number>(x: V) -> V::Mask {
    x.equals(x.lit(0.0))
}

#[inline(always)]
pub(super) fn is_negative<V: Number>(x: V) -> V::Mask {
    x.below(x.lit(0.0))
}

#[inline(always)]
pub(super) fn negative<V: Number>(x: V) -> V {
    -x
}

#[inline(always)]
pub(super) fn sign<V: Number>(x: V) -> V {
    V::select(x.lit(0.0).below(x), x.lit(1.0), V::select(is_negative(x), -x.lit(1.0), x))
}

#[inline(always)]
pub(super) fn square<V: Number>(x: V) -> V {
    x * x
}

#[inline(always)]
pub(super) fn relu<V: Number>(x: V) -> V {
    V::select(is_negative(x), x.lit(0.0), x)
}

#[inline(always)]
pub(super) fn add<V: Number>(a: V, b: V) -> V {
    a + b
}

#[inline(always)]
pub(super) fn subtract<V: Number>(a: V, b: V) -> V {
    a - b
}

#[inline(always)]
pub(super) fn multiply<V: Number>(a: V, b: V) -> V {
    a * b
}

#[inline(always)]
pub(super) fn squared_difference<V: Number>(a: V, b: V) -> V {
    square(a - b)
}

#[inline(always)]
pub(super) fn axpy<V: Number>(alpha: V, x: V, y: V) -> V {
    y + alpha * x
}

#[inline(always)]
pub(super) fn less<V: Number>(a: V, b: V) -> V {
    truth(a, a.below(b))
}

#[inline(always)]
pub(super) fn less_equal<V: Number>(a: V, b: V) -> V {
    truth(a, a.at_most(b))
}

#[inline(always)]
pub(super) fn greater<V: Number>(a: V, b: V) -> V {
    less(b, a)
}

#[inline(always)]
pub(super) fn greater_equal<V: Number>(a: V, b: V) -> V {
    less_equal(b, a)
}

#[inline(always)]
pub(super) fn equal<V: Number>(a: V, b: V) -> V {
    truth(a, a.equals(b))
}

#[inline(always)]
pub(super) fn not_equal<V: Number>(a: V, b: V) -> V {
    truth(a, !a.equals(b))
}
