//! What a header says about one tensor, in any of the formats.

use ndkeel_core::{BlockFormat, DType, Result, Shape, ensure};

use crate::float8::Float8;

/// The dtype and shape of a tensor in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    dtype: DType,
    shape: Shape,
    format: Option<BlockFormat>,
    /// What the file holds in place of float16.
    pub(crate) float8: Option<Float8>,
    /// The first axis varies fastest.
    pub(crate) fortran_order: bool,
    pub(crate) big_endian: bool,
}

impl TensorInfo {
    /// A row-major, little-endian tensor.
    pub(crate) fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        Shape::count(shape)?;
        let (shape, format, float8) = (shape.into(), None, None);
        Ok(Self { dtype, shape, format, float8, fortran_order: false, big_endian: false })
    }

    pub(crate) fn quantized(format: BlockFormat, shape: &[usize]) -> Result<Self> {
        let info = Self::new(DType::F32, shape)?;
        format.row_bytes(shape.last().copied().unwrap_or(1))?;
        Ok(Self { format: Some(format), ..info })
    }

    /// The block format, if the tensor is quantised.
    pub fn format(&self) -> Option<BlockFormat> {
        self.format
    }

    /// The type of the elements once loaded: float16 for float8, and float32 if they are quantised.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The dtype and shape of what its memory holds.
    pub(crate) fn stored(&self) -> (DType, Shape) {
        let mut shape = self.shape.clone();
        let Some((format, row)) = self.format.zip(shape.last_mut()) else {
            return (self.dtype, shape);
        };
        *row = *row / format.elements() * format.bytes();
        (DType::U8, shape)
    }

    /// The bytes of its memory.
    pub(crate) fn bytes(&self) -> usize {
        let (dtype, shape) = self.stored();
        shape.product() * dtype.size()
    }

    /// Refuses a header that claims more than there is, before anything is allocated for it.
    pub(crate) fn check_fits(&self, available: u64) -> Result<()> {
        ensure!(
            self.bytes() as u64 <= available,
            Format,
            "the file is truncated: the header claims {}{}, which is {} bytes, but {available} follow",
            self.format.map_or(self.dtype.to_string(), |format| format.to_string()),
            self.shape,
            self.bytes()
        );
        Ok(())
    }
}
