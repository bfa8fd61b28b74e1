//! Values into and out of a tensor, and between devices.

use ndkeel_core::{DType, Element, Error, ErrorKind, Result, Scalar, ensure};
use ndkeel_ops::{Args, Op};

use super::Tensor;
use crate::creation::fitted;
use crate::moving::{Moving, Point};
use crate::operand::{Input, Sealed};
use crate::{Operand, Runtime};

type Reading = std::pin::Pin<Box<dyn Future<Output = Result<Vec<u8>>> + Send>>;

impl Tensor {
    /// The elements in row-major order. `T` must be its dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot read {self:?} as {}", T::DTYPE);
        elements(&self.to_bytes()?)
    }

    /// [`to_vec`](Self::to_vec) without waiting for a GPU. The future gives the values as they are
    /// at this call, and works on any executor.
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let started = self.start_reading::<T>();
        async move { elements(&started?.await?) }
    }

    fn start_reading<T: Element>(&self) -> Result<Reading> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot read {self:?} as {}", T::DTYPE);
        #[cfg(feature = "wgpu")]
        if let Some(gpu) = self.runtime.gpu_backend() {
            self.runtime.recordings().forbid("reading a tensor")?;
            let dense = self.settled()?.contiguous()?;
            let span = dense.array()?.bytes();
            return Ok(Box::pin(gpu.download(&dense.block.sub_block(span.start, span.len())?)?));
        }
        Ok(Box::pin(std::future::ready(self.to_bytes())))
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
        self.runtime.recordings().forbid("reading a tensor")?;
        let dense = self.settled()?.contiguous()?;
        let span = dense.array()?.bytes();
        let mut bytes = reserved(span.len())?;
        bytes.resize(span.len(), 0);
        let read = dense.block.copy_to_host(span.start, &mut bytes);
        read.map_err(|error| error.context(format_args!("reading {self:?}")))?;
        Ok(bytes)
    }

    /// Replaces the elements with `values`, in row-major order.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        ensure!(T::DTYPE == self.dtype, DType, "cannot write {} to {self:?}", T::DTYPE);
        let (this, bytes) = (self.settled()?, bytemuck::cast_slice(values));
        fitted(self.dtype, this.shape(), bytes.len())?;
        if this.layout.view().is_contiguous() && !self.runtime.recordings().is_on() {
            return this.block.copy_from_host(this.array()?.bytes().start, bytes);
        }
        self.assign(self.runtime.tensor(values, this.shape())?)
    }

    /// Sets every element from a number, or from a tensor of this dtype that broadcasts to it.
    pub fn assign(&self, source: impl Operand) -> Result<()> {
        let source = match source.input() {
            Input::Tensor(tensor) => tensor.clone(),
            _ => self.runtime.full([], &source, self.dtype)?,
        };
        let rule = |at: Point<'_>| {
            let (from, to) = (source.layout_at(at)?, self.layout_at(at)?);
            from.broadcast_to(to.shape())
                .map_err(|it| it.context(format_args!("assigning {source:?}")))
        };
        let stretched = match self.runtime.recordings().is_on() {
            false => source.with_layout(rule(&crate::moving::current)?),
            true => source
                .with_layout(rule(&crate::moving::greatest)?)
                .following(Moving::of_view(source.parameters().chain(self.parameters()), rule)?)?,
        };
        stretched.out(self).run(Op::COPY, &[stretched.input()], Args::NONE).map(drop)
    }

    /// A copy on any runtime, this one included.
    pub fn to(&self, runtime: &Runtime) -> Result<Self> {
        if self.runtime == *runtime {
            return self.copy();
        }
        runtime.from_bytes(self.dtype, self.shape(), &self.to_bytes()?)
    }
}

fn elements<T: Element>(bytes: &[u8]) -> Result<Vec<T>> {
    let mut values = reserved(bytes.len() / size_of::<T>())?;
    match T::DTYPE {
        DType::Bool => values.extend(bytes.iter().map(|&byte| T::from_scalar(byte.into()))),
        _ => values.extend(
            bytes.chunks_exact(size_of::<T>()).map(bytemuck::checked::pod_read_unaligned::<T>),
        ),
    }
    Ok(values)
}

/// An empty vector with room for `len`, or an error where `Vec` would abort.
fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let requested = len * size_of::<T>();
    let kind = ErrorKind::OutOfMemory { requested, in_use: 0, limit: usize::MAX };
    let refused = |_| Error::new(kind, format!("the host has no room for {requested} bytes"));
    values.try_reserve_exact(len).map_err(refused)?;
    Ok(values)
}
