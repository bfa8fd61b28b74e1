//! Values into and out of a tensor, and between devices.

use ndkeel_core::{Element, Error, ErrorKind, Result, Scalar, ensure};

use super::Tensor;
use crate::creation::fitted;
use crate::operand::Input;
use crate::{Operand, Runtime, recording};

/// A strided tensor is read in dense copies of at most this many bytes.
const PIECE: usize = 16 << 20;

type Reading<T> = std::pin::Pin<Box<dyn Future<Output = Result<Vec<T>>> + Send>>;

impl Tensor {
    /// The elements in row-major order. `T` must be its dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot read {self:?} as {}", T::DTYPE);
        self.read().map(T::from_stored)
    }

    /// [`to_vec`](Self::to_vec) without waiting for a GPU. The future gives the values as they are
    /// at this call, and works on any executor.
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let started = self.start_reading::<T>();
        async move { started?.await.map(T::from_stored) }
    }

    fn start_reading<T: Element>(&self) -> Result<Reading<T::Stored>> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot read {self:?} as {}", T::DTYPE);
        #[cfg(feature = "wgpu")]
        if let Some(gpu) = self.runtime.gpu_backend().filter(|_| self.format.is_none()) {
            recording::forbid("reading a tensor")?;
            let dense = self.settled()?.contiguous()?;
            let span = dense.array()?.bytes();
            let download = gpu.download(&dense.block.sub_block(span.start, span.len())?)?;
            return Ok(Box::pin(async {
                let bytes = download.await?;
                let mut values = zeroed(bytes.len())?;
                bytemuck::cast_slice_mut(&mut values).copy_from_slice(&bytes);
                Ok(values)
            }));
        }
        Ok(Box::pin(std::future::ready(self.read())))
    }

    /// The only element, converted to `T` as `astype` would.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.len() == 1, Shape, "{self:?} is not a single element");
        Ok(Scalar::decode(self.dtype, &self.to_bytes()?)
            .next()
            .map_or(T::default(), T::from_scalar))
    }

    /// The elements in row-major order, as little-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.read()
    }

    fn read<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        recording::forbid("reading a tensor")?;
        if self.format.is_some() {
            return self.astype(self.dtype)?.read();
        }
        let this = self.settled()?;
        let requested = this.len() * self.dtype.size();
        // A broadcast view can be any size, and the system may grant more than it has.
        self.block.context().block(requested)?;
        let mut values = zeroed(requested)?;
        let read = this.read_into(bytemuck::cast_slice_mut(&mut values));
        read.map(|()| values).map_err(|error| error.context(format_args!("reading {self:?}")))
    }

    fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let array = self.array()?;
        if array.view().is_contiguous() {
            return self.block.copy_to_host(array.bytes().start, bytes);
        }
        let outermost = (0..).zip(array.shape()).find(|axis| *axis.1 > 1);
        let Some((axis, &extent)) = outermost.filter(|_| bytes.len() > PIECE) else {
            return self.copy()?.read_into(bytes);
        };
        let (half, (low, high)) =
            (extent / 2, bytes.split_at_mut(bytes.len() / extent * (extent / 2)));
        self.narrow(axis, 0, half)?.read_into(low)?;
        self.narrow(axis, half, extent - half)?.read_into(high)
    }

    /// Replaces the elements with `values`, in row-major order.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot write {} to {self:?}", T::DTYPE);
        let (shape, bytes) = (self.shape(), bytemuck::cast_slice(values));
        fitted(self.dtype, shape.clone(), bytes.len())?;
        if !recording::is_on() {
            let this = self.settled()?;
            if this.array()?.view().is_contiguous() {
                return this.block.copy_from_host(this.array()?.bytes().start, bytes);
            }
        }
        self.assign(self.runtime.tensor(values, shape)?)
    }

    /// Sets every element from a number, or from a tensor of this dtype that broadcasts to it.
    ///
    /// It is how a plan carries state from one launch to the next: `state.assign((&state + 1)?)`.
    /// Rust's `state = ..` only gives the name to another tensor.
    pub fn assign(&self, source: impl Operand) -> Result<()> {
        let source = match source.input() {
            Input::Tensor(tensor) => tensor.clone(),
            _ => self.runtime.full([], &source, self.dtype)?,
        };
        let stretched = source.broadcast_to(self.extents());
        let stretched =
            stretched.map_err(|it| it.context(format_args!("assigning to {self:?}")))?;
        stretched.out(self).copy().map(drop)
    }

    /// A copy on any runtime, this one included.
    pub fn to(&self, runtime: &Runtime) -> Result<Self> {
        if let Some(format) = self.format {
            return self.blocks()?.to(runtime)?.as_quantized(format);
        }
        if self.runtime == *runtime {
            return self.copy();
        }
        runtime.from_bytes(self.dtype, self.shape(), &self.to_bytes()?)
    }
}

/// A vector of `requested` bytes, or an error where `Vec` would abort.
fn zeroed<T: bytemuck::Pod>(requested: usize) -> Result<Vec<T>> {
    let kind = ErrorKind::OutOfMemory { requested, in_use: 0, limit: usize::MAX };
    let refused = |()| Error::new(kind, format!("the host has no room for {requested} bytes"));
    bytemuck::try_zeroed_vec(requested / size_of::<T>()).map_err(refused)
}
