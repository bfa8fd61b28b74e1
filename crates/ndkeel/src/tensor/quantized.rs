//! Quantised tensors: bytes in a block format, with the shape and the dtype of the weights.
//!
//! Only this file knows that such a tensor's layout counts weights and not what its memory holds.
//! It turns each call into ops on the bytes, and nothing below the facade sees the tensor itself.

use ndkeel_core::{BlockFormat, DType, Error, Layout, Result, Shape, Strides, View, ensure, error};
use ndkeel_ops::{Args, ArgsBuf, Op, Type};

use super::Tensor;
use crate::operand::Input;
use crate::{Runtime, recording};

impl Tensor {
    /// The block format, if it is quantised. Its [`dtype`](Self::dtype) is then float32.
    ///
    /// Such a tensor can be the weight of [`linear`](Self::linear), the table of
    /// [`take`](Self::take) and the source of [`astype`](Self::astype), and has the views that keep
    /// its blocks whole.
    #[inline]
    pub fn format(&self) -> Option<BlockFormat> {
        self.format
    }

    /// Rounds a weight to Q8_0 or Q4_0. Its last axis must be a multiple of 32.
    pub fn quantize(&self, format: BlockFormat) -> Result<Self> {
        self.run(Op::QUANTIZE, &[Input::Tensor(self)], ArgsBuf::new().index(format.code()).args())
    }

    /// The quantised tensor whose blocks are this uint8 tensor's rows, with no copy. Outside a
    /// recording, it freezes them.
    pub fn as_quantized(&self, format: BlockFormat) -> Result<Self> {
        ensure!(self.dtype == DType::U8, DType, "blocks must be uint8, not {self:?}");
        let layout = self.rescaled([format.bytes(), format.elements()]).ok_or_else(|| {
            error!(Shape, "the rows of {self:?} are not whole {format} blocks at fixed places")
        })?;
        if !recording::is_on() {
            self.block.freeze()?;
        }
        Ok(Self { dtype: DType::F32, format: Some(format), ..self.with_layout(layout.into()) })
    }

    /// The bytes of a quantised tensor, as uint8 with a row for each of its own.
    pub fn blocks(&self) -> Result<Self> {
        let format = self.format.ok_or_else(|| error!(DType, "{self:?} is not quantised"))?;
        let layout = self.rescaled([format.elements(), format.bytes()]).ok_or_else(|| {
            error!(Unsupported, "a view of {self:?} must keep its blocks whole and in order")
        })?;
        Ok(Self { dtype: DType::U8, ..self.with_layout(layout.into()) })
    }

    /// The layout with `to` places for each `from`, if its rows are whole runs of that many.
    fn rescaled(&self, [from, to]: [usize; 2]) -> Option<Layout> {
        let view = self.fixed().filter(|_| self.basis.is_none())?.view();
        let (mut shape, last) = (Shape::from(view.shape()), view.rank().checked_sub(1)?);
        let scale = |n: isize| (n % from as isize == 0).then(|| n / from as isize * to as isize);
        shape[last] = scale(shape[last] as isize)? as usize;
        if view.is_empty() {
            return Layout::contiguous(shape).ok();
        }
        let strides =
            view.strides().iter().zip(view.shape()).enumerate().map(|(axis, it)| match it {
                (&stride, _) if axis == last => (stride == 1).then_some(1),
                (_, 1) => Some(0),
                (&stride, _) => scale(stride),
            });
        let (strides, offset): (Strides, _) =
            (strides.collect::<Option<_>>()?, scale(view.offset() as isize)?);
        View::new(&shape, &strides, offset as usize).ok().map(Layout::from)
    }

    /// A view of a quantised tensor. It is the same at every launch, so no recording needs it.
    pub(super) fn quantized_view(&self, op: Op, args: Args<'_>) -> Result<Self> {
        let layout = self.fixed().filter(|_| args.dims().len() == 0).ok_or_else(|| {
            error!(Unsupported, "{op}: a view of {self:?} cannot follow a parameter")
        })?;
        let view = op.view(&**layout, args);
        let view = view.map_err(|it| op.blame(it, &[Type::new(self.dtype, layout.shape())]))?;
        let view = view.ok_or_else(|| self.needs_astype().context(op))?;
        let view = Self { format: self.format, ..self.with_layout(view.into()) };
        view.blocks().map(|_| view).map_err(|error| error.context(op))
    }

    /// The error for any other use of a quantised tensor.
    #[cold]
    pub(crate) fn needs_astype(&self) -> Error {
        error!(DType, "{self:?} is quantised; only linear's weight, take and astype accept that")
    }
}

impl Runtime {
    /// Dispatches `quantize`, or an op that has a quantised input.
    #[cold]
    pub(crate) fn dispatch_quantized(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let mut found = inputs.iter().enumerate().filter_map(|(n, input)| {
            input.tensor().and_then(|tensor| Some((n, tensor, tensor.format?)))
        });
        let Some((place, weight, format)) = found.next() else {
            let blocks = self.dispatch_plain(op, inputs, args, out)?;
            let format = BlockFormat::from_code(args.index(0)? as u64).filter(|_| out.is_none());
            return format.map_or(Ok(blocks.clone()), |format| blocks.as_quantized(format));
        };
        let (blocks, mut inputs) = (weight.blocks()?, inputs.to_vec());
        inputs[place] = Input::Tensor(&blocks);
        let named = ArgsBuf::new().index(format.code());
        let decode = |blocks: &Tensor, dtype: DType, out| {
            let args = named.clone().index(dtype.code());
            self.dispatch_plain(Op::DEQUANTIZE, &[Input::Tensor(blocks)], args.args(), out)
        };
        match (op, place) {
            (Op::LINEAR, 1) => {
                self.dispatch_plain(Op::QUANTIZED_LINEAR, &inputs, named.args(), out)
            }
            (Op::TAKE, 0) => {
                let is_last = [-1, weight.rank() as i64 - 1].contains(&args.index(0)?);
                ensure!(!is_last, Unsupported, "{op}: the last axis of {weight:?} is in blocks");
                decode(&self.dispatch_plain(op, &inputs, args, None)?, DType::F32, out)
            }
            (Op::ASTYPE, 0) => match DType::from_code(args.index(0)? as u64) {
                Some(dtype) if dtype.compute() == DType::F32 => decode(&blocks, dtype, out),
                _ => {
                    let wide = decode(&blocks, DType::F32, None)?;
                    self.dispatch_plain(op, &[Input::Tensor(&wide)], args, out)
                }
            },
            _ => Err(weight.needs_astype().context(op)),
        }
    }
}
