//! Runs `matmul`, `linear` and `vecdot` in the system's CBLAS: OpenBLAS, MKL, Accelerate or BLIS.
//!
//! The library is loaded at run time, so nothing links to it. Where there is none, or a job has a
//! dtype or layout that BLAS cannot take, the helper declines, `explain` gives its reason, and the
//! built-in kernel runs.
//!
//! ```
//! let registry = ndkeel_platform::Registry::new(); // or a runtime's own
//! let blas = ndkeel_blas::Blas::load();
//! match blas.library() {
//!     Ok(name) => println!("using {name}"),
//!     Err(why) => println!("{why}"),
//! }
//! blas.register(&registry);
//! ```
//!
//! A helper's job runs while ndkeel's own threads are idle, so the library's threads have the cores
//! to themselves. Their number is the library's to choose, as by `OPENBLAS_NUM_THREADS`.

mod library;
mod work;

use std::sync::Arc;

use ndkeel_core::{DType, Engine, Result, error};
use ndkeel_ops::Op;
use ndkeel_platform::{Helper, Invocation, Registry, Verdict};
use ndkeel_surface::Job;

use library::Library;
use work::Work;

/// The BLAS helper. Its name is `blas`.
#[derive(Clone, Debug)]
pub struct Blas(Result<Library>);

impl Blas {
    /// Loads the library whose name or path is in `NDKEEL_BLAS`. If that is unset, empty, `1` or
    /// `auto`, it loads the first that the system has of the usual ones.
    pub fn load() -> Self {
        Self(Library::find())
    }

    /// Loads one library, by name or by path.
    ///
    /// # Safety
    ///
    /// Loading runs the library's initialisers, and any `cblas_` functions that it has must be
    /// CBLAS's, with 32-bit integers.
    #[allow(unsafe_code)]
    pub unsafe fn open(name: impl AsRef<std::ffi::OsStr>) -> Self {
        // SAFETY: the caller vouches for the library.
        Self(unsafe { Library::open(name.as_ref()) })
    }

    /// The name of the library, or why there is none.
    pub fn library(&self) -> Result<&str> {
        self.0.as_ref().map(Library::name).map_err(Clone::clone)
    }

    /// Offers the helper for its three ops on the CPU, at priority 0.
    pub fn register(self, registry: &Registry) {
        let helper = Arc::new(self);
        for op in [Op::MATMUL, Op::LINEAR, Op::VECDOT] {
            registry.register(op, Engine::Cpu, 0, helper.clone());
        }
    }
}

impl Helper for Blas {
    fn name(&self) -> &str {
        "blas"
    }

    fn usable(&self, job: &Job<'_>) -> Verdict {
        self.0.as_ref().map_err(ToString::to_string)?;
        Work::of(job)?;
        Ok(())
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        let library = self.0.as_ref().map_err(Clone::clone)?;
        let work = Work::of(call.job()).map_err(|reason| error!(Unsupported, "{reason}"))?;
        match call.job().output().dtype() {
            DType::F32 => work.run(&library.single, call),
            _ => work.run(&library.double, call),
        }
    }
}
