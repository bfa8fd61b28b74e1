//! Where jobs meet kernels. A [`Backend`] is a device's built-in kernels. A [`Helper`] is anybody's
//! faster kernel for one op on one engine. The [`Executor`] takes the borrows, chooses between them
//! for each job, falls back to the host where a device cannot go, and says what it chose.
//!
//! ```
//! use ndkeel_core::{DType, Engine, Result};
//! use ndkeel_ops::Op;
//! use ndkeel_platform::{Helper, Invocation, Registry, Verdict};
//! use ndkeel_surface::Job;
//!
//! struct Negate;
//!
//! impl Helper for Negate {
//!     fn name(&self) -> &str {
//!         "negate"
//!     }
//!
//!     fn usable(&self, job: &Job<'_>) -> Verdict {
//!         if job.output().dtype() == DType::F32 { Ok(()) } else { Err("only float32".into()) }
//!     }
//!
//!     fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
//!         let x = call.input::<f32>(0)?;
//!         call.output::<f32>(0)?.fill(x.iter().map(|x| -x));
//!         Ok(())
//!     }
//! }
//!
//! Registry::new().register(Op::NEGATIVE, Engine::Cpu, 0, std::sync::Arc::new(Negate));
//! ```

mod backend;
mod batch;
mod cache;
mod custom;
mod executor;
mod explain;
mod helper;
mod host_array;
mod invocation;
mod registry;
mod shadow;
mod stage;

pub use backend::{Backend, Commands, Program, Verdict};
pub use batch::Batch;
#[doc(hidden)]
pub use cache::{Borrowed, Input, Lowered};
pub use custom::CustomOp;
pub use executor::Executor;
pub use explain::{Explanation, JobReport};
pub use helper::{Helper, HelperStats};
pub use host_array::{HostArray, HostArrayMut};
pub use invocation::Invocation;
pub use registry::Registry;
pub use stage::{Compiled, Launch, Stage};
