//! One constant, in every form that has been asked for.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak, atomic::Ordering::Relaxed},
};

use ndkeel_core::{DType, DTypeSet, Element, Result, ensure, error};
use ndkeel_memory::{Block, Context};

use crate::{
    Descriptor,
    descriptor::ensure_whole,
    sync::{AtomicUsize, Mutex, ReentrantMutex},
};

const DTYPES: usize = DType::F64 as usize + 1;

/// Forms are found by walking a list, which should stay short.
const MAX_FORMS: usize = 64;

/// One constant: a frozen block for each of some dtypes, and any forms derived from it.
///
/// Clones share everything and compare equal. A block that is present is never replaced, and
/// getting it takes no lock.
///
/// ```
/// use ndkeel_constants::Holder;
/// use ndkeel_core::DType;
/// use ndkeel_memory::Context;
///
/// let holder = Holder::new(&Context::host());
/// holder.add(&[1.5f32, -2.0])?;
/// assert!(holder.has::<f32>() && holder.get::<i8>().is_err());
/// assert_eq!(holder.convert(DType::I8)?.to_vec::<i8>()?, [1, -2]);
/// # Ok::<(), ndkeel_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Holder(Arc<Shared>);

/// A handle that leaves the cache free to drop a [`Holder`] and its memory.
#[derive(Clone, Debug)]
pub struct WeakHolder(Weak<Shared>);

impl WeakHolder {
    /// The holder, unless it is gone.
    #[inline]
    pub fn upgrade(&self) -> Option<Holder> {
        self.0.upgrade().map(Holder)
    }
}

/// What a holder asks of the cache that made it.
pub(crate) trait Owner: Send + Sync {
    /// An unwritten block for a constant.
    fn block(&self, bytes: usize) -> Result<Block>;
    /// The sum of the bytes of its holders.
    fn bytes(&self) -> &AtomicUsize;
    fn enforce_budget(&self);
}

struct Shared {
    context: Context,
    owner: Option<Weak<dyn Owner>>,
    /// The descriptor's values, which conversions start from.
    values: Option<(DType, Arc<[u8]>)>,
    /// Failing those, they start from the block that was added first.
    first: OnceLock<DType>,
    blocks: [OnceLock<Block>; DTYPES],
    forms: OnceLock<Box<Form>>,
    /// Held while a block is made, so that racing threads make it once. A maker may ask for another.
    making: ReentrantMutex<()>,
    tally: Mutex<Tally>,
}

/// A list that only grows, and so can be read without a lock.
struct Form {
    tag: u64,
    block: Block,
    next: OnceLock<Box<Form>>,
}

/// How a holder is used outside the cache, in the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    None,
    Weak,
    /// Evicting it frees nothing.
    Pinned,
}

struct Tally {
    bytes: usize,
    /// Whether `bytes` is part of the cache's total.
    cached: bool,
}

impl Holder {
    /// An empty holder that belongs to no cache.
    pub fn new(context: &Context) -> Self {
        Self::with(context, None, None)
    }

    pub(crate) fn with(
        context: &Context,
        owner: Option<Weak<dyn Owner>>,
        values: Option<(DType, Arc<[u8]>)>,
    ) -> Self {
        Self(Arc::new(Shared {
            context: context.clone(),
            tally: Mutex::new(Tally { bytes: 0, cached: owner.is_some() }),
            owner,
            values,
            first: OnceLock::new(),
            blocks: Default::default(),
            forms: OnceLock::new(),
            making: ReentrantMutex::new(()),
        }))
    }

    /// Whether there is a block of `T`.
    pub fn has<T: Element>(&self) -> bool {
        self.has_dtype(T::DTYPE)
    }

    /// Whether there is a block of `dtype`.
    pub fn has_dtype(&self, dtype: DType) -> bool {
        self.find(dtype).is_some()
    }

    /// The block of `T`, or a `NotFound` error.
    pub fn get<T: Element>(&self) -> Result<Block> {
        self.get_dtype(T::DTYPE)
    }

    /// The block of `dtype`, or a `NotFound` error.
    pub fn get_dtype(&self, dtype: DType) -> Result<Block> {
        self.find(dtype).cloned().ok_or_else(|| error!(NotFound, "{self:?} has no {dtype} block"))
    }

    /// Adds a block of these elements, unless there is one of `T` already, and returns the one that
    /// the holder has. All of a holder's dtypes have the same number of elements.
    pub fn add<T: Element>(&self, values: &[T]) -> Result<Block> {
        self.add_with(T::DTYPE, &mut || self.upload(bytemuck::cast_slice(values)))
    }

    /// As [`add`](Self::add), with a block of `dtype` in the holder's context. It freezes the block
    /// if it keeps it.
    pub fn add_dtype(&self, dtype: DType, block: &Block) -> Result<Block> {
        self.0.context.ensure_same(block.context())?;
        self.add_with(dtype, &mut || Ok(block.clone()))
    }

    /// The block of `dtype`, converted now as by the `astype` op if there is none. The source is
    /// the descriptor's values, or else the block that was added first.
    pub fn convert(&self, dtype: DType) -> Result<Block> {
        self.add_with(dtype, &mut || match (&self.0.values, self.first()) {
            (Some((from, bytes)), _) if *from == dtype => self.upload(bytes),
            (Some((from, bytes)), _) => {
                self.upload(&Descriptor { dtype: *from, bytes }.convert(dtype))
            }
            (None, Some((from, block))) => {
                self.upload(&Descriptor { dtype: from, bytes: &block.to_vec()? }.convert(dtype))
            }
            (None, None) => {
                Err(error!(NotFound, "an empty holder has nothing to convert to {dtype}"))
            }
        })
    }

