//! Constants in device memory, made once and kept within a budget.
//!
//! A [`ConstantCache`] maps a [`Descriptor`], or a caller's key, to a [`Holder`], which has one
//! frozen block for each dtype that has been asked for. A hit takes no exclusive lock and allocates
//! nothing. Eviction only drops the cache's own handles, so a constant in use stays valid.
//!
//! ```
//! use ndkeel_constants::{ConstantCache, Descriptor};
//! use ndkeel_core::DType;
//! use ndkeel_memory::Context;
//!
//! let cache = ConstantCache::new(&Context::host());
//! let strides = cache.get(Descriptor::integers(&[6, 3, 1]), DType::U32)?;
//! assert_eq!(strides.to_vec::<u32>()?, [6, 3, 1]);
//!
//! assert_eq!(cache.get(Descriptor::integers(&[6, 3, 1]), DType::U32)?, strides);
//! let stats = cache.stats();
//! assert_eq!((stats.hits, stats.misses, stats.bytes), (1, 1, 12));
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
#![forbid(unsafe_code)]

mod cache;
mod descriptor;
mod hits;
mod holder;
mod key;
mod store;
mod sync;
mod table;

pub use cache::{CacheStats, ConstantCache};
pub use descriptor::Descriptor;
pub use holder::{Holder, WeakHolder};
