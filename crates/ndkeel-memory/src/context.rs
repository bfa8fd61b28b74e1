//! One device: its memory, its stream, its random state and its helpers' handles.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, Weak},
};

use ndkeel_core::{DeviceId, Result, error};

use crate::{
    Allocator, Block, Generator, HostAllocator, Reclaim, Slots, Stats,
    borrow::Monitor,
    pool::{Pool, Reservation},
};

/// A device's queue of work, which runs in order.
pub trait Stream: Send + Sync + 'static {
    /// Waits until all the work is done, and reports any of it that failed.
    fn synchronize(&self) -> Result<()>;

    /// Starts any work that is held back, and says whether all of it is done. Never waits.
    fn poll(&self) -> Result<bool>;

    /// Hands all the work to the device, so that none of it will ask a block for its segments.
    fn flush(&self) -> Result<()> {
        self.synchronize()
    }

    /// The host is about to replace these bytes of a device's block.
    fn overwriting(&self, _block: &Block, _bytes: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// The host has just read these bytes of a device's block. An error says that they depend on
    /// work that failed.
    fn verify(&self, _block: &Block, _bytes: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// The block with this [`id`](Block::id) is gone. The call comes from inside its drop.
    fn dropped(&self, _id: u64) {}
}

/// A handle to one device. Clones share everything, and compare equal; two contexts on the same
/// hardware share nothing.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    pool: Pool,
    monitor: Monitor,
    stream: Arc<dyn Stream>,
    generator: Generator,
    slots: Slots,
}

impl Context {
    /// A new context on the host. On Unix its limit starts at seven eighths of the physical
    /// memory, or of the control group's limit if that is less.
    pub fn host() -> Self {
        Self::new(DeviceId::CPU, Arc::new(HostAllocator), Arc::new(HostAllocator))
    }

    /// A context on a backend's device.
    pub fn new(device: DeviceId, allocator: Arc<dyn Allocator>, stream: Arc<dyn Stream>) -> Self {
        Self(Arc::new(Shared {
            pool: Pool::new(device, allocator),
            monitor: Monitor::default(),
            stream,
            generator: Generator::default(),
            slots: Slots::default(),
        }))
    }

    /// The device.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.pool().device
    }

    /// Whether its blocks have host addresses.
    #[inline]
    pub fn is_host(&self) -> bool {
        self.pool().is_host
    }

    /// The bytes in each segment but the last of a block that is too large for one slab.
    #[inline]
    pub fn max_slab(&self) -> usize {
        self.pool().max_slab
    }

    /// What the offset of every allocated block in its slab is a multiple of.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.pool().alignment
    }

    /// A `DeviceMismatch` error that names both devices, unless `other` is this context.
    #[inline]
    pub fn ensure_same(&self, other: &Self) -> Result<()> {
        if self == other {
            return Ok(());
        }
        let (a, b) = (self.device(), other.device());
        let what = if a == b { "runtimes" } else { "devices" };
        Err(error!(DeviceMismatch, "operands are on different {what}: {a} and {b}"))
    }

    /// An unwritten block of `bytes` bytes, which gets its memory on first use. A size that the
    /// limit could never allow is refused now.
    #[inline]
    pub fn block(&self, bytes: usize) -> Result<Block> {
        self.pool().ensure_possible(bytes)?;
        Ok(Block::lazy(self, bytes))
    }

    /// A block that holds a copy of `bytes`.
    pub fn block_from_bytes(&self, bytes: &[u8]) -> Result<Block> {
        let block = self.block(bytes.len())?;
        block.copy_from_host(0, bytes)?;
        Ok(block)
    }

    /// Counts `bytes` that were allocated elsewhere, such as a staging buffer, against the limit
    /// until the charge is dropped. It may call the [`Reclaim`] hooks.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        Ok(Charge(self.pool().reserve_outside(bytes)?))
    }

    /// Waits until the device has done all its work.
    pub fn synchronize(&self) -> Result<()> {
        self.0.stream.synchronize()
    }

    /// Whether the device has done all its work. Never waits.
    pub fn poll(&self) -> Result<bool> {
        self.0.stream.poll()
    }

    /// Gives every cached slab back to the device, and returns how many bytes that was.
    pub fn trim(&self) -> usize {
        self.pool().trim()
    }

    /// Sets the most bytes that the context may hold. If it holds more, it gives back what it can,
    /// and takes no more from the device until it is under the limit.
    pub fn set_limit(&self, bytes: usize) {
        self.pool().set_limit(bytes);
    }

    /// The most bytes that the context may hold.
    pub fn limit(&self) -> usize {
        self.pool().limit()
    }

    /// The counters of memory and transfers.
    pub fn stats(&self) -> Stats {
        self.pool().stats()
    }

    /// Asks `hook` for memory, for as long as it lives, before refusing an allocation. Hooks are
    /// asked in the order they were added.
    pub fn add_reclaim(&self, hook: Weak<dyn Reclaim>) {
        self.pool().add_reclaim(hook);
    }

    /// Whether an allocation is asking the hooks for memory now. What they free is then not to spare.
    #[doc(hidden)]
    pub fn is_short(&self) -> bool {
        Arc::strong_count(&self.pool().shortage) > 1
    }

    /// The random state.
    pub fn generator(&self) -> &Generator {
        &self.0.generator
    }

    /// The handles that helpers keep.
    pub fn slots(&self) -> &Slots {
        &self.0.slots
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    pub(crate) fn stream(&self) -> &dyn Stream {
        &*self.0.stream
    }
}

impl Stream for HostAllocator {
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn poll(&self) -> Result<bool> {
        Ok(true)
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.device())
    }
}

/// Bytes that count against a context's limit until this is dropped. It does not keep the context
/// alive, so an allocator may hold one.
#[derive(Debug)]
#[must_use = "dropping a charge ends it"]
pub struct Charge(Reservation);

impl Charge {
    /// The bytes that it counts.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}
