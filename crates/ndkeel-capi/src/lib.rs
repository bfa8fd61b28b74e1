//! ndkeel's C interface. Its header is `include/ndkeel.h`.
//!
//! Every function gives a status, and after a failure [`ndkeel_last_error`] has the message. No panic
//! crosses the boundary. Objects are handles that are never reused, so a null, stale or mistaken one
//! is an error. Any thread may call any function.
//!
//! ```
//! use ndkeel_capi::*;
//!
//! let mut runtime = 0;
//! // SAFETY: both pointers are valid.
//! assert_eq!(unsafe { ndkeel_runtime_new(c"cpu".as_ptr(), 0, &mut runtime) }, NDKEEL_OK);
//! assert_eq!(ndkeel_release(runtime), NDKEEL_OK);
//! assert_eq!(ndkeel_runtime_seed(runtime, 1), NDKEEL_ERROR_NOT_FOUND);
//! ```
//!
//! # Safety
//! A pointer argument is null, or valid for the count that goes with it; text ends in a zero byte.
//! The `unsafe` functions ask nothing more unless they say so.
#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod call;
mod dlpack;
mod extent;
mod handles;
mod model;
mod plan;
mod pointers;
mod runtime;
mod status;
mod tensor;

pub use call::*;
pub use dlpack::{ndkeel_tensor_from_dlpack, ndkeel_tensor_to_dlpack};
pub use extent::*;
pub use handles::{ndkeel_handle, ndkeel_release};
pub use model::*;
pub use plan::*;
pub use runtime::*;
pub use status::*;
pub use tensor::*;
