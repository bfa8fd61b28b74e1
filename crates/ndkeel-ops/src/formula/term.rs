//! The values in which a gradient is written: results of the catalogue's own ops, so that a gradient
//! fuses, runs on any backend, and has a gradient in turn.
#![allow(missing_docs, missing_debug_implementations)]

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::Op;

/// Whatever records the ops of a gradient.
pub trait Tracer {
    type Value: Copy;

    fn apply(&self, op: Op, operands: &[Argument<Self::Value>]) -> Self::Value;
}

#[derive(Clone, Copy)]
pub enum Argument<V> {
    Value(V),
    Number(f64),
}

/// A value with a method for each elementwise op.
pub struct Term<'a, T: Tracer>(pub &'a T, pub T::Value);

impl<T: Tracer> Clone for Term<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Tracer> Copy for Term<'_, T> {}

impl<T: Tracer> From<Term<'_, T>> for Argument<T::Value> {
    fn from(term: Term<'_, T>) -> Self {
        Self::Value(term.1)
    }
}

impl<V> From<f64> for Argument<V> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl<T: Tracer> Term<'_, T> {
    pub(super) fn apply(self, op: Op, others: &[Argument<T::Value>]) -> Self {
        Self(self.0, self.0.apply(op, &[&[self.into()], others].concat()))
    }

    pub(super) fn select(
        self,
        yes: impl Into<Argument<T::Value>>,
        no: impl Into<Argument<T::Value>>,
    ) -> Self {
        self.apply(Op::WHERE, &[yes.into(), no.into()])
    }

    /// Zeros, whatever it holds.
    pub(super) fn zero(self) -> Self {
        self.less(self).select(self, 0.0)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<T: Tracer, R: Into<Argument<T::Value>>> $trait<R> for Term<'_, T> {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                self.apply(Op::$op, &[right.into()])
            }
        }
    )*};
}

operators!(Add add ADD, Sub sub SUBTRACT, Mul mul MULTIPLY, Div div DIVIDE,);

impl<'a, T: Tracer> Sub<Term<'a, T>> for f64 {
    type Output = Term<'a, T>;

    fn sub(self, right: Term<'a, T>) -> Term<'a, T> {
        Term(right.0, right.0.apply(Op::SUBTRACT, &[self.into(), right.into()]))
    }
}

impl<T: Tracer> Neg for Term<'_, T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.negative()
    }
}
