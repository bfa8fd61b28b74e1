//! What wgpu's callback leaves for whoever reads a staging buffer. Any thread that polls the device
//! may run that callback.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Condvar, Mutex};

type Outcome = Result<(), wgpu::BufferAsyncError>;

#[derive(Default)]
pub(super) struct Mapping {
    state: Mutex<(Option<Outcome>, Option<Waker>)>,
    changed: Condvar,
}

impl Mapping {
    /// Asks for a buffer's first bytes, after the submission that writes them.
    pub(super) fn start(self: &Arc<Self>, buffer: &wgpu::Buffer, bytes: usize) {
        let mapping = self.clone();
        buffer.map_async(wgpu::MapMode::Read, ..bytes as u64, move |outcome| mapping.end(outcome));
    }

    pub(super) fn end(&self, outcome: Outcome) {
        let mut state = self.state.lock();
        state.0 = Some(outcome);
        let waker = state.1.take();
        drop(state);
        self.changed.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }

    /// Whether it is over. If not, `waker` is woken when it is.
    pub(super) fn is_over(&self, waker: Option<&Waker>) -> bool {
        let mut state = self.state.lock();
        state.1 = waker.filter(|_| state.0.is_none()).cloned();
        state.0.is_some()
    }

    /// For after a poll that found the submission done. Another thread's may have taken the callback
    /// and not yet run it.
    pub(super) fn wait(&self) -> Outcome {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.0.is_none());
        state.0.clone().unwrap_or(Ok(()))
    }
}
