//! Errors and panics as status codes and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ndkeel::{ErrorKind, Result};

/// `NDKEEL_OK`, or the kind of error. Later versions may add kinds.
pub type ndkeel_status = i32;

/// Success.
pub const NDKEEL_OK: ndkeel_status = 0;
/// A bug in ndkeel.
pub const NDKEEL_ERROR_INTERNAL: ndkeel_status = 1;
/// Shapes, axes or strides that do not fit the op or each other.
pub const NDKEEL_ERROR_SHAPE: ndkeel_status = 2;
/// A dtype that the op does not take, or operands of different dtypes.
pub const NDKEEL_ERROR_DTYPE: ndkeel_status = 3;
/// Any other argument that is missing, unknown or out of its range.
pub const NDKEEL_ERROR_ARGUMENT: ndkeel_status = 4;
/// An index, in a tensor of indices, that lies outside its axis.
pub const NDKEEL_ERROR_INDEX_OUT_OF_RANGE: ndkeel_status = 5;
/// An output that overlaps itself or an input.
pub const NDKEEL_ERROR_OVERLAP: ndkeel_status = 6;
/// The device, or the limit set for it, has no room.
pub const NDKEEL_ERROR_OUT_OF_MEMORY: ndkeel_status = 7;
/// A read of memory that was never written.
pub const NDKEEL_ERROR_UNINITIALIZED: ndkeel_status = 8;
/// A use of memory that was freed.
pub const NDKEEL_ERROR_FREED: ndkeel_status = 9;
/// A conflict with a live host view of the same memory.
pub const NDKEEL_ERROR_BUSY: ndkeel_status = 10;
/// A write to a constant.
pub const NDKEEL_ERROR_READ_ONLY: ndkeel_status = 11;
/// Operands that live on different devices or runtimes.
pub const NDKEEL_ERROR_DEVICE_MISMATCH: ndkeel_status = 12;
/// No device matches the request.
pub const NDKEEL_ERROR_NO_DEVICE: ndkeel_status = 13;
/// The device is gone, and its memory with it.
pub const NDKEEL_ERROR_DEVICE_LOST: ndkeel_status = 14;
/// The device cannot do this, and may not fall back to the host.
pub const NDKEEL_ERROR_UNSUPPORTED: ndkeel_status = 15;
/// A call that has no meaning while a plan is being recorded.
pub const NDKEEL_ERROR_RECORDING: ndkeel_status = 16;
/// A helper failed, panicked, or disagreed with the built-in kernel.
pub const NDKEEL_ERROR_HELPER: ndkeel_status = 17;
/// A shader did not compile, or the GPU refused a command.
pub const NDKEEL_ERROR_SHADER: ndkeel_status = 18;
/// A cache or registry has no such entry.
pub const NDKEEL_ERROR_NOT_FOUND: ndkeel_status = 19;
/// A file, an expression or a packed surface is malformed.
pub const NDKEEL_ERROR_FORMAT: ndkeel_status = 20;
/// The operating system refused a read or a write.
pub const NDKEEL_ERROR_IO: ndkeel_status = 21;

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

/// The message of this thread's latest failure, in UTF-8. It is valid until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of a C function.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> ndkeel_status {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return NDKEEL_OK,
        Ok(Err(error)) => (code(error.kind()), error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
            (NDKEEL_ERROR_INTERNAL, format!("ndkeel panicked: {}", text.unwrap_or("no message")))
        }
    };
    // A thread that is ending has nowhere to keep a message, but still gets the status.
    let _ = MESSAGE
        .try_with(|it| it.replace(CString::new(text.replace('\0', " ")).unwrap_or_default()));
    status
}

fn code(kind: ErrorKind) -> ndkeel_status {
    match kind {
        ErrorKind::Shape => NDKEEL_ERROR_SHAPE,
        ErrorKind::DType => NDKEEL_ERROR_DTYPE,
        ErrorKind::Argument => NDKEEL_ERROR_ARGUMENT,
        ErrorKind::IndexOutOfRange => NDKEEL_ERROR_INDEX_OUT_OF_RANGE,
        ErrorKind::Overlap => NDKEEL_ERROR_OVERLAP,
        ErrorKind::OutOfMemory { .. } => NDKEEL_ERROR_OUT_OF_MEMORY,
        ErrorKind::Uninitialized => NDKEEL_ERROR_UNINITIALIZED,
        ErrorKind::Freed => NDKEEL_ERROR_FREED,
        ErrorKind::Busy => NDKEEL_ERROR_BUSY,
        ErrorKind::ReadOnly => NDKEEL_ERROR_READ_ONLY,
        ErrorKind::DeviceMismatch => NDKEEL_ERROR_DEVICE_MISMATCH,
        ErrorKind::NoDevice => NDKEEL_ERROR_NO_DEVICE,
        ErrorKind::DeviceLost => NDKEEL_ERROR_DEVICE_LOST,
        ErrorKind::Unsupported => NDKEEL_ERROR_UNSUPPORTED,
        ErrorKind::Recording => NDKEEL_ERROR_RECORDING,
        ErrorKind::Helper => NDKEEL_ERROR_HELPER,
        ErrorKind::Shader => NDKEEL_ERROR_SHADER,
        ErrorKind::NotFound => NDKEEL_ERROR_NOT_FOUND,
        ErrorKind::Format => NDKEEL_ERROR_FORMAT,
        ErrorKind::Io => NDKEEL_ERROR_IO,
        _ => NDKEEL_ERROR_INTERNAL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_stops_at_the_boundary() {
        assert_eq!(guard(|| panic!("a bug")), NDKEEL_ERROR_INTERNAL);
        assert_eq!(MESSAGE.take().as_c_str(), c"ndkeel panicked: a bug");
    }
}
