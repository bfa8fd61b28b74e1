//! CPU memory shared with other libraries: DLPack's capsules and the buffer protocol, both ways.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::{self, NonNull};

use ndkeel::DType as Type;
use ndkeel_dlpack::{Owned, Strided};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyMemoryView};

use crate::array::{Array, Given};
use crate::device;
use crate::dtype::DType;
use crate::errors::{Outcome, expected};
use crate::values::ensure_readable;
use crate::work::{briefly, work};

const VERSIONED: &CStr = c"dltensor_versioned";
const UNVERSIONED: &CStr = c"dltensor";

fn refused(reason: impl ToString) -> PyErr {
    PyBufferError::new_err(reason.to_string())
}

/// The tensor of a capsule that nobody has consumed. Renaming it marks it as consumed.
///
/// A capsule with one of DLPack's names must hold what that name says.
unsafe fn consume(capsule: *mut ffi::PyObject) -> Option<Owned> {
    // SAFETY: the caller's promise, and the new names are static.
    unsafe {
        let take = |name: &CStr, used: &'static CStr| {
            (ffi::PyCapsule_IsValid(capsule, name.as_ptr()) == 1).then_some(())?;
            let pointer = NonNull::new(ffi::PyCapsule_GetPointer(capsule, name.as_ptr()));
            ffi::PyCapsule_SetName(capsule, used.as_ptr());
            pointer
        };
        match take(VERSIONED, c"used_dltensor_versioned") {
            Some(managed) => Some(Owned::new(managed.cast())),
            None => take(UNVERSIONED, c"used_dltensor").map(|it| Owned::unversioned(it.cast())),
        }
    }
}

/// A DLPack capsule of a CPU array. `copy` is as in `__dlpack__`.
#[pyfunction]
pub(crate) fn to_capsule(
    py: Python<'_>,
    x: Given,
    is_versioned: bool,
    copy: Option<bool>,
) -> Outcome<Bound<'_, PyCapsule>> {
    unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
        // SAFETY: the capsule was made below.
        drop(unsafe { consume(capsule) });
    }
    ensure_readable()?;
    let memory = Strided::of(&x.0).map_err(refused)?;
    // PyTorch aborts on a negative stride, and a producer is not told who asks.
    let obstacle = match memory.strides.iter().any(|&stride| stride < 0) {
        true => Some("it has a negative stride"),
        false => (memory.read_only && !is_versioned).then_some("it is read-only"),
    };
    if let (Some(obstacle), Some(false)) = (obstacle, copy) {
        return Err(refused(format!("the array can be exported only as a copy: {obstacle}")).into());
    }
    let is_copy = obstacle.is_some() || copy == Some(true);
    let tensor = if is_copy { work(py, x.0.runtime(), || x.0.copy())? } else { x.0 };
    let (pointer, name) = match is_versioned {
        true => (ndkeel_dlpack::lend(&tensor, is_copy)?.cast(), VERSIONED),
        false => (ndkeel_dlpack::lend_unversioned(&tensor)?.cast(), UNVERSIONED),
    };
    // SAFETY: the pointer is what the name says, and is deleted by its consumer or else by `destroy`.
    Ok(unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, name, Some(destroy)) }?)
}

/// The array in a DLPack capsule, over the same memory.
#[pyfunction]
pub(crate) fn from_capsule(capsule: &Bound<'_, PyAny>) -> Outcome<Array> {
    // SAFETY: that is DLPack's contract, and anything but a capsule is found invalid.
    let owned = unsafe { consume(capsule.as_ptr()) };
    let owned =
        owned.ok_or_else(|| expected("a DLPack capsule that has not been used", capsule))?;
    let (memory, runtime) = (owned.memory().map_err(refused)?, device::cpu()?);
    // A deleter may take the GIL. As a Python object, one that is dropped without it waits its turn.
    let owner = PyCapsule::new_with_value(capsule.py(), owned, c"ndkeel.owner")?.unbind();
    // SAFETY: the memory lasts until the deleter runs. As between any two arrays of Python's, the
    // program must not write it from another thread meanwhile.
    Ok(Array::of(unsafe { memory.adopt(&runtime, owner) }.map_err(refused)?))
}

