//! Workspaces: bump arenas for the temporaries of a loop, reused from one pass to the next.
//!
//! A pass takes the same addresses as the last, and its memory has a known bound. Safety does not
//! rest on scopes: a block that outlives its pass keeps its arena, and the workspace takes another.

use std::{cell::RefCell, ptr::NonNull, sync::Arc};

use ndkeel_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::{Arena, Block, Context, Reclaim};

thread_local! {
    /// The scopes that this thread is in, innermost last.
    static SCOPES: RefCell<Vec<Workspace>> = const { RefCell::new(Vec::new()) };
}

/// What a full [`Workspace`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Takes the excess from the pool, in every pass.
    Spill,
    /// Spills in this pass, and is large enough in the next.
    Grow,
    /// Returns `OutOfMemory`.
    Fail,
}

/// A [`Workspace`]'s counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkspaceStats {
    /// The bytes that a pass may take, padding included.
    pub capacity: usize,
    /// How many passes have ended.
    pub passes: u64,
    /// How many blocks came from the pool for want of room, those of learning passes included.
    pub spills: u64,
    /// How many arenas were left to blocks that outlived their pass.
    pub escapes: u64,
}

/// A scoped bump allocator. Clones share it.
///
/// ```
/// use ndkeel_memory::{Context, Overflow, Workspace};
///
/// let context = Context::host();
/// let workspace = Workspace::learning(&context, 1, Overflow::Fail);
/// for _ in 0..3 {
///     workspace.scope(|| context.scoped_block(1024)?.copy_from_host(0, b"scratch"))?;
/// }
/// assert_eq!((workspace.stats().capacity, workspace.stats().spills), (1024, 1));
/// # Ok::<(), ndkeel_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Workspace(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    context: Context,
    overflow: Overflow,
    learning_passes: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    stats: WorkspaceStats,
    /// One, unless the capacity is more than a slab holds.
    arenas: Vec<Arena>,
    open_scopes: usize,
    /// The bytes of this pass that came from the arenas.
    used: usize,
    /// The bytes of this pass, spills included.
    demand: usize,
}

impl Workspace {
    /// A workspace of `bytes` bytes, which it allocates on first use.
    pub fn with_capacity(context: &Context, bytes: usize, overflow: Overflow) -> Self {
        Self::new(context, bytes, 0, overflow)
    }

    /// A workspace that takes its first `passes` from the pool, and then has room for the largest.
    pub fn learning(context: &Context, passes: u64, overflow: Overflow) -> Self {
        Self::new(context, 0, passes, overflow)
    }

    fn new(context: &Context, capacity: usize, learning_passes: u64, overflow: Overflow) -> Self {
        let stats = WorkspaceStats { capacity, ..WorkspaceStats::default() };
        let state = Mutex::new(State { stats, ..State::default() });
        let shared =
            Arc::new(Shared { context: context.clone(), overflow, learning_passes, state });
        context.add_reclaim(Arc::<Shared>::downgrade(&shared));
        Self(shared)
    }

    /// The context that its memory belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The counters.
    pub fn stats(&self) -> WorkspaceStats {
        self.0.state.lock().stats
    }

    /// Runs one pass, during which [`Context::scoped_block`] on this thread draws on the workspace.
    ///
    /// Scopes nest, and the innermost of a context serves it. A scope opened while another of the
    /// same workspace is open belongs to the same pass.
    pub fn scope<T>(&self, pass: impl FnOnce() -> T) -> T {
        self.0.state.lock().open_scopes += 1;
        SCOPES.with_borrow_mut(|scopes| scopes.push(self.clone()));
        let _exit = Exit(&self.0);
        pass()
    }

    /// An unwritten block, as part of the present pass or else the next.
    pub fn block(&self, bytes: usize) -> Result<Block> {
        let context = self.context();
        context.pool().ensure_possible(bytes)?;
        let padded = context.pool().padded(bytes);
        let mut state = self.0.state.lock();
        let (used, capacity) = (state.used, state.stats.capacity);
        let learning = state.stats.passes < self.0.learning_passes;
        let block = if bytes == 0 {
            context.block(0)?
        } else if padded <= capacity - used && !learning {
            state.bump(context, bytes)?
        } else if learning || self.0.overflow != Overflow::Fail {
            state.stats.spills += 1;
            context.block(bytes)?
        } else {
            let kind = ErrorKind::OutOfMemory { requested: bytes, in_use: used, limit: capacity };
            let message = format!(
                "a workspace on {} is full: {bytes} bytes asked for, with {used} of {capacity} in use",
                context.device()
            );
            return Err(Error::new(kind, message));
        };
        state.demand = state.demand.saturating_add(padded);
        Ok(block)
    }
}

impl State {
    fn bump(&mut self, context: &Context, bytes: usize) -> Result<Block> {
        if self.used == 0 {
            // This is left until now so that the last pass's result has had time to be dropped.
            let before = self.arenas.len();
            self.arenas.retain_mut(Arena::reset);
            self.stats.escapes += (before - self.arenas.len()) as u64;
        }
        let block = match self.arenas.iter_mut().find_map(|arena| arena.block(bytes)) {
            Some(block) => block,
            None if bytes > context.max_slab() => context.block(bytes)?,
            None => {
                let mut arena = Arena::new(context, self.stats.capacity - self.used)?;
                let block = arena.block(bytes).expect("the arena has what is left of the capacity");
                self.arenas.push(arena);
                block
            }
        };
        self.used += context.pool().padded(bytes);
        Ok(block)
    }
}

/// Leaves a scope, even on a panic.
struct Exit<'a>(&'a Shared);

impl Drop for Exit<'_> {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(Vec::pop);
        let mut state = self.0.state.lock();
        state.open_scopes -= 1;
        if state.open_scopes > 0 {
            return;
        }
        let grows =
            self.0.overflow == Overflow::Grow || state.stats.passes < self.0.learning_passes;
        if grows && state.demand > state.stats.capacity {
            state.stats.capacity = state.demand;
            state.arenas.clear();
        }
        state.stats.passes += 1;
        (state.used, state.demand) = (0, 0);
    }
}

/// Between passes the arenas are only a cache.
impl Reclaim for Shared {
    fn reclaim(&self, _wanted: usize) -> bool {
        let idle = self.state.try_lock().filter(|state| state.used == 0);
        idle.is_some_and(|mut state| !std::mem::take(&mut state.arenas).is_empty())
    }
}

impl Context {
    /// A block from the innermost [`Workspace`] scope that this thread has open on the context, or
    /// from the pool if it has none. It is for a result that is about to be written, so unlike
    /// [`block`](Self::block) it may get its memory at once.
    #[inline]
    pub fn scoped_block(&self, bytes: usize) -> Result<Block> {
        let innermost = SCOPES.try_with(|scopes| {
            scopes.borrow().iter().rfind(|workspace| workspace.context() == self).cloned()
        });
        match innermost {
            Ok(Some(workspace)) => workspace.block(bytes),
            _ => Block::imminent(self, bytes),
        }
    }

    /// A [scoped block](Self::scoped_block) on the host, every byte of which `write` must write.
    /// Nobody has seen the block yet, which spares a borrow's atomic operations.
    #[doc(hidden)]
    #[inline(always)]
    pub fn written_block(
        &self,
        bytes: usize,
        write: impl FnOnce(NonNull<[u8]>) -> Option<()>,
    ) -> Option<Block> {
        let block = self.scoped_block(bytes).ok()?;
        block.allocate().ok()?;
        write(NonNull::slice_from_raw_parts(block.host_ptr()?, bytes))?;
        block.state().mark_first_written();
        Some(block)
    }
}
