//! What a header says about one tensor, in any of the formats.

use ndkeel_core::{DType, Result, Shape, ensure};

/// The dtype and shape of a tensor in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    dtype: DType,
    shape: Shape,
    /// The first axis varies fastest.
    pub(crate) fortran_order: bool,
    pub(crate) big_endian: bool,
}

impl TensorInfo {
    /// A row-major, little-endian tensor.
    pub(crate) fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        Shape::count(shape)?;
        Ok(Self { dtype, shape: shape.into(), fortran_order: false, big_endian: false })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Refuses a header that claims more than there is, before anything is allocated for it.
    pub(crate) fn check_fits(&self, available: u64) -> Result<()> {
        ensure!(
            self.bytes() as u64 <= available,
            Format,
            "the file is truncated: the header claims {}{}, which is {} bytes, but {available} follow",
            self.dtype,
            self.shape,
            self.bytes()
        );
        Ok(())
    }
}
