//! New tensors: from host data, from numbers, and at random.

use ndkeel_core::{DType, Dim, Element, Layout, Result, Scalar, Shape, Sizes, ensure, error};
use ndkeel_memory::Block;
use ndkeel_ops::{ArgsBuf, Op, Type};

use crate::{Operand, Runtime, Tensor, recording};

impl Runtime {
    /// A tensor that holds a copy of `values`, in row-major order.
    pub fn tensor<T: Element>(&self, values: &[T], shape: impl Into<Shape>) -> Result<Tensor> {
        self.from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// A tensor that holds a copy of little-endian elements, in row-major order.
    pub fn from_bytes(
        &self,
        dtype: DType,
        shape: impl Into<Shape>,
        bytes: &[u8],
    ) -> Result<Tensor> {
        let layout = fitted(dtype, shape.into(), bytes.len())?;
        let tensor =
            Tensor::new(self, self.context().block_from_bytes(bytes)?, dtype, layout.into());
        if !recording::is_on() {
            return Ok(tensor);
        }
        // Each launch makes the tensor anew, as each eager call would.
        tensor.block.freeze()?;
        self.apply(Op::ASARRAY, &[&tensor], ArgsBuf::new().index(dtype.code()).args())
    }

    /// A tensor of `values`. The CPU takes the vector over without a copy.
    pub fn from_vec<T: Element + bytemuck::Pod>(
        &self,
        values: Vec<T>,
        shape: impl Into<Shape>,
    ) -> Result<Tensor> {
        if recording::is_on() {
            return self.tensor(&values, shape);
        }
        let layout = fitted(T::DTYPE, shape.into(), size_of_val(&values[..]))?;
        self.from_block(self.context().adopt_vec(values)?, T::DTYPE, layout)
    }

    /// A tensor over a block of this runtime's context, with no copy.
    pub fn from_block(&self, block: Block, dtype: DType, layout: Layout) -> Result<Tensor> {
        self.context().ensure_same(block.context())?;
        let tensor = Tensor::new(self, block, dtype, layout.into());
        tensor.array()?;
        Ok(tensor)
    }

    /// A tensor of zeros.
    pub fn zeros(&self, shape: impl Sizes, dtype: DType) -> Result<Tensor> {
        self.apply(Op::ZEROS, &[&0], shaped(shape).index(dtype.code()).args())
    }

    /// A tensor of ones.
    pub fn ones(&self, shape: impl Sizes, dtype: DType) -> Result<Tensor> {
        self.apply(Op::ONES, &[&1], shaped(shape).index(dtype.code()).args())
    }

    /// A tensor of one value.
    pub fn full(&self, shape: impl Sizes, value: impl Operand, dtype: DType) -> Result<Tensor> {
        self.apply(Op::FULL, &[&value], shaped(shape).index(dtype.code()).args())
    }

    /// The identity matrix of side `n`.
    pub fn eye(&self, n: impl Into<Dim>, dtype: DType) -> Result<Tensor> {
        self.apply(Op::EYE, &[&1], ArgsBuf::new().dim_index(&n.into()).index(dtype.code()).args())
    }

    /// From `start` in steps, up to but without `stop`.
    pub fn arange<T: Into<Scalar>>(
        &self,
        start: T,
        stop: T,
        step: T,
        dtype: DType,
    ) -> Result<Tensor> {
        let mut numbers = [start, stop, step].into_iter();
        let args = numbers.try_fold(ArgsBuf::new(), |args, it| exact_number(args, it.into()))?;
        self.apply(Op::ARANGE, &[], args.index(dtype.code()).args())
    }

    /// `len` integers in a row from `start`, either of which may follow parameters.
    pub fn positions(
        &self,
        start: impl Into<Dim>,
        len: impl Into<Dim>,
        dtype: DType,
    ) -> Result<Tensor> {
        let start = start.into();
        let numbers = [start.clone(), start + len, 1.into()];
        let args = numbers.iter().fold(ArgsBuf::new(), |args, it| args.dim_real(it).dim_index(it));
        self.apply(Op::ARANGE, &[], args.index(dtype.code()).args())
    }

    /// `num` evenly spaced values, with both ends.
    pub fn linspace(&self, start: f64, stop: f64, num: usize, dtype: DType) -> Result<Tensor> {
        let args = ArgsBuf::new().real(start).real(stop).index(signed(num)).index(dtype.code());
        self.apply(Op::LINSPACE, &[], args.args())
    }

    /// Uniform numbers from `low` up to but without `high`.
    pub fn random_uniform(
        &self,
        shape: impl Sizes,
        low: f64,
        high: f64,
        dtype: DType,
    ) -> Result<Tensor> {
        let args = shaped(shape).real(low).real(high).index(dtype.code());
        self.apply(Op::RANDOM_UNIFORM, &[], args.args())
    }

    /// Normally distributed numbers.
    pub fn random_normal(
        &self,
        shape: impl Sizes,
        mean: f64,
        std: f64,
        dtype: DType,
    ) -> Result<Tensor> {
        let args = shaped(shape).real(mean).real(std).index(dtype.code());
        self.apply(Op::RANDOM_NORMAL, &[], args.args())
    }

    /// Uniform integers from `low` up to but without `high`.
    pub fn random_integers(
        &self,
        shape: impl Sizes,
        low: i64,
        high: i64,
        dtype: DType,
    ) -> Result<Tensor> {
        let args = shaped(shape).index(low).index(high).index(dtype.code());
        self.apply(Op::RANDOM_INTEGERS, &[], args.args())
    }

    /// True, or 1, with chance `p`.
    pub fn random_bernoulli(&self, shape: impl Sizes, p: f64, dtype: DType) -> Result<Tensor> {
        self.apply(Op::RANDOM_BERNOULLI, &[], shaped(shape).real(p).index(dtype.code()).args())
    }
}

/// A count as an index argument. One that is too large stays too large, and is refused as such.
pub(crate) fn signed(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Appends a [`Kind::Number`](ndkeel_ops::Kind::Number).
pub(crate) fn exact_number(args: ArgsBuf, number: Scalar) -> Result<ArgsBuf> {
    let whole = match number {
        Scalar::UInt(n) => n.try_into().map_err(|_| error!(Argument, "{n} is beyond int64"))?,
        _ => i64::from_scalar(number),
    };
    Ok(args.real(number.to_f64()).index(whole))
}

fn shaped(shape: impl Sizes) -> ArgsBuf {
    ArgsBuf::new().dim_shape(&shape.into_dims())
}

/// The row-major layout of `shape`, which `bytes` of data must fill.
pub(crate) fn fitted(dtype: DType, shape: Shape, bytes: usize) -> Result<Layout> {
    let layout = Layout::contiguous(shape)?;
    let (len, size, ty) = (layout.view().len(), dtype.size(), Type::new(dtype, layout.shape()));
    let given = bytes as f64 / size as f64;
    ensure!(len * size == bytes, Shape, "{ty} has {len} elements, and {given} were given");
    Ok(layout)
}
