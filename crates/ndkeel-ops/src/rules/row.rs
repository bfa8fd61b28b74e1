//! What the rows of the catalogue are written with.

pub(super) use ndkeel_core::DTypeSet;

pub(super) use crate::Kind::{
    Bound, Fixed, Flag, Int, Ints, Number, Operand, Real, Tensor, Tensors, Values,
};
pub(super) use crate::{Kind, Literal as L, Param};

/// Defines some ops: family, stable number, constant, name, dtypes, shape rule and parameters.
macro_rules! rows {
    ($(
        #[doc = $doc:literal]
        $family:ident $number:literal $constant:ident $name:literal:
        $dtypes:expr, $rule:path, $params:expr;
    )*) => {
        impl Op {
            $(#[doc = $doc] pub const $constant: Self = Self::new($crate::Family::$family, $number);)*
        }

        pub(crate) static ENTRIES: &[super::Entry] = &[$(super::Entry {
            op: Op::$constant,
            name: $name,
            summary: $doc,
            dtypes: $dtypes,
            params: &$params,
            counts: super::Counts::of(&$params),
            rule: ($rule, $rule),
        }),*];

        #[inline]
        pub(crate) fn find(op: Op) -> Option<&'static super::Entry> {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Row { $($constant),* }
            match op {
                $(Op::$constant => Some(&ENTRIES[Row::$constant as usize]),)*
                _ => None,
            }
        }
    };
}
pub(super) use rows;

pub(super) const fn param(name: &'static str, kind: Kind) -> Param {
    Param::new(name, kind)
}

pub(super) const ANY: DTypeSet = DTypeSet::ANY;
pub(super) const BOOL: DTypeSet = DTypeSet::BOOL;
pub(super) const FLOATS: DTypeSet = DTypeSet::FLOATS;
pub(super) const INTEGERS: DTypeSet = DTypeSet::INTEGERS;
pub(super) const NUMBERS: DTypeSet = DTypeSet::NUMBERS;

pub(super) const X: Param = param("x", Tensor);
pub(super) const X1: Param = param("x1", Tensor);
pub(super) const X2: Param = param("x2", Tensor);
pub(super) const SHAPE: Param = param("shape", Kind::Shape);
pub(super) const AXES: Param = param("axis", Ints).or(L::None);
pub(super) const LAST_AXIS: Param = param("axis", Int).or(L::Int(-1));
