//! The terms in which a block format is defined. Every backend makes its kernels from these.
//!
//! A weight is `scale · code + minimum`. Its code is an integer of its own, and the other two are
//! those of its group. The product is always exact in float32, so a weight has one right value.

use half::f16;

/// The most weights in a group.
const LARGEST_GROUP: usize = 32;

/// A block format.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    /// The weights in a block.
    pub elements: usize,
    /// The bytes in a block.
    pub bytes: usize,
    /// The weights that share a scale: 16 or 32.
    pub group: usize,
    /// An item for each weight.
    pub codes: Integers,
    /// What multiplies a code.
    pub scale: Factor,
    /// What is added to that.
    pub minimum: Option<Factor>,
}

/// A list of small integers in a block, each put together from bit fields.
#[derive(Clone, Copy, Debug)]
pub struct Integers {
    /// Where the bits are.
    pub fields: &'static [Field],
    /// What they mean.
    pub levels: Levels,
}

/// Some bits of each item of a list.
///
/// Consecutive items lie in consecutive bytes, for a run. The next items are in the next bits of
/// the same bytes, and when those are full the next run begins.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The first item that has it, and the one after the last.
    pub items: [usize; 2],
    /// Its first byte in the block.
    pub at: usize,
    /// The bytes in a run.
    pub run: usize,
    /// Its width.
    pub bits: usize,
    /// The bits of each byte that belong to something else, below it.
    pub skip: usize,
    /// Where its lowest bit goes in the item.
    pub place: usize,
}

/// The integer that an item's bits stand for.
#[derive(Clone, Copy, Debug)]
pub enum Levels {
    /// The bits, less this.
    Minus(u8),
    /// A byte in two's complement.
    Signed,
    /// The entry that four bits choose.
    Table([i8; 16]),
}

/// A number for each group: one float for the block, times any integer of the group's own.
#[derive(Clone, Copy, Debug)]
pub struct Factor {
    /// The block's float.
    pub base: Base,
    /// An item for each group.
    pub multiples: Option<Integers>,
    /// Whether the product changes sign.
    pub negated: bool,
}

/// A float, by its place in the block.
#[derive(Clone, Copy, Debug)]
pub enum Base {
    /// A float16.
    Half(usize),
    /// Two to the power of a byte less 128.
    Exponent(usize),
}

impl Field {
    /// The byte and the lowest bit of an item, if it has this field.
    #[inline(always)]
    pub const fn locate(&self, item: usize) -> Option<(usize, usize)> {
        if item < self.items[0] || item >= self.items[1] {
            return None;
        }
        let (n, planes) = (item - self.items[0], 8 / self.bits);
        let byte = self.at + n / (self.run * planes) * self.run + n % self.run;
        Some((byte, self.skip + n / self.run % planes * self.bits))
    }

    /// Ones in as many bits as it has.
    #[inline(always)]
    pub const fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }
}

impl Integers {
    /// The items from `first` on: a power of two of them, from a multiple of that.
    fn read(&self, block: &[u8], first: usize, items: &mut [f32]) {
        let bits = &mut [0u8; LARGEST_GROUP][..items.len()];
        for field in self.fields {
            for (n, run) in bits.chunks_mut(field.run).enumerate() {
                let Some((at, shift)) = field.locate(first + n * field.run) else { continue };
                for (bits, byte) in run.iter_mut().zip(&block[at..]) {
                    *bits |= (byte >> shift & field.mask()) << field.place;
                }
            }
        }
        for (item, &bits) in items.iter_mut().zip(&*bits) {
            *item = match self.levels {
                Levels::Minus(middle) => f32::from(bits) - f32::from(middle),
                Levels::Signed => f32::from(bits as i8),
                Levels::Table(table) => f32::from(table[usize::from(bits % 16)]),
            };
        }
    }
}

impl Factor {
    fn read(&self, block: &[u8], group: usize) -> f32 {
        let base = match self.base {
            Base::Half(at) => f16::from_le_bytes([block[at], block[at + 1]]).to_f32(),
            Base::Exponent(at) => f64::from_bits((u64::from(block[at]) + 1023 - 128) << 52) as f32,
        };
        let mut multiple = [1.0];
        self.multiples.inspect(|multiples| multiples.read(block, group, &mut multiple));
        if self.negated { -(base * multiple[0]) } else { base * multiple[0] }
    }
}

impl Definition {
    pub(super) fn decode(&self, block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(self.group).enumerate() {
            self.codes.read(block, group * self.group, weights);
            let scale = self.scale.read(block, group);
            // Adding minus zero changes no bit.
            let minimum = self.minimum.map_or(-0.0, |minimum| minimum.read(block, group));
            weights.iter_mut().for_each(|weight| *weight = scale * *weight + minimum);
        }
    }
}
