//! Operators on quantised tensors.

use ndkeel::{BlockFormat, DType, Layout, Tensor};
use ndkeel_core::{Result, ensure};

use super::layers::matmul;
use super::operator::{Operator, many, one};
use super::steps::{along, cast, count, range, wide};
use super::windows::{CONV, conv, patches};
use crate::call::Call;
use crate::value::{Value, constant};

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    // `saturate` concerns only the floats of eight bits, which are refused.
    one("QuantizeLinear", "i:axis,block_size,output_dtype,saturate,precision", |c| {
        let (x, zero) = (c.x(0)?, c.optional(2)?);
        let (dtype, real) = (zero.as_ref().map_or(c.dtype("output_dtype", DType::U8)?, Tensor::dtype), c.value(1).dtype()?);
        let real = c.dtype("precision", if real.is_float() { real } else { DType::F32 })?;
        let scaled = (cast(x.clone(), real)? / cast(spread(c, &x, c.x(1)?)?, real)?)?;
        quantize(wide(scaled)?, zero.map(|it| spread(c, &x, it)).transpose()?, dtype)
    }),
    one("DequantizeLinear", "i:axis,block_size,output_dtype", |c| {
        let (x, scale) = (c.x(0)?, c.x(1)?);
        let dtype = c.dtype("output_dtype", scale.dtype())?;
        let steps = centred(x.clone(), c.optional(2)?.map(|it| spread(c, &x, it)).transpose()?, DType::F32)?;
        cast((steps * cast(spread(c, &x, scale)?, DType::F32)?)?, dtype)
    }),
    many("DynamicQuantizeLinear", "", |c| dynamic(&c.x(0)?).map(Vec::from)),
    one("MatMulInteger", "", |c| product(c, [0, 1, 2, 3])),
    one("QLinearMatMul", "", |c| {
        let sums = product(c, [0, 3, 2, 5])?;
        requantize(c, sums, (by_row(wide(c.x(1)?)?)? * wide(c.x(4)?)?)?)
    }),
    one("ConvInteger", CONV, |c| convolve(c, [0, 1, 2, 3])),
    one("QLinearConv", CONV, |c| {
        let sums = convolve(c, [0, 3, 2, 5])?;
        let channels = |n| along(&c.x(n)?, 1, sums.rank());
        let scale = (c.x(1)? * channels(4)?)?;
        requantize(c, if c.has(8) { (&sums + channels(8)?)? } else { sums }, scale)
    }),
    one("com.microsoft.MatMulNBits", "i:K,N,bits,block_size,accuracy_level", n_bits),
];

/// A `MatMul` that takes the inputs of the `DequantizeLinear` before each factor.
pub(crate) static DEQUANTIZED_MATMUL: Operator = one("MatMul", "", |c| {
    let [scale] = c.prepared([1, 4], || Ok([(c.x(1)?.reshape([0; 0])? * c.x(4)?)?]))?;
    product(c, [0, 3, 2, 5])?.astype(DType::F32)? * scale
});

/// A scale or a zero point, which is one number, one along an axis or one for each block, as what
/// broadcasts to `x`.
fn spread(c: &Call<'_>, x: &Tensor, each: Tensor) -> Result<Tensor> {
    match c.int("block_size", 0) {
        _ if each.rank() <= 1 && is_single(&each) => each.reshape([0; 0]),
        0 => along(&each, c.axis(1, x)?, x.rank()),
        size => {
            ensure!(size > 0, Argument, "the block size is {size}");
            each.take(&count(c, x.extent(c.int("axis", 1))?)?.floor_divide(size)?, c.int("axis", 1))
        }
    }
}

fn centred(x: Tensor, zero: Option<Tensor>, dtype: DType) -> Result<Tensor> {
    let x = cast(x, dtype)?;
    zero.map_or(Ok(x.clone()), |zero| x - cast(zero, dtype)?)
}

