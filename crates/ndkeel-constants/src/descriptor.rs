//! Constants named by their values.

use ndkeel_core::{DType, Element, Result, Scalar, ensure};

/// The values of a constant, borrowed. Two are the same constant if their dtypes and bits are the
/// same, so 0 and −0 differ and a NaN finds itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Descriptor<'a> {
    pub(crate) dtype: DType,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Descriptor<'a> {
    /// Integers, such as a shape or a permutation.
    pub fn integers(values: &'a [i64]) -> Self {
        Self::of(values)
    }

    /// Real numbers.
    pub fn reals(values: &'a [f64]) -> Self {
        Self::of(values)
    }

    /// Elements of any type.
    pub fn of<T: Element>(values: &'a [T]) -> Self {
        Self { dtype: T::DTYPE, bytes: bytemuck::cast_slice(values) }
    }

    /// Little-endian elements of `dtype`.
    pub fn from_bytes(dtype: DType, bytes: &'a [u8]) -> Result<Self> {
        ensure_whole(dtype, bytes.len())?;
        Ok(Self { dtype, bytes })
    }

    /// The bytes of the values in another dtype, converted as the `astype` op does.
    pub(crate) fn convert(self, dtype: DType) -> Vec<u8> {
        let values = Scalar::decode(self.dtype, self.bytes);
        let mut bytes = Vec::with_capacity(values.len() * dtype.size());
        for value in values {
            bytes.extend_from_slice(&value.to_bits(dtype).to_le_bytes()[..dtype.size()]);
        }
        bytes
    }
}

pub(crate) fn ensure_whole(dtype: DType, bytes: usize) -> Result<()> {
    let whole = bytes.is_multiple_of(dtype.size());
    ensure!(whole, DType, "{bytes} bytes are not a whole number of {dtype} elements");
    Ok(())
}
