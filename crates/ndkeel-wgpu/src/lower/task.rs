//! One pass of one kernel over one job, and the record from which its workgroups read what to do.

use ndkeel_core::{DType, Scalar};
use smallvec::SmallVec;

use super::{AnyKernel, Operand, Walk};

/// Each method appends to the record, and WGSL reads it back in the same order with the function
/// that the method names.
#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) kernel: AnyKernel,
    pub(crate) groups: u32,
    /// A job's tasks run in the order of their steps, and those of one step run together.
    pub(crate) step: u32,
    pub(crate) words: SmallVec<[u32; 24]>,
    /// The distinct slabs that it uses.
    pub(crate) slabs: SmallVec<[wgpu::Buffer; 2]>,
    /// The words that hold a position in `slabs`, and have to be given one among a dispatch's.
    pub(crate) links: SmallVec<[u32; 4]>,
    /// Whether it may find an index out of range.
    pub(crate) checks: bool,
}

impl Task {
    /// A count, an extent or a flag: `read_word`.
    pub(crate) fn word(&mut self, value: usize) -> &mut Self {
        debug_assert!(u32::try_from(value).is_ok(), "{value} does not fit a word");
        self.signed(value as isize)
    }

    /// A stride or an offset, in two's complement: `read_word`.
    pub(crate) fn signed(&mut self, value: isize) -> &mut Self {
        self.words.push(value as u32);
        self
    }

    /// 64 bits: `read_pair`.
    pub(crate) fn pair(&mut self, bits: u64) -> &mut Self {
        self.words.extend([bits as u32, (bits >> 32) as u32]);
        self
    }

    /// A number as an element of `dtype`: `read_<dtype>`.
    pub(crate) fn number(&mut self, value: impl Into<Scalar>, dtype: DType) -> &mut Self {
        self.pair(value.into().to_bits(dtype))
    }

    /// Where the operand's first element lies: `read_address`. The operand must lie in one slab,
    /// as those from [`split`](super::Lowering::split) and scratch memory do.
    pub(crate) fn address(&mut self, operand: &Operand) -> &mut Self {
        let (slab, byte) = operand.place().expect("the operand lies in one slab");
        let known = self.slabs.iter().position(|other| other == slab);
        if known.is_none() {
            self.slabs.push(slab.clone());
        }
        self.links.push(self.words.len() as u32);
        self.word(known.unwrap_or(self.slabs.len() - 1)).word(byte)
    }

    /// Axes to step through: `read_walk`.
    pub(crate) fn walk(&mut self, walk: &Walk) -> &mut Self {
        self.word(walk.rank()).word(walk.pitch());
        self.words.extend(walk.words());
        self
    }

    /// Says that the kernel calls `resolve_index`, so that the next read looks for a fault.
    pub(crate) fn checks_indices(&mut self) -> &mut Self {
        self.checks = true;
        self
    }

    /// Whether its record could take the place of `other`'s in a finished schedule.
    pub(crate) fn fits(&self, other: &Self) -> bool {
        (self.groups, self.step, self.words.len()) == (other.groups, other.step, other.words.len())
            && self.kernel == other.kernel
            && self.slabs == other.slabs
    }
}
