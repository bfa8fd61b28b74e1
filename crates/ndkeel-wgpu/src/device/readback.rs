//! Reads from the device, through staging buffers that are kept for the next one.

use std::sync::Arc;
use std::task::Waker;

use ndkeel_core::Result;
use ndkeel_memory::Charge;
use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::driver::Driver;
use super::gate::Buffer;
use super::mapping::Mapping;
use super::stream::Stream;
use super::uploads::LARGEST_CHUNK;

/// A buffer of this size always exists, so a read never fails for lack of memory.
const SMALL: usize = 32 << 10;
/// Room for the tally, which keeps what follows it aligned.
const LEAD: usize = 16;

/// The tally, and then the bytes that are read.
pub(crate) struct Staging {
    buffer: Buffer,
    _charge: Charge,
}

impl Staging {
    fn new(driver: &Driver, bytes: usize) -> Result<Self> {
        let charge = driver.charge(LEAD + bytes)?;
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        Ok(Self { buffer: driver.buffer(LEAD + bytes, usage)?, _charge: charge })
    }

    fn room(&self) -> usize {
        self.buffer.size() as usize - LEAD
    }
}

/// A copy into staging memory that has been submitted.
#[derive(Clone)]
pub(crate) struct Transfer {
    mapping: Arc<Mapping>,
    submission: Option<wgpu::SubmissionIndex>,
    len: usize,
    /// What the tally must be, if there is one.
    passes: Option<u32>,
    /// Its position in the journal of faults.
    position: usize,
}

pub(crate) struct Readbacks {
    stream: Arc<Stream>,
    /// Threads that find no other take turns with this one.
    small: Mutex<Option<Staging>>,
    /// The largest that is not in use.
    large: Mutex<Option<Staging>>,
}

impl Readbacks {
    pub(super) fn new(stream: Arc<Stream>) -> Self {
        Self { stream, small: Mutex::default(), large: Mutex::default() }
    }

    /// Makes the buffer that always exists, once there is a context to count it.
    pub(super) fn open(&self) -> Result<()> {
        let small = Staging::new(&self.stream.driver, SMALL)?;
        *self.small.lock() = Some(small);
        Ok(())
    }

    /// Drops the large buffer, and says whether there was one.
    pub(super) fn shrink(&self) -> bool {
        self.large.lock().take().is_some()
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
                let small = self.small.lock();
                let small = small.as_ref().expect("it is made with the device");
                self.download_through(small, from, offset, into)
            }
        }
    }

    /// Staging memory with room for `bytes`.
    pub(crate) fn staging(&self, bytes: usize) -> Result<Staging> {
        let kept = self.large.lock().take();
        let size = if bytes <= LARGEST_CHUNK { bytes.next_power_of_two() } else { bytes };
        kept.filter(|kept| kept.room() >= bytes)
            .map_or_else(|| Staging::new(&self.stream.driver, size), Ok)
    }

    pub(crate) fn recycle(&self, staging: Staging) {
        let mut kept = self.large.lock();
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
        // Reading nothing still waits.
        for start in (0..into.len().max(1)).step_by(staging.room()) {
            let len = staging.room().min(into.len() - start);
            let transfer = self.start_transfer(staging, from, offset + start, len)?;
            self.stream.driver.wait(transfer.submission.as_ref())?;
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
        let to = &staging.buffer;
        self.stream.record(|recorder| {
            recorder.drain()?;
            if len > 0 {
                recorder.encoder().copy_buffer_to_buffer(
                    from,
                    offset as u64,
                    to,
                    LEAD as u64,
                    len as u64,
                );
            }
            let passes = recorder.copy_tally(to);
            recorder.submit()?;
            let (mapping, position) = (Arc::<Mapping>::default(), self.stream.faults.position());
            mapping.start(to, LEAD + len);
            Ok(Transfer { mapping, submission: recorder.latest(), len, passes, position })
        })
    }

    /// Waits on behalf of a future, and wakes it even if the device is lost.
    pub(crate) fn watch(&self, transfer: &Transfer) {
        if self.stream.driver.wait(transfer.submission.as_ref()).is_err() {
            transfer.mapping.end(Err(wgpu::BufferAsyncError));
        }
    }

    /// Shows `take` the bytes of a transfer that the device has done. Every fault before it is then
    /// known.
    pub(crate) fn finish_transfer(
        &self,
        staging: &Staging,
        transfer: &Transfer,
        take: impl FnOnce(&[u8]),
    ) -> Result<()> {
        let driver = &self.stream.driver;
        transfer.mapping.wait().map_err(|why| driver.lost(why))?;
        let view = staging.buffer.get_mapped_range(..(LEAD + transfer.len) as u64);
        let view = view.map_err(|why| driver.lost(why))?;
        if transfer.passes.is_some_and(|passes| view[..4] != passes.to_le_bytes()) {
            return Err(
                driver.lost("some of its work never ran, as when the system ends a long task")
            );
        }
        take(&view[LEAD..]);
        drop(view);
        driver.guarded(|| staging.buffer.unmap())?;
        self.stream.faults.settle(transfer.position)
    }
}

impl Transfer {
    /// Whether it is over. If not, `waker` is woken when it is.
    pub(crate) fn is_over(&self, waker: &Waker) -> bool {
        self.mapping.is_over(Some(waker))
    }
}
