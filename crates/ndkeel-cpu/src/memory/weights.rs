//! Packed forms of frozen weights, which are made once and kept in the constant cache.
//!
//! A form is only an optimisation. It gives the same bits as the weight itself and is made only where
//! memory is to spare. Kernels hold it weakly and a launch pins it only while it runs, so any
//! allocation that would fail can have its memory.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use ndkeel_constants::{ConstantCache, WeakHolder};
use ndkeel_core::{Result, error};
use ndkeel_memory::{Access, Block, Borrow, Context, Reclaim};
use parking_lot::{RwLock, RwLockReadGuard};

use super::operand::Ptr;
use super::tiling::Running;

thread_local! {
    /// Whether this thread is making a form, and so must not wait for other users of forms.
    static PACKING: Cell<bool> = const { Cell::new(false) };
}

/// A form's memory, which the cache may free whenever no launch has pinned it.
pub(crate) struct Form {
    pub(crate) holder: WeakHolder,
    start: Ptr,
    len: usize,
}

impl Form {
    /// For the kernel that names it as its packed weight.
    #[inline]
    pub(crate) fn bytes<'a>(&self, _: Running<'a>) -> &'a [u8] {
        // SAFETY: a launch pins the packed weights of its kernels, and nothing writes a form.
        unsafe { from_raw_parts(self.start.0, self.len) }
    }
}

pub(crate) struct WeightCache {
    pub(crate) constants: ConstantCache,
    /// Shared by the threads that have a form pinned.
    users: RwLock<()>,
}

impl WeightCache {
    pub(crate) fn new(context: &Context) -> Self {
        Self { constants: ConstantCache::new(context), users: RwLock::default() }
    }

    /// Makes a thread that is short of memory wait until this one has let go of its forms. This one
    /// may not allocate meanwhile.
    pub(crate) fn enter(&self) -> RwLockReadGuard<'_, ()> {
        self.users.read()
    }

    /// The form named `tag` of the weight that begins at `offset` in the frozen block `source`,
    /// unless memory is short. `key` has its layout and all else that matters. If the form is new,
    /// `fill` writes all its `bytes`, and may read the weight.
    pub(crate) fn form<const N: usize>(
        &self,
        tag: &[u8; 8],
        (source, offset, key): (&Block, usize, [usize; N]),
        bytes: usize,
        fill: impl FnOnce(Running<'_>, &mut [u8]),
    ) -> Result<Option<Form>> {
        let address =
            |block: &Block| block.host_ptr().ok_or_else(|| error!(Freed, "{block} has no memory"));
        let mut words = [offset as u64; 16];
        words[1..=N].copy_from_slice(&key.map(|word| word as u64));
        let fill = |block: &Block| {
            let borrow = Borrow::take([(block, Access::Overwrite)])?;
            // SAFETY: the block is borrowed for writing, and has that many.
            fill(Running(PhantomData), unsafe {
                from_raw_parts_mut(address(block)?.as_ptr(), bytes)
            });
            borrow.commit();
            Ok(())
        };
        let (_user, tag) = (self.enter(), u64::from_le_bytes(*tag));
        PACKING.set(true);
        let made = self.constants.derived_if_room(source, &words[..=N], tag, bytes, fill);
        PACKING.set(false);
        let Some((holder, block)) = made? else { return Ok(None) };
        Ok(Some(Form {
            holder: holder.downgrade(),
            start: Ptr(address(&block)?.as_ptr()),
            len: bytes,
        }))
    }

    /// Waits for the forms that are pinned, which the cache by itself has to pass over, and frees some.
    pub(crate) fn reclaim(&self, wanted: usize) -> bool {
        !PACKING.get() && {
            let _no_users = self.users.write();
            self.constants.reclaim(wanted)
        }
    }
}
