//! A host block's bytes as a slice.
//!
//! The user decides how long a view lives, so nothing ever waits for one: a conflict is `Busy`.
#![allow(unsafe_code)]

use std::{
    fmt,
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

use bytemuck::{CheckedBitPattern, Pod};
use ndkeel_core::{Result, error};

use crate::{
    Block,
    borrow::{self, Hold},
};

impl Block {
    /// The elements of a host block, in place. While the view lives, a write is a `Busy` error.
    pub fn view<T: CheckedBitPattern>(&self) -> Result<HostView<T>> {
        let held = borrow::hold(self, Hold::View)?;
        self.ensure_initialized()?;
        let bytes = self.host_bytes()?;
        // SAFETY: the hold keeps the bytes allocated and unchanged, and passes to the view.
        let elements = bytemuck::checked::try_cast_slice(unsafe { bytes.as_ref() });
        let elements = NonNull::from(elements.map_err(|why| self.not_a_slice_of::<T>(why))?);
        Ok(HostView { elements, hold: held.keep(), block: self.clone() })
    }

    /// The elements of a host block, to change in place; those of an unwritten block are zero.
    /// While the view lives, any other use of the root is a `Busy` error.
    pub fn view_mut<T: Pod>(&self) -> Result<HostViewMut<T>> {
        let held = borrow::hold(self, Hold::ViewMut)?;
        let mut bytes = self.host_bytes()?;
        if !self.is_initialized() {
            // SAFETY: the hold is exclusive.
            unsafe { self.zero_root() }?;
        }
        // SAFETY: the hold keeps the bytes allocated and ours alone, and passes to the view.
        let elements = bytemuck::try_cast_slice_mut(unsafe { bytes.as_mut() });
        let elements = NonNull::from(elements.map_err(|why| self.not_a_slice_of::<T>(why))?);
        self.state().mark_initialized();
        Ok(HostViewMut(HostView { elements, hold: held.keep(), block: self.clone() }))
    }

    fn host_bytes(&self) -> Result<NonNull<[u8]>> {
        if self.context().is_host() {
            self.allocate()?;
        }
        let address = self.host_ptr().ok_or_else(|| {
            error!(Unsupported, "{self} has no host view; copy it to the host instead")
        })?;
        Ok(NonNull::slice_from_raw_parts(address, self.len()))
    }

    pub(super) fn not_a_slice_of<T>(&self, why: impl fmt::Display) -> ndkeel_core::Error {
        error!(DType, "{self} is not a slice of {}: {why}", std::any::type_name::<T>())
    }
}

/// A shared slice of a host block, from [`Block::view`]. It keeps the block alive.
pub struct HostView<T> {
    elements: NonNull<[T]>,
    hold: Option<Hold>,
    block: Block,
}

// SAFETY: a view is a `&[T]` or a `&mut [T]` together with a block, and any thread may release it.
unsafe impl<T: Send + Sync> Send for HostView<T> {}
// SAFETY: a shared view gives out only `&[T]`.
unsafe impl<T: Sync> Sync for HostView<T> {}

impl<T> Deref for HostView<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the view holds the block, or the block is frozen and so never freed or written.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Drop for HostView<T> {
    fn drop(&mut self) {
        if let Some(hold) = self.hold {
            borrow::release(&self.block, hold, false);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for HostView<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// An exclusive slice of a host block, from [`Block::view_mut`]. It keeps the block alive.
#[derive(Debug)]
pub struct HostViewMut<T>(HostView<T>);

impl<T> Deref for HostViewMut<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for HostViewMut<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the hold is exclusive, and the pointer came from a `&mut [T]`.
        unsafe { self.0.elements.as_mut() }
    }
}
