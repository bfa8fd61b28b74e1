//! Eager jobs that wait to be submitted, sorted into waves as they come.

use std::mem;
use std::thread::{self, ThreadId};

use ahash::AHashMap;
use ndkeel_core::Result;
use ndkeel_memory::Block;
use ndkeel_surface::{Array, Hazards, Job};

use super::chain::Chain;
use super::dispatches::table_words;
use super::footprint::Footprint;
use super::placement::{PlacedTask, PlacedTasks};

/// The queue is full at this many words of table.
pub(super) const QUEUED_WORDS: usize = 16 << 10;
/// It is also full when its jobs write this many bytes: the device then has enough to do, and the
/// queue is keeping that much memory from reuse.
const QUEUED_BYTES: usize = 32 << 20;
/// About what a chain's record and its share of a directory take, which are not known yet.
const CHAIN_WORDS: usize = 512;

#[derive(Default)]
pub(super) struct Drained {
    /// Each with its wave and its job.
    pub(super) tasks: Vec<(u32, usize, PlacedTask)>,
    /// Of each job.
    pub(super) footprints: Vec<Footprint>,
    pub(super) threads: Vec<ThreadId>,
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: Drained,
    /// The jobs that have no tasks yet, each with its wave and its number.
    chains: Vec<(u32, usize, Chain)>,
    /// The last job, while it can still grow. Nothing else here knows of it.
    open: Option<Chain>,
    /// By root block.
    hazards: AHashMap<u64, Hazards>,
    /// What must not be reused before the jobs run.
    blocks: Vec<Block>,
    waves: u32,
    words: usize,
    bytes: usize,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.footprints.is_empty() && self.open.is_none()
    }

    pub(super) fn is_full(&self) -> bool {
        self.words >= QUEUED_WORDS || self.bytes >= QUEUED_BYTES
    }

    /// Whether any job may use an array.
    pub(super) fn uses(&self, array: Array<'_>) -> bool {
        let mut own = self.open.iter().flat_map(Chain::uses);
        self.earliest(array, true) > 0 || own.any(|it| it.0.block().same_root(array.block()))
    }

    fn earliest(&self, array: Array<'_>, written: bool) -> u32 {
        self.hazards.get(&array.block().root().0).map_or(0, |uses| uses.earliest(array, written))
    }

    /// Puts a job in the first wave that its arrays allow, and gives that wave and the job's number.
    /// `headers` are the words that it takes besides if it starts a wave.
    fn admit<'a>(
        &mut self,
        uses: impl Iterator<Item = (Array<'a>, bool)> + Clone,
        footprint: Footprint,
        headers: usize,
    ) -> (u32, usize) {
        let wave =
            uses.clone().map(|(array, written)| self.earliest(array, written)).max().unwrap_or(0);
        for (array, written) in uses {
            self.bytes += if written { array.view().len() * array.dtype().size() } else { 0 };
            self.hazards.entry(array.block().root().0).or_default().note(array, written, wave);
        }
        if wave >= self.waves {
            (self.waves, self.words) = (wave + 1, self.words + headers);
        }
        self.jobs.footprints.push(footprint);
        self.jobs.threads.push(thread::current().id());
        (wave, self.jobs.threads.len() - 1)
    }

    /// `header` is the words that a dispatch's header takes.
    pub(super) fn push(
        &mut self,
        job: &Job<'_>,
        tasks: PlacedTasks,
        scratch: Vec<Block>,
        header: usize,
    ) {
        self.close_chain(header);
        let outputs = job.outputs().len();
        let uses = job.arrays().enumerate().map(|(k, array)| (array, k < outputs));
        let (wave, number) = self.admit(uses, Footprint::of(job), tasks.len() * header);
        self.words += tasks.iter().map(table_words).sum::<usize>().max(1);
        self.jobs.tasks.extend(tasks.into_iter().map(|task| (wave, number, task)));
        self.bytes += scratch.iter().map(Block::len).sum::<usize>();
        self.blocks.extend(job.arrays().map(|array| array.block().clone()).chain(scratch));
    }

    /// Whether the last job has taken the chain in.
    pub(super) fn absorb(&mut self, chain: &Chain, released: &mut Vec<Block>) -> bool {
        self.open.as_mut().is_some_and(|open| open.absorb(chain, released))
    }

    pub(super) fn open_chain(&mut self, chain: Chain, header: usize) {
        self.close_chain(header);
        self.open = Some(chain);
    }

    pub(super) fn close_chain(&mut self, header: usize) {
        let Some(chain) = self.open.take() else { return };
        let (wave, number) = self.admit(chain.uses(), chain.footprint(), header);
        self.words += CHAIN_WORDS;
        self.chains.push((wave, number, chain));
    }

    /// Empties it, and gives its jobs if it had any. Its blocks go to `released`.
    pub(super) fn drain(&mut self, released: &mut Vec<Block>) -> Result<Option<Drained>> {
        if self.is_empty() {
            return Ok(None);
        }
        self.close_chain(0);
        for (wave, number, chain) in &mut self.chains {
            chain.release(released);
            self.jobs.footprints[*number] = chain.footprint();
            self.jobs.tasks.extend(chain.tasks()?.into_iter().map(|task| (*wave, *number, task)));
        }
        released.extend(self.chains.drain(..).flat_map(|it| it.2.into_blocks()));
        released.append(&mut self.blocks);
        self.hazards.clear();
        (self.waves, self.words, self.bytes) = (0, 0, 0);
        Ok(Some(mem::take(&mut self.jobs)))
    }
}
