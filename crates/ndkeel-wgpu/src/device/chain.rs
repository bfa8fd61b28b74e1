//! Large elementwise calls that wait in the queue, fused into one pass over memory.
//!
//! A chain is lowered only when the queue is drained. By then most of its results have been dropped
//! by their owners, and those are not stored.

use std::sync::Arc;

use ndkeel_core::{DType, Layout, Result};
use ndkeel_memory::Block;
use ndkeel_ops::Op;
use ndkeel_ops::random::Key;
use ndkeel_surface::{Array, Job};

use super::footprint::Footprint;
use super::placement::{PlacedTasks, place};
use crate::lower::{Lowered, Work, recipe, root_bytes};
use crate::options::Capabilities;
use crate::wgsl::Recipe;

/// As in a plan.
const MOST_STEPS: usize = ndkeel_surface::Chain::MAX_STEPS;

/// Gives the tasks of elementwise work, and takes no lock of the stream's.
pub(crate) type Lower = Arc<dyn Fn(Work) -> Result<Arc<Lowered>> + Send + Sync>;

/// An array that keeps its block.
#[derive(Clone)]
struct Held {
    block: Block,
    dtype: DType,
    layout: Layout,
}

impl Held {
    fn array(&self) -> Array<'_> {
        Array::new(&self.block, self.dtype, self.layout.view()).expect("it was an array of a job")
    }

    /// Whether nobody else has its memory, so that nobody can read it.
    fn is_abandoned(&self) -> bool {
        std::ptr::eq(self.block.root_block(), &self.block) && self.block.ref_count() == 1
    }
}

/// Its arrays each lie in one slab and can all be bound at once, so it needs no scratch memory.
pub(crate) struct Chain {
    op: Op,
    recipe: Recipe,
    outputs: Vec<Held>,
    inputs: Vec<Held>,
    capabilities: Capabilities,
    lower: Lower,
}

impl Chain {
    /// The chain of one job, if it is elementwise and could be part of a longer one.
    pub(crate) fn of(
        job: &Job<'_>,
        capabilities: &Capabilities,
        lower: &Lower,
    ) -> Result<Option<Self>> {
        let is_whole = |array: Array<'_>| {
            let bytes = root_bytes(array);
            bytes.start % capabilities.max_binding + bytes.len() <= capabilities.max_binding
        };
        let fits = job.arrays().count() <= capabilities.slabs && job.arrays().all(is_whole);
        let Some(recipe) = recipe(job)?.filter(|_| fits) else { return Ok(None) };
        let hold = |it: &Array<'_>| Held {
            block: it.block().clone(),
            dtype: it.dtype(),
            layout: it.view().into(),
        };
        let [outputs, inputs] =
            [job.outputs(), job.inputs()].map(|it| it.iter().map(hold).collect());
        let (capabilities, lower) = (*capabilities, lower.clone());
        Ok(Some(Self { op: job.op(), recipe, outputs, inputs, capabilities, lower }))
    }

    /// Each array, with whether it is written. The outputs come first.
    pub(super) fn uses(&self) -> impl Iterator<Item = (Array<'_>, bool)> + Clone {
        let outputs = self.outputs.iter().map(|it| (it.array(), true));
        outputs.chain(self.inputs.iter().map(|it| (it.array(), false)))
    }

    fn arrays(&self) -> impl Iterator<Item = Array<'_>> {
        self.uses().map(|it| it.0)
    }

    /// Makes `next` its last steps, if that reads one of its results, and they touch the same elements
    /// wherever either writes. Says whether it did. No block loses its last holder but those in `released`.
    pub(super) fn absorb(&mut self, next: &Self, released: &mut Vec<Block>) -> bool {
        self.release(released);
        let find = |among: &[Held], it: &Held| {
            among.iter().position(|own| own.array().is_same(it.array()))
        };
        let clashes = |(array, written): (Array<'_>, bool)| {
            let overlaps =
                |own: Array<'_>| own.block().same_root(array.block()) && own.may_overlap(array);
            self.uses()
                .any(|(own, writes)| (written || writes) && overlaps(own) && !own.is_same(array))
        };
        let mut inputs = self.inputs.clone();
        for input in next.inputs.iter().filter(|it| find(&self.outputs, it).is_none()) {
            if find(&inputs, input).is_none() {
                inputs.push(input.clone());
            }
        }
        let added = next.outputs.iter().filter(|it| find(&self.outputs, it).is_none()).count();
        let joins = next.outputs[0].layout.shape() == self.outputs[0].layout.shape()
            && next.inputs.iter().any(|input| find(&self.outputs, input).is_some())
            && inputs.len() + self.outputs.len() + added <= self.capabilities.slabs
            && self.recipe.steps.len() + next.recipe.steps.len() <= MOST_STEPS
            && !next.uses().any(clashes);
        if !joins {
            return false;
        }

        let mut recipe = Recipe::new(inputs.iter().map(|input| input.dtype));
        recipe.outputs = recipe.append(&self.recipe, (0..self.inputs.len() as u16).collect());
        let register = |input: &Held| match find(&self.outputs, input) {
            Some(k) => Some(recipe.outputs[k]),
            None => find(&inputs, input).map(|k| k as u16),
        };
        let results =
            recipe.append(&next.recipe, next.inputs.iter().filter_map(register).collect());
        for (output, result) in next.outputs.iter().zip(results) {
            if let Some(k) = find(&self.outputs, output) {
                self.outputs.remove(k);
                recipe.outputs.remove(k);
            }
            self.outputs.push(output.clone());
            recipe.outputs.push(result);
        }
        (self.op, self.recipe, self.inputs) = (Op::FUSED, recipe, inputs);
        true
    }

    /// Stops storing the results that nobody can read. The last is always stored, so that a call which
    /// is made only to be timed does its work.
    pub(super) fn release(&mut self, released: &mut Vec<Block>) {
        for k in (0..self.outputs.len() - 1).rev() {
            if self.outputs[k].is_abandoned() {
                released.push(self.outputs.remove(k).block);
                self.recipe.outputs.remove(k);
            }
        }
    }

    pub(super) fn footprint(&self) -> Footprint {
        Footprint::of_recipe(self.op, &self.recipe, self.arrays())
    }

    pub(super) fn tasks(&self) -> Result<PlacedTasks> {
        let work =
            Work::of_recipe(self.recipe.clone(), self.arrays(), self.capabilities.max_binding)?;
        let no_scratch = |_| unreachable!("nothing of a chain has to be gathered");
        place(&*(self.lower)(work)?, self.arrays(), Key::default(), no_scratch)
    }

    pub(super) fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.outputs.into_iter().chain(self.inputs).map(|held| held.block)
    }
}
