//! Blocks: counted handles to device memory, which know whether it may be read.

mod adopt;
mod storage;
mod transfer;
mod view;

use std::{
    fmt,
    ptr::NonNull,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ndkeel_core::{DeviceId, Result, ensure};
use parking_lot::Mutex;

use self::storage::Storage;
pub use self::view::{HostView, HostViewMut};
use crate::{
    Context, Segment,
    borrow::{self, Hold, Lessee, State},
};

/// A run of bytes on one device. Clones share the bytes, and the last to go gives them back.
///
/// A block gets memory on first use and keeps that address until it is freed. A
/// [sub-block](Self::sub_block) is a window on its *root*, with which it shares its memory, its
/// borrows, and whether it is initialised, frozen or freed.
#[derive(Clone)]
pub struct Block(Arc<Node>);

struct Node {
    context: Context,
    len: usize,
    /// Zero until somebody asks: most blocks die without anyone having done so.
    id: AtomicU64,
    /// The root of a sub-block, whose own `state` and `storage` go unused.
    parent: Option<Block>,
    offset: usize,
    state: State,
    lessee: Lessee,
    storage: Storage,
    watchers: Mutex<Vec<Weak<dyn Watcher>>>,
}

/// An owner of things that are of no use once some block is gone. See [`Block::watch`].
#[doc(hidden)]
pub trait Watcher: Send + Sync + 'static {
    /// The root with this id has been dropped. The call comes from inside that drop.
    fn dropped(&self, id: u64);
}

impl Block {
    #[inline]
    fn new(context: &Context, len: usize, state: State, storage: Storage) -> Self {
        let (context, (id, parent, offset, lessee, watchers)) =
            (context.clone(), Default::default());
        Self(Arc::new(Node { context, len, id, parent, offset, state, lessee, storage, watchers }))
    }

    #[inline]
    pub(crate) fn lazy(context: &Context, len: usize) -> Self {
        // An empty block has no byte that could be unwritten.
        Self::new(context, len, State::new(len == 0), Storage::default())
    }

    /// A block that is about to be written. Where the host's pool has its memory at hand it gets
    /// it now, which needs no lock of its own as nobody else can see it yet.
    #[inline]
    pub(crate) fn imminent(context: &Context, len: usize) -> Result<Self> {
        let pool = context.pool();
        pool.ensure_possible(len)?;
        Ok(match (pool.is_host && len > 0).then(|| pool.reuse_slab(len)).flatten() {
            Some(slab) => Self::new(context, len, State::new(false), Storage::pooled(slab)),
            None => Self::lazy(context, len),
        })
    }

    /// An independent block over a range of this one, which is allocated and has one segment.
    pub(crate) fn carve(&self, offset: usize, len: usize) -> Self {
        match self.0.storage.clip(offset, len).pop() {
            Some(segment) => {
                let storage = Storage::lent(segment, Some(self.clone()));
                Self::new(self.context(), len, State::new(false), storage)
            }
            None => Self::lazy(self.context(), len),
        }
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether the size is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The device that it is on.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.context().device()
    }