/// An array over the memory of a view that nobody else holds. None if the elements are not aligned.
#[pyfunction]
pub(crate) fn from_buffer(view: &Bound<'_, PyMemoryView>, dtype: &DType) -> Outcome<Option<Array>> {
    let (shape, strides): (Vec<usize>, Vec<isize>) =
        (view.getattr("shape")?.extract()?, view.getattr("strides")?.extract()?);
    let mut buffer = ffi::Py_buffer::new();
    // SAFETY: the buffer is released at once, and the view keeps the memory after that.
    let (first, size, read_only) = unsafe {
        if ffi::PyObject_GetBuffer(view.as_ptr(), &raw mut buffer, ffi::PyBUF_RECORDS_RO) != 0 {
            return Err(PyErr::fetch(view.py()).into());
        }
        let found = (buffer.buf.cast::<u8>(), buffer.itemsize, buffer.readonly != 0);
        ffi::PyBuffer_Release(&raw mut buffer);
        found
    };
    let (dtype, address) = (dtype.0, first.addr() as isize);
    if size as usize != dtype.size() || strides.iter().chain([&address]).any(|it| it % size != 0) {
        return Ok(None);
    }
    let strides = strides.iter().map(|stride| stride / size).collect();
    let (memory, runtime) = (Strided { first, dtype, shape, strides, read_only }, device::cpu()?);
    // SAFETY: the view keeps the memory, and nobody else can release it. See also `from_capsule`.
    Ok(Some(Array::of(briefly(|| unsafe { memory.adopt(&runtime, view.clone().unbind()) })?)))
}

fn format(dtype: Type) -> Option<&'static CStr> {
    // NumPy takes `q` for a type of its own where `long` has 64 bits too.
    let [signed, unsigned] =
        if size_of::<std::ffi::c_long>() == 8 { [c"l", c"L"] } else { [c"q", c"Q"] };
    Some(match dtype {
        Type::Bool => c"?",
        Type::I8 => c"b",
        Type::I16 => c"h",
        Type::I32 => c"i",
        Type::I64 => signed,
        Type::U8 => c"B",
        Type::U16 => c"H",
        Type::U32 => c"I",
        Type::U64 => unsigned,
        Type::F16 => c"e",
        Type::F32 => c"f",
        Type::F64 => c"d",
        _ => return None,
    })
}

/// `view` must be valid for writes.
pub(crate) unsafe fn fill_buffer(
    array: Bound<'_, Array>,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    // SAFETY: the caller's promise.
    unsafe { view.write(ffi::Py_buffer::new()) };
    ensure_readable()?;
    let (tensor, wants) = (&array.get().0, |flag: c_int| flags & flag == flag);
    let Strided { first, dtype, shape, strides, read_only } =
        Strided::of(tensor).map_err(refused)?;
    let format = format(dtype).ok_or_else(|| refused(format!("a buffer cannot hold {dtype}")))?;
    let (layout, rank, size) = (tensor.layout(), shape.len(), dtype.size() as isize);
    let is_rows = layout.view().is_contiguous();
    let reversed: Vec<_> = (0..rank as i64).rev().collect();
    let is_columns = layout.permute(&reversed).is_ok_and(|it| it.view().is_contiguous());
    let fits = (is_rows || wants(ffi::PyBUF_STRIDES) && !wants(ffi::PyBUF_C_CONTIGUOUS))
        && (is_columns || !wants(ffi::PyBUF_F_CONTIGUOUS))
        && (is_rows || is_columns || !wants(ffi::PyBUF_ANY_CONTIGUOUS));
    if !fits {
        return Err(refused("the array is not contiguous"));
    }
    // An element of a broadcast view stands for many, so NumPy's are read-only too.
    let read_only =
        read_only || !layout.view().is_empty() && layout.view().steps().any(|it| it.1 == 0);
    if read_only && wants(ffi::PyBUF_WRITABLE) {
        return Err(refused("the array is read-only"));
    }
    let numbers = shape.iter().map(|&it| it as isize).chain(strides.iter().map(|it| it * size));
    let numbers = Box::leak(Box::new(numbers.collect::<Vec<_>>()));
    let start = numbers.as_mut_ptr();
    let given = |flag, at: usize| {
        if wants(flag) && rank > 0 { start.wrapping_add(at) } else { ptr::null_mut() }
    };
    let buffer = ffi::Py_buffer {
        buf: if first.is_null() {
            NonNull::<u64>::dangling().as_ptr().cast()
        } else {
            first.cast()
        },
        len: (layout.view().len() as isize).saturating_mul(size),
        itemsize: size,
        readonly: read_only.into(),
        ndim: if wants(ffi::PyBUF_ND) { rank as c_int } else { 1 },
        format: if wants(ffi::PyBUF_FORMAT) { format.as_ptr().cast_mut() } else { ptr::null_mut() },
        shape: given(ffi::PyBUF_ND, 0),
        strides: given(ffi::PyBUF_STRIDES, rank),
        suboffsets: ptr::null_mut(),
        internal: ptr::from_mut(numbers).cast(),
        obj: array.into_ptr(),
    };
    // SAFETY: the caller's promise.
    unsafe { view.write(buffer) };
    Ok(())
}

/// `view` must have been filled by [`fill_buffer`], and be released once.
pub(crate) unsafe fn release_buffer(view: *mut ffi::Py_buffer) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Vec<isize>>()) });
}
