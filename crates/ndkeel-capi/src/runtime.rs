//! Runtimes.

use std::ffi::c_char;

use ndkeel::Runtime;

use crate::handles::{self, ndkeel_handle};
use crate::pointers::{place, text};
use crate::status::{guard, ndkeel_status};

/// Opens "cpu", "gpu", "gpu:N" or "best". Zero threads means one for each core.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_runtime_new(
    device: *const c_char,
    threads: usize,
    runtime: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (device, runtime) = unsafe { (text(device, "device")?, place(runtime, "runtime")?) };
        let builder = Runtime::builder().device(device);
        let builder = if threads == 0 { builder } else { builder.threads(threads) };
        runtime.write(handles::insert(builder.build()?));
        Ok(())
    })
}

/// Starts the random ops afresh from a seed.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_runtime_seed(runtime: ndkeel_handle, seed: u64) -> ndkeel_status {
    guard(|| handles::runtime(runtime).map(|runtime| runtime.seed(seed)))
}

/// Sets the most bytes that the device may hold.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_runtime_set_limit(runtime: ndkeel_handle, bytes: usize) -> ndkeel_status {
    guard(|| handles::runtime(runtime).map(|runtime| runtime.context().set_limit(bytes)))
}

/// Waits until the device has done all its work. Reading a tensor waits by itself.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_runtime_synchronize(runtime: ndkeel_handle) -> ndkeel_status {
    guard(|| handles::runtime(runtime)?.synchronize())
}
