//! The definition of each format. A new one needs a row here, and no kernel.

use super::Levels::{Minus, Signed, Table};
use super::{Base, BlockFormat, Definition, Factor, Field, Integers, Levels};

const NON_LINEAR: Levels =
    Table([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);

/// Twice each float with two bits of exponent and one of fraction.
const E2M1: Levels = Table([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

/// Of the eight scales and eight minima in Q4_K and Q5_K, four of each have their six bits together.
/// The others have four in the last bytes, and two above those of the first.
const K_SCALES: Factor = half(0).times(
    &[bits(6, 4, 4).of([0, 4]), bits(4, 12, 4).of([4, 8]), bits(2, 4, 4).of([4, 8]).skip(6).to(4)],
    Minus(0),
);
const K_MINIMA: Factor = half(2).negated().times(
    &[
        bits(6, 8, 4).of([0, 4]),
        bits(4, 12, 4).of([4, 8]).skip(4),
        bits(2, 8, 4).of([4, 8]).skip(6).to(4),
    ],
    Minus(0),
);

#[rustfmt::skip]
mod rows {
    use super::*;

    pub(super) const Q4_0: Definition = block([32, 18, 32], &[bits(4, 2, 16)], Minus(8), half(0));
    pub(super) const Q4_1: Definition = block([32, 20, 32], &[bits(4, 4, 16)], Minus(0), half(0))
        .plus(half(2));
    pub(super) const Q5_0: Definition =
        block([32, 22, 32], &[bits(4, 6, 16), bits(1, 2, 1).to(4)], Minus(16), half(0));
    pub(super) const Q5_1: Definition =
        block([32, 24, 32], &[bits(4, 8, 16), bits(1, 4, 1).to(4)], Minus(0), half(0))
        .plus(half(2));
    pub(super) const Q8_0: Definition = block([32, 34, 32], &[bits(8, 2, 32)], Signed, half(0));
    pub(super) const Q2_K: Definition =
        block([256, 84, 16], &[bits(2, 16, 32)], Minus(0), half(80).times(&[bits(4, 0, 16)], Minus(0)))
        .plus(half(82).negated().times(&[bits(4, 0, 16).skip(4)], Minus(0)));
    pub(super) const Q3_K: Definition =
        block([256, 110, 16], &[bits(2, 32, 32), bits(1, 0, 32).to(2)], Minus(4),
            half(108).times(&[bits(4, 96, 8), bits(2, 104, 4).to(4)], Minus(32)));
    pub(super) const Q4_K: Definition =
        block([256, 144, 32], &[bits(4, 16, 32)], Minus(0), K_SCALES).plus(K_MINIMA);
    pub(super) const Q5_K: Definition =
        block([256, 176, 32], &[bits(4, 48, 32), bits(1, 16, 32).to(4)], Minus(0), K_SCALES)
        .plus(K_MINIMA);
    pub(super) const Q6_K: Definition =
        block([256, 210, 16], &[bits(4, 0, 64), bits(2, 128, 32).to(4)], Minus(32),
            half(208).times(&[bits(8, 192, 16)], Signed));
    pub(super) const IQ4_NL: Definition = block([32, 18, 32], &[bits(4, 2, 16)], NON_LINEAR, half(0));
    pub(super) const IQ4_XS: Definition =
        block([256, 136, 32], &[bits(4, 8, 16)], NON_LINEAR,
            half(0).times(&[bits(4, 4, 1), bits(2, 2, 1).to(4)], Minus(32)));
    pub(super) const MXFP4: Definition =
        block([32, 17, 32], &[bits(4, 1, 16)], E2M1, Factor { base: Base::Exponent(0), ..half(0) });
}

impl BlockFormat {
    /// What backends make their kernels from.
    #[doc(hidden)]
    #[inline]
    pub const fn definition(self) -> &'static Definition {
        match self {
            Self::Q4_0 => &rows::Q4_0,
            Self::Q4_1 => &rows::Q4_1,
            Self::Q5_0 => &rows::Q5_0,
            Self::Q5_1 => &rows::Q5_1,
            Self::Q8_0 => &rows::Q8_0,
            Self::Q2_K => &rows::Q2_K,
            Self::Q3_K => &rows::Q3_K,
            Self::Q4_K => &rows::Q4_K,
            Self::Q5_K => &rows::Q5_K,
            Self::Q6_K => &rows::Q6_K,
            Self::IQ4_NL => &rows::IQ4_NL,
            Self::IQ4_XS => &rows::IQ4_XS,
            Self::MXFP4 => &rows::MXFP4,
        }
    }
}

const fn block(
    [elements, bytes, group]: [usize; 3],
    fields: &'static [Field],
    levels: Levels,
    scale: Factor,
) -> Definition {
    Definition { elements, bytes, group, codes: Integers { fields, levels }, scale, minimum: None }
}

/// The lowest `bits` of every item, in runs of `run` bytes from `at`.
const fn bits(bits: usize, at: usize, run: usize) -> Field {
    Field { items: [0, 256], at, run, bits, skip: 0, place: 0 }
}

const fn half(at: usize) -> Factor {
    Factor { base: Base::Half(at), multiples: None, negated: false }
}

impl Definition {
    const fn plus(self, minimum: Factor) -> Self {
        Self { minimum: Some(minimum), ..self }
    }
}

impl Factor {
    const fn times(self, fields: &'static [Field], levels: Levels) -> Self {
        Self { multiples: Some(Integers { fields, levels }), ..self }
    }

    const fn negated(self) -> Self {
        Self { negated: true, ..self }
    }
}

impl Field {
    const fn of(self, items: [usize; 2]) -> Self {
        Self { items, ..self }
    }

    const fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    const fn to(self, place: usize) -> Self {
        Self { place, ..self }
    }
}
