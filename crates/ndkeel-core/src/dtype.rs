//! The element types, as run-time values.

use std::{fmt, str::FromStr};

use crate::{Error, error};

/// The type of a tensor's elements. The discriminants are stable: packed surfaces hold them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
#[non_exhaustive]
pub enum DType {
    /// One byte: zero is false and anything else is true. Ops write 0 or 1.
    Bool = 0,
    /// 8-bit signed integer.
    I8 = 1,
    /// 16-bit signed integer.
    I16 = 2,
    /// 32-bit signed integer.
    I32 = 3,
    /// 64-bit signed integer.
    I64 = 4,
    /// 8-bit unsigned integer.
    U8 = 5,
    /// 16-bit unsigned integer.
    U16 = 6,
    /// 32-bit unsigned integer.
    U32 = 7,
    /// 64-bit unsigned integer.
    U64 = 8,
    /// IEEE 754 half precision.
    F16 = 9,
    /// The upper half of a float32.
    BF16 = 10,
    /// IEEE 754 single precision.
    F32 = 11,
    /// IEEE 754 double precision.
    F64 = 12,
}

/// Each dtype with its name and size, in the order of the discriminants.
const TABLE: [(DType, &str, u8); 13] = [
    (DType::Bool, "bool", 1),
    (DType::I8, "int8", 1),
    (DType::I16, "int16", 2),
    (DType::I32, "int32", 4),
    (DType::I64, "int64", 8),
    (DType::U8, "uint8", 1),
    (DType::U16, "uint16", 2),
    (DType::U32, "uint32", 4),
    (DType::U64, "uint64", 8),
    (DType::F16, "float16", 2),
    (DType::BF16, "bfloat16", 2),
    (DType::F32, "float32", 4),
    (DType::F64, "float64", 8),
];

impl DType {
    /// The dtype with this stable number.
    #[inline]
    pub fn from_code(code: u64) -> Option<Self> {
        TABLE.get(code as usize).map(|row| row.0)
    }

    /// The stable number.
    #[inline]
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The name that NumPy uses, such as `float32`.
    pub const fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// The bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        TABLE[self as usize].2 as usize
    }

    /// Whether it is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        DTypeSet::FLOATS.contains(self)
    }

    /// Whether it is a signed or unsigned integer.
    #[inline]
    pub const fn is_integer(self) -> bool {
        DTypeSet::INTEGERS.contains(self)
    }

    /// Whether it is a signed integer.
    #[inline]
    pub const fn is_signed(self) -> bool {
        DTypeSet::SIGNED.contains(self)
    }

    /// The dtype that arithmetic is done in: float32 for half precision, otherwise itself.
    #[inline]
    pub const fn compute(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        DTypeSet::ANY.iter().find(|dtype| dtype.name() == name).ok_or_else(|| {
            error!(DType, "unknown dtype {name:?}; the dtypes are {}", DTypeSet::ANY)
        })
    }
}

/// A set of dtypes, such as those that an op takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DTypeSet(u32);

impl DTypeSet {
    /// Only `bool`.
    pub const BOOL: Self = Self::of(&[DType::Bool]);
    /// The signed integers.
    pub const SIGNED: Self = Self::of(&[DType::I8, DType::I16, DType::I32, DType::I64]);
    /// The signed and unsigned integers.
    pub const INTEGERS: Self =
        Self::SIGNED.union(Self::of(&[DType::U8, DType::U16, DType::U32, DType::U64]));
    /// The floating-point types.
    pub const FLOATS: Self = Self::of(&[DType::F16, DType::BF16, DType::F32, DType::F64]);
    /// Everything but `bool`.
    pub const NUMBERS: Self = Self::FLOATS.union(Self::INTEGERS);
    /// Every dtype.
    pub const ANY: Self = Self::NUMBERS.union(Self::BOOL);

    /// The set of the listed dtypes.
    pub const fn of(dtypes: &[DType]) -> Self {
        match dtypes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << first.code() | Self::of(rest).0),
        }
    }

    /// The dtypes in either set.
    #[must_use]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether `dtype` is in the set.
    #[inline]
    pub const fn contains(self, dtype: DType) -> bool {
        self.0 >> dtype.code() & 1 == 1
    }

    /// The members, in the order of their codes.
    pub fn iter(self) -> impl Iterator<Item = DType> + Clone {
        TABLE.iter().map(|row| row.0).filter(move |&dtype| self.contains(dtype))
    }
}

impl fmt::Display for DTypeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(DType::name).collect::<Vec<_>>().join(", "))
    }
}
