//! One number of any dtype.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Element, Result, ensure};

/// A plain number, wide enough to hold an element of any dtype exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    UInt(u64),
    /// A real number.
    Float(f64),
}

impl Scalar {
    /// The nearest float64.
    #[inline]
    pub fn to_f64(self) -> f64 {
        f64::from_scalar(self)
    }

    /// The exact value, if it is a whole number.
    fn to_integer(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            Self::UInt(value) => Some(value.into()),
            Self::Float(value) => (value as i128 as f64 == value).then_some(value as i128),
        }
    }

    /// The bits of the element of `dtype` that `astype` would give, zero-extended. An element's
    /// bytes are the first [`DType::size`] of these in little-endian order.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match dtype {
            DType::Bool => bool::from_scalar(self).into(),
            DType::I8 => (i8::from_scalar(self) as u8).into(),
            DType::I16 => (i16::from_scalar(self) as u16).into(),
            DType::I32 => (i32::from_scalar(self) as u32).into(),
            DType::I64 => i64::from_scalar(self) as u64,
            DType::U8 => u8::from_scalar(self).into(),
            DType::U16 => u16::from_scalar(self).into(),
            DType::U32 => u32::from_scalar(self).into(),
            DType::U64 => u64::from_scalar(self),
            DType::F16 => f16::from_scalar(self).to_bits().into(),
            DType::BF16 => bf16::from_scalar(self).to_bits().into(),
            DType::F32 => f32::from_scalar(self).to_bits().into(),
            DType::F64 => self.to_f64().to_bits(),
        }
    }

    /// Like [`to_bits`](Self::to_bits), but an integer dtype must hold the value exactly, so that
    /// `x * 0.5` on integers is an error and not zero. Floats round.
    pub fn to_bits_checked(self, dtype: DType) -> Result<u64> {
        let bits = self.to_bits(dtype);
        let exact = || Self::from_bits(dtype, bits).to_integer() == self.to_integer();
        ensure!(!dtype.is_integer() || exact(), DType, "{dtype} cannot hold the number {self}");
        Ok(bits)
    }

    /// The element of `dtype` in the low bits of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        match dtype {
            DType::Bool => (bits as u8 != 0).into(),
            DType::I8 => (bits as i8).into(),
            DType::I16 => (bits as i16).into(),
            DType::I32 => (bits as i32).into(),
            DType::I64 => (bits as i64).into(),
            DType::U8 => (bits as u8).into(),
            DType::U16 => (bits as u16).into(),
            DType::U32 => (bits as u32).into(),
            DType::U64 => bits.into(),
            DType::F16 => f16::from_bits(bits as u16).into(),
            DType::BF16 => bf16::from_bits(bits as u16).into(),
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits).into(),
        }
    }

    /// The elements of `dtype` that `bytes` holds one after another, at any alignment.
    pub fn decode(dtype: DType, bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> {
        bytes.chunks_exact(dtype.size()).map(move |element| {
            let mut word = [0; 8];
            word[..element.len()].copy_from_slice(element);
            Self::from_bits(dtype, u64::from_le_bytes(word))
        })
    }
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        Self::UInt(value as u64)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::UInt(value) => value.fmt(f),
            Self::Float(value) => fmt::Debug::fmt(value, f),
        }
    }
}
