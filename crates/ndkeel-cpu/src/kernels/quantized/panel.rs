//! A weight's rows side by side, one to each lane of a register.
//!
//! A panel is the same bytes as its rows, with the blocks of those transposed word by word. A word
//! of codes holds bits of four neighbours, which is what a dot product takes. So a format's
//! definition says how to decode a whole register at once, and no sum ever crosses lanes.

use bytemuck::Zeroable;
use ndkeel_core::definition::{Base, Definition, Factor, Field, Integers, Levels};

use super::activations::RUN;
use crate::simd::Dot;

/// A panel's weights for one run of activations. It has one group, or one for each half.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Weights<D> {
    pub codes: [[D; 4]; 2],
    pub scales: [D; 2],
    pub minima: [D; 2],
}

/// How a dot product is given a format's codes.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    pub bits: usize,
    /// What is added to each code, to make it unsigned.
    pub offset: u8,
}

impl Bytes {
    pub(super) const fn of<D: Dot>(format: &Definition) -> Self {
        let (mut least, mut most) = (0, 0);
        match format.codes.levels {
            Levels::Signed => (least, most) = (-128, 127),
            Levels::Minus(middle) => {
                let top = format.codes.fields[format.codes.fields.len() - 1];
                least = -(middle as i32);
                most = least + (1 << (top.place + top.bits)) - 1;
            }
            Levels::Table(table) => {
                let mut levels = table.as_slice();
                while let [level, rest @ ..] = levels {
                    least = if (*level as i32) < least { *level as i32 } else { least };
                    most = if *level as i32 > most { *level as i32 } else { most };
                    levels = rest;
                }
            }
        }
        let bits = (most - least).ilog2() as usize + 1;
        Self { bits, offset: if bits == 8 && !D::UNSIGNED { 0 } else { -least as u8 } }
    }
}

/// The bytes that are transposed together, of a list's field that is shorter than a word.
const fn unit_of(field: &Field, items: usize) -> usize {
    if field.run == 1 && items * field.bits == 16 { 2 } else { 4 }
}

/// The bytes from `at` on that are transposed together.
const fn unit_at(format: &Definition, at: usize) -> usize {
    let factors = [Some(format.scale), format.minimum];
    let mut factors = factors.as_slice();
    while let [Some(factor), rest @ ..] = factors {
        match factor.base {
            Base::Half(place) if place == at => return 2,
            Base::Exponent(place) if place == at => return 1,
            _ => {}
        }
        let mut fields =
            if let Some(multiples) = factor.multiples { multiples.fields } else { &[] };
        while let [field, rest @ ..] = fields {
            if field.at == at {
                return unit_of(field, format.elements / format.group);
            }
            fields = rest;
        }
        factors = rest;
    }
    4
}

/// How a format's blocks are transposed.
pub(super) struct Packing {
    bytes: usize,
    /// The size of each unit, until a zero.
    units: [u8; 64],
    /// The word that holds one bit of each code in order, if there is one. A panel has those bits in
    /// runs of four bytes, like all others.
    bits: Option<usize>,
}

impl Packing {
    pub(super) const fn of(format: &Definition) -> Self {
        let (mut units, mut count, mut at) = ([0; 64], 0, 0);
        while at < format.bytes {
            units[count] = unit_at(format, at) as u8;
            (at, count) = (at + units[count] as usize, count + 1);
        }
        let bits = match format.codes.fields {
            [.., Field { run: 1, bits: 1, at, .. }] => Some(*at),
            _ => None,
        };
        Self { bytes: format.bytes, units, bits }
    }

    /// Makes a strip of some rows: for each block, one panel for each `LANES` of them.
    pub(super) fn pack<const LANES: usize>(&self, rows: &[&[u8]], mut strip: &mut [u8]) {
        for start in (0..rows[0].len()).step_by(self.bytes) {
            for rows in rows.as_chunks::<LANES>().0 {
                let mut at = 0;
                for unit in
                    self.units.iter().map(|&unit| usize::from(unit)).take_while(|&it| it > 0)
                {
                    let to = strip.split_off_mut(..LANES * unit).expect("it has room for the rows");
                    match unit {
                        1 => transpose::<1, LANES>(rows, start + at, to, |byte| byte),
                        2 => transpose::<2, LANES>(rows, start + at, to, |pair| pair),
                        _ if self.bits == Some(at) => transpose(rows, start + at, to, in_runs),
                        _ => transpose::<4, LANES>(rows, start + at, to, |word| word),
                    }
                    at += unit;
                }
            }
        }
    }
}

