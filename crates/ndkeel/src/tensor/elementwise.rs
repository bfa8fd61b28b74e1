//! The elementwise methods, made from the catalogue's table.

use ndkeel_core::{DType, Result};
use ndkeel_ops::{Args, ArgsBuf, Op};

use super::{Directed, Tensor, ops};
use crate::Operand;
use crate::operand::Sealed;

macro_rules! methods {
    ($(
        #[doc = $doc:literal]
        $family:ident $number:literal $constant:ident
        $name:ident $params:tt $(-> $test:ident)?: $dtypes:ident $bodies:tt
    )*) => {
        $(methods!(@row $doc $constant $name $params);)*
    };
    // Its receiver is its last operand, so it is written out below.
    (@row $doc:literal AXPY $name:ident $params:tt) => {};
    (@row $doc:literal $constant:ident $name:ident
        ($this:ident $(, $param:ident $(= $default:literal)?)*)
    ) => {
        ops! {
            #[doc = $doc]
            #[doc = concat!("This tensor is `", stringify!($this), "`.")]
            #[inline]
            pub fn $name(&self $(, $param: impl Operand)*) -> Result<Tensor> {
                self.run(Op::$constant, &[self.this().input() $(, $param.input())*], Args::NONE)
            }
        }
    };
}

ndkeel_ops::elementwise_table!(methods);

ops! {
    /// The `where` op: `yes` where this bool tensor is true, else `no`.
    pub fn select(&self, yes: impl Operand, no: impl Operand) -> Result<Tensor> {
        self.run(Op::WHERE, &[self.this().input(), yes.input(), no.input()], Args::NONE)
    }

    /// Converts. Floats truncate and saturate to integers, with NaN giving 0; integers wrap.
    pub fn astype(&self, dtype: DType) -> Result<Tensor> {
        self.run(Op::ASTYPE, &[self.this().input()], ArgsBuf::new().index(dtype.code()).args())
    }

    /// The same values in memory of their own, in row-major order.
    pub fn copy(&self) -> Result<Tensor> {
        self.run(Op::COPY, &[self.this().input()], Args::NONE)
    }
}

impl Tensor {
    /// Adds `alpha · x` to this tensor, in place.
    pub fn axpy(&self, alpha: impl Operand, x: impl Operand) -> Result<()> {
        self.in_place()
            .run(Op::AXPY, &[alpha.input(), x.input(), self.input()], Args::NONE)
            .map(drop)
    }
}