/// Rounds what has been scaled, and shifts it into an integer dtype.
fn quantize(scaled: Tensor, zero: Option<Tensor>, dtype: DType) -> Result<Tensor> {
    ensure!(dtype.is_integer(), Unsupported, "it cannot quantise to {dtype}");
    let (steps, [least, most]) = (scaled.round()?, range(dtype));
    zero.map_or(Ok(steps.clone()), |zero| &steps + zero.astype(steps.dtype())?)?
        .clip(least, most)?
        .astype(dtype)
}

/// Bytes, with their scale and zero point.
fn dynamic(x: &Tensor) -> Result<[Tensor; 3]> {
    let low = x.min(..)?.minimum(0)?;
    let span = (x.max(..)?.maximum(0)? - &low)?;
    let scale = span.equal(0)?.select(1, (span / 255)?)?;
    let zero = quantize((low / &scale)?.negative()?, None, DType::U8)?;
    Ok([quantize((x / &scale)?, Some(zero.clone()), DType::U8)?, scale, zero])
}

/// The outputs of a `QLinear` operator, from sums and the scale that they have.
fn requantize(c: &Call<'_>, sums: Tensor, scale: Tensor) -> Result<Tensor> {
    let zero = c.x(7)?;
    quantize(
        (sums.astype(DType::F32)? * (scale / wide(c.x(6)?)?)?)?,
        Some(zero.clone()),
        zero.dtype(),
    )
}

/// A vector that goes with a left operand has an entry for each row.
fn by_row(each: Tensor) -> Result<Tensor> {
    match each.rank() {
        1 if each.extent(0)? == 1.into() => each.squeeze(0),
        1 => each.expand_dims(1),
        _ => Ok(each),
    }
}

/// An operand's zero point, which is zero if it is left out.
fn zero_of(c: &Call<'_>, x: &Tensor, n: usize) -> Result<Tensor> {
    c.optional(n)?.map_or_else(|| constant(c.rt, x.dtype(), &[], [0]), Ok)
}

fn is_single(x: &Tensor) -> bool {
    x.extents().product() == 1.into()
}

/// The int32 sums of a product, given the positions of its factors and of their zero points.
fn product(c: &Call<'_>, [a, b, of_a, of_b]: [usize; 4]) -> Result<Tensor> {
    let (a, b) = (c.x(a)?, c.x(b)?);
    let (of_a, of_b) = (zero_of(c, &a, of_a)?, zero_of(c, &b, of_b)?);
    if b.rank() == 2 && is_single(&of_a) && of_b.rank() <= 1 {
        return a.integer_linear(
            &b.t()?,
            &of_a.reshape([0; 0])?,
            &of_b.broadcast_to((b.extent(1)?,))?,
            DType::I32,
        );
    }
    matmul(c, centred(a, Some(by_row(of_a)?), DType::I32)?, centred(b, Some(of_b), DType::I32)?)
}

/// The same for a convolution.
fn convolve(c: &Call<'_>, [x, weight, of_x, of_weight]: [usize; 4]) -> Result<Tensor> {
    let (x, filters) = (c.x(x)?, c.x(weight)?);
    let (zero, rank) = (zero_of(c, &x, of_x)?.reshape([0; 0])?, filters.rank());
    if c.int("group", 1) == 1 {
        let (patches, outputs) = (patches(c, &x, &filters, &zero)?, filters.extent(0)?);
        let zeros = zero_of(c, &filters, of_weight)?.broadcast_to((&outputs,))?;
        let order: Vec<_> = [0].into_iter().chain(2..rank as i64).chain([1]).collect();
        let [rows] =
            c.prepared([weight], || Ok([filters.permute_dims(order)?.reshape((outputs, -1))?]))?;
        let order: Vec<_> = [0, -1].into_iter().chain(1..rank as i64 - 1).collect();
        return patches.integer_linear(&rows, &zero, &zeros, DType::I32)?.permute_dims(order);
    }
    // A group has few terms. Float32 holds every sum below 2²⁴, and float64 all that int32 can.
    let terms = super::steps::product(filters.extents().get(1..).unwrap_or_default());
    let real =
        if terms.bounds().1.saturating_mul(255 * 255) < 1 << 24 { DType::F32 } else { DType::F64 };
    let [filters] = c.prepared([weight, of_weight], || {
        Ok([centred(
            filters.clone(),
            Some(along(&zero_of(c, &filters, of_weight)?, 0, rank)?),
            real,
        )?])
    })?;
    conv(c, &centred(x, Some(zero), real)?, &filters, None)?.astype(DType::I32)
}

