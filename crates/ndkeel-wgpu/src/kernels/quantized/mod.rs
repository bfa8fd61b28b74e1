//! Quantised weights: the WGSL that decodes a format, which follows from its definition, and the
//! conversions to and from blocks. Shaders read the blocks as the file has them.

mod units;

use ndkeel_core::definition::{Base, Factor, Field, Integers, Levels};
use ndkeel_core::{BlockFormat, DType, Result};

pub(super) use self::units::{UNIT, Units};
use super::copy;
use super::teams::countable;
use crate::lower::{Cuts, Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores};

const LANES: usize = 64;

/// `blocks.wgsl` for one format.
pub(super) fn decoder(format: BlockFormat) -> String {
    let definition = format.definition();
    let minimum = definition.minimum.as_ref().map_or("0.0".to_owned(), factor);
    let codes = |field: &Field| format!("four_bits(block, item, {})", bit_field(field));
    include_str!("blocks.wgsl")
        .replace("$ELEMENTS", &definition.elements.to_string())
        .replace("$BYTES", &definition.bytes.to_string())
        .replace("$GROUP", &definition.group.to_string())
        .replace("$CODES", &integers(&definition.codes, codes))
        .replace("$SCALE", &factor(&definition.scale))
        .replace("$MINIMUM", &minimum)
}

fn bit_field(&Field { items: [first, end], at, run, bits, skip, place }: &Field) -> String {
    format!("BitField({first}u, {end}u, {at}u, {run}u, {bits}u, {skip}u, {place}u)")
}

/// A table as a vector of its bytes.
fn levels(table: [i8; 16]) -> String {
    let bytes = table.map(|level| level as u8);
    let words = bytes.as_chunks().0.iter().map(|&it| format!("{}u", u32::from_le_bytes(it)));
    format!("vec4({})", words.collect::<Vec<_>>().join(", "))
}

/// An expression for a vector of integers as floats, given one for the bits of a field.
fn integers(integers: &Integers, read: impl Fn(&Field) -> String) -> String {
    let bits = integers.fields.iter().map(read).collect::<Vec<_>>().join(" | ");
    match integers.levels {
        Levels::Minus(middle) => format!("(vec4<f32>({bits}) - {middle}.0)"),
        Levels::Signed => format!("signed_bytes({bits})"),
        Levels::Table(table) => format!("looked_up({bits}, {})", levels(table)),
    }
}

fn factor(factor: &Factor) -> String {
    let base = match factor.base {
        Base::Half(at) => format!("half_at(plus(block, {at}u))"),
        Base::Exponent(at) => format!("power_at(plus(block, {at}u))"),
    };
    let read = |field: &Field| format!("vec4(one_bits(block, group, {}))", bit_field(field));
    let multiple = |it: Integers| format!(" * {}.x", integers(&it, read));
    let sign = if factor.negated { "-" } else { "" };
    format!("{sign}{base}{}", factor.multiples.map(multiple).unwrap_or_default())
}

/// The blocks, or a copy of them if the bytes of a row do not follow each other.
pub(super) fn with_dense_rows(lowering: &mut Lowering<'_>, blocks: &Operand) -> Result<Operand> {
    if blocks.view().is_empty() || blocks.stride(blocks.shape().len() - 1) == 1 {
        return Ok(blocks.clone());
    }
    let dense = lowering.scratch(DType::U8, blocks.shape())?;
    copy(lowering, &dense, blocks)?;
    lowering.barrier();
    Ok(dense)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct BlockConversion {
    format: BlockFormat,
    input: DType,
    output: DType,
}

impl Kernel for BlockConversion {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { format, input, output } = *cases[0];
        let source = match input {
            DType::U8 => decoder(format) + include_str!("dequantize.wgsl"),
            _ => include_str!("quantize.wgsl").to_owned(),
        };
        Shader::new(source, LANES, Stores::of(output))
            .with("$NIBBLES", format == BlockFormat::Q4_0)
            .with_dtype("$IN", input)
            .with_dtype("$OUT", output)
    }
}

/// `quantize` or `dequantize`: one of the two operands is the blocks, and so uint8.
pub(super) fn convert(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x]: [&Operand; 1],
    format: BlockFormat,
) -> Result<()> {
    let (last, encodes) = (out.shape().len() - 1, out.dtype() == DType::U8);
    let x = if encodes { x.clone() } else { with_dense_rows(lowering, x)? };
    let blocks = out.shape()[last] / if encodes { format.bytes() } else { format.elements() };
    // A lane rounds a block, or decodes four weights.
    let (lanes, accesses) = if encodes { (1, 100) } else { (format.elements() / 4, 16) };
    let operands = [out.unfold(last, blocks)?, x.unfold(last, blocks)?];
    let cuts = Cuts { outputs: 1, axes: last + 1, axis_of: &|axis, _| Some(axis), complete: false };
    lowering.split(&operands, cuts, &mut |lowering, it, _| {
        let walk = Walk::new(&it[0].shape()[..=last], 2, |k, axis| it[k].stride(axis));
        let kernel = BlockConversion { format, input: x.dtype(), output: out.dtype() };
        let count = countable(walk.len() * lanes)?;
        let task = lowering.task(kernel, count.div_ceil(LANES));
        task.effort(LANES, accesses).word(count).walk(&walk).address(&it[0]).address(&it[1]);
        task.signed(it[0].stride(last + 1)).signed(it[1].stride(last + 1));
        Ok(())
    })
}
