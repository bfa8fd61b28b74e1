//! A weight's rows side by side, one to each lane of a register.
//!
//! A panel is the same bytes as its rows, with the blocks of those transposed word by word. A word
//! of codes holds bits of four neighbours, which is what a dot product takes. So a format's
//! definition says how to decode a whole register at once, and no sum ever crosses lanes.

use bytemuck::Zeroable;
use ndkeel_core::definition::{Base, Definition, Factor, Field, Levels};

use super::activations::{RUN, WORDS};
use crate::simd::Dot;

/// A panel's weights for one run of activations. It has one group, or one for each half.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Weights<D> {
    pub codes: [D; WORDS],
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
    for (row, to) in to.as_chunks_mut::<N>().0[..LANES].iter_mut().enumerate() {
        *to = change(*rows[row][at..].first_chunk().expect("the row is whole blocks"));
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

/// Does something for each of `0..8`, in a copy of its own in which the number is a constant.
macro_rules! unrolled {
    ($number:ident => $body:expr) => {
        unrolled!($number => $body; 0 1 2 3 4 5 6 7)
    };
    ($number:ident => $body:expr; $($each:literal)*) => {$({
        const $number: usize = $each;
        $body;
    })*};
}
pub(super) use unrolled;

/// Some bits of each lane of one of a panel's registers, and where they go.
#[derive(Clone, Copy)]
struct Piece {
    /// The register's first byte in a row's block, and its bytes for each row.
    at: usize,
    unit: usize,
    shift: usize,
    /// It is zero for a piece that is not there.
    mask: u32,
    place: usize,
}

/// An integer of any format is in at most two pieces.
type Pieces = [Piece; 2];

/// A scale or a minimum, with the pieces of its multiple for each group of a run.
type Multiplier = (Factor, [Pieces; 2]);

/// Where everything of one run is. It is worked out while compiling, so that what is left to do is
/// loads, shifts and masks.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    codes: [Pieces; WORDS],
    /// What each code is replaced by.
    table: Option<[u8; 16]>,
    /// The bits of each code that are inverted.
    inverted: u8,
    groups: usize,
    scale: Multiplier,
    minimum: Option<Multiplier>,
}

impl Recipe {
    pub(super) const fn of<D: Dot>(format: &Definition, run: usize) -> Self {
        let (offset, mut codes, mut n) =
            (Bytes::of::<D>(format).offset, [[Piece::NONE; 2]; WORDS], 0);
        while n < WORDS {
            (codes[n], n) = (pieces(format.codes.fields, run * RUN + 4 * n, None), n + 1);
        }
        let mut table = None;
        if let Levels::Table(levels) = format.codes.levels {
            let (mut unsigned, mut n) = ([0; 16], 0);
            while n < 16 {
                (unsigned[n], n) = ((levels[n] as u8).wrapping_add(offset), n + 1);
            }
            table = Some(unsigned);
        }
        let inverted = if matches!(format.codes.levels, Levels::Signed) { offset } else { 0 };
        let minimum = match format.minimum {
            Some(minimum) => Some(multiplier(format, minimum, run)),
            None => None,
        };
        let scale = multiplier(format, format.scale, run);
        Self { codes, table, inverted, groups: RUN / format.group, scale, minimum }
    }
}

const fn multiplier(format: &Definition, factor: Factor, run: usize) -> Multiplier {
    let fields = if let Some(multiples) = factor.multiples { multiples.fields } else { &[] };
    let (groups, all) = (RUN / format.group, Some(format.elements / format.group));
    (factor, [pieces(fields, run * groups, all), pieces(fields, (run + 1) * groups - 1, all)])
}

/// The pieces of one of a list of `items`, or without that, of the four codes from `item` on.
const fn pieces(mut fields: &[Field], item: usize, items: Option<usize>) -> Pieces {
    let (mut pieces, mut count) = ([Piece::NONE; 2], 0);
    while let [field, rest @ ..] = fields {
        let (run, unit, mask) = match items {
            Some(items) => (field.run, unit_of(field, items), field.mask() as u32),
            None => (
                if field.run < 4 { 4 } else { field.run },
                4,
                u32::from_le_bytes([field.mask(); 4]),
            ),
        };
        if let Some((at, shift)) = (Field { run, ..*field }).locate(item) {
            let within = (at - field.at) % unit;
            pieces[count] = Piece {
                at: at - within,
                unit,
                shift: 8 * within + shift,
                mask,
                place: field.place,
            };
            count += 1;
        }
        fields = rest;
    }
    pieces
}

impl Piece {
    const NONE: Self = Self { at: 0, unit: 4, shift: 0, mask: 0, place: 0 };

    #[inline(always)]
    fn read<D: Dot>(self, block: &[u8]) -> D {
        if self.mask == 0 {
            return D::zeroed();
        }
        let from = &block[self.at * D::LANES..];
        let word = if self.unit == 2 { D::load_u16(from) } else { D::load(from) };
        let moved = word
            .shift_right(self.shift.saturating_sub(self.place))
            .shift_left(self.place.saturating_sub(self.shift));
        moved.and(D::splat(self.mask << self.place))
    }
}

#[inline(always)]
fn integers<D: Dot>([low, high]: Pieces, block: &[u8]) -> D {
    low.read::<D>(block).or(high.read(block))
}

impl<D: Dot> Weights<D> {
    /// Decodes one run of one of a panel's blocks.
    #[inline(always)]
    pub(super) fn read(recipe: &Recipe, block: &[u8]) -> Self {
        let mut weights = Self::zeroed();
        unrolled!(N => weights.codes[N] = codes(recipe, recipe.codes[N], block));
        unrolled!(GROUP => if GROUP < recipe.groups {
            weights.scales[GROUP] = factor(&recipe.scale, GROUP, block);
            if let Some(minimum) = &recipe.minimum {
                weights.minima[GROUP] = factor(minimum, GROUP, block);
            }
        }; 0 1);
        weights
    }
}

/// Four codes of each row.
#[inline(always)]
fn codes<D: Dot>(recipe: &Recipe, pieces: Pieces, block: &[u8]) -> D {
    let bits = integers::<D>(pieces, block).xor(D::splat(u32::from_le_bytes([recipe.inverted; 4])));
    match recipe.table {
        Some(table) => bits.look_up(table),
        None => bits,
    }
}

/// A group's scale or minimum, for each row.
#[inline(always)]
fn factor<D: Dot>((factor, pieces): &Multiplier, group: usize, block: &[u8]) -> D {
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
    let bits = integers::<D>(pieces[group], block);
    let (bits, middle) = match multiples.levels {
        Levels::Minus(middle) => (bits, u32::from(middle)),
        Levels::Signed => (bits.xor(D::splat(128)), 128),
        Levels::Table(_) => unreachable!("no format looks its scales up"),
    };
    base.mul(bits.add(D::splat(middle.wrapping_neg())).to_float())
}
