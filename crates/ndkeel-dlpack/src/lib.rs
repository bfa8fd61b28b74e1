//! Host tensors in and out through DLPack, with no copy. The C interface and the Python package share
//! this.
#![allow(unsafe_code)]

mod strided;

use std::{ffi::c_void, ptr::NonNull, slice};

use ndkeel::{DType, Layout, Result, Tensor};
use ndkeel_core::{DTypeSet, MAX_RANK, ensure, error};

pub use strided::Strided;

const CPU: i32 = 1;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// DLPack's `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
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

/// DLPack's `DLManagedTensor`, from before version 1. It cannot say that memory is read-only.
#[repr(C)]
#[derive(Debug)]
pub struct Unversioned {
    tensor: Description,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Unversioned)>,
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

/// What a lent tensor's description points into.
type Loan = (Tensor, Strided);

/// The description, and the leaked [`Loan`] that keeps it true.
fn describe(tensor: &Tensor) -> Result<(Description, *mut c_void)> {
    let loan = Box::leak(Box::<Loan>::new((tensor.clone(), Strided::of(tensor)?)));
    let (memory, (code, bits)) = (&loan.1, encode(tensor.dtype()));
    let description = Description {
        data: memory.first.cast(),
        device_type: CPU,
        device_id: 0,
        ndim: memory.shape.len() as i32,
        code,
        bits,
        lanes: 1,
        shape: memory.shape.as_ptr(),
        strides: memory.strides.as_ptr(),
        byte_offset: 0,
    };
    Ok((description, std::ptr::from_mut(loan).cast()))
}

/// `manager` must come from [`describe`], and be given once.
unsafe fn end_loan(manager: *mut c_void) {
    // SAFETY: the caller's promise.
    let loan = unsafe { Box::from_raw(manager.cast::<Loan>()) };
    // A panic may not unwind into another library.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(loan)));
}

/// Lends a CPU tensor's memory until the receiver calls the deleter. A frozen one is marked read-only.
/// `is_copy` tells the receiver that nobody else has it.
pub fn lend(tensor: &Tensor, is_copy: bool) -> Result<NonNull<Managed>> {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        // SAFETY: it was leaked below, and DLPack calls a deleter once.
        unsafe { end_loan(Box::from_raw(managed).manager) }
    }
    let flags = u64::from(tensor.block().is_frozen()) * READ_ONLY + u64::from(is_copy) * IS_COPIED;
    let (tensor, manager) = describe(tensor)?;
    let lent = Managed { version: [1, 0], manager, deleter: Some(delete), flags, tensor };
    Ok(Box::leak(Box::new(lent)).into())
}

/// [`lend`] for a receiver that does not know version 1. It refuses a frozen tensor.
pub fn lend_unversioned(tensor: &Tensor) -> Result<NonNull<Unversioned>> {
    unsafe extern "C" fn delete(managed: *mut Unversioned) {
        // SAFETY: it was leaked below, and DLPack calls a deleter once.
        unsafe { end_loan(Box::from_raw(managed).manager) }
    }
    let is_frozen = tensor.block().is_frozen();
    ensure!(!is_frozen, ReadOnly, "{tensor:?} is read-only, which needs version 1 of DLPack");
    let (tensor, manager) = describe(tensor)?;
    Ok(Box::leak(Box::new(Unversioned { tensor, manager, deleter: Some(delete) })).into())
}

/// A tensor that has been handed over. Dropping it calls its deleter.
#[derive(Debug)]
pub struct Owned(Pointer);

#[derive(Debug)]
enum Pointer {
    Versioned(*mut Managed),
    Unversioned(*mut Unversioned),
}

// SAFETY: DLPack lets the receiver call the deleter from any thread.
unsafe impl Send for Owned {}

impl Owned {
    /// Takes a tensor over.
    ///
    /// # Safety
    ///
    /// It must be a valid one of any version from 1, whose deleter nobody else will call.
    pub unsafe fn new(managed: NonNull<Managed>) -> Self {
        Self(Pointer::Versioned(managed.as_ptr()))
    }

    /// Takes over a tensor from before version 1.
    ///
    /// # Safety
    ///
    /// It must be a valid one, whose deleter nobody else will call.
    pub unsafe fn unversioned(managed: NonNull<Unversioned>) -> Self {
        Self(Pointer::Unversioned(managed.as_ptr()))
    }

    /// Where its elements lie, for as long as it lives.
    pub fn memory(&self) -> Result<Strided> {
        let (it, flags) = match self.0 {
            // SAFETY: the version has this place in every version, and the rest is read only for 1.
            Pointer::Versioned(managed) => unsafe {
                let major = (*managed).version[0];
                ensure!(major == 1, Unsupported, "the tensor is of DLPack {major}, not 1");
                ((*managed).tensor, (*managed).flags)
            },
            // SAFETY: it is valid until it is dropped.
            Pointer::Unversioned(managed) => (unsafe { (*managed).tensor }, 0),
        };
        let Description { device_type, code, bits, lanes, ndim, .. } = it;
        ensure!(device_type == CPU, Unsupported, "DLPack device {device_type} is not the CPU");
        let dtype = DTypeSet::ANY.iter().find(|&it| encode(it) == (code, bits) && lanes == 1);
        let dtype = dtype.ok_or_else(|| {
            error!(DType, "no dtype has DLPack code {code}, {bits} bits and {lanes} lanes")
        })?;
        ensure!(ndim as usize <= MAX_RANK, Shape, "the rank is {ndim}, and the limit {MAX_RANK}");
        // SAFETY: a valid tensor has as many extents as axes.
        let shape = unsafe { items(it.shape, ndim as usize, "shape") }?;
        let strides = match it.strides.is_null() {
            true => Layout::contiguous(&shape[..])?.strides().to_vec(),
            // SAFETY: and as many strides, if it has any.
            false => unsafe { items(it.strides, ndim as usize, "strides") }?,
        };
        let offset = if it.data.is_null() { 0 } else { it.byte_offset as usize };
        let first = it.data.cast::<u8>().wrapping_add(offset);
        Ok(Strided { first, dtype, shape, strides, read_only: flags & READ_ONLY != 0 })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the tensor was handed over, and the deleter has this place in every version.
        unsafe {
            match self.0 {
                Pointer::Versioned(it) => (*it).deleter.map(|deleter| deleter(it)),
                Pointer::Unversioned(it) => (*it).deleter.map(|deleter| deleter(it)),
            }
        };
    }
}

/// `start` must be null, or valid for `len` items.
unsafe fn items<T: Clone>(start: *const T, len: usize, name: &str) -> Result<Vec<T>> {
    if len == 0 {
        return Ok(Vec::new());
    }
    ensure!(!start.is_null(), Argument, "{name} is null");
    ensure!(start.is_aligned(), Argument, "{name} is not aligned");
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(start, len) }.to_vec())
}
