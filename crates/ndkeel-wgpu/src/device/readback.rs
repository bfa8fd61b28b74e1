//! Reads from the device, through staging buffers that are kept for the next one. A read also
//! brings back the fault record, so that an index out of range is reported with no wait of its own.

use std::sync::Arc;
use std::task::Waker;

use ndkeel_core::{Result, error};
use ndkeel_memory::Charge;
use parking_lot::{Condvar, Mutex};
use wgpu::BufferUsages;

use super::uploads::LARGEST_CHUNK;
use super::{FAULT_BYTES, Gpu};

/// A buffer of this size always exists, so a read never fails for lack of memory.
const SMALL: usize = 32 << 10;

/// The fault record, and then the bytes that are read.
pub(crate) struct Staging {
    buffer: wgpu::Buffer,
    _charge: Charge,
}

impl Staging {
    pub(crate) fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let charge = gpu.charge(FAULT_BYTES + bytes)?;
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        Ok(Self { buffer: gpu.buffer(FAULT_BYTES + bytes, usage)?, _charge: charge })
    }

    fn room(&self) -> usize {
        self.buffer.size() as usize - FAULT_BYTES
    }
}

#[derive(Default)]
pub(super) struct Readbacks {
    /// Threads that find no other take turns with this one.
    small: Mutex<Option<Staging>>,
    /// The largest that is not in use.
    large: Mutex<Option<Staging>>,
}

impl Readbacks {
    /// Drops the large buffer, and says whether there was one.
    pub(super) fn shrink(&self) -> bool {
        self.large.lock().take().is_some()
    }
}

type Mapped = Result<(), wgpu::BufferAsyncError>;

/// What wgpu's callback leaves for the reader. Any thread that polls the device may run it.
#[derive(Default)]
struct Signal {
    state: Mutex<(Option<Mapped>, Option<Waker>)>,
    changed: Condvar,
}

/// A copy into staging memory that has been submitted.
#[derive(Clone)]
pub(crate) struct Transfer {
    signal: Arc<Signal>,
    submission: Option<wgpu::SubmissionIndex>,
    len: usize,
    has_fault: bool,
}

impl Gpu {
    pub(super) fn open_readbacks(&self) -> Result<()> {
        let small = Staging::new(self, SMALL)?;
        *self.readbacks.small.lock() = Some(small);
        Ok(())
    }

    /// Waits for all the work so far and copies whole words out of a buffer.
    pub(crate) fn download(
        &self,
        from: &wgpu::Buffer,
        offset: usize,
        into: &mut [u8],
    ) -> Result<()> {
        let large = (into.len() > SMALL).then(|| self.staging(into.len().min(LARGEST_CHUNK)).ok());
        match large.flatten() {
            Some(staging) => {
                let result = self.download_through(&staging, from, offset, into);
                self.recycle(staging);
                result
            }
            None => {
                let small = self.readbacks.small.lock();
                let small = small.as_ref().expect("it is made with the device");
                self.download_through(small, from, offset, into)
            }
        }
    }

    /// Staging memory with room for `bytes`.
    pub(crate) fn staging(&self, bytes: usize) -> Result<Staging> {
        let kept = self.readbacks.large.lock().take();
        let size = if bytes <= LARGEST_CHUNK { bytes.next_power_of_two() } else { bytes };
        kept.filter(|kept| kept.room() >= bytes).map_or_else(|| Staging::new(self, size), Ok)
    }

    pub(crate) fn recycle(&self, staging: Staging) {
        let mut kept = self.readbacks.large.lock();
        let better = kept.as_ref().is_none_or(|kept| kept.room() < staging.room());
        if better && staging.room() <= LARGEST_CHUNK {
            *kept = Some(staging);
        }
    }

    fn download_through(
        &self,
        staging: &Staging,
        from: &wgpu::Buffer,
        offset: usize,
        into: &mut [u8],
    ) -> Result<()> {
        // Reading nothing still waits, and still reports a fault.
        for start in (0..into.len().max(1)).step_by(staging.room()) {
            let len = staging.room().min(into.len() - start);
            let transfer = self.start_transfer(staging, from, offset + start, len)?;
            self.wait(&transfer)?;
            self.finish_transfer(staging, &transfer, |bytes| {
                into[start..][..len].copy_from_slice(bytes)
            })?;
        }
        Ok(())
    }

    pub(crate) fn start_transfer(
        &self,
        staging: &Staging,
        from: &wgpu::Buffer,
        offset: usize,
        len: usize,
    ) -> Result<Transfer> {
        let (to, header) = (&staging.buffer, FAULT_BYTES as u64);
        self.record(|stream| {
            stream.drain()?;
            let has_fault = stream.take_may_fault();
            if has_fault {
                stream.encoder().copy_buffer_to_buffer(&self.fault, 0, to, 0, header);
                stream.encoder().clear_buffer(&self.fault, 0, None);
            }
            if len > 0 {
                stream.encoder().copy_buffer_to_buffer(from, offset as u64, to, header, len as u64);
            }
            stream.submit()?;
            let signal = Arc::new(Signal::default());
            let sender = signal.clone();
            to.map_async(wgpu::MapMode::Read, ..header + len as u64, move |mapped| {
                sender.set(mapped)
            });
            Ok(Transfer { signal, submission: stream.latest(), len, has_fault })
        })
    }

    /// Blocks until the transfer is over, one way or the other.
    fn wait(&self, transfer: &Transfer) -> Result<()> {
        let submission_index = transfer.submission.clone();
        let waited = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        waited.map_err(|why| self.lost(why))?;
        self.healthy()?;
        // Another thread's poll may have taken the callback and not yet run it.
        let mut state = transfer.signal.state.lock();
        transfer.signal.changed.wait_while(&mut state, |state| state.0.is_none());
        Ok(())
    }

    /// Waits on behalf of a future, and wakes it even if the device is lost.
    pub(crate) fn watch(&self, transfer: &Transfer) {
        if self.wait(transfer).is_err() {
            transfer.signal.set(Err(wgpu::BufferAsyncError));
        }
    }

    /// Shows `take` the bytes of a transfer that is over.
    pub(crate) fn finish_transfer(
        &self,
        staging: &Staging,
        transfer: &Transfer,
        take: impl FnOnce(&[u8]),
    ) -> Result<()> {
        let mapped = transfer.signal.state.lock().0.clone();
        mapped.unwrap_or(Ok(())).map_err(|why| self.lost(why))?;
        let view = staging.buffer.get_mapped_range(..(FAULT_BYTES + transfer.len) as u64);
        let view = view.map_err(|why| self.lost(why))?;
        let [flag, low, high, extent]: [u32; 4] =
            bytemuck::pod_read_unaligned(&view[..FAULT_BYTES]);
        take(&view[FAULT_BYTES..]);
        drop(view);
        self.guarded(|| staging.buffer.unmap())?;
        if transfer.has_fault && flag != 0 {
            let index = i64::from(high) << 32 | i64::from(low);
            return Err(error!(
                IndexOutOfRange,
                "an earlier op met the index {index}, which is out of range for an axis of {extent}"
            ));
        }
        Ok(())
    }
}

impl Transfer {
    /// Whether it is over. If not, `waker` is woken when it is.
    pub(crate) fn is_over(&self, waker: &Waker) -> bool {
        let mut state = self.signal.state.lock();
        state.1 = state.0.is_none().then(|| waker.clone());
        state.0.is_some()
    }
}

impl Signal {
    fn set(&self, mapped: Mapped) {
        let mut state = self.state.lock();
        state.0 = Some(mapped);
        let waker = state.1.take();
        drop(state);
        self.changed.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}
