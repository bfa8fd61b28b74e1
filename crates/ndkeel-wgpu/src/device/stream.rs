//! The one order in which everything happens on the device.
//!
//! Commands gather in an open encoder until something needs them submitted, or they are enough for
//! one submission. Eager jobs wait in a queue behind that encoder, so that they can share
//! dispatches. A write to bytes that no queued job uses, such as a new tensor's, goes ahead of the
//! queue and leaves it whole.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::thread::ThreadId;

use ndkeel_core::Result;
use ndkeel_memory::Block;
use ndkeel_surface::{Array, Job};
use parking_lot::Mutex;

use super::chain::Chain;
use super::dispatches::{Dispatches, Scheduled, Slice};
use super::driver::Driver;
use super::faults::Faults;
use super::footprint::Footprint;
use super::gate::Buffer;
use super::mapping::Mapping;
use super::pace::Pace;
use super::pipelines::Pipelines;
use super::placement::PlacedTasks;
use super::queue::{Drained, QUEUED_WORDS, Queue};
use super::shaders::Purpose;
use super::table::Table;
use super::tally::Tally;
use super::timer::Timer;
use super::uploads::{Chunk, LARGE_CHUNKS, SMALL_CHUNK, SMALL_CHUNKS, Uploads};

/// The words in the table that eager jobs use, with room for the headers that the queue did not count.
const EAGER_TABLE: usize = 2 * QUEUED_WORDS;
/// About as many tasks that check indices as a full queue has.
const EAGER_RECORDS: usize = QUEUED_WORDS / 20;
/// The open encoder is submitted after this many additions, so that it stays small.
const OPEN_COMMANDS: usize = 1024;
/// The host runs at most this many submissions ahead, since each holds on to memory.
const IN_FLIGHT: usize = 8;

#[derive(Default)]
struct State {
    encoder: Option<wgpu::CommandEncoder>,
    commands: usize,
    pace: Pace,
    /// The fault reports that the open encoder fills, and their sizes.
    reports: Vec<(Buffer, usize, Arc<Mapping>)>,
    queue: Queue,
    table: Option<Table>,
    uploads: Uploads,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    tally: Option<Tally>,
    timer: Option<Timer>,
    /// Blocks to drop once the lock is released.
    done: Vec<Block>,
}

pub(crate) struct Stream {
    pub(crate) faults: Faults,
    pub(super) driver: Arc<Driver>,
    pipelines: Arc<Pipelines>,
    state: Mutex<State>,
}

/// The stream, locked.
pub(crate) struct Recorder<'a> {
    stream: &'a Stream,
    state: &'a mut State,
}

impl Stream {
    pub(super) fn new(pipelines: Arc<Pipelines>) -> Self {
        let driver = pipelines.driver.clone();
        Self { faults: Faults::new(driver.clone()), driver, pipelines, state: Mutex::default() }
    }

    /// Makes the buffers that always exist, once there is a context to count them.
    pub(super) fn open(&self) -> Result<()> {
        for _ in 0..SMALL_CHUNKS {
            let chunk = Chunk::new(&self.driver, SMALL_CHUNK)?;
            self.state.lock().uploads.add(chunk);
        }
        let table = Table::charged(&self.pipelines, EAGER_TABLE, EAGER_RECORDS)?;
        let tally = Tally::is_needed(&self.driver).then(|| Tally::new(&self.driver)).transpose()?;
        let mut state = self.state.lock();
        (state.table, state.tally) = (Some(table), tally);
        Ok(())
    }

