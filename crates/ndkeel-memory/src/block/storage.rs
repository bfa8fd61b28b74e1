//! The memory behind a root block, which goes from absent to present to freed and never back.

use std::{
    mem,
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{
            AtomicPtr,
            Ordering::{Acquire, Release},
        },
    },
};

use ndkeel_core::Result;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{
    Block, Segment, borrow,
    host::ALIGNMENT,
    pool::{CountedSlab, Pool},
};

/// Stands for the address of memory that has none: a device's, or that of an empty block.
const NO_ADDRESS: *mut u8 = ptr::without_provenance_mut(ALIGNMENT);

#[derive(Default)]
pub(super) struct Storage {
    /// Null unless allocated. It mirrors `memory`, so that launches need not take the lock.
    address: AtomicPtr<u8>,
    memory: Mutex<Memory>,
}

/// Two words, so that making and dropping a small host block moves next to nothing.
#[derive(Default)]
enum Memory {
    #[default]
    Absent,
    /// The front of a host slab from the pool.
    Slab(Arc<CountedSlab>),
    Segments(Box<Segments>),
    Freed,
}

struct Segments {
    list: SmallVec<[Segment; 1]>,
    /// Whether they go back to the pool. If not, they were adopted or cut from an arena.
    pooled: bool,
    _arena: Option<Block>,
}

impl Memory {
    #[inline]
    fn allocate(pool: &Pool, len: usize) -> Result<Self> {
        if pool.is_host && len > 0 {
            return pool.allocate_slab(len).map(Self::Slab);
        }
        Self::allocate_segments(pool, len)
    }

    fn allocate_segments(pool: &Pool, len: usize) -> Result<Self> {
        let mut list = SmallVec::new();
        for start in (0..len).step_by(pool.max_slab) {
            let segment = pool.allocate_range(pool.max_slab.min(len - start), len);
            let segment = segment.inspect_err(|_| pool.release_ranges(list.drain(..)))?;
            list.push(segment);
        }
        Ok(Self::Segments(Box::new(Segments { list, pooled: true, _arena: None })))
    }

    #[inline]
    fn address(&self) -> *mut u8 {
        let address = match self {
            Self::Slab(slab) => Some(slab.host_address()),
            Self::Segments(segments) => segments.list.first().map(Segment::address),
            Self::Absent | Self::Freed => None,
        };
        address.filter(|address| !address.is_null()).unwrap_or(NO_ADDRESS)
    }

    /// Gives back the memory of a root of `len` bytes.
    #[inline]
    fn release(self, pool: &Pool, len: usize) {
        match self {
            Self::Slab(slab) => pool.release_slab(slab, len),
            Self::Segments(segments) if segments.pooled => pool.release_ranges(segments.list),
            Self::Segments(_) | Self::Absent | Self::Freed => {}
        }
    }
}

impl Storage {
    pub(super) fn lent(segment: Segment, arena: Option<Block>) -> Self {
        let segments = Segments { list: [segment].into(), pooled: false, _arena: arena };
        let memory = Memory::Segments(Box::new(segments));
        Self { address: AtomicPtr::new(memory.address()), memory: Mutex::new(memory) }
    }

    #[inline]
    pub(super) fn pooled(slab: Arc<CountedSlab>) -> Self {
        Self {
            address: AtomicPtr::new(slab.host_address()),
            memory: Mutex::new(Memory::Slab(slab)),
        }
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
        let fresh = Memory::allocate(root.context().pool(), root.len())?;
        let mut memory = self.memory.lock();
        if let Memory::Absent = *memory {
            self.address.store(fresh.address(), Release);
            *memory = fresh;
            return Ok(());
        }
        drop(memory);
        fresh.release(root.context().pool(), root.len());
        if root.is_freed() { Err(borrow::freed(root)) } else { Ok(()) }
    }

    /// The parts of the segments that hold `len` bytes from `offset`.
    pub(super) fn clip(&self, offset: usize, len: usize) -> SmallVec<[Segment; 1]> {
        let memory = self.memory.lock();
        let segments = match &*memory {
            Memory::Slab(slab) if len > 0 => {
                return [Segment { slab: slab.clone(), offset, len }].into();
            }
            Memory::Segments(segments) => segments.list.as_slice(),
            _ => &[],
        };
        let mut next = 0;
        let clipped = segments.iter().filter_map(|segment| {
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

    pub(super) fn free(&self, pool: &Pool, len: usize) {
        let mut memory = self.memory.lock();
        self.address.store(ptr::null_mut(), Release);
        let old = mem::replace(&mut *memory, Memory::Freed);
        drop(memory);
        old.release(pool, len);
    }

    #[inline]
    pub(super) fn release(&mut self, pool: &Pool, len: usize) {
        mem::take(self.memory.get_mut()).release(pool, len);
    }
}
