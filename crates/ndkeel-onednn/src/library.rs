//! The part of oneDNN's C interface that a convolution needs, as `dnnl.h` declares it. Versions 2 and
//! 3 differ only in how operands and convolutions are described.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};

use ndkeel_core::{Result, ensure, error};

const VARIABLE: &str = "NDKEEL_ONEDNN";

/// The newest comes first.
const USUAL: &[&str] = if cfg!(target_os = "macos") {
    &["libdnnl.3.dylib", "libdnnl.2.dylib"]
} else if cfg!(windows) {
    &["dnnl.dll"]
} else {
    &["libdnnl.so.3", "libdnnl.so.2"]
};

/// `DNNL_RUNTIME_SEQ`, `_OMP` and `_TBB`: the runtimes that need nothing from their caller.
const PLAIN_RUNTIMES: [c_uint; 3] = [1, 2, 4];

pub(crate) type Dims = [i64; 12];
pub(crate) type Handle = *mut c_void;
pub(crate) type Status = c_int;
pub(crate) type Destroy = unsafe extern "C" fn(Handle) -> Status;

/// A memory descriptor, which only the library reads.
pub(crate) type Desc = *const c_void;
/// Room for version 2's `dnnl_memory_desc_t`, which has 696 bytes in 2.6.
pub(crate) type MemoryDesc = [u64; 128];
/// Room for version 2's `dnnl_convolution_desc_t`, which has 5,976 bytes in 2.6.
type ConvolutionDesc = [u64; 1024];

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

/// Declares a struct with a field for each function, loaded from the symbol `dnnl_` + its name.
macro_rules! functions {
    ($table:ident: $($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[derive(Clone, Copy, Debug)]
        #[allow(clippy::type_complexity)]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            unsafe fn bind(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the caller has checked that this is a version whose types these are.
                unsafe {
                    Ok(Self { $($name: *library.get(concat!("dnnl_", stringify!($name)).as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    Common:
    status2str(Status) -> *const c_char;
    engine_create(*mut Handle, c_int, usize) -> Status;
    engine_destroy(Handle) -> Status;
    stream_create(*mut Handle, Handle, c_uint) -> Status;
    stream_wait(Handle) -> Status;
    stream_destroy(Handle) -> Status;
    memory_desc_equal(Desc, Desc) -> c_int;
    memory_desc_get_size(Desc) -> usize;
    memory_create(*mut Handle, Desc, Handle, *mut c_void) -> Status;
    memory_destroy(Handle) -> Status;
    reorder_primitive_desc_create(*mut Handle, Desc, Handle, Desc, Handle, Handle) -> Status;
    primitive_desc_query_md(Handle, c_int, c_int) -> Desc;
    primitive_desc_destroy(Handle) -> Status;
    primitive_create(*mut Handle, Handle) -> Status;
    primitive_execute(Handle, Handle, c_int, *const Argument) -> Status;
    primitive_destroy(Handle) -> Status;
}

functions! {
    Version2:
    memory_desc_init_by_strides(&mut MemoryDesc, c_int, &Dims, c_int, &Dims) -> Status;
    memory_desc_init_by_tag(&mut MemoryDesc, c_int, &Dims, c_int, c_int) -> Status;
    dilated_convolution_forward_desc_init(
        &mut ConvolutionDesc, c_int, c_int, Desc, Desc, Desc, Desc, &Dims, &Dims, &Dims, &Dims
    ) -> Status;
    primitive_desc_create(*mut Handle, &ConvolutionDesc, Handle, Handle, Handle) -> Status;
}

functions! {
    Version3:
    memory_desc_create_with_strides(*mut Handle, c_int, &Dims, c_int, &Dims) -> Status;
    memory_desc_create_with_tag(*mut Handle, c_int, &Dims, c_int, c_int) -> Status;
    memory_desc_destroy(Handle) -> Status;
    convolution_forward_primitive_desc_create(
        *mut Handle, Handle, c_int, c_int, Desc, Desc, Desc, Desc, &Dims, &Dims, &Dims, &Dims, Handle
    ) -> Status;
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Descriptors {
    /// Descriptors are structs that the caller owns.
    Version2(Version2),
    /// Descriptors are handles.
    Version3(Version3),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Library {
    pub(crate) version: [c_int; 3],
    pub(crate) api: Common,
    pub(crate) descriptors: Descriptors,
}

/// A handle that is destroyed when it is dropped.
pub(crate) struct Owned(pub(crate) Handle, Destroy);

// SAFETY: oneDNN's objects may be used by any one thread at a time.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is the function that destroys its kind.
        unsafe { (self.1)(self.0) };
    }
}

impl Library {
    pub(crate) fn find() -> Result<Self> {
        let asked = std::env::var_os(VARIABLE).unwrap_or_default();
        if ["", "1", "auto"].iter().any(|any| asked == *any) {
            // SAFETY: these are the names under which systems install oneDNN.
            let tries = USUAL.iter().map(|name| unsafe { Self::open(name.as_ref()) });
            let mut reasons = Vec::new();
            for outcome in tries {
                match outcome {
                    Ok(library) => return Ok(library),
                    Err(error) => reasons.push(error.to_string()),
                }
            }
            return Err(error!(NotFound, "{}", reasons.join("; ")));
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
            let descriptors = match version.numbers[0] {
                2 => Descriptors::Version2(Version2::bind(&library).map_err(failed)?),
                _ => Descriptors::Version3(Version3::bind(&library).map_err(failed)?),
            };
            let api = Common::bind(&library).map_err(failed)?;
            Ok(Self { version: version.numbers, api, descriptors })
        }
    }

    /// The handle that `create` writes, which `destroy` destroys.
    pub(crate) fn create(
        &self,
        step: &str,
        destroy: Destroy,
        create: impl FnOnce(*mut Handle) -> Status,
    ) -> Result<Owned> {
        let mut handle = std::ptr::null_mut();
        self.check(step, create(&raw mut handle))?;
        Ok(Owned(handle, destroy))
    }

    /// Turns the status of a step into an error that names both.
    pub(crate) fn check(&self, step: &str, status: Status) -> Result<()> {
        // SAFETY: it gives a constant string for every status that the library returns.
        let text = || unsafe { CStr::from_ptr((self.api.status2str)(status)) }.to_string_lossy();
        ensure!(status == 0, Helper, "oneDNN cannot {step}: {}", text());
        Ok(())
    }
}

impl Version {
    fn check(&self) -> Result<()> {
        let [major, minor, _] = self.numbers;
        ensure!(
            matches!(major, 2 | 3),
            Unsupported,
            "oneDNN {major}.{minor} is untested; 2.x or 3.x is needed"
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
        assert!(version(2).check().is_ok() && version(3).check().is_ok());
        assert!(version(4).check().unwrap_err().to_string().contains("oneDNN 4.1 is untested"));
    }
}
