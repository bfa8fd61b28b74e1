//! Integer parameters, and the symbolic extents that are made from them.

use std::ffi::c_char;

use ndkeel::{Dim, Integer, Result};
use ndkeel_core::error;

use crate::handles::{self, ndkeel_handle};
use crate::pointers::place;
use crate::status::{guard, ndkeel_status};

/// An extent, with its parameter if it is one.
struct Extent(Dim, Option<Integer>);

pub(crate) fn dim(handle: ndkeel_handle) -> Result<Dim> {
    handles::get::<Extent>(handle, "symbolic extent").map(|extent| extent.0.clone())
}

unsafe fn give(out: *mut ndkeel_handle, make: impl FnOnce() -> Result<Extent>) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { place(out, "extent") }?.write(handles::insert(make()?));
        Ok(())
    })
}

/// Makes an integer parameter, which starts at `least`. It is an extent: as an `NDKEEL_ARG_EXTENT`
/// it can be an operand, a size, or the start or length of `narrow`, and a recorded plan follows it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_integer_new(
    runtime: ndkeel_handle,
    least: usize,
    most: usize,
    extent: *mut ndkeel_handle,
) -> ndkeel_status {
    let make = || {
        handles::runtime(runtime)?.integer(least..=most).map(|it| Extent((&it).into(), Some(it)))
    };
    // SAFETY: the caller's promise.
    unsafe { give(extent, make) }
}

/// Changes an integer parameter, within its bounds, for every later call and launch.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_integer_set(integer: ndkeel_handle, value: usize) -> ndkeel_status {
    guard(|| match &handles::get::<Extent>(integer, "parameter")?.1 {
        Some(integer) => integer.set(value),
        None => Err(error!(Argument, "extent {integer} is not a parameter")),
    })
}

/// Makes an extent of a constant value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_extent_constant(
    value: i64,
    extent: *mut ndkeel_handle,
) -> ndkeel_status {
    // SAFETY: the caller's promise.
    unsafe { give(extent, || Ok(Extent(value.into(), None))) }
}

/// Makes the extent `left OPERATION right`, for `'+'`, `'-'`, `'*'`, or `'/'`, which rounds down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_extent_combine(
    left: ndkeel_handle,
    operation: c_char,
    right: ndkeel_handle,
    extent: *mut ndkeel_handle,
) -> ndkeel_status {
    let make = || match (dim(left)?, char::from(operation.to_ne_bytes()[0]), dim(right)?) {
        (left, '+', right) => Ok(left + right),
        (left, '-', right) => Ok(left - right),
        (left, '*', right) => Ok(left * right),
        (left, '/', right) => Ok(left / right),
        (_, other, _) => Err(error!(Argument, "{other:?} is not +, -, * or /")),
    };
    // SAFETY: the caller's promise.
    unsafe { give(extent, || make().map(|dim| Extent(dim, None))) }
}

/// Gives the extent of one axis of a tensor. While recording, it follows the tensor's parameters,
/// and `ndkeel_tensor_describe` of such a tensor fails the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_extent(
    tensor: ndkeel_handle,
    axis: i64,
    extent: *mut ndkeel_handle,
) -> ndkeel_status {
    // SAFETY: the caller's promise.
    unsafe { give(extent, || Ok(Extent(handles::tensor(tensor)?.extent(axis)?, None))) }
}