#[inline(always)]
fn transpose<const N: usize, const LANES: usize>(
    rows: &[&[u8]; LANES],
    at: usize,
    to: &mut [u8],
    change: impl Fn([u8; N]) -> [u8; N],
) {
    for (row, to) in rows.iter().zip(&mut to.as_chunks_mut::<N>().0[..LANES]) {
        *to = change(*row[at..].first_chunk().expect("the row is whole blocks"));
    }
}

/// Moves bit `4i + j` of a word to bit `i` of byte `j`.
#[inline(always)]
fn in_runs(word: [u8; 4]) -> [u8; 4] {
    let swap = |x: u32, mask: u32, by: u32| {
        let differ = (x ^ x >> by) & mask;
        x ^ differ ^ differ << by
    };
    let steps = [(0x2222_2222, 1), (0x0a0a_0a0a, 3), (0x00cc_00cc, 6), (0x0000_f0f0, 12)];
    steps.iter().fold(u32::from_le_bytes(word), |x, &(mask, by)| swap(x, mask, by)).to_le_bytes()
}

impl<D: Dot> Weights<D> {
    /// Decodes the `run`-th run of one of a panel's blocks.
    #[inline(always)]
    pub(super) fn read(format: &Definition, bytes: Bytes, block: &[u8], run: usize) -> Self {
        let mut weights = Self::zeroed();
        for half in 0..2 {
            for n in 0..4 {
                let item = run * RUN + half * RUN / 2 + 4 * n;
                weights.codes[half][n] = codes(&format.codes, bytes, block, item);
            }
        }
        for half in 0..RUN / format.group {
            let group = run * (RUN / format.group) + half;
            weights.scales[half] = factor(format, &format.scale, block, group);
            if let Some(minimum) = &format.minimum {
                weights.minima[half] = factor(format, minimum, block, group);
            }
        }
        weights
    }
}

#[inline(always)]
fn each_byte<D: Dot>(byte: u8) -> D {
    D::splat(u32::from_le_bytes([byte; 4]))
}

/// Four codes of each row.
#[inline(always)]
fn codes<D: Dot>(codes: &Integers, bytes: Bytes, block: &[u8], item: usize) -> D {
    let mut bits = D::zeroed();
    for field in codes.fields {
        let field = Field { run: field.run.max(4), ..*field };
        let Some((at, shift)) = field.locate(item) else { continue };
        let own = D::load(&block[at * D::LANES..]).shift_right(shift).and(each_byte(field.mask()));
        bits = bits.or(own.shift_left(field.place));
    }
    match codes.levels {
        Levels::Minus(_) => bits,
        Levels::Signed => bits.xor(each_byte(bytes.offset)),
        Levels::Table(levels) => {
            let mut table = [0; 16];
            for n in 0..16 {
                table[n] = (levels[n] as u8).wrapping_add(bytes.offset);
            }
            bits.look_up(table)
        }
    }
}

/// A group's scale or minimum, for each row.
#[inline(always)]
fn factor<D: Dot>(format: &Definition, factor: &Factor, block: &[u8], group: usize) -> D {
    let base = match factor.base {
        Base::Half(at) => D::load_f16(&block[at * D::LANES..]),
        Base::Exponent(at) => {
            // The power may be subnormal. Its two halves are not.
            let (byte, bias) = (D::load_u8(&block[at * D::LANES..]), D::splat(127 - 64));
            let [low, high] = [byte.shift_right(1), byte.add(D::splat(1)).shift_right(1)];
            low.add(bias).shift_left(23).mul(high.add(bias).shift_left(23))
        }
    };
    let base = if factor.negated { base.xor(D::splat(1 << 31)) } else { base };
    let Some(multiples) = &factor.multiples else { return base };
    let mut bits = D::zeroed();
    for field in multiples.fields {
        let Some((at, shift)) = field.locate(group) else { continue };
        let unit = unit_of(field, format.elements / format.group);
        let within = (at - field.at) % unit;
        let from = &block[(at - within) * D::LANES..];
        let word = if unit == 2 { D::load_u16(from) } else { D::load(from) };
        let own = word.shift_right(8 * within + shift).and(D::splat(field.mask().into()));
        bits = bits.or(own.shift_left(field.place));
    }
    let (bits, middle) = match multiples.levels {
        Levels::Minus(middle) => (bits, u32::from(middle)),
        Levels::Signed => (bits.xor(D::splat(128)), 128),
        Levels::Table(_) => unreachable!("no format looks its scales up"),
    };
    base.mul(bits.add(D::splat(middle.wrapping_neg())).to_float())
}
