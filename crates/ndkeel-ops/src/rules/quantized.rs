//! Rules of the ops on quantised weights, whose blocks are bytes along the last axis.

use std::slice::from_ref;

use ndkeel_core::{BlockFormat, DType, Extent, Result, Shape, ensure, error, resolve_axis};

use super::row::*;
use super::{Resolved, Type, dtype_at, gives, layers, replace};
use crate::{Action, Args, Op};

const UP_TO_FLOAT32: DTypeSet = DTypeSet::of(&[DType::F16, DType::BF16, DType::F32]);
const BYTES: DTypeSet = DTypeSet::of(&[DType::I8, DType::U8]);
const BLOCKS: Param = param("blocks", Tensor);
const FORMAT: Param = param("format", Kind::Format);

rows! {
    /// Rounds a weight to 'Q8_0' or 'Q4_0'. The result is quantised, unless it goes to a uint8 output.
    Quantized 0 QUANTIZE "quantize": UP_TO_FLOAT32, quantize, [X, FORMAT];
    /// The weights in rows of blocks. It is what `astype` does with a quantised tensor.
    Quantized 1 DEQUANTIZE "dequantize": DTypeSet::of(&[DType::U8]), dequantize,
        [BLOCKS, FORMAT, param("dtype", Kind::DType).or(L::Name("float32"))];
    /// What `linear` does with a quantised weight. It may round each 32 of a row of `x` to 8 bits, and a GPU may round the weights to float16.
    Quantized 2 QUANTIZED_LINEAR "quantized_linear": UP_TO_FLOAT32, linear,
        [X, BLOCKS, FORMAT, param("bias", Tensor).or(L::None)];
    /// `(x - x_zero) @ (weight - weight_zero).T` of bytes, summed exactly in int32. `x_zero` is 0-d, and `weight_zero` is `[out]`.
    Quantized 3 INTEGER_LINEAR "integer_linear": BYTES, integer_linear,
        [X, param("weight", Tensor), param("x_zero", Tensor), param("weight_zero", Tensor),
         param("dtype", Kind::DType).or(L::Name("int32"))];
}

fn format_of(args: Args<'_>) -> Result<BlockFormat> {
    let code = args.index(0)?;
    BlockFormat::from_code(code as u64)
        .ok_or_else(|| error!(DType, "no block format has the code {code}"))
}

/// `shape` with `to` in place of each `from` along its last axis.
fn rescaled<E: Extent>(
    shape: &[E],
    format: BlockFormat,
    [from, to]: [usize; 2],
) -> Result<Shape<E>> {
    let last = resolve_axis(-1, shape.len())?;
    let blocks = shape[last].exactly_over(&E::of(from as i64)).ok_or_else(|| {
        error!(Shape, "the last axis must be whole {format} blocks: a multiple of {from}")
    })?;
    Ok(replace(shape, last, &[blocks.times(&E::of(to as i64))]))
}

/// The shape of the weights that some blocks hold.
fn weights<E: Extent>(blocks: Type<'_, E>, format: BlockFormat) -> Result<Shape<E>> {
    ensure!(blocks.dtype == DType::U8, DType, "blocks must be uint8");
    rescaled(blocks.shape, format, [format.bytes(), format.elements()])
}

fn quantize<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let format = format_of(args)?;
    format.ensure_encodable()?;
    let shape = rescaled(inputs[0].shape, format, [format.elements(), format.bytes()])?;
    gives(DType::U8, shape, Action::Quantize(format))
}

fn dequantize<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (format, dtype) = (format_of(args)?, dtype_at(args, 1)?);
    ensure!(dtype.compute() == DType::F32, DType, "gives float32 or half precision, not {dtype}");
    gives(dtype, weights(inputs[0], format)?, Action::Dequantize(format))
}

fn linear<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (x, format) = (inputs[0], format_of(args)?);
    let weight = weights(inputs[1], format)?;
    let ([.., width], [outputs, columns]) = (x.shape, &weight[..]) else {
        return Err(error!(Shape, "x must be [..., in] and the weight [out, in]"));
    };
    ensure!(width == columns, Shape, "inner sizes differ: {width} and {columns}");
    layers::biased(inputs, outputs)?;
    let shape = replace(x.shape, x.shape.len() - 1, from_ref(outputs));
    gives(x.dtype, shape, Action::QuantizedLinear(format))
}

fn integer_linear<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let ([x, weight, of_x, of_weight], dtype) =
        ([0, 1, 2, 3].map(|n| inputs[n]), dtype_at(args, 0)?);
    let fits =
        BYTES.contains(weight.dtype) && [of_x.dtype, of_weight.dtype] == [x.dtype, weight.dtype];
    ensure!(fits, DType, "the weight must be bytes, and each zero point like its operand");
    ensure!(matches!(dtype, DType::I32 | DType::F32), DType, "gives int32 or float32, not {dtype}");
    let ([.., width], [outputs, columns]) = (x.shape, weight.shape) else {
        return Err(error!(Shape, "x must be [..., in] and the weight [out, in]"));
    };
    ensure!(width == columns, Shape, "inner sizes differ");
    let fits = of_x.shape.is_empty() && of_weight.shape == from_ref(outputs);
    ensure!(fits, Shape, "the zero points must be [] and [{outputs}]");
    gives(dtype, replace(x.shape, x.shape.len() - 1, from_ref(outputs)), Action::IntegerLinear)
}
