//! Small elementwise calls that were checked and lowered before.
//!
//! Layouts are interned, so their addresses are a key that costs a few instructions. An eager call
//! that finds its entry skips the shape rule and the lowering, and a plan skips the lowering. Each
//! thread has its own table, so that a hit takes no lock.

use std::{any::Any, cell::RefCell, ptr::NonNull, sync::Arc};

use ndkeel_core::{DType, Layout, Result, View};
use ndkeel_memory::Block;
use ndkeel_ops::Op;
use ndkeel_surface::Array;

const SLOTS: usize = 256;

/// A kernel that is lowered for some dtypes and layouts, but for no blocks in particular.
pub trait Lowered: Any {
    /// Runs it. If a block is too small or anything else fails, the call is made the ordinary way.
    fn run(&mut self, blocks: &Borrowed<'_>) -> Option<()>;
}

/// The borrowed inputs of a call on the host, and its new output. Only the executor makes one.
#[derive(Debug)]
pub struct Borrowed<'a> {
    pub(crate) inputs: &'a [Input<'a>],
    pub(crate) output: NonNull<[u8]>,
}

impl<'a> Borrowed<'a> {
    /// The blocks that may be read.
    #[inline]
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &'a Block> {
        self.inputs.iter().map(|input| input.block)
    }

    /// The bytes that must all be written.
    #[inline]
    pub fn output(&self) -> NonNull<[u8]> {
        self.output
    }
}

/// An operand of a call, as a tensor holds it.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// Its memory.
    pub block: &'a Block,
    /// The type of its elements.
    pub dtype: DType,
    /// Where they lie. With none, it is one element at the start of the block.
    pub layout: Option<&'a Arc<Layout>>,
}

impl<'a> Input<'a> {
    /// Checks that it fits its block.
    #[inline]
    pub fn array(self) -> Result<Array<'a>> {
        Array::new(self.block, self.dtype, self.layout.map_or(View::SCALAR, |it| it.view()))
    }
}

/// The executor and the op, and then each input's dtype and the address of its layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key([u64; 4]);

impl Key {
    #[inline(always)]
    pub(crate) fn new(executor: u64, op: Op, inputs: &[Input<'_>]) -> Option<Self> {
        let word = |n: usize| {
            let address = |it: &Input<'_>| it.layout.map_or(0, |it| Arc::as_ptr(it).addr() as u64);
            inputs.get(n).map_or(0, |it| address(it) << 4 ^ u64::from(it.dtype.code() + 1))
        };
        (inputs.len() <= 3)
            .then(|| Self([executor << 24 | u64::from(op.code()), word(0), word(1), word(2)]))
    }

    #[inline(always)]
    fn hash(self) -> u64 {
        self.0.iter().fold(0, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline(always)]
    fn with_slot<T>(self, visit: impl FnOnce(&mut Slot) -> Option<T>) -> Option<T> {
        let place = (self.hash() >> (u64::BITS - SLOTS.ilog2())) as usize;
        // A hook that an allocation calls may make calls of its own.
        TABLE.try_with(|table| visit(&mut table.try_borrow_mut().ok()?[place])).ok()?
    }

    /// Shows `visit` the entry, if there is one.
    #[inline(always)]
    pub(crate) fn find<T>(self, visit: impl FnOnce(&mut Entry) -> Option<T>) -> Option<T> {
        self.with_slot(|slot| visit(slot.entry.as_mut().filter(|entry| entry.key == self)?))
    }

    /// Notes a miss. Only a key that misses twice running gets an entry, so that calls which never
    /// repeat pay next to nothing.
    pub(crate) fn offer(
        self,
        inputs: &[Input<'_>],
        dtype: DType,
        layout: &Arc<Layout>,
        lower: impl FnOnce() -> Option<Box<dyn Lowered>>,
    ) {
        self.with_slot(|slot| {
            let known = slot.entry.as_ref().is_some_and(|entry| entry.key == self);
            (!known && std::mem::replace(&mut slot.missed, self.hash()) == self.hash()).then(|| {
                let _inputs = inputs.iter().filter_map(|input| input.layout.cloned()).collect();
                let (layout, kernel) = (layout.clone(), lower());
                slot.entry = Some(Entry { key: self, _inputs, dtype, layout, kernel });
            })
        });
    }
}

pub(crate) struct Entry {
    key: Key,
    /// While it holds them, no other layouts have their addresses.
    _inputs: Vec<Arc<Layout>>,
    pub(crate) dtype: DType,
    pub(crate) layout: Arc<Layout>,
    /// None if the backend keeps no kernel for such a call.
    pub(crate) kernel: Option<Box<dyn Lowered>>,
}

#[derive(Default)]
struct Slot {
    entry: Option<Entry>,
    missed: u64,
}

thread_local! {
    static TABLE: RefCell<Box<[Slot; SLOTS]>> = RefCell::new(Box::new(std::array::from_fn(|_| Slot::default())));
}