    /// A number that clones share and that no other block of the process has, before or after.
    #[inline]
    pub fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        match self.0.id.load(Relaxed) {
            0 => {
                let id = NEXT.fetch_add(1, Relaxed);
                self.0.id.compare_exchange(0, id, Relaxed, Relaxed).err().unwrap_or(id)
            }
            id => id,
        }
    }

    /// The root's [`id`](Self::id), and this block's byte offset in the root.
    #[inline]
    pub fn root(&self) -> (u64, usize) {
        (self.root_block().id(), self.offset())
    }

    /// The block that this is a window on, or itself.
    #[inline]
    pub fn root_block(&self) -> &Self {
        self.0.parent.as_ref().unwrap_or(self)
    }

    /// The byte offset in the root.
    #[inline]
    pub fn offset(&self) -> usize {
        self.0.offset
    }

    /// Whether the two have one root, and so might overlap. Cheaper than comparing ids.
    #[inline]
    pub fn same_root(&self, other: &Self) -> bool {
        self.key() == other.key()
    }

    /// How many handles there are: clones, sub-blocks, views and borrow sets.
    #[inline]
    pub fn ref_count(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// Tells `watcher`, if it still lives, when the root is dropped. Asking twice tells it once.
    #[doc(hidden)]
    pub fn watch(&self, watcher: Weak<dyn Watcher>) {
        let mut watchers = self.root_block().0.watchers.lock();
        watchers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&watcher));
        watchers.push(watcher);
    }

    /// Whether it has memory now.
    #[inline]
    pub fn is_allocated(&self) -> bool {
        self.storage().is_allocated()
    }

    /// Whether it has been written, and not freed since.
    #[inline]
    pub fn is_initialized(&self) -> bool {
        self.state().is_initialized()
    }

    /// Whether it is a constant.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.state().is_frozen()
    }

    /// Whether it has been freed.
    #[inline]
    pub fn is_freed(&self) -> bool {
        self.state().is_freed()
    }

    /// Gives it memory now, unless it has some. The bytes stay unwritten.
    #[inline]
    pub fn allocate(&self) -> Result<()> {
        let root = self.root_block();
        if root.is_allocated() { Ok(()) } else { root.0.storage.allocate(root) }
    }

    /// Gives the root's memory back now, after any launch that uses it. Every later use, through
    /// any handle, is a `Freed` error. A frozen block cannot be freed; freeing twice does nothing.
    pub fn free(&self) -> Result<()> {
        let held = match borrow::hold(self, Hold::Write) {
            Err(_) if self.is_freed() => return Ok(()),
            held => held?,
        };
        if self.is_allocated() {
            self.context().stream().flush()?;
        }
        self.state().mark_freed();
        drop(held);
        self.storage().free(self.context().pool(), self.root_block().len());
        Ok(())
    }

    /// Makes the root read-only for good. Reading a frozen block takes no borrow.
    pub fn freeze(&self) -> Result<()> {
        let _held = borrow::hold(self, Hold::Read)?;
        self.ensure_initialized()?;
        self.allocate()?;
        self.state().mark_frozen();
        Ok(())
    }

    /// A window of `len` bytes from `offset`.
    pub fn sub_block(&self, offset: usize, len: usize) -> Result<Self> {
        self.ensure_range(offset, len)?;
        Ok(Self(Arc::new(Node {
            context: self.context().clone(),
            len,
            id: AtomicU64::new(0),
            parent: Some(self.root_block().clone()),
            offset: self.offset() + offset,
            state: State::new(false),
            lessee: Lessee::default(),
            storage: Storage::default(),
            watchers: Mutex::default(),
        })))
    }

    /// The address of the first byte, if the block is allocated on the host.
    ///
    /// Reading through it needs a [`Borrow`](crate::Borrow) of the block, and writing needs one
    /// that writes. Only memory from the pool is aligned to 64 bytes: a sub-block or adopted memory
    /// may not be.
    #[inline]
    pub fn host_ptr(&self) -> Option<NonNull<u8>> {
        let root = self.storage().address().filter(|_| self.context().is_host())?;
        NonNull::new(root.as_ptr().wrapping_add(self.offset()))
    }

    /// Where the bytes lie, in order. There are none if the block is empty or has no memory.
    ///
    /// A root's segments are aligned, all but its last are [`Context::max_slab`] long, and it owns
    /// the rest of the word in which it ends.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = Segment> + use<> {
        self.storage().clip(self.offset(), self.len()).into_iter()
    }

    /// What orders and identifies roots for as long as they live.
    #[inline]
    pub(crate) fn key(&self) -> usize {
        Arc::as_ptr(&self.root_block().0).addr()
    }

    /// Lets a model name roots in the order in which they are taken.
    #[cfg(ndkeel_loom)]
    pub fn order(&self) -> usize {
        self.key()
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        &self.root_block().0.state
    }

    #[inline]
    pub(crate) fn lessee(&self) -> &Lessee {
        &self.root_block().0.lessee
    }

    pub(crate) fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }

    #[inline]
    pub(crate) fn ensure_initialized(&self) -> Result<()> {
        ensure!(self.is_initialized(), Uninitialized, "{self} is read before it was written");
        Ok(())
    }

    #[inline]
    fn storage(&self) -> &Storage {
        &self.root_block().0.storage
    }

    fn ensure_range(&self, offset: usize, len: usize) -> Result<()> {
        let inside = offset <= self.len() && len <= self.len() - offset;
        ensure!(inside, Argument, "{len} bytes at offset {offset} do not lie inside {self}");
        Ok(())
    }
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        self.storage.release(self.context.pool(), self.len);
        let id = *self.id.get_mut();
        if id != 0 {
            self.context.stream().dropped(id);
        }
        for watcher in self.watchers.get_mut().iter().filter_map(Weak::upgrade) {
            watcher.dropped(id);
        }
    }
}

/// Clones of one block are equal. Contents do not count.
impl PartialEq for Block {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Block {}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a block of {} bytes on {}", self.len(), self.device())
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block")
            .field("device", &format_args!("{}", self.device()))
            .field("offset", &self.offset())
            .field("len", &self.len())
            .field("allocated", &self.is_allocated())
            .field("initialized", &self.is_initialized())
            .field("frozen", &self.is_frozen())
            .finish()
    }
}
