//! The second pass of a product whose terms were cut into a few parts.

use ndkeel_core::Result;

use super::contraction::Contraction;
use super::last_step::{self, LastStep};
use crate::lower::{Kernel, Lowering, Operand};
use crate::wgsl::{Recipe, Shader, Stores};

const LANES: usize = 256;
/// A lane adds up this many. More are folded as a tree.
pub(super) const MOST: usize = 64;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts(Recipe);

impl Kernel for Parts {
    fn shader(cases: &[&Self]) -> Shader {
        let recipe = &cases[0].0;
        let (output, last_step) =
            (recipe.dtype(recipe.outputs[0]), last_step::wgsl(recipe, "last_step"));
        let source =
            [include_str!("problem.wgsl"), include_str!("parts.wgsl"), &last_step].concat();
        Shader::new(source, LANES, Stores::of(output))
            .with("$OUT", output.size())
            .with_dtype("$SUM", recipe.inputs[0])
    }
}

/// The first axis of `partial` is that of the parts. It and the step's operands each lie in one slab.
pub(super) fn add(lowering: &mut Lowering<'_>, partial: &Operand, last: &LastStep) -> Result<()> {
    let rank = partial.shape().len() as i64;
    let parts_last: Vec<_> = (1..rank).chain([0]).collect();
    let terms = partial.with_layout(partial.layout().permute(&parts_last)?);
    let sum = Contraction::of(&terms, &terms);
    let (outputs, count) = (sum.output_walk(&last.operands, |_| true), partial.shape()[0]);
    let task = lowering.task(Parts(last.recipe.clone()), outputs.len().div_ceil(LANES));
    sum.record(task.effort(LANES, count + last.recipe.accesses()), &last.operands);
    task.word(outputs.len()).word(count).signed(partial.stride(0)).walk(&outputs);
    Ok(())
}
