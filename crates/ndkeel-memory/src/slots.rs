//! Where helpers keep their handles to a device.

use std::{any::Any, mem, sync::Arc};

use ndkeel_core::Result;
use parking_lot::RwLock;

type Value = Arc<dyn Any + Send + Sync>;

/// At most one value of each type.
///
/// A value that holds a block keeps the block's context alive, and so itself, until it is removed.
#[derive(Debug, Default)]
pub struct Slots(RwLock<Vec<Value>>);

impl Slots {
    /// The value of type `T`.
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        find(&self.0.read())
    }

    /// The value of type `T`, made now if there is none. Threads that race may each call `make`,
    /// but all get the same value.
    pub fn get_or_insert_with<T: Any + Send + Sync>(
        &self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let made = Arc::new(make()?);
        let mut values = self.0.write();
        Ok(find(&values).unwrap_or_else(|| {
            values.push(made.clone());
            made.clone()
        }))
    }

    /// Takes out the value of type `T`.
    pub fn remove<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let mut values = self.0.write();
        let index = values.iter().position(|value| value.is::<T>())?;
        values.swap_remove(index).downcast().ok()
    }

    /// Drops every value.
    pub fn clear(&self) {
        // The destructors run after the lock is released.
        let values = mem::take(&mut *self.0.write());
        drop(values);
    }
}

fn find<T: Any + Send + Sync>(values: &[Value]) -> Option<Arc<T>> {
    values.iter().find(|value| value.is::<T>())?.clone().downcast().ok()
}
