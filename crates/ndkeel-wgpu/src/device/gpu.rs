//! The device as `ndkeel-memory` sees it: a source of slabs, a stream, and a holder of blocks.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ndkeel_core::{DType, DeviceId, Engine, Result, View};
use ndkeel_memory::{Allocator, Block, Context, Reclaim, Slab, Stream as _};
use ndkeel_surface::Array;
use parking_lot::Mutex;

use super::driver::Driver;
use super::gate::Buffer;
use super::pipelines::Pipelines;
use super::readback::Readbacks;
use super::slab::{SLAB_USAGE, buffer_of, slab};
use super::stream::Stream;
use super::timer::Timer;
use crate::adapter::AdapterKind;
use crate::lower::VECTOR;
use crate::options::Opened;

/// wgpu cannot say how much memory a card has. No card has this much, so larger requests are
/// refused at once and smaller ones are left to the driver.
const DISCRETE_CAPACITY: usize = 1 << 40;

pub(crate) struct Gpu {
    pub(crate) driver: Arc<Driver>,
    pub(crate) pipelines: Arc<Pipelines>,
    pub(crate) stream: Arc<Stream>,
    pub(crate) readbacks: Readbacks,
    timer: Mutex<Option<Timer>>,
}

impl Gpu {
    /// The device, and a new context for it. Large transfers get large staging buffers for as long
    /// as that handle to the context lives.
    pub(crate) fn new(opened: Opened) -> Result<(Arc<Self>, Arc<Context>)> {
        let driver = Arc::new(Driver::new(opened));
        let pipelines = Arc::new(Pipelines::new(driver.clone())?);
        let stream = Arc::new(Stream::new(pipelines.clone()));
        let (id, readbacks) =
            (DeviceId::new(Engine::Gpu, driver.adapter.index()), Readbacks::new(stream.clone()));
        let gpu = Arc::new(Self { driver, pipelines, stream, readbacks, timer: Mutex::default() });
        let context = Arc::new(Context::new(id, gpu.clone(), gpu.clone()));
        let hook: Arc<dyn Reclaim> = gpu.clone();
        context.add_reclaim(Arc::downgrade(&hook));
        gpu.driver.context.get_or_init(|| Arc::downgrade(&context));
        gpu.stream.open()?;
        gpu.readbacks.open()?;
        Ok((gpu, context))
    }

    pub(crate) fn slab(&self, buffer: Buffer) -> Box<dyn Slab> {
        slab(buffer, &self.pipelines)
    }

    /// Waits for all the work so far. Unlike `synchronize`, it leaves faults to be reported later.
    pub(crate) fn wait(&self) -> Result<()> {
        self.readbacks.download(&self.pipelines.fillers[0], 0, &mut [])
    }

    /// How long the device spends on what `work` gives it. Where it cannot tell, because it has no
    /// timestamps or the work was a helper's or the host's, this is the time that the caller waited.
    pub(crate) fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        // The timer is the stream's, so measurements take turns.
        let mut kept = self.timer.lock();
        if kept.is_none() && self.driver.capabilities.timestamps {
            *kept = Some(Timer::new(&self.driver)?);
        }
        self.synchronize()?;
        self.stream.record(|recorder| Ok(recorder.swap_timer(kept.take())))?;
        let start = Instant::now();
        let outcome = work().and_then(|()| self.synchronize());
        let waited = start.elapsed();
        let passes = self.stream.record(|recorder| {
            *kept = recorder.swap_timer(None);
            Ok(kept.as_mut().and_then(|timer| timer.resolve(recorder.encoder())))
        })?;
        outcome?;
        let (Some(timer), Some(passes)) = (&*kept, passes) else { return Ok(waited) };

