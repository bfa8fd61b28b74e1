//! Host tensors in and out through version 1 of DLPack, with no copy.

use std::{ffi::c_void, ptr::NonNull};

use ndkeel::{DType, Layout, Result, Runtime, Tensor};
use ndkeel_core::{DTypeSet, MAX_RANK, View, ensure, error};

use crate::handles::{self, ndkeel_handle};
use crate::pointers::{items, place};
use crate::status::{guard, ndkeel_status};

const CPU: i32 = 1;
const READ_ONLY: u64 = 1;

/// DLPack's `DLTensor`.
#[repr(C)]
#[derive(Debug)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const usize,
    strides: *const isize,
    byte_offset: u64,
}

/// DLPack's `DLManagedTensorVersioned`.
#[repr(C)]
#[derive(Debug)]
pub struct Managed {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
    flags: u64,
    tensor: Description,
}

/// DLPack's type code and width.
fn encode(dtype: DType) -> (u8, u8) {
    let code = match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_float() => 2,
        _ => u8::from(!dtype.is_signed()),
    };
    (code, 8 * dtype.size() as u8)
}

/// Lends a CPU tensor's memory, which stays valid until the receiver calls the deleter. A frozen
/// tensor is marked read-only. The receiver must keep off the memory while ndkeel runs an op on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_tensor_to_dlpack(
    tensor: ndkeel_handle,
    managed: *mut *mut Managed,
) -> ndkeel_status {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        guard(|| {
            // SAFETY: both boxes were leaked below, and DLPack calls a deleter once.
            drop(unsafe {
                Box::from_raw(Box::from_raw(managed).manager.cast::<(Tensor, Layout)>())
            });
            Ok(())
        });
    }

    guard(|| {
        // SAFETY: the caller's promise.
        let (tensor, managed) = (handles::tensor(tensor)?, unsafe { place(managed, "managed") }?);
        let (block, dtype) = (tensor.block(), tensor.dtype());
        ensure!(block.context().is_host(), Unsupported, "{tensor:?} is not in host memory");
        ensure!(tensor.format().is_none(), DType, "{tensor:?} is quantised; convert it first");
        ensure!(block.is_initialized(), Uninitialized, "{tensor:?} has not been written");
        let owner = Box::into_raw(Box::new((Tensor::clone(&tensor), tensor.layout())));
        // SAFETY: the box was just leaked.
        let (view, (code, bits)) = (unsafe { &(*owner).1 }.view(), encode(dtype));
        let start = block.host_ptr().filter(|_| !view.is_empty());
        let first = |start: NonNull<u8>| start.as_ptr().wrapping_add(view.offset() * dtype.size());
        let tensor = Description {
            data: start.map_or(std::ptr::null_mut(), first).cast(),
            device_type: CPU,
            device_id: 0,
            ndim: view.rank() as i32,
            code,
            bits,
            lanes: 1,
            shape: view.shape().as_ptr(),
            strides: view.strides().as_ptr(),
            byte_offset: 0,
        };
        let (flags, manager) = (if block.is_frozen() { READ_ONLY } else { 0 }, owner.cast());
        let lent = Managed { version: [1, 0], manager, deleter: Some(delete), flags, tensor };
        managed.write(Box::into_raw(Box::new(lent)));
        Ok(())
    })
}

/// Calls another library's deleter when dropped.
struct Owned(NonNull<Managed>);

// SAFETY: DLPack lets the receiver call the deleter from any thread.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the tensor was handed over, and the deleter has this place in every version.
        unsafe { (*self.0.as_ptr()).deleter.map(|deleter| deleter(self.0.as_ptr())) };
    }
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
        let owned =
            Owned(NonNull::new(managed).ok_or_else(|| error!(Argument, "managed is null"))?);
        // SAFETY: the caller's promise.
        unsafe {
            place(tensor, "tensor")?
                .write(handles::insert(adopt(&*handles::runtime(runtime)?, owned)?))
        };
        Ok(())
    })
}

/// `owned` must describe its memory truly.
unsafe fn adopt(runtime: &Runtime, owned: Owned) -> Result<Tensor> {
    // SAFETY: the version has this place in every version.
    let major = unsafe { (*owned.0.as_ptr()).version[0] };
    ensure!(major == 1, Unsupported, "the tensor is of DLPack {major}, not 1");
    // SAFETY: it is of version 1, and `it` is last used before `owned` is given away.
    let &Managed { flags, tensor: ref it, .. } = unsafe { owned.0.as_ref() };
    ensure!(it.device_type == CPU, Unsupported, "DLPack device {} is not the CPU", it.device_type);
    let (code, bits, lanes, rank) = (it.code, it.bits, it.lanes, it.ndim as usize);
    let dtype = DTypeSet::ANY.iter().find(|&dtype| encode(dtype) == (code, bits) && lanes == 1);
    let dtype = dtype.ok_or_else(|| {
        error!(DType, "no dtype has DLPack code {code}, {bits} bits and {lanes} lanes")
    })?;
    ensure!(rank <= MAX_RANK, Shape, "the rank is {}, and the limit {MAX_RANK}", it.ndim);

    // SAFETY: the caller's promise.
    let dense = Layout::contiguous(unsafe { items(it.shape, rank, "shape") }?)?;
    let shape = dense.shape();
    if dense.view().is_empty() {
        return runtime.from_bytes(dtype, shape, &[]);
    }
    let strides = match it.strides.is_null() {
        true => dense.view().strides(),
        // SAFETY: the caller's promise.
        false => unsafe { items(it.strides, rank, "strides") }?,
    };
    let backward = shape.iter().zip(strides).filter(|(_, stride)| **stride < 0);
    let reach = backward.map(|(extent, stride)| stride.unsigned_abs().saturating_mul(extent - 1));
    let layout = Layout::from(View::new(shape, strides, reach.fold(0, usize::saturating_add))?);
    let [before, len] =
        [layout.view().offset(), layout.view().span().end].map(|n| n * dtype.size());
    let start = it.data.cast::<u8>().wrapping_add(it.byte_offset as usize).wrapping_sub(before);
    let start = NonNull::new(start).filter(|_| !it.data.is_null());
    let start = start.ok_or_else(|| error!(Argument, "the tensor's data is null"))?;

    // SAFETY: the span is valid until the deleter runs, and is frozen at once if it is read-only.
    let block = unsafe { runtime.context().adopt_foreign(start, len, move || drop(owned)) }?;
    if flags & READ_ONLY != 0 {
        block.freeze()?;
    }
    runtime.from_block(block, dtype, layout)
}
