//! From jobs in program order to a [`Schedule`]. Every pass is O(n log n) or better.
//!
//! An *intermediate* is a block that has no memory, that only the surface holds, and that the
//! surface overwrites before it reads. Nobody can see one, so the planner is free to drop it, to
//! keep it in registers, or to let it share memory with others.

mod arena;
mod epilogue;
mod fusion;
mod ranges;
mod waves;

use ahash::AHashMap;
use ndkeel_core::Result;
use ndkeel_memory::Access;

use crate::packed::Packed;
use crate::schedule::{Note, Totals};
use crate::{Schedule, Surface};

/// The options of planning.
#[derive(Default)]
pub struct Planner<'a> {
    fused_arrays: usize,
    resizable: &'a [usize],
    apart: Option<&'a [bool]>,
}

/// What the passes share. Jobs are named by their position in the surface, to which fusion appends.
struct Program {
    surface: Surface,
    /// The jobs that remain, in an order that respects every dependency.
    order: Vec<usize>,
    notes: Vec<Note>,
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// The first slot that has the same root block. Hazards are tracked there.
    root: usize,
    intermediate: bool,
    frozen: bool,
    /// The last job that reads it, or zero.
    last_read: usize,
}

impl<'a> Planner<'a> {
    /// A planner that does not fuse.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fuses elementwise jobs into chains with at most this many inputs and outputs together.
    #[must_use]
    pub fn fuse(self, arrays: usize) -> Self {
        Self { fused_arrays: arrays, ..self }
    }

    /// Names the jobs that [`Schedule::resize`] may change. They are not fused, and count as
    /// touching the whole of their blocks.
    #[doc(hidden)]
    #[must_use]
    pub fn resizable(self, jobs: &'a [usize]) -> Self {
        Self { resizable: jobs, ..self }
    }

    /// Keeps the jobs marked true as they are, and last in their waves.
    #[doc(hidden)]
    #[must_use]
    pub fn keep_apart(self, jobs: &'a [bool]) -> Self {
        Self { apart: Some(jobs), ..self }
    }

    /// Plans the surface.
    pub fn plan(&self, surface: Surface) -> Result<Schedule> {
        let _span = tracing::debug_span!("plan", jobs = surface.len()).entered();
        let (recorded, mut draws) = (surface.len(), 0);
        let mut notes: Vec<_> = (0..recorded).map(Note::of_job).collect();
        for (n, note) in notes.iter_mut().enumerate() {
            note.apart = self.apart.is_some_and(|apart| apart.get(n) == Some(&true));
            // Dropped jobs use up their streams too, as they would if run one by one.
            note.draw = draws;
            draws += u64::from(surface.entries[n].action.draws());
        }
        for &job in self.resizable.iter().filter(|&&job| job < recorded) {
            notes[job].resizable = true;
        }

        let slots = survey(&surface, &notes);
        let mut program = Program { surface, order: Vec::new(), notes, slots };
        program.drop_unused();
        let dropped = recorded - program.order.len();
        if self.fused_arrays > 0 {
            fusion::fuse(&mut program, self.fused_arrays);
            epilogue::redirect(&mut program);
        }
        let accesses = program.accesses();
        program.drop_empty();
        let waves = waves::assign(&mut program);
        let arena_bytes = arena::share(&mut program, &waves)?;

        let Program { surface, order, notes, .. } = program;
        // Blocks already have ids that are never reused.
        let id = surface.context.block(0)?.id();
        let totals = Totals { id, recorded, dropped, draws, arena_bytes };
        Ok(Schedule::new(surface, &order, &notes, waves, accesses, totals))
    }
}

impl std::fmt::Debug for Planner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Planner").field("fuse", &self.fused_arrays).finish_non_exhaustive()
    }
}

/// Finds each block's root, and the intermediates.
fn survey(surface: &Surface, notes: &[Note]) -> Vec<Slot> {
    let mut windows = AHashMap::new();
    let slots = surface.blocks.iter().enumerate().map(|(slot, block)| {
        let whole = std::ptr::eq(block.root_block(), block);
        let id = block.root().0;
        let root = match whole {
            true => slot,
            false => *surface.slots.get(&id).unwrap_or_else(|| windows.entry(id).or_insert(slot)),
        };
        let unseen = whole && block.ref_count() == 1 && !block.is_allocated() && !block.is_freed();
        Slot { root, intermediate: unseen, frozen: block.is_frozen(), last_read: 0 }
    });
    let mut slots: Vec<_> = slots.collect();

    let mut touched = vec![false; slots.len()];
    for (n, note) in notes.iter().enumerate() {
        let job = surface.packed(n);
        for input in job.inputs() {
            slots[input.slot()].intermediate &= touched[input.slot()];
        }
        for (output, _) in job.uses().take(job.outputs()) {
            let (slot, first) = (&mut slots[output.slot()], !touched[output.slot()]);
            if first && slot.intermediate {
                slot.intermediate = note.resizable || output.array(&surface.blocks).fills_block();
            }
            touched[output.slot()] = true;
        }
    }
    slots
}

impl Program {
    fn slot(&self, array: Packed<'_>) -> Slot {
        self.slots[array.slot()]
    }

    /// Lists the jobs whose results somebody can see or a listed job reads.
    fn drop_unused(&mut self) {
        for n in (0..self.surface.len()).rev() {
            let job = self.surface.packed(n);
            let mut outputs = job.uses().take(job.outputs()).map(|(array, _)| self.slot(array));
            if outputs.any(|slot| !slot.intermediate || slot.last_read > n) {
                for input in job.inputs() {
                    let last_read = &mut self.slots[input.slot()].last_read;
                    *last_read = n.max(*last_read);
                }
                self.order.push(n);
            }
        }
        self.order.reverse();
    }

    fn drop_empty(&mut self) {
        self.order.retain(|&n| {
            let job = self.surface.packed(n);
            let mut outputs = job.uses().take(job.outputs());
            self.notes[n].resizable || outputs.any(|(array, _)| !array.shape().contains(&0))
        });
    }

    /// What a launch needs of each slot. Only a root's first use decides whether it must have been
    /// written before, or has to be zeroed.
    fn accesses(&self) -> Vec<(usize, Access)> {
        let (mut accesses, mut seen) = (Vec::new(), vec![(false, false); self.slots.len()]);
        for &n in &self.order {
            let job = self.surface.packed(n);
            for input in job.inputs() {
                if !std::mem::replace(&mut seen[self.slot(input).root].0, true) {
                    accesses.push((input.slot(), Access::Read));
                }
            }
            for (output, _) in job.uses().take(job.outputs()) {
                if !std::mem::replace(&mut seen[self.slot(output).root], (true, true)).1 {
                    let whole = || output.array(&self.surface.blocks).fills_block();
                    let overwrites = !self.notes[n].resizable && whole();
                    let access = if overwrites { Access::Overwrite } else { Access::Write };
                    accesses.push((output.slot(), access));
                }
            }
        }
        accesses
    }
}
