//! Host tensors in and out through version 1 of DLPack, with no copy.

use std::ptr::NonNull;

use ndkeel_core::error;
use ndkeel_dlpack::{Managed, Owned};

use crate::handles::{self, ndkeel_handle};
use crate::pointers::place;
use crate::status::{guard, ndkeel_status};

/// Lends a CPU tensor's memory, which stays valid until the receiver calls the deleter. A frozen
/// tensor is marked read-only. The receiver must keep off the memory while ndkeel runs an op on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_to_dlpack(
    tensor: ndkeel_handle,
    managed: *mut *mut Managed,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (tensor, managed) = (handles::tensor(tensor)?, unsafe { place(managed, "managed") }?);
        managed.write(ndkeel_dlpack::lend(&tensor, false)?.as_ptr());
        Ok(())
    })
}

/// Takes over another library's host tensor on a CPU runtime. Its deleter is called exactly once,
/// even on failure. A read-only one is frozen, and its owner must not change it. ndkeel cannot tell
/// that two imports share memory, so import it once and make views of that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_from_dlpack(
    runtime: ndkeel_handle,
    managed: *mut Managed,
    tensor: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        let managed = NonNull::new(managed).ok_or_else(|| error!(Argument, "managed is null"))?;
        // SAFETY: the caller's promise.
        unsafe {
            let owned = Owned::new(managed);
            let (tensor, runtime) = (place(tensor, "tensor")?, handles::runtime(runtime)?);
            tensor.write(handles::insert(owned.memory()?.adopt(&runtime, owned)?));
        }
        Ok(())
    })
}
