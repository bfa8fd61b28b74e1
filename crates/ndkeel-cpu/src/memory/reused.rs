//! A box whose memory serves its next value too, so that lowering a job again does not allocate.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;

pub(crate) struct ReusedBox<T: ?Sized> {
    value: Option<NonNull<T>>,
    memory: Vec<MaybeUninit<u64>>,
}

// SAFETY: it owns its value, as a box does.
unsafe impl<T: ?Sized + Send> Send for ReusedBox<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Sync> Sync for ReusedBox<T> {}

impl<T: ?Sized> Default for ReusedBox<T> {
    fn default() -> Self {
        Self { value: None, memory: Vec::new() }
    }
}

impl<T: ?Sized> ReusedBox<T> {
    /// Replaces the value. `unsize` is `|it| it`, which only a caller can write.
    #[inline(always)]
    pub(crate) fn put<V: 'static>(&mut self, value: V, unsize: fn(&mut V) -> &mut T) {
        const { assert!(align_of::<V>() <= align_of::<u64>()) };
        self.clear();
        self.memory.reserve_exact(size_of::<V>().div_ceil(size_of::<u64>()));
        let place = self.memory.as_mut_ptr().cast::<MaybeUninit<V>>();
        // SAFETY: the memory is aligned and large enough, and its last value has been dropped.
        let value = NonNull::from(unsize(unsafe { &mut *place }.write(value)));
        assert!(std::ptr::addr_eq(value.as_ptr(), place));
        self.value = Some(value);
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: `put` wrote it, and only `clear` drops it.
        self.value.map(|value| unsafe { value.as_ref() })
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: as in `get`, and the box is borrowed as long as the result.
        self.value.map(|mut value| unsafe { value.as_mut() })
    }

    /// Drops the value and keeps the memory.
    #[inline]
    pub(crate) fn clear(&mut self) {
        if let Some(value) = self.value.take() {
            // SAFETY: `put` wrote it, and `take` makes this the only drop.
            unsafe { value.drop_in_place() };
        }
    }
}

impl<T: ?Sized> Drop for ReusedBox<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::any::Any;
    use std::sync::Arc;

    use super::*;

    #[test]
    fn each_value_is_dropped_once() {
        let (counted, mut place) = (Arc::new(()), ReusedBox::<dyn Any>::default());
        place.put(counted.clone(), |it| it);
        place.put(([7u64; 9], counted.clone()), |it| it);
        assert!(place.get().unwrap().is::<([u64; 9], Arc<()>)>());
        assert_eq!(Arc::strong_count(&counted), 2);
        drop(place);
        assert_eq!(Arc::strong_count(&counted), 1);
    }
}
