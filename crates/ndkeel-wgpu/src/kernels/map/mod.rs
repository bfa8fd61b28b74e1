//! Elementwise work: formulas, selections, casts, copies and fused chains of them.
//!
//! A recipe becomes one WGSL function from bits to bits, and three shaders can carry it. Small jobs
//! take the one in `scalar`, which many recipes share. Large ones take `vector` where their rows
//! are aligned, and `transpose` where they read across the grain.

mod scalar;
#[cfg(test)]
mod tests;
mod transpose;
mod vector;

use ndkeel_core::{DType, Result};
use smallvec::SmallVec;

use self::scalar::Elementwise;
pub(super) use self::vector::Lie;
use crate::lower::{Cuts, Lowering, Operand, Walk};
use crate::wgsl::{Operation, Recipe};

/// From this many elements, a job repays a shader and a dispatch of its own.
pub(crate) const LARGE: usize = 1 << 15;

/// Copies `from`, which broadcasts, converting it to the dtype of `to`.
pub(crate) fn copy(lowering: &mut Lowering<'_>, to: &Operand, from: &Operand) -> Result<()> {
    let recipe = Recipe::single(Operation::Cast, [from.dtype()], to.dtype());
    apply(lowering, &recipe, std::slice::from_ref(to), std::slice::from_ref(from))
}

/// Runs a recipe at each element of the outputs, which have one shape. The inputs broadcast to it.
pub(crate) fn apply(
    lowering: &mut Lowering<'_>,
    recipe: &Recipe,
    outputs: &[Operand],
    inputs: &[Operand],
) -> Result<()> {
    if recipe.needs_float64() {
        lowering.require(DType::F64)?;
    }
    let shape = outputs[0].shape();
    if shape.contains(&0) {
        return Ok(());
    }
    let operands = outputs.iter().chain(inputs).map(|operand| operand.broadcast_to(shape));
    let operands = operands.collect::<Result<SmallVec<[_; 4]>>>()?;
    let axis_of = &|axis, _| Some(axis);
    let cuts = Cuts { outputs: outputs.len(), axes: shape.len(), axis_of, complete: true };
    lowering.split(&operands, cuts, &mut |lowering, operands, _| {
        let stride = |k: usize, axis| operands[k].stride(axis);
        let walk = Walk::unordered(operands[0].shape(), operands.len(), stride);
        let kernel = |small| Elementwise { recipe: recipe.clone(), small };
        if walk.len() < LARGE {
            scalar::lower(lowering, recipe, operands, &walk, true);
            return Ok(());
        }
        // That one can run any job.
        lowering.spare(kernel(true));
        if !transpose::lower(lowering, recipe, operands, &walk)
            && !vector::lower(lowering, recipe, operands, &walk)?
        {
            let small = !lowering.may_use(&kernel(false));
            scalar::lower(lowering, recipe, operands, &walk, small);
        }
        Ok(())
    })
}

/// The dtypes of a recipe's outputs and then its inputs, which is the order of a task's operands.
fn operand_dtypes(recipe: &Recipe) -> impl Iterator<Item = DType> {
    let outputs = recipe.outputs.iter().map(|&register| recipe.dtype(register));
    outputs.chain(recipe.inputs.iter().copied())
}
