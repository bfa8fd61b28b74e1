//! `+ - * / %`, `& | ^` and unary `-`. Each can fail, so each gives a `Result`.

use std::ops;

use ndkeel_core::Result;
use ndkeel_ops::{Args, Op};

use crate::operand::Sealed;
use crate::{Operand, Tensor};

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident $(, $number:ty)*;)*) => {$(
        operators!(@left $trait $method $op Tensor $(, $number)*);
        operators!(@left $trait $method $op &Tensor $(, $number)*);
    )*};
    (@left $trait:ident $method:ident $op:ident $tensor:ty $(, $number:ty)*) => {
        impl<R: Operand> ops::$trait<R> for $tensor {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, right: R) -> Result<Tensor> {
                self.run(Op::$op, &[self.input(), right.input()], Args::NONE)
            }
        }

        $(impl ops::$trait<$tensor> for $number {
            type Output = Result<Tensor>;

            fn $method(self, right: $tensor) -> Result<Tensor> {
                right.run(Op::$op, &[self.input(), right.input()], Args::NONE)
            }
        })*
    };
}

// `%` keeps the dividend's sign, as it does elsewhere in Rust.
operators! {
    Add add ADD, f64, i64;
    Sub sub SUBTRACT, f64, i64;
    Mul mul MULTIPLY, f64, i64;
    Div div DIVIDE, f64;
    Rem rem FMOD;
    BitAnd bitand BITWISE_AND;
    BitOr bitor BITWISE_OR;
    BitXor bitxor BITWISE_XOR;
}

impl ops::Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        self.negative()
    }
}

impl ops::Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        self.negative()
    }
}
