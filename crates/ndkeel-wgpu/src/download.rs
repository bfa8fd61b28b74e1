//! A read that does not block its caller.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::{fmt, mem, thread};

use ndkeel_core::{Error, ErrorKind, Result, error};
use ndkeel_memory::{Access, Block, Borrow};
use ndkeel_platform::Backend;

use crate::backend::GpuBackend;
use crate::device::{Gpu, Staging, Suspicion, Transfer, buffer_of};

/// The most bytes in one staging buffer, well inside any device's limit.
const PIECE: usize = 64 << 20;

/// The bytes that a block held when [`GpuBackend::download`] was called.
///
/// It works on any executor, or with none: the first poll that finds the device busy starts a thread
/// that waits for it and then wakes the task.
#[must_use = "dropping a download discards its bytes"]
pub struct Download {
    gpu: Arc<Gpu>,
    pieces: Vec<(Staging, Transfer)>,
    /// The bytes before the block's in its first word.
    lead: usize,
    len: usize,
    watched: bool,
    suspicion: Suspicion,
}

impl GpuBackend {
    /// Starts to read a block, after the work so far. Later ops may change the block at once.
    pub fn download(&self, block: &Block) -> Result<Download> {
        self.context().ensure_same(block.context())?;
        let _borrow = Borrow::take([(block, Access::Read)])?;
        let gpu = self.jobs.gpu.clone();
        gpu.stream.record(|recorder| recorder.drain())?;
        let (suspicion, mut pieces) = (gpu.stream.faults.suspect(block), Vec::new());
        for segment in block.segments() {
            let end = (segment.offset() + segment.len()).next_multiple_of(4);
            for start in (segment.offset() / 4 * 4..end).step_by(PIECE) {
                let (slab, len) = (buffer_of(segment.slab())?, PIECE.min(end - start));
                let staging = gpu.readbacks.staging(len)?;
                let transfer = gpu.readbacks.start_transfer(&staging, slab, start, len)?;
                pieces.push((staging, transfer));
            }
        }
        let lead = block.segments().next().map_or(0, |segment| segment.offset() % 4);
        Ok(Download { gpu, pieces, lead, len: block.len(), watched: false, suspicion })
    }
}

impl Download {
    fn collect(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.len + 8).map_err(|_| {
            let kind = ErrorKind::OutOfMemory { requested: self.len, in_use: 0, limit: 0 };
            Error::new(kind, format!("the host has no room for {} bytes", self.len))
        })?;
        for (staging, transfer) in mem::take(&mut self.pieces) {
            let lead = mem::take(&mut self.lead);
            self.gpu
                .readbacks
                .finish_transfer(&staging, &transfer, |piece| bytes.extend(&piece[lead..]))?;
            self.gpu.readbacks.recycle(staging);
        }
        bytes.truncate(self.len);
        self.suspicion.verdict().map(|()| bytes)
    }
}

impl Future for Download {
    type Output = Result<Vec<u8>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.gpu.driver.maintain()?;
        let mut transfers = self.pieces.iter().map(|(_, transfer)| transfer);
        if transfers.all(|transfer| transfer.is_over(context.waker())) {
            return Poll::Ready(self.collect());
        }
        if !mem::replace(&mut self.watched, true) {
            let gpu = self.gpu.clone();
            let transfers: Vec<_> = self.pieces.iter().map(|piece| piece.1.clone()).collect();
            let watch = move || transfers.iter().for_each(|transfer| gpu.readbacks.watch(transfer));
            let started = thread::Builder::new().name("ndkeel download".into()).spawn(watch);
            started
                .map_err(|why| error!(Io, "cannot start a thread to wait for the GPU: {why}"))?;
        }
        Poll::Pending
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({} bytes)", self.len)
    }
}
