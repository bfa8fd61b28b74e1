//! Tensors.

use std::ffi::c_void;

use ndkeel::DType;
use ndkeel_core::{ensure, error};

use crate::handles::{self, ndkeel_handle};
use crate::pointers::{items, place, room};
use crate::status::{guard, ndkeel_status};

/// The type of a tensor's elements. A surface uses the same numbers.
pub type ndkeel_dtype = i32;

/// `bool`.
pub const NDKEEL_BOOL: ndkeel_dtype = 0;
/// `int8`.
pub const NDKEEL_INT8: ndkeel_dtype = 1;
/// `int16`.
pub const NDKEEL_INT16: ndkeel_dtype = 2;
/// `int32`.
pub const NDKEEL_INT32: ndkeel_dtype = 3;
/// `int64`.
pub const NDKEEL_INT64: ndkeel_dtype = 4;
/// `uint8`.
pub const NDKEEL_UINT8: ndkeel_dtype = 5;
/// `uint16`.
pub const NDKEEL_UINT16: ndkeel_dtype = 6;
/// `uint32`.
pub const NDKEEL_UINT32: ndkeel_dtype = 7;
/// `uint64`.
pub const NDKEEL_UINT64: ndkeel_dtype = 8;
/// `float16`.
pub const NDKEEL_FLOAT16: ndkeel_dtype = 9;
/// `bfloat16`.
pub const NDKEEL_BFLOAT16: ndkeel_dtype = 10;
/// `float32`.
pub const NDKEEL_FLOAT32: ndkeel_dtype = 11;
/// `float64`.
pub const NDKEEL_FLOAT64: ndkeel_dtype = 12;

/// The most axes that a tensor may have.
pub const NDKEEL_MAX_RANK: usize = 32;
const _: () = assert!(NDKEEL_MAX_RANK == ndkeel_core::MAX_RANK);

/// A tensor that holds a copy of `bytes` bytes of elements, in row-major order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_new(
    runtime: ndkeel_handle,
    dtype: ndkeel_dtype,
    shape: *const usize,
    rank: usize,
    data: *const c_void,
    bytes: usize,
    tensor: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        ensure!(rank <= NDKEEL_MAX_RANK, Shape, "{rank} axes are more than {NDKEEL_MAX_RANK}");
        // SAFETY: the caller's promise.
        let (shape, data, tensor) = unsafe {
            (
                items(shape, rank, "shape")?,
                items(data.cast(), bytes, "data")?,
                place(tensor, "tensor")?,
            )
        };
        let known = DType::from_code(dtype as u64);
        let dtype = known.ok_or_else(|| error!(DType, "no dtype has the code {dtype}"))?;
        tensor.write(handles::insert(handles::runtime(runtime)?.from_bytes(dtype, shape, data)?));
        Ok(())
    })
}

/// Gives a tensor's dtype, rank and extents. `shape` has room for `NDKEEL_MAX_RANK` of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_describe(
    tensor: ndkeel_handle,
    dtype: *mut ndkeel_dtype,
    rank: *mut usize,
    shape: *mut usize,
) -> ndkeel_status {
    guard(|| {
        let tensor = handles::tensor(tensor)?;
        // SAFETY: the caller's promise.
        let (dtype, rank, shape) = unsafe {
            (place(dtype, "dtype")?, place(rank, "rank")?, room(shape, tensor.rank(), "shape")?)
        };
        dtype.write(tensor.dtype().code().into());
        rank.write(tensor.rank());
        shape.write_copy_of_slice(&tensor.shape());
        Ok(())
    })
}

/// Copies the elements out in row-major order. `bytes` is exactly their size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_read(
    tensor: ndkeel_handle,
    data: *mut c_void,
    bytes: usize,
) -> ndkeel_status {
    guard(|| {
        let tensor = handles::tensor(tensor)?;
        let size = tensor.len() * tensor.dtype().size();
        ensure!(bytes == size, Argument, "{tensor:?} has {size} bytes, not {bytes}");
        let elements = tensor.to_bytes()?;
        // SAFETY: the caller's promise.
        unsafe { room(data.cast::<u8>(), bytes, "data") }?.write_copy_of_slice(&elements);
        Ok(())
    })
}

/// Replaces the elements, in row-major order. `bytes` is exactly their size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_write(
    tensor: ndkeel_handle,
    data: *const c_void,
    bytes: usize,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (tensor, data) =
            (handles::tensor(tensor)?, unsafe { items(data.cast(), bytes, "data") }?);
        tensor.assign(tensor.runtime().from_bytes(tensor.dtype(), tensor.shape(), data)?)
    })
}

/// Makes a tensor a constant, so that kernels may keep forms derived from it.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_tensor_freeze(tensor: ndkeel_handle) -> ndkeel_status {
    guard(|| handles::tensor(tensor)?.as_ref().clone().freeze().map(drop))
}

/// A copy of a tensor on any runtime.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_to(
    tensor: ndkeel_handle,
    runtime: ndkeel_handle,
    copy: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let copy = unsafe { place(copy, "copy") }?;
        copy.write(handles::insert(handles::tensor(tensor)?.to(&*handles::runtime(runtime)?)?));
        Ok(())
    })
}
