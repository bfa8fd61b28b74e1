//! The block formats of quantised weights, which are ggml's.

mod definition;
mod encode;
mod table;

use std::{fmt, str::FromStr};

#[doc(hidden)]
pub use self::definition::{Base, Definition, Factor, Field, Integers, Levels};
use crate::{Error, Result, error};

/// A way to store a row of floats in a few bits each, as blocks of small integers that share
/// scales. The discriminants are stable, and are GGUF's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are the names that everybody knows")]
pub enum BlockFormat {
    /// 4.5 bits a weight: 32 share a scale.
    Q4_0 = 2,
    /// 5 bits: 32 share a scale and a minimum.
    Q4_1 = 3,
    /// 5.5 bits: 32 share a scale.
    Q5_0 = 6,
    /// 6 bits: 32 share a scale and a minimum.
    Q5_1 = 7,
    /// 8.5 bits: 32 share a scale.
    Q8_0 = 8,
    /// 2.625 bits: of 256, each 16 have a scale and a minimum.
    Q2_K = 10,
    /// 3.4375 bits: of 256, each 16 have a scale.
    Q3_K = 11,
    /// 4.5 bits: of 256, each 32 have a scale and a minimum.
    Q4_K = 12,
    /// 5.5 bits: of 256, each 32 have a scale and a minimum.
    Q5_K = 13,
    /// 6.5625 bits: of 256, each 16 have a scale.
    Q6_K = 14,
    /// 4.5 bits: 32 share a scale, over levels that crowd near zero.
    IQ4_NL = 20,
    /// 4.25 bits: of 256, each 32 have a scale, over the same levels.
    IQ4_XS = 23,
    /// 4.25 bits: 32 floats of four bits share a power of two.
    MXFP4 = 39,
}

impl BlockFormat {
    /// Every format, in the order of their codes.
    pub const ALL: &[Self] = &[
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q8_0,
        Self::Q2_K,
        Self::Q3_K,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::IQ4_NL,
        Self::IQ4_XS,
        Self::MXFP4,
    ];

    /// The format with this stable number.
    pub const fn from_code(code: u64) -> Option<Self> {
        let mut formats = Self::ALL;
        while let [format, rest @ ..] = formats {
            if format.code() as u64 == code {
                return Some(*format);
            }
            formats = rest;
        }
        None
    }

    /// The stable number.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The weights in one block.
    pub const fn elements(self) -> usize {
        self.definition().elements
    }

    /// The bytes in one block.
    pub const fn bytes(self) -> usize {
        self.definition().bytes
    }

    /// The bytes of a row of weights, which must be whole blocks.
    pub fn row_bytes(self, weights: usize) -> Result<usize> {
        let each = self.elements();
        let whole = weights.is_multiple_of(each).then_some(weights / each);
        whole.and_then(|blocks| blocks.checked_mul(self.bytes())).ok_or_else(|| {
            error!(Shape, "a row of {weights} is not whole {self} blocks, which hold {each}")
        })
    }

    /// Writes the weights of whole blocks, as far as both slices reach.
    pub fn decode(self, blocks: &[u8], weights: &mut [f32]) {
        let pairs =
            blocks.chunks_exact(self.bytes()).zip(weights.chunks_exact_mut(self.elements()));
        pairs.for_each(|(block, weights)| self.definition().decode(block, weights));
    }
}

impl fmt::Display for BlockFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// Either case will do.
impl FromStr for BlockFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|format| format.to_string().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| {
            error!(DType, "unknown block format {name:?}; the formats are {:?}", Self::ALL)
        })
    }
}
