//! The ways to ask for a constant.

use std::{fmt, sync::Arc};

use ndkeel_core::{DType, Element, ErrorKind, Result, ensure};
use ndkeel_memory::{Block, Context, Reclaim, Workspace};

use crate::{
    Descriptor, Holder,
    holder::Owner,
    key::{Key, Kind},
    store::Store,
};

/// The budget counts values and not names, so names are kept short.
const MAX_KEY: usize = 1024;

/// A [`ConstantCache`]'s counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// How many holders it has.
    pub entries: usize,
    /// The bytes in their blocks.
    pub bytes: usize,
    /// The most bytes that it keeps.
    pub budget: usize,
    /// Requests that found what they asked for.
    pub hits: u64,
    /// Requests that made it, or waited for another thread to.
    pub misses: u64,
    /// Entries dropped for the budget, for the context's limit, or by `clear`.
    pub evictions: u64,
}

/// The constants of one context. Clones share them.
///
/// It keeps at most 16,384 entries, 64 MiB of keys and its [budget](Self::set_budget), dropping
/// first what has gone unused the longest. It also gives way when the context reaches its limit.
#[derive(Clone)]
pub struct ConstantCache(Arc<Store>);

impl ConstantCache {
    /// An empty cache.
    pub fn new(context: &Context) -> Self {
        Self(Store::new(context))
    }

    /// The context that its constants live in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The one element of `dtype` that is in the low bits of `bits`.
    pub fn scalar(&self, dtype: DType, bits: u64) -> Result<Block> {
        self.get(Descriptor { dtype, bytes: &bits.to_le_bytes()[..dtype.size()] }, dtype)
    }

    /// The descriptor's values in `dtype`, converted on first request as by the `astype` op.
    pub fn get(&self, descriptor: Descriptor<'_>, dtype: DType) -> Result<Block> {
        let pick = |holder: &Holder| holder.find(dtype).cloned();
        self.0.request(key_of(descriptor), pick, |holder| holder.convert(dtype))
    }

    /// The descriptor's holder. It has no block until one is [converted](Holder::convert) or added.
    pub fn holder(&self, descriptor: Descriptor<'_>) -> Result<Holder> {
        self.0.request(key_of(descriptor), |holder| Some(holder.clone()), Ok)
    }

    /// The holder of the constant that the caller names `key`, in at most 1,024 bytes. If it has no
    /// block of `T`, one thread calls `make` while any others wait.
    pub fn keyed<T: Element>(
        &self,
        key: impl AsRef<[u8]>,
        mut make: impl FnMut() -> Result<Vec<T>>,
    ) -> Result<Holder> {
        let key = short_key(Kind::Named, key.as_ref())?;
        let pick = |holder: &Holder| holder.has::<T>().then(|| holder.clone());
        self.0.request(key, pick, |holder| {
            holder.add_with(T::DTYPE, &mut || holder.upload(bytemuck::cast_slice(&make()?)))?;
            Ok(holder)
        })
    }

    /// A form derived from the frozen block `source`, such as a weight packed for a kernel.
    ///
    /// `layout` (at most 128 words) and `tag` must say all else that the form depends on. If there
    /// is no such form, `fill` writes it into a new block of `bytes` bytes, which is then frozen.
    /// The cache does not keep the source alive, and drops the form when the source is gone.
    pub fn derived(
        &self,
        source: &Block,
        layout: &[u64],
        tag: u64,
        bytes: usize,
        fill: impl FnOnce(&Block) -> Result<()>,
    ) -> Result<Block> {
        let key = derived_key(source, layout, tag)?;
        let pick = |holder: &Holder| holder.find_form(tag).cloned();
        let form = self.0.request(key, pick, |holder| {
            source.watch(Arc::<Store>::downgrade(&self.0));
            holder.derived(tag, bytes, fill)
        })?;
        of_size(form, tag, bytes)
    }

