//! Conversions to and from ndarray's arrays.

use bytemuck::Pod;
use ndarray::{Array, ArrayD, ArrayViewD, Dimension, IxDyn, ShapeBuilder, ShapeError};
use ndkeel_core::{Element, Error, Layout, Result, View, ensure, error};

use crate::{Runtime, Tensor};

impl Runtime {
    /// A tensor with the array's values and strides. The CPU takes its memory over with no copy.
    pub fn from_ndarray<T: Element + Pod, D: Dimension>(
        &self,
        array: Array<T, D>,
    ) -> Result<Tensor> {
        let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
        let (values, offset) = array.into_raw_vec_and_offset();
        let layout = Layout::from(View::new(&shape, &strides, offset.unwrap_or(0))?);
        let len = values.len();
        self.from_block(self.from_vec(values, [len])?.block, T::DTYPE, layout)
    }
}

impl Tensor {
    /// Lends the elements to `read`. On the CPU nothing is copied, whatever the strides, and a write
    /// to the tensor meanwhile is a `Busy` error.
    pub fn with_ndarray<T: Element + Pod, R>(
        &self,
        read: impl FnOnce(ArrayViewD<'_, T>) -> R,
    ) -> Result<R> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot read {self:?} as {}", T::DTYPE);
        crate::recording::forbid("reading a tensor")?;
        if !self.block.context().is_host() || self.is_empty() {
            return Ok(read(self.to_ndarray()?.view()));
        }
        let this = self.settled()?;
        let (bytes, view) = (this.array()?.bytes(), this.array()?.view());
        let span = this.block.sub_block(bytes.start, bytes.len())?.view::<T>()?;
        // ndarray takes a negative stride as its bits, and finds the first element itself.
        let shape = IxDyn(view.shape()).strides(IxDyn(bytemuck::cast_slice(view.strides())));
        Ok(read(ArrayViewD::from_shape(shape, &span).map_err(refused)?))
    }

    /// A copy of the elements, from any device.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(&self.shape()[..], self.to_vec()?).map_err(refused)
    }
}

fn refused(error: ShapeError) -> Error {
    error!(Shape, "ndarray cannot hold this layout: {error}")
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use ndarray::{Axis, arr2};

    use super::*;

    #[test]
    fn reversed_and_transposed_arrays_cross_both_ways_in_place() -> Result<()> {
        let mut array = arr2(&[[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]]).reversed_axes();
        array.slice_axis_inplace(Axis(0), (1..).into());
        array.invert_axis(Axis(1));
        let (want, address) = (array.clone().into_dyn(), array.as_ptr());
        let tensor = Runtime::cpu()?.from_ndarray(array)?;
        assert_eq!(tensor.to_ndarray::<f32>()?, want);
        assert_eq!(tensor.with_ndarray(|view| (view.as_ptr(), view.to_owned()))?, (address, want));
        assert_eq!(
            tensor.broadcast_to([3, 2, 2])?.with_ndarray::<f32, _>(|view| view.sum())?,
            48.0
        );
        Ok(())
    }
}
