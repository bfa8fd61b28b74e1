//! The memory behind a root block, which goes from absent to present to freed and never back.

use std::{
    mem,
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicPtr,
        Ordering::{Acquire, Release},
    },
};

use ndkeel_core::Result;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{Block, Context, Segment, borrow, host::ALIGNMENT};

/// Stands for the address of memory that has none: a device's, or that of an empty block.
const NO_ADDRESS: *mut u8 = ptr::without_provenance_mut(ALIGNMENT);

#[derive(Default)]
pub(super) struct Storage {
    /// Null unless allocated. It mirrors `memory`, so that launches need not take the lock.
    address: AtomicPtr<u8>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
enum Memory {
    #[default]
    Absent,
    Pooled(Segment),
    /// From the pool, in any number of segments but one.
    Pieces(Vec<Segment>),
    /// Adopted, or cut from an arena.
    Lent {
        segment: Segment,
        _arena: Option<Block>,
    },
    Freed,
}

impl Memory {
    #[inline]
    fn allocate(context: &Context, len: usize) -> Result<Self> {
        let pool = context.pool();
        if (1..=pool.max_slab).contains(&len) {
            return Ok(Self::Pooled(pool.allocate(len, len)?));
        }
        let mut pieces = Vec::new();
        for start in (0..len).step_by(pool.max_slab) {
            match pool.allocate(pool.max_slab.min(len - start), len) {
                Ok(segment) => pieces.push(segment),
                Err(error) => {
                    Self::Pieces(pieces).release(context);
                    return Err(error);
                }
            }
        }
        Ok(Self::Pieces(pieces))
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        match self {
            Self::Pooled(segment) | Self::Lent { segment, .. } => std::slice::from_ref(segment),
            Self::Pieces(segments) => segments,
            Self::Absent | Self::Freed => &[],
        }
    }

    #[inline]
    fn address(&self) -> *mut u8 {
        let address = self.segments().first().map(Segment::address);
        address.filter(|address| !address.is_null()).unwrap_or(NO_ADDRESS)
    }

    #[inline]
    fn release(self, context: &Context) {
        match self {
            Self::Pooled(segment) => context.pool().release(segment),
            Self::Pieces(pieces) => pieces.into_iter().for_each(|it| context.pool().release(it)),
            Self::Absent | Self::Lent { .. } | Self::Freed => {}
        }
    }
}

impl Storage {
    pub(super) fn lent(segment: Segment, arena: Option<Block>) -> Self {
        let memory = Memory::Lent { segment, _arena: arena };
        Self { address: AtomicPtr::new(memory.address()), memory: Mutex::new(memory) }
    }

    #[inline]
    pub(super) fn address(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.address.load(Acquire))
    }

    #[inline]
    pub(super) fn is_allocated(&self) -> bool {
        self.address().is_some()
    }

    /// Allocates the memory of `root`, whose storage this is.
    pub(super) fn allocate(&self, root: &Block) -> Result<()> {
        if root.is_freed() {
            return Err(borrow::freed(root));
        }
        // The pool may call reclaim hooks, so the lock is taken afterwards and a race undone.
        let fresh = Memory::allocate(root.context(), root.len())?;
        let mut memory = self.memory.lock();
        if let Memory::Absent = *memory {
            self.address.store(fresh.address(), Release);
            *memory = fresh;
            return Ok(());
        }
        drop(memory);
        fresh.release(root.context());
        if root.is_freed() { Err(borrow::freed(root)) } else { Ok(()) }
    }

    /// The parts of the segments that hold `len` bytes from `offset`.
    pub(super) fn clip(&self, offset: usize, len: usize) -> SmallVec<[Segment; 1]> {
        let memory = self.memory.lock();
        let mut next = 0;
        let clipped = memory.segments().iter().filter_map(|segment| {
            let start = next;
            next += segment.len;
            let (from, to) = (offset.max(start), (offset + len).min(next));
            (from < to).then(|| Segment {
                slab: segment.slab.clone(),
                offset: segment.offset + (from - start),
                len: to - from,
            })
        });
        clipped.collect()
    }

    pub(super) fn free(&self, context: &Context) {
        let mut memory = self.memory.lock();
        self.address.store(ptr::null_mut(), Release);
        let old = mem::replace(&mut *memory, Memory::Freed);
        drop(memory);
        old.release(context);
    }

    #[inline]
    pub(super) fn release(&mut self, context: &Context) {
        mem::take(self.memory.get_mut()).release(context);
    }
}
