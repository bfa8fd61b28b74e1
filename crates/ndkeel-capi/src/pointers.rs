//! The caller's pointers, checked as far as they can be. Each function needs its pointer to be null
//! or valid for `'a`.

use std::ffi::{CStr, c_char};
use std::{mem::MaybeUninit, slice};

use ndkeel::Result;
use ndkeel_core::{ensure, error};

fn check<T>(start: *const T, len: usize, name: &str) -> Result<()> {
    ensure!(!start.is_null(), Argument, "{name} is null");
    ensure!(start.is_aligned(), Argument, "{name} is not aligned");
    ensure!(
        len <= isize::MAX as usize / size_of::<T>(),
        Argument,
        "{name} cannot have {len} items"
    );
    Ok(())
}

pub(crate) unsafe fn items<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check(start, len, name)?;
    // SAFETY: it is not null, so the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(start, len) })
}

pub(crate) unsafe fn room<'a, T>(
    start: *mut T,
    len: usize,
    name: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check(start, len, name)?;
    // SAFETY: it is not null, so the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts_mut(start.cast(), len) })
}

/// Where one result goes. Take it before the work, so that a null pointer leaks and changes nothing.
pub(crate) unsafe fn place<'a, T>(at: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller's promise.
    Ok(&mut unsafe { room(at, 1, name) }?[0])
}

pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    check(start, 1, name)?;
    // SAFETY: it is not null, so the caller vouches that it ends in a zero.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| error!(Argument, "{name} is not UTF-8"))
}