    /// As [`derived`](Self::derived), for a form that the caller can do without. It comes with its
    /// holder, which the caller should keep only [weakly](Holder::downgrade) between uses.
    ///
    /// A missing form is made only where memory is to spare: it must leave an eighth of the budget
    /// and of the context's limit free, and a source's forms after the first may take at most twice
    /// its size in all. Otherwise, or if an allocation fails, the answer is `None`.
    pub fn derived_if_room(
        &self,
        source: &Block,
        layout: &[u64],
        tag: u64,
        bytes: usize,
        fill: impl FnOnce(&Block) -> Result<()>,
    ) -> Result<Option<(Holder, Block)>> {
        let key = derived_key(source, layout, tag)?;
        let pick = |holder: &Holder| Some((holder.clone(), holder.find_form(tag)?.clone()));
        let (holder, form) = match self.0.find(key, pick) {
            Some(found) => found,
            None if self.0.has_room_for(source, bytes) => {
                let holder = self.0.miss(key);
                source.watch(Arc::<Store>::downgrade(&self.0));
                match holder.derived(tag, bytes, fill) {
                    Err(it) if matches!(it.kind(), ErrorKind::OutOfMemory { .. }) => {
                        return Ok(None);
                    }
                    form => (holder, form?),
                }
            }
            None => return Ok(None),
        };
        Ok(Some((holder, of_size(form, tag, bytes)?)))
    }

    /// A frozen copy of host bytes on the device, in `workspace` if there is one. It is not cached.
    pub fn replicate(&self, bytes: &[u8], workspace: Option<&Workspace>) -> Result<Block> {
        let block = match workspace {
            Some(workspace) => {
                self.context().ensure_same(workspace.context())?;
                workspace.block(bytes.len())?
            }
            None => self.0.block(bytes.len())?,
        };
        block.copy_from_host(0, bytes)?;
        block.freeze()?;
        Ok(block)
    }

    /// Sets the most bytes that the cache keeps. Until this is called, that is a quarter of the
    /// context's limit, or 4 GiB if it has none.
    pub fn set_budget(&self, bytes: usize) {
        *self.0.budget.lock() = Some(bytes);
        self.0.enforce_budget();
    }

    /// Drops every entry.
    pub fn clear(&self) {
        self.0.clear();
    }

    /// The counters.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
    }
}

/// A cache is one of its context's hooks already. This is for an owner of [weak](Holder::downgrade)
/// holders that has waited for their users.
impl Reclaim for ConstantCache {
    fn reclaim(&self, wanted: usize) -> bool {
        self.0.reclaim(wanted)
    }
}

#[inline]
fn derived_key<'a>(source: &Block, layout: &'a [u64], tag: u64) -> Result<Key<'a>> {
    ensure!(source.is_frozen(), Argument, "{source} must be frozen to have derived forms");
    let (root, offset) = source.root();
    let kind = Kind::Derived { source: root, offset, len: source.len(), tag };
    short_key(kind, bytemuck::cast_slice(layout))
}

/// Kernels size their reads by `bytes`, so a clash of tags must not pass.
#[inline]
fn of_size(form: Block, tag: u64, bytes: usize) -> Result<Block> {
    ensure!(form.len() == bytes, Argument, "form {tag} is {form}, not one of {bytes} bytes");
    Ok(form)
}

#[inline]
fn key_of(descriptor: Descriptor<'_>) -> Key<'_> {
    Key { kind: Kind::Values(descriptor.dtype), bytes: descriptor.bytes }
}

#[inline]
fn short_key(kind: Kind, bytes: &[u8]) -> Result<Key<'_>> {
    let len = bytes.len();
    ensure!(len <= MAX_KEY, Argument, "a constant's key has at most {MAX_KEY} bytes, not {len}");
    Ok(Key { kind, bytes })
}

impl fmt::Debug for ConstantCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConstantCache").field(self.context()).field(&self.stats()).finish()
    }
}