/// A product with a weight of 2, 4 or 8 bits, which has a scale and a zero point for each block.
fn n_bits(c: &Call<'_>) -> Result<Tensor> {
    let (depth, outputs, size, bits) =
        (c.count("K")?, c.count("N")?, c.count("block_size")?, c.int("bits", 4));
    ensure!(
        [2, 4, 8].contains(&bits) && size >= 16 && size.is_power_of_two(),
        Unsupported,
        "it has blocks of {size} by {bits} bits"
    );
    ensure!(!c.has(4), Unsupported, "it has g_idx");
    let (x, blocks) = (c.x(0)?, depth.div_ceil(size));
    let unpacked = |n: usize, len: usize| {
        let shifts =
            constant(c.rt, DType::U8, &[8 / bits as usize], (0..8).step_by(bits as usize))?;
        let codes = c
            .x(n)?
            .reshape((outputs, -1, 1))?
            .bitwise_right_shift(shifts)?
            .bitwise_and((1 << bits) - 1)?;
        codes.reshape((outputs, -1))?.narrow(1, 0, len)
    };
    let scales = || c.x(2)?.reshape([outputs, blocks, 1]);
    let codes = || unpacked(1, blocks.saturating_mul(size))?.reshape([outputs, blocks, size]);
    let zeros = || match c.optional(3)? {
        None => constant(c.rt, DType::F32, &[], [1 << (bits - 1)]),
        Some(zeros) if zeros.dtype() == DType::U8 => unpacked(3, blocks)?.expand_dims(2),
        Some(zeros) => zeros.reshape([outputs, blocks, 1]),
    };
    // Level 4 lets activations round to eight bits, as a product with quantised blocks does.
    let is_known = |n| matches!(c.value(n), Value::Known(_) | Value::Absent);
    if c.int("accuracy_level", 0) == 4
        && bits == 4
        && size >= 32
        && depth.is_multiple_of(32)
        && (1..4).all(is_known)
    {
        let format = if c.has(3) { BlockFormat::Q4_1 } else { BlockFormat::Q4_0 };
        let [weight] = c.prepared(1..4, || {
            let runs =
                |x: Tensor, width: usize| x.reshape((outputs, -1, width))?.narrow(1, 0, depth / 32);
            let half = |x: Tensor| {
                let halves =
                    runs(x.broadcast_to([outputs, blocks, size / 32])?, 1)?.astype(DType::F16)?;
                c.rt.from_block(
                    halves.block().clone(),
                    DType::U8,
                    Layout::contiguous([outputs, depth / 32, 2])?,
                )
            };
            let (codes, mut fields) = (runs(codes()?, 32)?, vec![half(scales()?)?]);
            if c.has(3) {
                fields.push(half((wide(scales()?)? * cast(zeros()?, DType::F32)?)?.negative()?)?);
            }
            fields
                .push((codes.narrow(2, 0, 16)? | codes.narrow(2, 16, 16)?.bitwise_left_shift(4)?)?);
            Ok([Tensor::concat(&fields, 2)?.reshape((outputs, -1))?.as_quantized(format)?])
        })?;
        return x.linear(&weight, c.optional(5)?.as_ref());
    }
    let [weight] = c.prepared(1..4, || {
        let values = (centred(codes()?, Some(zeros()?), DType::F32)? * wide(scales()?)?)?;
        Ok([cast(values.reshape((outputs, -1))?.narrow(1, 0, depth)?, x.dtype())?])
    })?;
    x.linear(&weight, c.optional(5)?.as_ref())
}
