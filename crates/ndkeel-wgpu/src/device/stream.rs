//! The one order in which everything happens on the device.
//!
//! Commands gather in an open encoder until something needs them submitted. Eager jobs wait in a
//! queue behind that encoder, so that they can be scheduled together. A write to bytes that no
//! queued job uses, such as a new tensor's, goes ahead of the queue and leaves it whole.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use ndkeel_core::Result;
use ndkeel_memory::Block;

use super::hazards::Hazards;
use super::timer::Timer;
use super::uploads::{Chunk, SMALL_CHUNK, SMALL_CHUNKS, Uploads};
use super::{Gpu, Table};
use crate::lower::{Operand, Task, Tasks};
use crate::schedule::{Schedule, table_words};

/// The words in the table that eager jobs use.
const EAGER_TABLE: usize = 32 << 10;
/// The queue is flushed at this many words, which leaves room for the headers that it did not count.
const QUEUED_WORDS: usize = EAGER_TABLE / 2;
/// It is also flushed when its jobs write this many bytes: the device then has enough to do, and
/// the queue is keeping that much memory from reuse.
const QUEUED_BYTES: usize = 32 << 20;
/// The open encoder is submitted after this many additions, so that it stays small.
const OPEN_COMMANDS: usize = 1024;
/// The host runs at most this many submissions ahead, since each holds on to memory.
const IN_FLIGHT: usize = 8;

/// An eager job, lowered.
pub(crate) struct Queued<'a> {
    pub(crate) tasks: Tasks,
    pub(crate) outputs: &'a [Operand],
    pub(crate) inputs: &'a [Operand],
    /// What must not be reused before it runs.
    pub(crate) blocks: Vec<Block>,
    pub(crate) scratch_bytes: usize,
}

#[derive(Default)]
struct Queue {
    tasks: Vec<(u32, Task)>,
    hazards: Hazards,
    blocks: Vec<Block>,
    waves: u32,
    words: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct State {
    encoder: Option<wgpu::CommandEncoder>,
    commands: usize,
    queue: Queue,
    table: Option<Table>,
    uploads: Uploads,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    /// Whether a kernel may have recorded a fault since the last look.
    may_fault: bool,
    timer: Option<Timer>,
    /// Blocks to drop once the lock is released.
    done: Vec<Block>,
}

/// The stream, locked.
pub(crate) struct Stream<'a> {
    gpu: &'a Gpu,
    state: &'a mut State,
}

impl Gpu {
    pub(super) fn open_stream(&self) -> Result<()> {
        for _ in 0..SMALL_CHUNKS {
            let chunk = Chunk::new(self, SMALL_CHUNK)?;
            self.stream.lock().uploads.add(chunk);
        }
        let table = Table::new(self, EAGER_TABLE)?;
        self.stream.lock().table = Some(table);
        Ok(())
    }