        let mut stamps = vec![[0u64; 2]; passes];
        self.readbacks.download(&timer.resolved, 0, bytemuck::cast_slice_mut(&mut stamps))?;
        let ticks: u64 = stamps.iter().map(|[start, end]| end.saturating_sub(*start)).sum();
        let nanoseconds = ticks as f64 * f64::from(self.driver.queue.get_timestamp_period());
        // Some drivers offer timestamps and then give zeros or nonsense.
        Ok(Some(Duration::from_nanos(nanoseconds as u64))
            .filter(|it| !it.is_zero() && *it <= waited)
            .unwrap_or(waited))
    }
}

impl Allocator for Gpu {
    /// A slab may be bound as an array of vectors.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Slab>> {
        Ok(self.slab(self.driver.buffer(bytes.max(1).next_multiple_of(VECTOR), SLAB_USAGE)?))
    }

    fn max_slab(&self) -> usize {
        self.driver.capabilities.max_binding
    }

    fn capacity(&self) -> usize {
        match self.driver.adapter.kind() {
            AdapterKind::Integrated | AdapterKind::Software => {
                Context::host().limit().min(DISCRETE_CAPACITY)
            }
            _ => DISCRETE_CAPACITY,
        }
    }

    fn read(&self, slab: &dyn Slab, offset: usize, into: &mut [u8]) -> Result<()> {
        self.readbacks.download(buffer_of(slab)?, offset, into)
    }

    fn write(&self, slab: &dyn Slab, offset: usize, from: &[u8]) -> Result<()> {
        let buffer = buffer_of(slab)?;
        self.stream.reserve_uploads(from.len());
        self.stream.record(|recorder| recorder.upload(buffer, offset, from))
    }

    fn zero(&self, slab: &dyn Slab, offset: usize, len: usize) -> Result<()> {
        let buffer = buffer_of(slab)?;
        self.stream.record(|recorder| {
            recorder.encoder().clear_buffer(buffer, offset as u64, Some(len as u64));
            Ok(())
        })
    }
}

impl ndkeel_memory::Stream for Gpu {
    fn synchronize(&self) -> Result<()> {
        self.wait()?;
        self.stream.faults.untold()
    }

    fn poll(&self) -> Result<bool> {
        self.stream.flush()?;
        self.driver.maintain()
    }

    fn flush(&self) -> Result<()> {
        self.stream.flush()
    }

    fn overwriting(&self, block: &Block, bytes: Range<usize>) -> Result<()> {
        let shape = [bytes.len()];
        let array = Array::new(block, DType::U8, View::new(&shape, &[1], bytes.start)?)?;
        self.stream.order_before_writing(array)?;
        self.stream.faults.overwritten(block, bytes);
        Ok(())
    }

    fn verify(&self, block: &Block, bytes: Range<usize>) -> Result<()> {
        self.stream.faults.verify(block, bytes)
    }

    fn dropped(&self, id: u64) {
        self.stream.faults.dropped(id);
    }
}

impl Reclaim for Gpu {
    /// It waits, so that the driver has the memory back before the context asks for more.
    fn reclaim(&self, _wanted: usize) -> bool {
        let released = self.stream.record(|recorder| {
            let held = recorder.holds_blocks();
            recorder.submit()?;
            recorder.wait_for_all()?;
            Ok(recorder.shrink_uploads() | held)
        });
        self.readbacks.shrink() | released.unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use ndkeel_core::ErrorKind;

    use super::*;
    use crate::options::Options;

    #[test]
    fn a_pass_that_never_ran_fails_every_later_read() -> Result<()> {
        let opened = Options::new().open().and_then(Gpu::new);
        let Some((gpu, context)) = ndkeel_testkit::present("gpu", opened) else { return Ok(()) };
        let block = context.block_from_bytes(b"keel")?;
        assert_eq!(block.to_vec::<u8>()?, b"keel");
        gpu.stream.lose_a_pass()?;
        for _ in 0..2 {
            assert_eq!(block.to_vec::<u8>().unwrap_err().kind(), ErrorKind::DeviceLost);
        }
        Ok(())
    }
}
