//! The vocabulary that every ndkeel crate shares: dtypes, shapes, symbolic extents, strided
//! layouts, device ids and errors. Nothing here owns tensor memory or runs an op.
//!
//! ```
//! use ndkeel_core::Layout;
//!
//! let matrix = Layout::contiguous([2, 3])?;
//! let column = matrix.permute(&[1, 0])?.slice(0, Some(1), Some(2), 1)?;
//! assert_eq!(column.view().offsets().collect::<Vec<_>>(), [1, 4]);
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
#![forbid(unsafe_code)]

// Surfaces store extents and strides as 64-bit words and lend them out as `usize` and `isize`.
#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("ndkeel needs a 64-bit little-endian target");

mod blocks;
mod device;
mod dim;
mod dtype;
mod element;
mod error;
mod extent;
mod layout;
mod scalar;
mod shape;
mod shared;
mod sizes;
mod view;

pub use blocks::BlockFormat;
/// The terms in which a [`BlockFormat`] is defined, for backends.
#[doc(hidden)]
pub mod definition {
    pub use crate::blocks::{Base, Definition, Factor, Field, Integers, Levels};
}
pub use device::{DeviceId, Engine};
pub use dim::{Dim, Symbol};
#[doc(hidden)]
pub use dim::{Guard, Point};
pub use dtype::{DType, DTypeSet};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use extent::{Extent, Whole};
pub use half::{bf16, f16};
pub use layout::Layout;
pub use scalar::Scalar;
pub use shape::{Dims, MAX_RANK, Shape, resolve_axes, resolve_axis};
pub use shared::SharedLayout;
pub use sizes::{SignedSizes, Sizes};
pub use view::{Strides, View};