    /// Adds to the stream. An error loses the commands so far, and so ends the device.
    pub(crate) fn record<T>(&self, add: impl FnOnce(&mut Stream<'_>) -> Result<T>) -> Result<T> {
        let mut state = self.stream.lock();
        let result = self.guarded(|| {
            let mut stream = Stream { gpu: self, state: &mut state };
            let result = add(&mut stream)?;
            if stream.state.commands >= OPEN_COMMANDS {
                stream.submit_encoder()?;
            }
            Ok(result)
        });
        let result = result.flatten().map_err(|failure| self.fail(failure));
        let abandoned = result.is_err().then(|| mem::take(&mut state.queue));
        let done = mem::take(&mut state.done);
        drop(state);
        drop((done, abandoned));
        result
    }

    /// Queues an eager job, in the first wave that its operands allow.
    pub(crate) fn enqueue(&self, job: Queued<'_>) -> Result<()> {
        self.healthy()?;
        let writes = job.outputs.iter().flat_map(Operand::footprint).map(|place| (place, true));
        let reads = job.inputs.iter().flat_map(Operand::footprint).map(|place| (place, false));
        let uses: smallvec::SmallVec<[_; 4]> = writes.chain(reads).collect();

        let mut state = self.stream.lock();
        let queue = &mut state.queue;
        let earliest =
            uses.iter().map(|((slab, bytes), writes)| queue.hazards.earliest(slab, bytes, *writes));
        let wave = earliest.max().unwrap_or(0);
        for ((slab, bytes), writes) in uses {
            queue.bytes += if writes { bytes.len() } else { 0 };
            queue.hazards.note(slab, bytes, writes, wave);
        }
        // A job that starts a wave has dispatches to itself, and each has a header.
        if wave >= queue.waves {
            queue.waves = wave + 1;
            queue.words += job.tasks.len() * self.header_alignment / 4;
        }
        queue.words += job.tasks.iter().map(table_words).sum::<usize>();
        queue.tasks.extend(job.tasks.into_iter().map(|task| (wave, task)));
        queue.blocks.extend(job.blocks);
        queue.bytes += job.scratch_bytes;
        let full = queue.words >= QUEUED_WORDS || queue.bytes >= QUEUED_BYTES;
        drop(state);
        if full { self.record(|stream| stream.submit()) } else { Ok(()) }
    }

    /// Makes staging memory to suit a write of `bytes`, if the limit allows. Without it the write
    /// only takes more submissions.
    pub(crate) fn reserve_uploads(&self, bytes: usize) {
        let wanted = self.stream.lock().uploads.wanted(bytes);
        if let Some(chunk) = wanted.and_then(|size| Chunk::new(self, size).ok()) {
            self.stream.lock().uploads.add(chunk);
        }
    }
}

impl Stream<'_> {
    /// The open encoder. What is added to it runs before the queued jobs.
    pub(crate) fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.state.commands += 1;
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("ndkeel") };
        self.state
            .encoder
            .get_or_insert_with(|| self.gpu.device.create_command_encoder(&descriptor))
    }

    /// Moves the queued jobs into the encoder.
    pub(crate) fn drain(&mut self) -> Result<()> {
        let queue = &mut self.state.queue;
        self.state.done.append(&mut queue.blocks);
        queue.hazards.clear();
        (queue.waves, queue.words, queue.bytes) = (0, 0, 0);
        if queue.tasks.is_empty() {
            return Ok(());
        }
        let tasks: Vec<_> = queue.tasks.iter().map(|(wave, task)| (*wave, task)).collect();
        let schedule = Schedule::new(self.gpu, &tasks, true)?;
        queue.tasks.clear();
        let words = schedule.table.len();
        let kept = self.state.table.take_if(|table| table.capacity() >= words);
        let transient;
        let table = match &kept {
            Some(table) => table,
            None => {
                transient = Table::transient(self.gpu, words)?;
                &transient
            }
        };
        self.update(table, &schedule, 0..words)?;
        self.dispatch(table, &schedule);
        self.state.table = kept.or(self.state.table.take());
        Ok(())
    }

    /// Drains the queue if any job in it uses these bytes.
    pub(super) fn order_before_writing(
        &mut self,
        slab: &wgpu::Buffer,
        bytes: Range<usize>,
    ) -> Result<()> {
        if self.state.queue.hazards.earliest(slab, &bytes, true) > 0 {
            self.drain()
        } else {
            Ok(())
        }
    }

    /// Adds a write of whole words to the encoder.
    pub(crate) fn upload(&mut self, to: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.state.uploads.stage(&bytes[done..]).map_err(|why| self.gpu.lost(why))? {
                Some((chunk, start, len)) => {
                    let (start, at) = (start as u64, (offset + done) as u64);
                    self.encoder().copy_buffer_to_buffer(&chunk, start, to, at, len as u64);
                    done += len;
                }
                None if self.state.in_flight.is_empty() && self.state.encoder.is_none() => {
                    return Err(self.gpu.lost("its staging memory never came back"));
                }
                None if self.state.in_flight.is_empty() => self.submit_encoder()?,
                None => self.wait_for_oldest()?,
            }
        }
        Ok(())
    }

    /// Sends some words of a schedule's table to the device.
    pub(crate) fn update(
        &mut self,
        table: &Table,
        of: &Schedule,
        words: Range<usize>,
    ) -> Result<()> {
        self.gpu.counters.add(|counters| &counters.table_bytes, 4 * words.len());
        self.upload(&table.buffer, 4 * words.start, bytemuck::cast_slice(&of.table[words]))
    }

    /// Adds a schedule's dispatches to the encoder. wgpu puts a barrier between those that share a
    /// slab, so each sees what the earlier ones wrote.
    pub(crate) fn dispatch(&mut self, table: &Table, schedule: &Schedule) {
        self.gpu.counters.add(|counters| &counters.dispatches, schedule.dispatches.len());
        self.state.may_fault |= schedule.checks;
        let mut timer = self.state.timer.take();
        let timestamp_writes = timer.as_mut().and_then(Timer::next_pass);
        let descriptor = wgpu::ComputePassDescriptor { label: Some("ndkeel"), timestamp_writes };
        let mut pass = self.encoder().begin_compute_pass(&descriptor);
        for wave in schedule.dispatches.chunk_by(|a, b| a.wave == b.wave) {
            let _span = tracing::debug_span!("wave", dispatches = wave.len()).entered();
            for dispatch in wave {
                pass.set_pipeline(&dispatch.pipeline);
                pass.set_bind_group(0, &table.group, &[dispatch.header]);
                pass.set_bind_group(1, &dispatch.slabs, &[]);
                pass.dispatch_workgroups(dispatch.groups, 1, 1);
            }
        }
        drop(pass);
        self.state.timer = timer;
    }

    /// Starts or stops the timing of passes.
    pub(super) fn swap_timer(&mut self, timer: Option<Timer>) -> Option<Timer> {
        mem::replace(&mut self.state.timer, timer)
    }

    /// Hands everything so far to the device.
    pub(crate) fn submit(&mut self) -> Result<()> {
        self.drain()?;
        self.submit_encoder()
    }

    fn submit_encoder(&mut self) -> Result<()> {
        let Some(encoder) = self.state.encoder.take() else { return Ok(()) };
        self.state.commands = 0;
        self.state.uploads.close();
        self.submit_buffer(encoder.finish())?;
        self.state.uploads.recall();
        Ok(())
    }

    /// Hands over a finished command buffer, ahead of whatever is still open or queued.
    pub(crate) fn submit_buffer(&mut self, commands: wgpu::CommandBuffer) -> Result<()> {
        if self.state.in_flight.len() >= IN_FLIGHT {
            self.wait_for_oldest()?;
        }
        self.gpu.counters.add(|counters| &counters.submissions, 1);
        let index = self.gpu.queue.submit([commands]);
        self.state.in_flight.extend(index);
        Ok(())
    }

    fn wait_for_oldest(&mut self) -> Result<()> {
        let submission_index = self.state.in_flight.pop_front();
        let waited = self.gpu.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        waited.map_err(|why| self.gpu.lost(why)).and_then(|_| self.gpu.healthy())
    }

    pub(super) fn wait_for_all(&mut self) -> Result<()> {
        self.state.in_flight.clear();
        self.wait_for_oldest()
    }

    /// The latest submission, unless it is known to be done.
    pub(super) fn latest(&self) -> Option<wgpu::SubmissionIndex> {
        self.state.in_flight.back().cloned()
    }

    /// Whether a fault may have been recorded since this was last asked.
    pub(super) fn take_may_fault(&mut self) -> bool {
        mem::take(&mut self.state.may_fault)
    }

    pub(super) fn holds_blocks(&self) -> bool {
        !self.state.queue.blocks.is_empty()
    }

    pub(super) fn shrink_uploads(&mut self) -> bool {
        self.state.uploads.shrink()
    }
}
