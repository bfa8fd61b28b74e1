//! Which results depend on a job that met a bad index.
//!
//! Only the device knows which jobs did, and only once they have run. So while a report is on its
//! way, a journal keeps what each later job and each write from the host touches. When the report
//! comes, the journal is replayed over a map of the spoilt bytes. With no fault there is no such
//! byte, and the journal is just dropped.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use ahash::AHashMap;
use ndkeel_core::{Error, Result, error};
use ndkeel_memory::Block;
use ndkeel_ops::Op;
use parking_lot::Mutex;
use rangemap::RangeMap;
use wgpu::BufferUsages;

use super::driver::Driver;
use super::footprint::{Footprint, Region};
use super::gate::Buffer;
use super::mapping::Mapping;

/// What one task writes to `faults` in `table.wgsl`.
type Record = [u32; 4];
pub(super) const RECORD_BYTES: usize = size_of::<Record>();
const BAD_OFFSET: u32 = 2;

/// Report buffers are made this many at a time, and twice as many are kept. That is one for each
/// submission in flight, so that replays make none.
const REPORTS: usize = 10;

struct Fault {
    error: Error,
    /// The thread that ran the job.
    thread: ThreadId,
    /// Whether anybody has had the error.
    told: AtomicBool,
}

/// Equal only to its clones.
#[derive(Clone)]
struct Cause(Arc<Fault>);

impl Cause {
    fn new([kind, low, high, extent]: Record, op: Op, thread: ThreadId) -> Self {
        let number = i64::from(high) << 32 | i64::from(low);
        let (noun, flaw) = match kind {
            BAD_OFFSET => ("offset", "below the one before it or out of range"),
            _ => ("index", "out of range"),
        };
        let error = error!(
            IndexOutOfRange,
            "an earlier {op} met the {noun} {number}, which is {flaw} for an axis of {extent}"
        );
        Self(Arc::new(Fault { error, thread, told: false.into() }))
    }

    fn tell(&self) -> Result<()> {
        self.0.told.store(true, Relaxed);
        Err(self.0.error.clone())
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Cause {}

/// The fault records of some dispatches, on their way to the host.
pub(super) struct Report {
    pub(super) buffer: Buffer,
    pub(super) mapping: Arc<Mapping>,
    /// For each record, its job and the thread that ran it.
    jobs: Vec<(usize, ThreadId)>,
}

/// Whether some bytes were spoilt at a point in the stream. A later read settles it.
#[derive(Clone, Default)]
pub(crate) struct Suspicion(Arc<OnceLock<Cause>>);

impl Suspicion {
    pub(crate) fn verdict(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), Cause::tell)
    }
}

enum Entry {
    Jobs(Arc<Vec<Footprint>>, Option<Report>),
    Overwritten(Region),
    Dropped(u64),
    Read(Region, Suspicion),
}

/// The spoilt bytes of each root block that has any.
#[derive(Default)]
struct Spoilt(AHashMap<u64, RangeMap<usize, Cause>>);

impl Spoilt {
    fn cause(&self, region: &Region) -> Option<&Cause> {
        let bytes = self.0.get(&region.root).filter(|bytes| bytes.overlaps(&region.span()))?;
        region.pieces().find_map(|piece| bytes.overlapping(piece).next().map(|it| it.1))
    }

    fn set(&mut self, region: &Region, cause: Option<Cause>) {
        if let Some(cause) = cause {
            let bytes = self.0.entry(region.root).or_default();
            region.pieces().for_each(|piece| bytes.insert(piece, cause.clone()));
        } else if let Some(bytes) = self.0.get_mut(&region.root).filter(|_| region.is_exact()) {
            region.pieces().for_each(|piece| bytes.remove(piece));
        }
        if self.0.get(&region.root).is_some_and(RangeMap::is_empty) {
            self.0.remove(&region.root);
        }
    }

    /// `faults` are those of the entry's own jobs.
    fn replay(&mut self, entry: &Entry, faults: &BTreeMap<usize, Cause>) {
        match entry {
            _ if self.0.is_empty() && faults.is_empty() => {}
            Entry::Jobs(jobs, _) => {
                for (n, job) in jobs.iter().enumerate() {
                    // An output may be an input, so all are judged before any changes.
                    let judged = job.outputs().map(|(output, mut inputs)| {
                        let inherited = inputs.find_map(|input| self.cause(input));
                        (output, inherited.or(faults.get(&n)).cloned())
                    });
                    let judged: smallvec::SmallVec<[_; 2]> = judged.collect();
                    judged.into_iter().for_each(|(output, cause)| self.set(output, cause));
                }
            }
            Entry::Overwritten(region) => self.set(region, None),
            Entry::Dropped(root) => _ = self.0.remove(root),
            Entry::Read(region, suspicion) => {
                if let Some(cause) = self.cause(region) {
                    suspicion.0.get_or_init(|| cause.clone());
                }
            }
        }
    }
}

#[derive(Default)]
struct State {
    spoilt: Spoilt,
    /// It starts with an entry whose report has not been read.
    journal: VecDeque<Entry>,
    /// How many entries have left the journal.
    replayed: usize,
    spare: Vec<Buffer>,
}

pub(crate) struct Faults {
    driver: Arc<Driver>,
    state: Mutex<State>,
}