    /// The derived form that the caller calls `tag`, such as a weight packed for a kernel. If there
    /// is none, `fill` writes it into a new block of `bytes` bytes, which is then frozen.
    ///
    /// A holder has at most 64 forms. Other threads that want a missing block of this holder wait for `fill`.
    pub fn derived(
        &self,
        tag: u64,
        bytes: usize,
        fill: impl FnOnce(&Block) -> Result<()>,
    ) -> Result<Block> {
        if let Some(block) = self.find_form(tag) {
            return Ok(block.clone());
        }
        let _making = self.0.making.lock();
        if let Some(block) = self.find_form(tag) {
            return Ok(block.clone());
        }
        let room = self.forms().count() < MAX_FORMS;
        ensure!(room, Argument, "a holder has at most {MAX_FORMS} derived forms");
        let block = self.0.context.block(bytes)?;
        fill(&block)?;
        block.freeze()?;
        let end = self.forms().last().map_or(&self.0.forms, |last| &last.next);
        end.get_or_init(|| Box::new(Form { tag, block: block.clone(), next: OnceLock::new() }));
        self.count(bytes);
        Ok(block)
    }

    /// A handle that does not keep it alive. The cache evicts such a holder after those that nobody
    /// knows, and before those in use.
    pub fn downgrade(&self) -> WeakHolder {
        WeakHolder(Arc::downgrade(&self.0))
    }

    /// The bytes in all its blocks.
    pub fn bytes(&self) -> usize {
        self.0.tally.lock().bytes
    }

    #[inline]
    pub(crate) fn find(&self, dtype: DType) -> Option<&Block> {
        self.0.blocks[usize::from(dtype.code())].get()
    }

    #[inline]
    pub(crate) fn find_form(&self, tag: u64) -> Option<&Block> {
        self.forms().find(|form| form.tag == tag).map(|form| &form.block)
    }

    /// The block of `dtype`, which one thread makes with `make` if there is none.
    pub(crate) fn add_with(
        &self,
        dtype: DType,
        make: &mut dyn FnMut() -> Result<Block>,
    ) -> Result<Block> {
        if let Some(block) = self.find(dtype) {
            return Ok(block.clone());
        }
        let _making = self.0.making.lock();
        if let Some(block) = self.find(dtype) {
            return Ok(block.clone());
        }
        let block = make()?;
        ensure_whole(dtype, block.len())?;
        let (given, held) = (block.len() / dtype.size(), self.elements());
        let held = held.unwrap_or(given);
        ensure!(given == held, Shape, "a constant of {held} elements cannot also have {given}");
        block.freeze()?;
        let slot = &self.0.blocks[usize::from(dtype.code())];
        if slot.set(block.clone()).is_ok() {
            self.0.first.get_or_init(|| dtype);
            self.count(block.len());
        }
        self.get_dtype(dtype)
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Block> {
        let block = match self.owner() {
            Some(owner) => owner.block(bytes.len())?,
            None => self.0.context.block(bytes.len())?,
        };
        block.copy_from_host(0, bytes)?;
        Ok(block)
    }

    /// Who has the holder or one of its blocks, besides the cache.
    pub(crate) fn usage(&self) -> Usage {
        let typed = self.0.blocks.iter().filter_map(OnceLock::get);
        let mut blocks = typed.chain(self.forms().map(|form| &form.block));
        if Arc::strong_count(&self.0) > 1 || blocks.any(|block| block.ref_count() > 1) {
            return Usage::Pinned;
        }
        if Arc::weak_count(&self.0) > 0 { Usage::Weak } else { Usage::None }
    }

    pub(crate) fn leave_cache(&self) {
        let mut tally = self.0.tally.lock();
        if let (true, Some(owner)) = (std::mem::take(&mut tally.cached), self.owner()) {
            owner.bytes().fetch_sub(tally.bytes, Relaxed);
        }
    }

    fn count(&self, bytes: usize) {
        let mut tally = self.0.tally.lock();
        tally.bytes += bytes;
        if let (true, Some(owner)) = (tally.cached, self.owner()) {
            owner.bytes().fetch_add(bytes, Relaxed);
            drop(tally);
            owner.enforce_budget();
        }
    }

    fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.0.owner.as_ref()?.upgrade()
    }

    fn first(&self) -> Option<(DType, &Block)> {
        self.0.first.get().and_then(|&dtype| Some((dtype, self.find(dtype)?)))
    }

    fn elements(&self) -> Option<usize> {
        let described = self.0.values.as_ref().map(|(dtype, bytes)| bytes.len() / dtype.size());
        described.or_else(|| self.first().map(|(dtype, block)| block.len() / dtype.size()))
    }

    #[inline]
    fn forms(&self) -> impl Iterator<Item = &Form> {
        std::iter::successors(self.0.forms.get(), |form| form.next.get()).map(|form| &**form)
    }
}

impl PartialEq for Holder {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Holder {}

impl fmt::Debug for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtypes: Vec<_> = DTypeSet::ANY.iter().filter(|&dtype| self.has_dtype(dtype)).collect();
        write!(f, "Holder[{}] on {}", DTypeSet::of(&dtypes), self.0.context.device())
    }
}
