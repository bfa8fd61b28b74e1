//! One pass of one kernel over one job, and the record from which its workgroups read what to do.

use ndkeel_core::{DType, Scalar};
use smallvec::SmallVec;

use super::kernel::AnyKernel;
use super::operand::{Operand, Place};
use super::walk::Walk;

/// How much a workgroup does, from which the time of a submission is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Effort {
    pub(crate) lanes: usize,
    /// The loads and stores of one lane, or arithmetic that takes as long.
    pub(crate) accesses: usize,
    /// Whether the job's data may make it far less.
    pub(crate) is_bound: bool,
}

impl Effort {
    /// The multiply-adds in registers that take as long as one access.
    pub(crate) const PRODUCTS: usize = 16;
}

/// Each method appends to the record, and WGSL reads it back in the same order with the function
/// that the method names.
#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) kernel: AnyKernel,
    pub(crate) groups: u32,
    /// A job's tasks run in the order of their steps, and those of one step run together.
    pub(crate) step: u32,
    pub(crate) words: SmallVec<[u32; 24]>,
    /// Where each address is in the record. It gets its slab, and the rest of its byte, when the
    /// task is given memory.
    pub(crate) addresses: SmallVec<[(usize, Place); 4]>,
    /// Where the random key is in the record.
    pub(crate) key: Option<usize>,
    pub(crate) effort: Effort,
    /// Whether it may find an index out of range.
    pub(crate) checks: bool,
}

impl Task {
    pub(super) fn new(kernel: AnyKernel, groups: u32, step: u32) -> Self {
        let (words, addresses) = Default::default();
        let effort = Effort { lanes: 256, accesses: 8, is_bound: false };
        Self { kernel, groups, step, words, addresses, key: None, effort, checks: false }
    }

    /// Says how many lanes a workgroup has, and how many [accesses](Effort::accesses) each makes.
    /// A kernel that has no loop need not.
    pub(crate) fn effort(&mut self, lanes: usize, accesses: usize) -> &mut Self {
        // Rounded, so that a job that grows a little at each launch keeps its dispatches.
        self.effort = Effort { lanes, accesses: accesses.next_power_of_two(), is_bound: false };
        self
    }

    /// Says that the [`effort`](Self::effort) is that of the worst data.
    pub(crate) fn at_most(&mut self) -> &mut Self {
        self.effort.is_bound = true;
        self
    }

    /// The random stream of each run of the job: `read_key`.
    pub(crate) fn key(&mut self) -> &mut Self {
        self.key = Some(self.words.len());
        self.pair(0).pair(0)
    }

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
        let (place, byte) = operand.place().expect("the operand lies in one slab");
        self.addresses.push((self.words.len(), place));
        self.word(0).word(byte)
    }

    /// Axes to step through: `read_walk`.
    pub(crate) fn walk(&mut self, walk: &Walk) -> &mut Self {
        self.word(walk.rank()).word(walk.pitch());
        self.words.extend(walk.words());
        self
    }

    /// Says that the kernel may call `report_fault`, as `resolve_index` does.
    pub(crate) fn checks_indices(&mut self) -> &mut Self {
        self.checks = true;
        self
    }
}
