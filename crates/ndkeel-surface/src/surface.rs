//! Jobs packed one after another in plain words.

use std::fmt;

use ahash::AHashMap;
use bytemuck::cast_slice;
use ndkeel_core::Result;
use ndkeel_memory::{Block, Context};
use ndkeel_ops::{Action, Args, Op};

use crate::Job;
use crate::job::Arrays;
use crate::packed::{Packed, PackedJob};

/// Where a job's words start, and what checking it found.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) start: usize,
    pub(crate) op: Op,
    pub(crate) action: Action,
}

/// A list of checked jobs on one device: their words, and a table of the distinct blocks they use.
/// A launch gives the result of running them in order.
#[derive(Clone)]
pub struct Surface {
    pub(crate) context: Context,
    pub(crate) words: Vec<i64>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) blocks: Vec<Block>,
    /// The place in `blocks` of each block's id.
    pub(crate) slots: AHashMap<u64, usize>,
}

impl Surface {
    /// A surface with no jobs yet.
    pub fn new(context: &Context) -> Self {
        let (words, entries, blocks, slots) = Default::default();
        Self { context: context.clone(), words, entries, blocks, slots }
    }

    /// The context of its blocks.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The number of jobs.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no jobs.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The table of blocks, to which the words refer by position.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Appends a job. The surface keeps its blocks alive.
    pub fn push(&mut self, job: &Job<'_>) -> Result<()> {
        self.context.ensure_same(job.output().block.context())?;
        self.open(job.op, job.action, [job.outputs().len(), job.inputs().len()], job.args);
        for array in job.arrays() {
            let slot = *self.slots.entry(array.block.id()).or_insert_with(|| {
                self.blocks.push(array.block.clone());
                self.blocks.len() - 1
            });
            Packed::write(&mut self.words, slot, array.dtype, array.view);
        }
        self.close(job.args);
        Ok(())
    }

    /// Removes every job and lets go of the blocks, but keeps its own memory for reuse.
    pub fn clear(&mut self) {
        self.words.clear();
        self.entries.clear();
        self.blocks.clear();
        self.slots.clear();
    }

    /// The `n`-th job.
    pub fn get(&self, n: usize) -> Option<Job<'_>> {
        (n < self.len()).then(|| self.job(n))
    }

    /// Every job, in order.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = Job<'_>> {
        (0..self.len()).map(|n| self.job(n))
    }

    #[inline]
    pub(crate) fn job(&self, n: usize) -> Job<'_> {
        let (Entry { op, action, .. }, packed) = (self.entries[n], self.packed(n));
        let mut arrays = packed.uses().map(|(array, _)| array.array(&self.blocks));
        let arrays = match arrays.len() {
            len @ ..=4 => {
                let mut few = [arrays.next().expect("a job has an output"); 4];
                few[1..].iter_mut().zip(arrays).for_each(|(slot, array)| *slot = array);
                Arrays::Few(few, packed.outputs(), len)
            }
            _ => Arrays::Many(arrays.collect(), packed.outputs()),
        };
        Job { op, action, arrays, args: packed.args() }
    }

    #[inline]
    pub(crate) fn packed(&self, n: usize) -> PackedJob<'_> {
        PackedJob(&self.words[self.entries[n].start..])
    }

    /// Starts a job. The caller appends its arrays, and then closes it.
    #[inline]
    pub(crate) fn open(&mut self, op: Op, action: Action, arrays: [usize; 2], args: Args<'_>) {
        self.entries.push(Entry { start: self.words.len(), op, action });
        self.words.extend([op.code().into(), arrays[0] as i64, arrays[1] as i64]);
        self.words.extend(sections(args).map(|section| section.len() as i64));
    }

    #[inline]
    pub(crate) fn close(&mut self, args: Args<'_>) {
        if !args.is_empty() {
            sections(args).iter().for_each(|section| self.words.extend_from_slice(section));
        }
    }
}

#[inline]
fn sections(args: Args<'_>) -> [&[i64]; 4] {
    [args.shapes().words(), args.indices(), cast_slice(args.reals()), args.int_arrays().words()]
}

impl fmt::Debug for Surface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (jobs, blocks) = (self.len(), self.blocks.len());
        write!(f, "Surface({jobs} jobs over {blocks} blocks on {})", self.context.device())
    }
}
