//! A surface after planning, and the two changes that leave its plan valid.

use std::{fmt, ops::Range};

use ahash::AHashMap;
use ndkeel_core::{Layout, Result, View, ensure, error};
use ndkeel_memory::{Access, Block};
use smallvec::SmallVec;

use crate::packed::{JOB_HEADER, OFFSET, Packed};
use crate::{Array, Job, Surface};

/// What the planner knows of a job beyond its words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Note {
    /// Its position before planning, unless it is a fused chain.
    pub(crate) origin: Option<usize>,
    pub(crate) draw: u64,
    /// The product whose last step it may be.
    pub(crate) head: Option<usize>,
    /// The chain that it went into.
    pub(crate) chain: Option<usize>,
    pub(crate) apart: bool,
    pub(crate) resizable: bool,
}

impl Note {
    pub(crate) fn of_job(origin: usize) -> Self {
        Self { origin: Some(origin), ..Self::default() }
    }
}

pub(crate) struct Totals {
    pub(crate) id: u64,
    pub(crate) recorded: usize,
    pub(crate) dropped: usize,
    pub(crate) draws: u64,
    pub(crate) arena_bytes: usize,
}

/// Jobs in waves. The jobs of one wave may run in any order or all at once, and the waves in order
/// give what the original jobs in order would have.
pub struct Schedule {
    surface: Surface,
    notes: Vec<Note>,
    /// The place of each job, or of its chain, by its position before planning.
    places: Vec<Option<usize>>,
    wave_ends: Vec<usize>,
    epilogues: AHashMap<usize, usize>,
    accesses: Vec<(usize, Access)>,
    /// How many elements the arrays of a rebound slot have moved by.
    shifts: AHashMap<usize, i64>,
    totals: Totals,
}

impl Schedule {
    pub(crate) fn new(
        mut surface: Surface,
        order: &[usize],
        notes: &[Note],
        wave_ends: Vec<usize>,
        accesses: Vec<(usize, Access)>,
        totals: Totals,
    ) -> Self {
        surface.entries = order.iter().map(|&n| surface.entries[n]).collect();
        let mut places = vec![None; notes.len()];
        order.iter().enumerate().for_each(|(place, &n)| places[n] = Some(place));
        for (n, note) in notes.iter().enumerate() {
            places[n] = places[note.chain.unwrap_or(n)];
        }
        places.truncate(totals.recorded);
        let notes: Vec<_> = order.iter().map(|&n| notes[n]).collect();
        let each = notes.iter().enumerate();
        let epilogues = each.filter_map(|(n, note)| Some((places[note.head?]?, n))).collect();
        let shifts = AHashMap::new();
        Self { surface, notes, wave_ends, places, epilogues, accesses, shifts, totals }
    }

