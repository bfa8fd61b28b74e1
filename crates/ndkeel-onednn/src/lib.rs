//! Runs float32 `conv2d` in oneDNN.
//!
//! The library, of major version 2 or 3, is loaded at run time, so nothing links to it. Where there
//! is none, or a job has a dtype or layout that oneDNN cannot take, the helper declines, `explain`
//! gives its reason, and the built-in kernel runs.
//!
//! ```
//! let registry = ndkeel_platform::Registry::new(); // or a runtime's own
//! let onednn = ndkeel_onednn::OneDnn::load();
//! match onednn.version() {
//!     Ok([major, minor, patch]) => println!("using oneDNN {major}.{minor}.{patch}"),
//!     Err(why) => println!("{why}"),
//! }
//! onednn.register(&registry);
//! ```
//!
//! Each context gets one engine and one stream, which live in its slots. The library chooses its
//! own number of threads, as by `OMP_NUM_THREADS`.

mod convolution;
mod describe;
mod library;
mod session;

use std::sync::Arc;

use ndkeel_core::{Engine, Result, error};
use ndkeel_ops::Op;
use ndkeel_platform::{Helper, Invocation, Registry, Verdict};
use ndkeel_surface::Job;
use parking_lot::Mutex;

use convolution::Convolution;
use library::Library;
use session::Session;

/// The oneDNN helper. Its name is `onednn`.
#[derive(Clone, Debug)]
pub struct OneDnn(Result<Library>);

impl OneDnn {
    /// Loads the library whose name or path is in `NDKEEL_ONEDNN`. If that is unset, empty, `1` or
    /// `auto`, it loads the system's.
    pub fn load() -> Self {
        Self(Library::find())
    }

    /// Loads one library, by name or by path.
    ///
    /// # Safety
    ///
    /// Loading runs the library's initialisers, and any `dnnl_` functions that it has must be
    /// oneDNN's.
    #[allow(unsafe_code)]
    pub unsafe fn open(name: impl AsRef<std::ffi::OsStr>) -> Self {
        // SAFETY: the caller vouches for the library.
        Self(unsafe { Library::open(name.as_ref()) })
    }

    /// The library's major, minor and patch version, or why there is no library.
    pub fn version(&self) -> Result<[i32; 3]> {
        self.0.as_ref().map(|library| library.version).map_err(Clone::clone)
    }

    /// Offers the helper for `conv2d` on the CPU, at priority 0.
    pub fn register(self, registry: &Registry) {
        registry.register(Op::CONV2D, Engine::Cpu, 0, Arc::new(self));
    }
}

impl Helper for OneDnn {
    fn name(&self) -> &str {
        "onednn"
    }

    fn usable(&self, job: &Job<'_>) -> Verdict {
        self.0.as_ref().map_err(ToString::to_string)?;
        Convolution::of(job)?;
        Ok(())
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        let library = self.0.clone()?;
        let convolution =
            Convolution::of(call.job()).map_err(|reason| error!(Unsupported, "{reason}"))?;
        let context = call.context();
        let session =
            context.slots().get_or_insert_with(|| Session::new(library).map(Mutex::new))?;
        let inputs = (0..call.job().inputs().len()).map(|index| call.input::<f32>(index));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = inputs.iter().map(|input| input.span()).collect();
        session.lock().convolve(context, &convolution, &inputs, call.output::<f32>(0)?.span())
    }
}
