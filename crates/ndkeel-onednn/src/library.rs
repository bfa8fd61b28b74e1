//! The part of oneDNN 2's C interface that a convolution needs, as `dnnl.h` declares it.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};

use ndkeel_core::{Result, ensure, error};

const VARIABLE: &str = "NDKEEL_ONEDNN";
const TESTED_MAJOR: c_int = 2;
const USUAL: &str = if cfg!(target_os = "macos") {
    "libdnnl.2.dylib"
} else if cfg!(windows) {
    "dnnl.dll"
} else {
    "libdnnl.so.2"
};

/// `DNNL_RUNTIME_SEQ`, `_OMP` and `_TBB`: the runtimes that need nothing from their caller.
const PLAIN_RUNTIMES: [c_uint; 3] = [1, 2, 4];

pub(crate) type Dims = [i64; 12];
pub(crate) type Handle = *mut c_void;
pub(crate) type Status = c_int;
pub(crate) type Destroy = unsafe extern "C" fn(Handle) -> Status;

/// Room for a `dnnl_memory_desc_t`, which only the library reads. It has 696 bytes in 2.6.
pub(crate) type MemoryDesc = [u64; 128];
/// Room for a `dnnl_convolution_desc_t`, which has 5,976 bytes in 2.6.
pub(crate) type ConvolutionDesc = [u64; 1024];
type Desc = *const MemoryDesc;

#[repr(C)]
pub(crate) struct Argument {
    pub(crate) role: c_int,
    pub(crate) memory: Handle,
}

#[repr(C)]
struct Version {
    numbers: [c_int; 3],
    hash: *const c_char,
    cpu_runtime: c_uint,
    gpu_runtime: c_uint,
}

/// Declares a field for each function, and loads it from the symbol `dnnl_` + its name.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[derive(Clone, Copy, Debug)]
        #[allow(clippy::type_complexity)]
        pub(crate) struct Library {
            pub(crate) version: [c_int; 3],
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Library {
            unsafe fn bind(library: &libloading::Library, version: [c_int; 3]) -> Result<Self, libloading::Error> {
                // SAFETY: the caller has checked that this is the version whose types these are.
                unsafe {
                    Ok(Self { version, $($name: *library.get(concat!("dnnl_", stringify!($name)).as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    status2str(Status) -> *const c_char;
    engine_create(*mut Handle, c_int, usize) -> Status;
    engine_destroy(Handle) -> Status;
    stream_create(*mut Handle, Handle, c_uint) -> Status;
    stream_wait(Handle) -> Status;
    stream_destroy(Handle) -> Status;
    memory_desc_init_by_strides(*mut MemoryDesc, c_int, &Dims, c_int, &Dims) -> Status;
    memory_desc_init_by_tag(*mut MemoryDesc, c_int, &Dims, c_int, c_int) -> Status;
    memory_desc_equal(Desc, Desc) -> c_int;
    memory_desc_get_size(Desc) -> usize;
    memory_create(*mut Handle, Desc, Handle, *mut c_void) -> Status;
    memory_destroy(Handle) -> Status;
    dilated_convolution_forward_desc_init(
        *mut ConvolutionDesc, c_int, c_int, Desc, Desc, Desc, Desc, &Dims, &Dims, &Dims, &Dims
    ) -> Status;
    primitive_desc_create(*mut Handle, *const ConvolutionDesc, Handle, Handle, Handle) -> Status;
    reorder_primitive_desc_create(*mut Handle, Desc, Handle, Desc, Handle, Handle) -> Status;
    primitive_desc_query_md(Handle, c_int, c_int) -> Desc;
    primitive_desc_destroy(Handle) -> Status;
    primitive_create(*mut Handle, Handle) -> Status;
    primitive_execute(Handle, Handle, c_int, *const Argument) -> Status;
    primitive_destroy(Handle) -> Status;
}

impl Library {
    pub(crate) fn find() -> Result<Self> {
        let asked = std::env::var_os(VARIABLE).unwrap_or_default();
        if ["", "1", "auto"].iter().any(|any| asked == *any) {
            // SAFETY: this is the name under which systems install oneDNN.
            return unsafe { Self::open(USUAL.as_ref()) };
        }
        // SAFETY: whoever sets the environment chooses the process's libraries in any case.
        unsafe { Self::open(&asked) }.map_err(|error| error.context(VARIABLE))
    }

    /// # Safety
    ///
    /// As for [`OneDnn::open`](crate::OneDnn::open).
    pub(crate) unsafe fn open(path: &OsStr) -> Result<Self> {
        let failed = |why| error!(NotFound, "cannot load oneDNN from {}: {why}", path.display());
        // SAFETY: the caller vouches for the library. `dnnl_version` is the same in all versions,
        // and gives a pointer to a constant.
        unsafe {
            // It is never unloaded: its threads may outlive any handle.
            let library =
                std::mem::ManuallyDrop::new(libloading::Library::new(path).map_err(failed)?);
            let version = library.get::<unsafe extern "C" fn() -> *const Version>(b"dnnl_version");
            let version = &*version.map_err(failed)?();
            version.check()?;
            Self::bind(&library, version.numbers).map_err(failed)
        }
    }

    /// Turns the status of a step into an error that names both.
    pub(crate) fn check(&self, step: &str, status: Status) -> Result<()> {
        // SAFETY: it gives a constant string for every status that the library returns.
        let text = || unsafe { CStr::from_ptr((self.status2str)(status)) }.to_string_lossy();
        ensure!(status == 0, Helper, "oneDNN cannot {step}: {}", text());
        Ok(())
    }
}

impl Version {
    fn check(&self) -> Result<()> {
        let [major, minor, _] = self.numbers;
        ensure!(
            major == TESTED_MAJOR,
            Unsupported,
            "oneDNN {major}.{minor} is untested; {TESTED_MAJOR}.x is needed"
        );
        let plain = PLAIN_RUNTIMES.contains(&self.cpu_runtime);
        ensure!(plain, Unsupported, "this oneDNN was built for a thread pool or for SYCL");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_major_versions_are_declined() {
        let version = |major| Version {
            numbers: [major, 1, 0],
            hash: std::ptr::null(),
            cpu_runtime: 2,
            gpu_runtime: 0,
        };
        assert!(version(2).check().is_ok());
        assert!(version(3).check().unwrap_err().to_string().contains("oneDNN 3.1 is untested"));
    }
}
