//! A device in host memory that checks the allocator's contract, counts what it holds, and fails on
//! request. Its new slabs are full of garbage.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use ndkeel_core::{DeviceId, Engine, Error, ErrorKind, Result};
use ndkeel_memory::{Allocator, Context, Slab, Stream};

pub(crate) const MAX_SLAB: usize = 4096;

#[derive(Default)]
pub(crate) struct Device {
    held: Arc<AtomicUsize>,
    pub most_held: AtomicUsize,
    pub calls: AtomicUsize,
    /// The number of the first call to fail, and the error that it and all later ones give.
    pub failure: Mutex<Option<(usize, ErrorKind)>>,
    pub zeroed: AtomicUsize,
    pub pending: AtomicUsize,
}

struct Buffer {
    bytes: Mutex<Vec<u8>>,
    held: Arc<AtomicUsize>,
}

impl Slab for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes.get_mut().unwrap().len(), SeqCst);
    }
}

pub(crate) fn open() -> (Context, Arc<Device>) {
    let device = Arc::new(Device::default());
    let id = DeviceId::new(Engine::Other("mock"), 0);
    (Context::new(id, device.clone(), device.clone()), device)
}

/// A host context and a device's.
pub(crate) fn both() -> [Context; 2] {
    [Context::host(), open().0]
}

impl Device {
    pub(crate) fn held(&self) -> usize {
        self.held.load(SeqCst)
    }

    fn call(&self) -> Result<()> {
        let number = self.calls.fetch_add(1, SeqCst);
        match *self.failure.lock().unwrap() {
            Some((from, kind)) if number >= from => Err(Error::new(kind, "injected failure")),
            _ => Ok(()),
        }
    }

    fn with(
        &self,
        slab: &dyn Slab,
        at: usize,
        len: usize,
        f: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        assert!(at.is_multiple_of(4) && len.is_multiple_of(4), "{len} bytes at {at} are not words");
        self.call()?;
        f(&mut slab.downcast_ref::<Buffer>().unwrap().bytes.lock().unwrap()[at..at + len]);
        Ok(())
    }
}

impl Allocator for Device {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Slab>> {
        assert!((1..=MAX_SLAB).contains(&bytes));
        self.call()?;
        self.most_held.fetch_max(self.held.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Ok(Box::new(Buffer { bytes: Mutex::new(vec![0xee; bytes]), held: self.held.clone() }))
    }

    fn max_slab(&self) -> usize {
        MAX_SLAB
    }

    fn alignment(&self) -> usize {
        256
    }

    fn read(&self, slab: &dyn Slab, offset: usize, into: &mut [u8]) -> Result<()> {
        self.with(slab, offset, into.len(), |bytes| into.copy_from_slice(bytes))
    }

    fn write(&self, slab: &dyn Slab, offset: usize, from: &[u8]) -> Result<()> {
        self.with(slab, offset, from.len(), |bytes| bytes.copy_from_slice(from))
    }

    fn zero(&self, slab: &dyn Slab, offset: usize, len: usize) -> Result<()> {
        self.zeroed.fetch_add(len, SeqCst);
        self.with(slab, offset, len, |bytes| bytes.fill(0))
    }
}

impl Stream for Device {
    fn synchronize(&self) -> Result<()> {
        self.pending.store(0, SeqCst);
        Ok(())
    }

    fn poll(&self) -> Result<bool> {
        Ok(self.pending.load(SeqCst) == 0)
    }
}
