//! Formulas for integers and bool.

use super::Int;
use super::number::{is_negative, is_zero, truth};

#[inline(always)]
pub(super) fn abs<V: Int>(x: V) -> V {
    V::select(is_negative(x), -x, x)
}

#[inline(always)]
pub(super) fn maximum<V: Int>(a: V, b: V) -> V {
    V::select(b.below(a), a, b)
}

#[inline(always)]
pub(super) fn minimum<V: Int>(a: V, b: V) -> V {
    V::select(a.below(b), a, b)
}

#[inline(always)]
pub(super) fn clip<V: Int>(x: V, low: V, high: V) -> V {
    minimum(maximum(x, low), high)
}

/// Quotient and remainder, toward zero. Hardware traps on 0 and on `MIN / -1`, so neither divisor
/// reaches it: their quotients are `a · b`, and their remainders zero.
#[inline(always)]
fn divide<V: Int>(a: V, b: V) -> (V, V) {
    let trap = is_zero(b) | is_negative(b) & is_zero(!b);
    let divisor = V::select(trap, b.lit(1.0), b);
    let quotient = a.quotient(divisor);
    (V::select(trap, a * b, quotient), a - quotient * divisor)
}

/// Whether rounding down differs from rounding toward zero.
#[inline(always)]
fn overshot<V: Int>(rest: V, divisor: V) -> V::Mask {
    !is_zero(rest) & (is_negative(rest) ^ is_negative(divisor))
}

#[inline(always)]
pub(super) fn floor_divide<V: Int>(a: V, b: V) -> V {
    let (quotient, rest) = divide(a, b);
    quotient - truth(a, overshot(rest, b))
}

#[inline(always)]
pub(super) fn remainder<V: Int>(a: V, b: V) -> V {
    let rest = fmod(a, b);
    V::select(overshot(rest, b), rest + b, rest)
}

#[inline(always)]
pub(super) fn fmod<V: Int>(a: V, b: V) -> V {
    divide(a, b).1
}

#[inline(always)]
pub(super) fn bitwise_invert<V: Int>(x: V) -> V {
    !x
}

#[inline(always)]
pub(super) fn bitwise_and<V: Int>(a: V, b: V) -> V {
    a & b
}

#[inline(always)]
pub(super) fn bitwise_or<V: Int>(a: V, b: V) -> V {
    a | b
}

#[inline(always)]
pub(super) fn bitwise_xor<V: Int>(a: V, b: V) -> V {
    a ^ b
}

/// Whether a shift leaves some bits, and the count made safe for the hardware.
#[inline(always)]
fn shift_count<V: Int>(count: V) -> (V::Mask, V) {
    let safe = count & count.lit(f64::from(count.bits() - 1));
    (safe.equals(count), safe)
}

#[inline(always)]
pub(super) fn bitwise_left_shift<V: Int>(a: V, count: V) -> V {
    let (fits, count) = shift_count(count);
    V::select(fits, a.shift_left(count), a.lit(0.0))
}

#[inline(always)]
pub(super) fn bitwise_right_shift<V: Int>(a: V, count: V) -> V {
    let (fits, count) = shift_count(count);
    V::select(fits, a.shift_right(count), -truth(a, is_negative(a)))
}

#[inline(always)]
pub(super) fn logical_not<V: Int>(x: V) -> V {
    truth(x, is_zero(x))
}

#[inline(always)]
pub(super) fn logical_and<V: Int>(a: V, b: V) -> V {
    truth(a, !(is_zero(a) | is_zero(b)))
}

#[inline(always)]
pub(super) fn logical_or<V: Int>(a: V, b: V) -> V {
    truth(a, !(is_zero(a) & is_zero(b)))
}

#[inline(always)]
pub(super) fn logical_xor<V: Int>(a: V, b: V) -> V {
    truth(a, is_zero(a) ^ is_zero(b))
}
