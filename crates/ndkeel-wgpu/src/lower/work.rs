//! A job as kernels see it.

use ndkeel_core::{Result, error};
use ndkeel_ops::random::Key;
use ndkeel_ops::{Action, Args};
use ndkeel_surface::{Array, Job};
use smallvec::SmallVec;

use super::Operand;
use crate::wgsl::{Recipe, StepKind};

pub(crate) struct Work<'a> {
    pub(crate) action: Action,
    pub(crate) args: Args<'a>,
    /// The outputs and then the inputs.
    pub(crate) operands: SmallVec<[Operand; 4]>,
    outputs: usize,
    /// The program of an elementwise job.
    pub(crate) recipe: Option<Recipe>,
    /// The stream of a random job.
    pub(crate) key: Key,
}

impl<'a> Work<'a> {
    /// A job that has something to write, with `locate` to find each of its arrays.
    pub(crate) fn new(
        job: &Job<'a>,
        key: Key,
        locate: impl Fn(Array<'a>) -> Result<Operand>,
    ) -> Result<Self> {
        let mut operands = SmallVec::<[Operand; 4]>::new();
        for array in job.arrays() {
            let operand = locate(array)?;
            operands.push(match operands.first() {
                Some(output) => operand.or_memory_of(output),
                None => operand,
            });
        }
        let (action, args, outputs) = (job.action(), job.args(), job.outputs().len());
        Ok(Self { action, args, operands, outputs, recipe: recipe(job)?, key })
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

fn recipe(job: &Job<'_>) -> Result<Option<Recipe>> {
    let Some(chain) = job.chain() else { return Ok(None) };
    let mut recipe = Recipe::new(job.inputs().iter().map(|input| input.dtype()));
    for step in chain.steps() {
        let kind = match step.action() {
            Action::Map(formula) => StepKind::Map(formula),
            Action::Select => StepKind::Select,
            Action::Cast => StepKind::Cast,
            other => return Err(error!(Unsupported, "{other:?} cannot be a step of a chain")),
        };
        let registers: SmallVec<[u16; 3]> = step.operands().map(|value| value as u16).collect();
        recipe.push(kind, &registers, step.result());
    }
    recipe.outputs.extend(chain.stores().map(|value| value as u16));
    Ok(Some(recipe))
}