impl Faults {
    pub(super) fn new(driver: Arc<Driver>) -> Self {
        Self { driver, state: Mutex::default() }
    }

    /// Room for a record of each of these jobs.
    pub(super) fn report(&self, jobs: Vec<(usize, ThreadId)>) -> Result<Report> {
        let (bytes, spare) = (RECORD_BYTES * jobs.len(), &mut self.state.lock().spare);
        let make = || {
            let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
            self.driver.buffer(bytes.next_power_of_two().max(256), usage)
        };
        let buffer = match spare.iter().position(|buffer| buffer.size() >= bytes as u64) {
            Some(found) => spare.swap_remove(found),
            None => {
                *spare = (1..REPORTS).map(|_| make()).collect::<Result<_>>()?;
                make()?
            }
        };
        Ok(Report { buffer, mapping: Arc::default(), jobs })
    }

    /// These jobs run next, in an order that has the result of theirs.
    pub(super) fn ran(&self, jobs: Arc<Vec<Footprint>>, report: Option<Report>) {
        self.append(Entry::Jobs(jobs, report));
    }

    pub(super) fn overwritten(&self, block: &Block, bytes: Range<usize>) {
        self.append(Entry::Overwritten(Region::of_bytes(block, bytes)));
    }

    pub(super) fn dropped(&self, root: u64) {
        self.append(Entry::Dropped(root));
    }

    /// Asks about a block as it is now, for a read that will end after it has changed.
    pub(crate) fn suspect(&self, block: &Block) -> Suspicion {
        let suspicion = Suspicion::default();
        self.append(Entry::Read(Region::of_bytes(block, 0..block.len()), suspicion.clone()));
        suspicion
    }

    fn append(&self, entry: Entry) {
        let mut state = self.state.lock();
        if state.journal.is_empty() && !matches!(entry, Entry::Jobs(_, Some(_))) {
            state.spoilt.replay(&entry, &BTreeMap::new());
        } else {
            state.journal.push_back(entry);
        }
    }

    /// How many entries the journal has had.
    pub(super) fn position(&self) -> usize {
        let state = self.state.lock();
        state.replayed + state.journal.len()
    }

    /// Replays the journal as far as reports have come, and at least up to a position before which
    /// the device has done all its work.
    pub(super) fn settle(&self, position: usize) -> Result<()> {
        while let Some(late) = self.replay(position)? {
            late.wait().map_err(|why| self.driver.lost(why))?;
        }
        Ok(())
    }

    /// Gives the report that it stopped at, if that is before `position`.
    fn replay(&self, position: usize) -> Result<Option<Arc<Mapping>>> {
        let (_turn, mut state) = (self.driver.turn(), self.state.lock());
        let State { spoilt, journal, replayed, spare } = &mut *state;
        while let Some(entry) = journal.front() {
            let mut faults = BTreeMap::new();
            if let Entry::Jobs(jobs, Some(report)) = entry {
                if !report.mapping.is_over(None) {
                    return Ok((*replayed < position).then(|| report.mapping.clone()));
                }
                let found = |record: Record, (n, thread): (usize, ThreadId)| {
                    faults.entry(n).or_insert_with(|| Cause::new(record, jobs[n].op, thread));
                };
                self.read(report, found)?;
                spare.extend((spare.len() < 2 * REPORTS).then(|| report.buffer.clone()));
            }
            spoilt.replay(entry, &faults);
            journal.pop_front();
            *replayed += 1;
        }
        Ok(None)
    }

    fn read(
        &self,
        report: &Report,
        mut found: impl FnMut(Record, (usize, ThreadId)),
    ) -> Result<()> {
        // Asking the driver for its reason would run callbacks under this lock.
        let lost = |why: &dyn std::fmt::Display| {
            self.driver.fail(error!(DeviceLost, "the GPU was lost: {why}"))
        };
        report.mapping.wait().map_err(|why| lost(&why))?;
        let view =
            report.buffer.get_mapped_range(..report.bytes() as u64).map_err(|why| lost(&why))?;
        let records = view.chunks_exact(RECORD_BYTES).map(bytemuck::pod_read_unaligned::<Record>);
        records.zip(&report.jobs).filter(|it| it.0[0] != 0).for_each(|(it, &job)| found(it, job));
        drop(view);
        self.driver.guarded(|| report.buffer.unmap())
    }

    /// For bytes that have just been read, and that are still borrowed.
    pub(super) fn verify(&self, block: &Block, bytes: Range<usize>) -> Result<()> {
        self.state.lock().spoilt.cause(&Region::of_bytes(block, bytes)).map_or(Ok(()), Cause::tell)
    }

    /// Fails if a job of this thread has spoilt something that still exists, and nobody has had
    /// the error.
    pub(super) fn untold(&self) -> Result<()> {
        let (state, thread) = (self.state.lock(), thread::current().id());
        let causes = state.spoilt.0.values().flat_map(RangeMap::iter).map(|it| it.1);
        let untold = causes.filter(|it| it.0.thread == thread && !it.0.told.load(Relaxed));
        untold.map(Cause::tell).last().unwrap_or(Ok(()))
    }
}

impl Report {
    pub(super) fn bytes(&self) -> usize {
        RECORD_BYTES * self.jobs.len()
    }
}