    /// A number that no other schedule has.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.totals.id
    }

    /// The number of jobs that remain.
    #[inline]
    pub fn len(&self) -> usize {
        self.surface.len()
    }

    /// Whether no job remains.
    pub fn is_empty(&self) -> bool {
        self.surface.is_empty()
    }

    /// The `n`-th job. It panics past the end, as a slice does.
    #[inline]
    pub fn job(&self, n: usize) -> Job<'_> {
        self.surface.job(n)
    }

    /// The jobs of each wave.
    pub fn waves(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + '_ {
        (0..self.wave_ends.len()).map(|wave| self.wave(wave))
    }

    /// The jobs of one wave.
    pub fn wave(&self, wave: usize) -> Range<usize> {
        wave.checked_sub(1).map_or(0, |before| self.wave_ends[before])..self.wave_ends[wave]
    }

    /// The wave of the `n`-th job.
    pub fn wave_of(&self, n: usize) -> usize {
        self.wave_ends.partition_point(|&end| end <= n)
    }

    /// The `n`-th job's position before planning, unless it is a fused chain.
    #[inline]
    pub fn origin(&self, n: usize) -> Option<usize> {
        self.notes[n].origin
    }

    /// Where the job at this position before planning, or its chain, is now, unless it was dropped.
    #[doc(hidden)]
    pub fn place_of(&self, origin: usize) -> Option<usize> {
        *self.places.get(origin)?
    }

    /// How many random jobs came before the `n`-th in the original order.
    #[doc(hidden)]
    #[inline]
    pub fn draw(&self, n: usize) -> u64 {
        self.notes[n].draw
    }

    /// How many random streams a launch uses up.
    #[doc(hidden)]
    pub fn draws(&self) -> u64 {
        self.totals.draws
    }

    /// A job of the next wave that may run as the last step of the `n`-th instead. It is elementwise
    /// and in place on that job's contiguous output, and its other inputs are ready.
    #[doc(hidden)]
    pub fn epilogue(&self, n: usize) -> Option<usize> {
        self.epilogues.get(&n).copied()
    }

    /// Whether [`resize`](Self::resize) may change the `n`-th job.
    #[doc(hidden)]
    pub fn is_resizable(&self, n: usize) -> bool {
        self.notes[n].resizable
    }

    /// What a launch needs of each block.
    #[doc(hidden)]
    pub fn accesses(&self) -> impl Iterator<Item = (&Block, Access)> + Clone {
        self.accesses.iter().map(|&(slot, access)| (&self.surface.blocks[slot], access))
    }

    /// The number of jobs before planning.
    pub fn recorded(&self) -> usize {
        self.totals.recorded
    }

    /// The number of jobs that were dropped because nothing uses their results.
    pub fn dropped(&self) -> usize {
        self.totals.dropped
    }

    /// The bytes that the intermediates share.
    pub fn arena_bytes(&self) -> usize {
        self.totals.arena_bytes
    }

    /// Gives a resizable job, named by its position before planning, new layouts within the same
    /// blocks: outputs first. Returns its place, unless it was dropped. An error changes nothing.
    #[doc(hidden)]
    pub fn resize(&mut self, origin: usize, layouts: &[Layout]) -> Result<Option<usize>> {
        let Some(n) = self.place_of(origin) else { return Ok(None) };
        ensure!(self.is_resizable(n), Argument, "job {origin} was not planned as resizable");
        let (old, surface) = (self.surface.packed(n), &self.surface);
        let ranks = old.uses().map(|(array, _)| array.shape().len());
        let alike = ranks.eq(layouts.iter().map(|layout| layout.shape().len()));
        ensure!(alike, Shape, "job {origin} cannot change its ranks");

        // Inline room for attention's five arrays of four axes, so that decoding allocates nothing.
        let mut arrays = SmallVec::<[Array<'_>; 6]>::new();
        let mut words = SmallVec::<[i64; 96]>::new();
        for ((array, _), layout) in old.uses().zip(layouts) {
            let (slot, view) = (array.slot(), layout.view());
            let shift = self.shifts.get(&slot).map_or(0, |&shift| shift as isize);
            let offset = if view.is_empty() { 0 } else { view.offset().wrapping_add_signed(shift) };
            let view = View::new(view.shape(), view.strides(), offset)?;
            arrays.push(Array::new(&surface.blocks[slot], array.dtype(), view)?);
            Packed::write(&mut words, slot, array.dtype(), view);
        }
        let (outputs, inputs) = arrays.split_at(old.outputs());
        let action = Job::new(surface.entries[n].op, outputs, inputs, old.args())?.action;
        drop(arrays);

        let entry = &mut self.surface.entries[n];
        entry.action = action;
        self.surface.words[entry.start + JOB_HEADER..][..words.len()].copy_from_slice(&words);
        Ok(Some(n))
    }

    /// Puts `new` in the place of `old`, an array as it was recorded, and lists the jobs that
    /// changed. Both have one dtype, shape and strides. The jobs must use `old`'s block only within
    /// `old`, and `new`'s block may appear elsewhere only if nothing writes either.
    #[doc(hidden)]
    pub fn bind(&mut self, old: Array<'_>, new: Array<'_>) -> Result<Vec<usize>> {
        let surface = &mut self.surface;
        surface.context.ensure_same(new.block.context())?;
        ensure!(old.dtype == new.dtype, DType, "cannot bind {new} in the place of {old}");
        let alike = old.ty() == new.ty() && old.view.steps().eq(new.view.steps());
        ensure!(alike, Shape, "cannot bind {new:?} in the place of {old:?}: the layouts differ");
        let slot = surface.slots.get(&old.block.id()).copied();
        let slot = slot.ok_or_else(|| error!(NotFound, "the plan does not use this {old}"))?;
        let shift = self.shifts.get(&slot).copied().unwrap_or(0);
        let moved = new.view.offset() as i64 - old.view.offset() as i64 - shift;
        let span = old.view.span();
        let inside = span.start as i64 + shift..=span.end as i64 + shift;

        let (mut jobs, mut positions) = (Vec::new(), Vec::new());
        let (mut written, mut shared, mut shared_written) = (false, false, false);
        for n in 0..surface.len() {
            for (k, (at, packed)) in surface.packed(n).positions().enumerate() {
                let (writes, block) =
                    (k < surface.packed(n).outputs(), &surface.blocks[packed.slot()]);
                if packed.slot() != slot {
                    let window =
                        block.same_root(old.block) && !self.shifts.contains_key(&packed.slot());
                    ensure!(!window, Overlap, "the plan also uses {old} through another block");
                    shared |= block.same_root(new.block);
                    shared_written |= writes && block.same_root(new.block);
                    continue;
                }
                let array = packed.array(&surface.blocks);
                let span = array.view.span();
                let fits = [span.start, span.end].iter().all(|&end| inside.contains(&(end as i64)));
                let part = array.dtype == old.dtype && (fits || span.is_empty());
                ensure!(part, Overlap, "the plan uses more of the block than this {old}");
                written |= writes;
                positions.extend((!span.is_empty()).then_some(surface.entries[n].start + at));
                jobs.extend((jobs.last() != Some(&n)).then_some(n));
            }
        }
        let aliased = shared && (written || shared_written);
        ensure!(
            !aliased,
            Overlap,
            "the plan uses the memory of the new {new} already, and writes it"
        );

        positions.into_iter().for_each(|at| surface.words[at + OFFSET] += moved);
        surface.blocks[slot] = new.block.clone();
        self.shifts.insert(slot, shift + moved);
        for (_, access) in self.accesses.iter_mut().filter(|access| access.0 == slot) {
            *access = if *access == Access::Read { Access::Read } else { Access::Write };
        }
        Ok(jobs)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schedule({} jobs in {} waves)", self.len(), self.wave_ends.len())
    }
}
