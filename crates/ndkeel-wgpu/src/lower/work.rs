//! A job as kernels see it. Jobs that look alike have the same tasks.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use ndkeel_core::{Result, View, error};
use ndkeel_ops::Action;
use ndkeel_surface::{Array, Job};
use smallvec::SmallVec;

use super::operand::{Operand, VECTOR};
use crate::wgsl::{Operation, Recipe};

#[derive(PartialEq)]
pub(crate) struct Work {
    pub(crate) action: Action,
    pub(crate) args: Arguments,
    /// The outputs and then the inputs.
    pub(crate) operands: SmallVec<[Operand; 4]>,
    outputs: usize,
    /// The program of an elementwise job.
    pub(crate) recipe: Option<Recipe>,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Arguments {
    pub(crate) indices: SmallVec<[i64; 2]>,
    /// The bits of each.
    pub(crate) reals: SmallVec<[u64; 2]>,
    /// The first array of integers.
    pub(crate) integers: Option<Vec<i64>>,
}

// An action that holds NaN equals nothing, so its job is only lowered each time.
impl Eq for Work {}

impl Hash for Work {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let kind = std::mem::discriminant(&self.action);
        (kind, &self.args, &self.operands, &self.recipe).hash(state);
    }
}

/// The bytes of its root block that an array spans.
pub(crate) fn root_bytes(array: Array<'_>) -> Range<usize> {
    let (bytes, offset) = (array.bytes(), array.block().offset());
    offset + bytes.start..offset + bytes.end
}

fn operand(source: usize, array: Array<'_>, slab_bytes: usize) -> Result<Operand> {
    let (view, bytes) = (array.view(), root_bytes(array));
    // Within one slab only the alignment matters, so a view that moves keeps its tasks.
    let straddles = bytes.start % slab_bytes + bytes.len() > slab_bytes;
    let start = bytes.start % if straddles { slab_bytes } else { VECTOR };
    let offset = if view.is_empty() { 0 } else { view.offset() - view.span().start };
    let layout = View::new(view.shape(), view.strides(), offset)?.into();
    Ok(Operand::new(source, start, slab_bytes, array.dtype(), layout))
}

impl Work {
    /// A job that has something to write, with `source` to number each of its arrays by its position.
    pub(crate) fn new(
        job: &Job<'_>,
        slab_bytes: usize,
        source: impl Fn(usize, Array<'_>) -> usize,
    ) -> Result<Self> {
        let mut operands = SmallVec::new();
        for (k, array) in job.arrays().enumerate() {
            operands.push(operand(source(k, array), array, slab_bytes)?);
        }
        let (args, recipe) = (job.args(), recipe(job)?);
        let integers = args.int_arrays().iter().next().filter(|_| recipe.is_none());
        let args = Arguments {
            indices: args.indices().into(),
            reals: args.reals().iter().map(|real| real.to_bits()).collect(),
            integers: integers.map(<[i64]>::to_vec),
        };
        Ok(Self { action: job.action(), args, operands, outputs: job.outputs().len(), recipe })
    }

    /// An elementwise job that no `Job` stands for.
    pub(crate) fn of_recipe<'a>(
        recipe: Recipe,
        arrays: impl Iterator<Item = Array<'a>>,
        slab_bytes: usize,
    ) -> Result<Self> {
        let operands = arrays.enumerate().map(|(k, array)| operand(k, array, slab_bytes));
        Ok(Self {
            action: Action::Chain,
            args: Arguments::default(),
            operands: operands.collect::<Result<_>>()?,
            outputs: recipe.outputs.len(),
            recipe: Some(recipe),
        })
    }

    /// Finds the operands that share a slab, for a job with more than a dispatch can bind. Those
    /// that have no memory yet are taken to share one.
    pub(crate) fn find_mates(&mut self, job: &Job<'_>) {
        let mut slabs: SmallVec<[_; 8]> = SmallVec::new();
        let whole = self.operands.iter_mut().zip(job.arrays()).filter(|it| it.0.place().is_some());
        for (operand, array) in whole.filter(|it| !it.1.view().is_empty()) {
            let root = array.block().root_block();
            let number = root_bytes(array).start / root.context().max_slab();
            let slab = root.segments().nth(number).map(|segment| segment.slab_id());
            match slabs.iter().find(|(known, _)| *known == slab) {
                Some(&(_, mate)) => operand.mate = mate,
                None => slabs.push((slab, operand.mate)),
            }
        }
    }

    pub(crate) fn output(&self) -> &Operand {
        &self.operands[0]
    }

    pub(crate) fn outputs(&self) -> &[Operand] {
        &self.operands[..self.outputs]
    }

    pub(crate) fn inputs(&self) -> &[Operand] {
        &self.operands[self.outputs..]
    }

    /// The last `N` inputs.
    pub(crate) fn last<const N: usize>(&self) -> [&Operand; N] {
        std::array::from_fn(|k| &self.operands[self.operands.len() - N + k])
    }
}

/// The program of an elementwise job.
pub(crate) fn recipe(job: &Job<'_>) -> Result<Option<Recipe>> {
    let Some(chain) = job.chain() else { return Ok(None) };
    let mut recipe = Recipe::new(job.inputs().iter().map(|input| input.dtype()));
    for step in chain.steps() {
        let kind = match step.action() {
            Action::Map(formula) => Operation::Map(formula),
            Action::Select => Operation::Select,
            Action::Cast => Operation::Cast,
            other => return Err(error!(Unsupported, "{other:?} cannot be a step of a chain")),
        };
        let registers: SmallVec<[u16; 3]> = step.operands().map(|value| value as u16).collect();
        recipe.push(kind, &registers, step.result());
    }
    recipe.outputs.extend(chain.stores().map(|value| value as u16));
    Ok(Some(recipe))
}