    /// Adds to the stream. An error loses the commands so far, and so ends the device.
    pub(crate) fn record<T>(&self, add: impl FnOnce(&mut Recorder<'_>) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let result = self.driver.guarded(|| {
            let mut recorder = Recorder { stream: self, state: &mut state };
            let result = add(&mut recorder)?;
            if recorder.state.commands >= OPEN_COMMANDS {
                recorder.submit_encoder()?;
            }
            Ok(result)
        });
        let result = result.flatten().map_err(|failure| self.driver.fail(failure));
        let abandoned = result.is_err().then(|| mem::take(&mut state.queue));
        let done = mem::take(&mut state.done);
        drop(state);
        drop((done, abandoned));
        result
    }

    /// Hands everything so far to the device.
    pub(crate) fn flush(&self) -> Result<()> {
        self.record(|recorder| recorder.submit())
    }

    /// Queues an eager job, in the first wave that its operands allow.
    pub(crate) fn enqueue(
        &self,
        job: &Job<'_>,
        tasks: PlacedTasks,
        scratch: Vec<Block>,
    ) -> Result<()> {
        self.driver.healthy()?;
        let mut state = self.state.lock();
        state.queue.push(job, tasks, scratch, self.driver.header_alignment);
        let full = state.queue.is_full();
        drop(state);
        if full { self.flush() } else { Ok(()) }
    }

    /// Queues elementwise work, as the last steps of the job before it if it can be.
    pub(crate) fn enqueue_chain(&self, chain: Chain) -> Result<()> {
        self.driver.healthy()?;
        let (mut released, mut state) = (Vec::new(), self.state.lock());
        if state.queue.absorb(&chain, &mut released) {
            drop(state);
            return Ok(());
        }
        // What is waiting goes first if it is enough, so that the new chain can go on growing.
        state.queue.close_chain(self.driver.header_alignment);
        if state.queue.is_full() {
            drop(state);
            self.flush()?;
            state = self.state.lock();
        }
        state.queue.open_chain(chain, self.driver.header_alignment);
        drop(state);
        Ok(())
    }

    /// Drains the queue if any job in it uses an array that the host is about to write.
    pub(super) fn order_before_writing(&self, array: Array<'_>) -> Result<()> {
        let conflicts = self.state.lock().queue.uses(array);
        if conflicts { self.record(|recorder| recorder.drain()) } else { Ok(()) }
    }

    /// Makes staging memory to suit a write of `bytes`, if the limit allows. Without it the write
    /// only takes more submissions.
    pub(crate) fn reserve_uploads(&self, bytes: usize) {
        let wanted = self.state.lock().uploads.wanted(bytes);
        if let Some(chunk) = wanted.and_then(|size| Chunk::new(&self.driver, size).ok()) {
            self.state.lock().uploads.add(chunk);
        }
    }

    /// Makes all the staging memory that any number of such writes would.
    pub(crate) fn reserve_repeated_uploads(&self, bytes: usize) {
        (0..LARGE_CHUNKS).for_each(|_| self.reserve_uploads(bytes));
    }
}

fn open<'a>(
    encoder: &'a mut Option<wgpu::CommandEncoder>,
    driver: &Driver,
) -> &'a mut wgpu::CommandEncoder {
    let descriptor = wgpu::CommandEncoderDescriptor { label: Some("ndkeel") };
    encoder.get_or_insert_with(|| driver.device.create_command_encoder(&descriptor))
}

