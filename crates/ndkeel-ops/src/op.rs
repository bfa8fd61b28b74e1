//! The identity of an op, and what the catalogue says about it.

use std::fmt;

use ndkeel_core::{DTypeSet, Result, error};

use crate::catalogue::{self, entries};
use crate::rules::Entry;
use crate::signature::Param;

/// A group of ops with one shape of signature. The discriminants are stable: surfaces hold them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
#[non_exhaustive]
pub enum Family {
    /// New tensors.
    Creation = 0,
    /// New layouts over the same memory. These never become jobs.
    View = 1,
    /// Elementwise, of one operand.
    Unary = 2,
    /// Elementwise activations.
    Activation = 3,
    /// Elementwise, of two operands.
    Binary = 4,
    /// Elementwise, of three operands.
    Ternary = 5,
    /// Copies and conversions.
    Cast = 6,
    /// Reductions over axes.
    Reduce = 7,
    /// Reductions that give a position.
    IndexReduce = 8,
    /// Reductions of two operands.
    PairReduce = 9,
    /// Running totals.
    Scan = 10,
    /// Sorting and ranking.
    Sort = 11,
    /// Joining tensors.
    Join = 12,
    /// Gathering and scattering by index.
    Index = 13,
    /// Triangles of matrices.
    Triangle = 14,
    /// Padding.
    Pad = 15,
    /// Matrix products.
    Matmul = 16,
    /// Network layers.
    Layer = 17,
    /// Softmax.
    Softmax = 18,
    /// Random tensors.
    Random = 19,
    /// Many small updates in one job.
    Aggregate = 20,
    /// Ops that a user registered.
    Custom = 21,
    /// Chains of elementwise ops, which only the planner makes.
    Fused = 22,
    /// Ops over the segments of a ragged batch.
    Segment = 23,
    /// Ops on the blocks of quantised weights.
    Quantized = 24,
}

/// Each family with its name, in the order of the discriminants.
const FAMILIES: [(Family, &str); 25] = [
    (Family::Creation, "creation"),
    (Family::View, "view"),
    (Family::Unary, "unary"),
    (Family::Activation, "activation"),
    (Family::Binary, "binary"),
    (Family::Ternary, "ternary"),
    (Family::Cast, "cast"),
    (Family::Reduce, "reduce"),
    (Family::IndexReduce, "index_reduce"),
    (Family::PairReduce, "pair_reduce"),
    (Family::Scan, "scan"),
    (Family::Sort, "sort"),
    (Family::Join, "join"),
    (Family::Index, "index"),
    (Family::Triangle, "triangle"),
    (Family::Pad, "pad"),
    (Family::Matmul, "matmul"),
    (Family::Layer, "layer"),
    (Family::Softmax, "softmax"),
    (Family::Random, "random"),
    (Family::Aggregate, "aggregate"),
    (Family::Custom, "custom"),
    (Family::Fused, "fused"),
    (Family::Segment, "segment"),
    (Family::Quantized, "quantized"),
];

impl Family {
    /// The name in the op reference, such as `index_reduce`.
    pub const fn name(self) -> &'static str {
        FAMILIES[self as usize].1
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// An op: a family and a number within it, both stable. There is a constant for each built-in one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Op {
    family: Family,
    number: u16,
}

impl Op {
    /// A chain of elementwise ops that the planner fused.
    pub const FUSED: Self = Self::new(Family::Fused, 0);

    pub(crate) const fn new(family: Family, number: u16) -> Self {
        Self { family, number }
    }

    /// A user's op. It means what the registry that it is added to says.
    pub const fn custom(number: u16) -> Self {
        Self::new(Family::Custom, number)
    }

    /// Every built-in op, by family and number.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut ops: Vec<_> = entries().map(|entry| entry.op).collect();
        ops.sort_unstable();
        ops.into_iter()
    }

    /// The built-in op with this name.
    pub fn named(name: &str) -> Result<Self> {
        let found = entries().find(|entry| entry.name == name);
        found.map(|entry| entry.op).ok_or_else(|| error!(NotFound, "there is no op {name:?}"))
    }

    /// The built-in or custom op with this [`code`](Self::code).
    pub fn from_code(code: u64) -> Option<Self> {
        let op = Self::new(FAMILIES.get((code >> 16) as usize)?.0, code as u16);
        (op.family == Family::Custom || op.entry().is_some()).then_some(op)
    }

    /// Family and number in one word: `family << 16 | number`.
    #[inline]
    pub const fn code(self) -> u32 {
        (self.family as u32) << 16 | self.number as u32
    }

    /// Its family.
    #[inline]
    pub const fn family(self) -> Family {
        self.family
    }

    /// Its number within the family.
    #[inline]
    pub const fn number(self) -> u16 {
        self.number
    }

    /// Its name. An op that is not built in has that of its family.
    pub fn name(self) -> &'static str {
        self.entry().map_or(self.family.name(), |entry| entry.name)
    }

    /// What it computes, in a sentence or two of Markdown.
    pub fn summary(self) -> &'static str {
        self.entry().map_or("", |entry| entry.summary.trim())
    }

    /// The dtypes that its first operand, or else its result, may have.
    pub fn dtypes(self) -> DTypeSet {
        self.entry().map_or(DTypeSet::ANY, |entry| entry.dtypes)
    }

    /// Its parameters, in the order of a call by name.
    pub fn params(self) -> &'static [Param] {
        self.entry().map_or(&[], |entry| entry.params)
    }

    /// How many of its first inputs it changes in place. They are then its outputs too.
    #[inline]
    pub fn updates(self) -> usize {
        match self {
            Self::PUT_ALONG_AXIS | Self::INDEX_ADD => 1,
            Self { family: Family::Aggregate, .. } => 2,
            _ => 0,
        }
    }

    #[inline]
    pub(crate) fn entry(self) -> Option<&'static Entry> {
        catalogue::find(self)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family {
            Family::Custom => f.pad(&format!("custom op {}", self.number)),
            _ => f.pad(self.name()),
        }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
