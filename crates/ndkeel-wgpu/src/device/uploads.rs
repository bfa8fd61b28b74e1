//! Staging memory for writes. `Queue::write_buffer` would create a buffer for each one, and would
//! run ahead of the commands recorded before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ndkeel_core::Result;
use ndkeel_memory::Charge;
use wgpu::BufferUsages;

use super::driver::Driver;
use super::gate::Buffer;

/// Chunks of this size always exist, so a write never fails for lack of memory.
pub(super) const SMALL_CHUNK: usize = 16 << 10;
/// Enough for a few launches to be in flight while the next is recorded.
pub(super) const SMALL_CHUNKS: usize = 4;
/// Past this, the cost of a submission is lost in that of the copy.
pub(super) const LARGEST_CHUNK: usize = 8 << 20;
/// One is filled while the device empties the other.
pub(super) const LARGE_CHUNKS: usize = 2;

pub(super) struct Chunk {
    buffer: Buffer,
    used: usize,
    /// Whether the device has finished with it and it is mapped again.
    ready: Arc<AtomicBool>,
    _charge: Charge,
}

impl Chunk {
    pub(super) fn new(driver: &Driver, bytes: usize) -> Result<Self> {
        let charge = driver.charge(bytes)?;
        let buffer = driver.buffer(bytes, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?;
        Ok(Self { buffer, used: 0, ready: Arc::new(true.into()), _charge: charge })
    }

    fn size(&self) -> usize {
        self.buffer.size() as usize
    }

    fn room(&self) -> usize {
        if self.ready.load(Ordering::Acquire) { self.size() - self.used } else { 0 }
    }
}

/// The chunks, smallest first.
#[derive(Default)]
pub(super) struct Uploads(Vec<Chunk>);

impl Uploads {
    /// The size of a chunk that would help with a write of `bytes`, if one would.
    pub(super) fn wanted(&self, bytes: usize) -> Option<usize> {
        let size = bytes.next_power_of_two().min(LARGEST_CHUNK);
        (self.0.iter().filter(|chunk| chunk.size() >= size).count() < LARGE_CHUNKS).then_some(size)
    }

    /// Adds a chunk, in place of idle ones that it makes needless.
    pub(super) fn add(&mut self, chunk: Chunk) {
        self.0.insert(self.0.partition_point(|other| other.size() <= chunk.size()), chunk);
        let (mut position, large) = (0, self.0.len().saturating_sub(LARGE_CHUNKS));
        self.0.retain(|chunk| {
            position += 1;
            position <= SMALL_CHUNKS || position > large || chunk.used > 0
        });
    }

    /// Drops the large chunks, and says whether there were any. None may be in use.
    pub(super) fn shrink(&mut self) -> bool {
        self.0.drain(SMALL_CHUNKS..).count() > 0
    }

    /// Copies a prefix of `bytes` into a chunk, and returns the chunk, the offset and the length.
    /// There is none when it is better to wait for the device.
    pub(super) fn stage(
        &mut self,
        bytes: &[u8],
    ) -> Result<Option<(Buffer, usize, usize)>, wgpu::MapRangeError> {
        let largest = self.0.last().map_or(0, Chunk::size);
        let len = bytes.len().min(largest);
        let roomy = self.0.iter_mut().filter(|chunk| chunk.room() >= len);
        // Filling one chunk before starting another leaves more of them for the next launch.
        let Some(chunk) = roomy.min_by_key(|chunk| chunk.used == 0) else { return Ok(None) };
        let start = chunk.used;
        let mut view = chunk.buffer.get_mapped_range_mut(start as u64..(start + len) as u64)?;
        view.copy_from_slice(&bytes[..len]);
        chunk.used = (start + len).next_multiple_of(wgpu::MAP_ALIGNMENT as usize);
        Ok(Some((chunk.buffer.clone(), start, len)))
    }

    /// Hands the chunks in use to the device. It comes just before a submission.
    pub(super) fn close(&mut self) {
        for chunk in self.0.iter().filter(|chunk| chunk.used > 0) {
            chunk.ready.store(false, Ordering::Release);
            chunk.buffer.unmap();
        }
    }

    /// Asks to have them back. It comes just after the submission.
    pub(super) fn recall(&mut self) {
        for chunk in self.0.iter_mut().filter(|chunk| chunk.used > 0) {
            let ready = chunk.ready.clone();
            let on_map = move |mapped: Result<_, _>| ready.store(mapped.is_ok(), Ordering::Release);
            chunk.buffer.map_async(wgpu::MapMode::Write, .., on_map);
            chunk.used = 0;
        }
    }
}
