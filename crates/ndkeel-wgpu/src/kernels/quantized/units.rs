//! The WGSL that decodes 32 weights at a time, with as few and as wide loads as a format allows.

use ndkeel_core::BlockFormat;
use ndkeel_core::definition::{Base, Definition, Factor, Field, Integers, Levels};

use super::{bit_field, integers, levels};
use crate::lower::{Operand, VECTOR};

/// The weights in a unit.
pub(in crate::kernels) const UNIT: usize = 32;

/// A format, and what is known of where its blocks lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::kernels) struct Units {
    format: BlockFormat,
    /// Every block starts at a multiple of this many bytes: 1, 2 or 16.
    alignment: usize,
}

impl Units {
    /// The last axis of `blocks` has the bytes of a row.
    pub(in crate::kernels) fn of(blocks: &Operand, format: BlockFormat) -> Self {
        let holds = |&bytes: &usize| {
            let mut strides = (0..blocks.shape().len() - 1).map(|axis| blocks.stride(axis));
            blocks.stays_aligned(bytes)
                && format.bytes().is_multiple_of(bytes)
                && strides.all(|stride| stride.unsigned_abs().is_multiple_of(bytes))
        };
        Self { format, alignment: [VECTOR, 2].into_iter().find(holds).unwrap_or(1) }
    }

    /// `unit.wgsl`, with `suffix` at the end of its names.
    pub(in crate::kernels) fn decoder(self, suffix: &str) -> String {
        let definition = self.format.definition();
        let head = head(definition);
        let factor = |factor: &Factor| self.factor(factor, head);
        let load = |at| format!("sixteen_bytes(plus(block, {at}u), {})", self.is_aligned(at));
        let middle = if let Levels::Minus(middle) = definition.codes.levels { middle } else { 0 };
        include_str!("unit.wgsl")
            .replace("$N", suffix)
            .replace("$MIDDLE", &middle.to_string())
            .replace("$UNITS", &(definition.elements / UNIT).to_string())
            .replace("$BYTES", &definition.bytes.to_string())
            .replace("$GROUP", &definition.group.to_string())
            .replace("$HEAD", &head.map_or("vec4(0u)".into(), load))
            .replace("$CODES", &self.codes(&definition.codes))
            .replace("$SCALE", &factor(&definition.scale))
            .replace("$MINIMUM", &definition.minimum.as_ref().map_or("0.0".into(), factor))
    }

    pub(in crate::kernels) fn has_minimum(self) -> bool {
        self.format.definition().minimum.is_some()
    }

    fn is_aligned(self, at: usize) -> bool {
        self.alignment == VECTOR && at.is_multiple_of(VECTOR)
    }

    fn codes(self, codes: &Integers) -> String {
        let read = |field: &Field| {
            format!("code_bits(block, item, {}, {})", self.is_aligned(field.at), bit_field(field))
        };
        let bits = codes.fields.iter().map(read).reduce(|a, b| format!("joined_codes({a}, {b})"));
        match (bits.unwrap_or_default(), codes.levels) {
            (bits, Levels::Table(table)) => format!("looked_up_codes({bits}, {})", levels(table)),
            (bits, _) => bits,
        }
    }

    fn factor(self, factor: &Factor, head: Option<usize>) -> String {
        let base = match factor.base {
            Base::Half(at) => match head.and_then(|head| at.checked_sub(head)) {
                Some(within) if within < VECTOR && within % 2 == 0 => {
                    format!("decode_float16(vec2(bytes_in(head, {within}u), 0u))")
                }
                _ if self.alignment > 1 && at % 2 == 0 => {
                    format!("load_float16(plus(block, {at}u))")
                }
                _ => format!("half_at(plus(block, {at}u))"),
            },
            Base::Exponent(at) => format!("power_at(plus(block, {at}u))"),
        };
        let read = |&field: &Field| match head {
            Some(head) => {
                format!(
                    "bits_in(head, group, {})",
                    bit_field(&Field { at: field.at - head, ..field })
                )
            }
            None => format!("one_bits(block, group, {})", bit_field(&field)),
        };
        let multiple =
            |it: Integers| format!(" * {}.x", integers(&it, |it| format!("vec4({})", read(it))));
        let sign = if factor.negated { "-" } else { "" };
        format!("{sign}{base}{}", factor.multiples.map(multiple).unwrap_or_default())
    }
}

/// Where sixteen bytes start that hold the integers of all groups, if the format has such and they fit.
fn head(definition: &Definition) -> Option<usize> {
    let factors = [Some(definition.scale), definition.minimum];
    let fields = factors.iter().flatten().filter_map(|it| it.multiples).flat_map(|it| it.fields);
    let groups = definition.elements / definition.group;
    let bytes =
        fields.flat_map(|field| (0..groups).filter_map(|group| Some(field.locate(group)?.0)));
    let (first, last) = (bytes.clone().min()?, bytes.max()?);
    // The floats often come just before them, at the start of the block.
    [first / VECTOR * VECTOR, first].into_iter().find(|start| last < start + VECTOR)
}
