//! Makes threads take turns with an OpenGL device.
//!
//! OpenGL has one context, which wgpu locks for nearly every call and for dropping a resource, and
//! it panics in a thread that has waited a few seconds for that lock. Here a call waits for as long
//! as it takes, and a drop that would have to wait is left to whoever comes next.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

#[derive(Default)]
pub(super) struct Gate {
    turn: ReentrantMutex<()>,
    abandoned: Mutex<Vec<Box<dyn Send>>>,
}

impl Gate {
    pub(super) fn enter(&self) -> ReentrantMutexGuard<'_, ()> {
        let turn = self.turn.lock();
        let abandoned = mem::take(&mut *self.abandoned.lock());
        drop(abandoned);
        turn
    }
}

/// A wgpu resource that any thread may drop at any time. Clones are equal.
pub(crate) struct Handle<T: Send + 'static>(Arc<Held<T>>);

pub(crate) type Buffer = Handle<wgpu::Buffer>;

struct Held<T: Send + 'static> {
    /// There until it is dropped.
    resource: Option<T>,
    gate: Option<Arc<Gate>>,
}

impl<T: Send> Handle<T> {
    pub(super) fn new(resource: T, gate: Option<Arc<Gate>>) -> Self {
        Self(Arc::new(Held { resource: Some(resource), gate }))
    }
}

impl<T: Send> Drop for Held<T> {
    fn drop(&mut self) {
        let Some(gate) = &self.gate else { return };
        match gate.turn.try_lock() {
            Some(_turn) => self.resource = None,
            None => gate.abandoned.lock().push(Box::new(self.resource.take())),
        }
    }
}

impl<T: Send> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.resource.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: Send> Eq for Handle<T> {}

impl<T: Send> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T: Send + fmt::Debug> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_during_another_thread_s_turn_is_left_for_the_next() {
        let (gate, witness) = (Arc::new(Gate::default()), Arc::new(()));
        let handle = Handle::new(witness.clone(), Some(gate.clone()));
        let turn = gate.enter();
        std::thread::spawn(|| drop(handle)).join().unwrap();
        assert_eq!(Arc::strong_count(&witness), 2);
        drop(turn);
        drop(gate.enter());
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