impl Recorder<'_> {
    /// The open encoder. What is added to it runs before the queued jobs.
    pub(crate) fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.state.commands += 1;
        open(&mut self.state.encoder, &self.stream.driver)
    }

    /// Moves the queued jobs into the encoder.
    pub(crate) fn drain(&mut self) -> Result<()> {
        let (queue, pipelines) = (&mut self.state.queue, &self.stream.pipelines);
        let Some(Drained { tasks, footprints, threads }) = queue.drain(&mut self.state.done)?
        else {
            return Ok(());
        };
        let tasks = tasks.iter().map(|&(wave, job, ref placed)| Scheduled { wave, job, placed });
        let dispatches =
            Dispatches::new(pipelines, &tasks.collect::<Vec<_>>(), Purpose::Eager, true)?;
        let words = dispatches.table.len();
        let kept = self.state.table.take_if(|table| table.has_room_for(&dispatches));
        let transient;
        let table = match &kept {
            Some(table) => table,
            None => {
                transient = Table::transient(pipelines, words, dispatches.checked.len())?;
                &transient
            }
        };
        self.update(table, &dispatches, 0..words)?;
        self.dispatch(table, &dispatches, Arc::new(footprints), |job| threads[job])?;
        self.state.table = kept.or(self.state.table.take());
        Ok(())
    }

    /// Adds a write of whole words to the encoder.
    pub(crate) fn upload(&mut self, to: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let (driver, mut done) = (&self.stream.driver, 0);
        while done < bytes.len() {
            match self.state.uploads.stage(&bytes[done..]).map_err(|why| driver.lost(why))? {
                Some((chunk, start, len)) => {
                    let (start, at) = (start as u64, (offset + done) as u64);
                    self.encoder().copy_buffer_to_buffer(&chunk, start, to, at, len as u64);
                    done += len;
                }
                None if self.state.in_flight.is_empty() && self.state.encoder.is_none() => {
                    return Err(driver.lost("its staging memory never came back"));
                }
                None if self.state.in_flight.is_empty() => self.submit_encoder()?,
                None => self.wait_for_oldest()?,
            }
        }
        Ok(())
    }

    /// Sends some words of a table to the device.
    pub(crate) fn update(
        &mut self,
        table: &Table,
        of: &Dispatches,
        words: Range<usize>,
    ) -> Result<()> {
        self.stream.driver.counters.add(|counters| &counters.table_bytes, 4 * words.len());
        self.upload(&table.buffer, 4 * words.start, bytemuck::cast_slice(&of.table[words]))
    }

    /// Adds the dispatches of some jobs, in as many submissions as their time needs. `thread` gives
    /// the thread that ran a job.
    pub(crate) fn dispatch(
        &mut self,
        table: &Table,
        dispatches: &Dispatches,
        jobs: Arc<Vec<Footprint>>,
        thread: impl Fn(usize) -> ThreadId,
    ) -> Result<()> {
        let mut rest = &dispatches.slices[..];
        while !rest.is_empty() {
            let admitted =
                rest.iter().take_while(|slice| self.state.pace.admit(slice.cost)).count();
            match rest.split_off(..admitted) {
                Some(slices @ [_, ..]) => self.pass(table, slices),
                _ => self.submit_encoder()?,
            }
        }
        let checked: Vec<_> = dispatches.checked.iter().map(|&job| (job, thread(job))).collect();
        let report =
            (!checked.is_empty()).then(|| self.stream.faults.report(checked)).transpose()?;
        if let Some(report) = &report {
            let bytes = report.bytes() as u64;
            self.encoder().copy_buffer_to_buffer(&table.faults, 0, &report.buffer, 0, bytes);
            self.encoder().clear_buffer(&table.faults, 0, Some(bytes));
            self.state.reports.push((
                report.buffer.clone(),
                report.bytes(),
                report.mapping.clone(),
            ));
        }
        self.stream.faults.ran(jobs, report);
        Ok(())
    }

    /// wgpu puts a barrier between dispatches that share a slab, so each sees what the earlier ones
    /// wrote.
    fn pass(&mut self, table: &Table, slices: &[Slice]) {
        let (driver, State { encoder, commands, timer, tally, .. }) =
            (&self.stream.driver, &mut *self.state);
        *commands += 1;
        let timestamp_writes = timer.as_mut().and_then(Timer::next_pass);
        let descriptor = wgpu::ComputePassDescriptor { label: Some("ndkeel"), timestamp_writes };
        let mut pass = open(encoder, driver).begin_compute_pass(&descriptor);
        for wave in slices.chunk_by(|a, b| a.wave == b.wave) {
            let _span = tracing::debug_span!("wave", dispatches = wave.len()).entered();
            let mut slices = wave.iter().peekable();
            while let Some(slice) = slices.next() {
                let (mut groups, most) = (slice.groups, driver.capabilities.max_workgroups);
                while let Some(next) =
                    slices.next_if(|it| it.continues && it.groups <= most - groups)
                {
                    groups += next.groups;
                }
                driver.counters.add(|counters| &counters.dispatches, 1);
                pass.set_pipeline(&slice.pipeline);
                pass.set_bind_group(0, &*table.group, &[slice.header]);
                pass.set_bind_group(1, &*slice.slabs, &[]);
                pass.dispatch_workgroups(groups, 1, 1);
            }
        }
        if let Some(tally) = tally {
            tally.count(&mut pass);
        }
    }

    /// Copies any [`Tally`] to a buffer, and says what it should be.
    pub(super) fn copy_tally(&mut self, to: &wgpu::Buffer) -> Option<u32> {
        let State { tally, encoder, .. } = &mut *self.state;
        tally.as_mut().map(|tally| tally.copy(open(encoder, &self.stream.driver), to))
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
        for (buffer, bytes, mapping) in self.state.reports.drain(..) {
            mapping.start(&buffer, bytes);
        }
        self.stream.faults.settle(0)
    }

    /// Hands over a finished command buffer, ahead of whatever is still open or queued.
    pub(crate) fn submit_buffer(&mut self, commands: wgpu::CommandBuffer) -> Result<()> {
        if self.state.in_flight.len() >= IN_FLIGHT {
            self.wait_for_oldest()?;
        }
        let (driver, when_done) = (&self.stream.driver, self.state.pace.close());
        driver.counters.add(|counters| &counters.submissions, 1);
        self.state.in_flight.extend(driver.queue.submit([commands]));
        if let Some(when_done) = when_done {
            driver.queue.on_submitted_work_done(when_done);
        }
        Ok(())
    }

    fn wait_for_oldest(&mut self) -> Result<()> {
        self.stream.driver.wait(self.state.in_flight.pop_front().as_ref())
    }

    pub(super) fn wait_for_all(&mut self) -> Result<()> {
        self.state.in_flight.clear();
        self.wait_for_oldest()
    }

    /// The latest submission, unless it is known to be done.
    pub(super) fn latest(&self) -> Option<wgpu::SubmissionIndex> {
        self.state.in_flight.back().cloned()
    }

    pub(super) fn holds_blocks(&self) -> bool {
        !self.state.queue.is_empty()
    }

    pub(super) fn shrink_uploads(&mut self) -> bool {
        self.state.uploads.shrink()
    }
}

#[cfg(test)]
impl Stream {
    /// Keeps a tally whatever the adapter, and records a pass that the device will never get.
    pub(super) fn lose_a_pass(&self) -> Result<()> {
        let mut tally = Tally::new(&self.driver)?;
        let mut encoder = self.driver.device.create_command_encoder(&<_>::default());
        tally.count(&mut encoder.begin_compute_pass(&<_>::default()));
        self.state.lock().tally = Some(tally);
        Ok(())
    }
}
