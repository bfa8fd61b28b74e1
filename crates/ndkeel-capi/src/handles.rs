//! The table of live objects: the only global state in ndkeel.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use ahash::AHashMap;
use ndkeel::{Result, Runtime, Tensor};
use ndkeel_core::error;
use parking_lot::RwLock;

use crate::status::{guard, ndkeel_status};

/// A runtime, a tensor, an extent, a plan or a model. Zero is none, and no number is used twice.
pub type ndkeel_handle = u64;

#[derive(Default)]
struct Table {
    latest: ndkeel_handle,
    objects: AHashMap<ndkeel_handle, Arc<dyn Any + Send + Sync>>,
}

static TABLE: LazyLock<RwLock<Table>> = LazyLock::new(RwLock::default);

pub(crate) fn insert(object: impl Any + Send + Sync) -> ndkeel_handle {
    let Table { latest, objects } = &mut *TABLE.write();
    *latest += 1;
    objects.insert(*latest, Arc::new(object));
    *latest
}

/// The object, which stays alive for this call even if another thread releases it.
pub(crate) fn get<T: Any + Send + Sync>(handle: ndkeel_handle, what: &str) -> Result<Arc<T>> {
    let object = TABLE.read().objects.get(&handle).cloned();
    let object =
        object.ok_or_else(|| error!(NotFound, "{what} {handle} is null, released or unknown"))?;
    object.downcast().map_err(|_| error!(Argument, "handle {handle} is not a {what}"))
}

pub(crate) fn runtime(handle: ndkeel_handle) -> Result<Arc<Runtime>> {
    get(handle, "runtime")
}

pub(crate) fn tensor(handle: ndkeel_handle) -> Result<Arc<Tensor>> {
    get(handle, "tensor")
}

/// Gives up a handle. What other objects still need stays alive, so any order will do.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_release(handle: ndkeel_handle) -> ndkeel_status {
    guard(|| {
        // A foreign deleter may call back in, so the object is dropped after the lock.
        let object = TABLE.write().objects.remove(&handle);
        object
            .map(drop)
            .ok_or_else(|| error!(NotFound, "handle {handle} is null, released or unknown"))
    })
}
