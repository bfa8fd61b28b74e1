//! One input that lies across the output's grain. A tile passes through workgroup memory, so that
//! neighbouring lanes touch neighbouring bytes on both sides.

use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Recipe, Shader, Stores};

const LANES: usize = 256;
const TILE: usize = 32;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Transposing(pub(super) Recipe);

/// Lowers the job if it is such a one, and says whether it did.
pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    recipe: &Recipe,
    operands: &[Operand],
    walk: &Walk,
) -> bool {
    let [output, input] = operands else { return false };
    let is_dense = |axis| walk.stride(1, axis).unsigned_abs() == input.dtype().size();
    // Tiles that are mostly empty would cost more than they save.
    let fills_tiles = |axis| walk.extent(axis) >= TILE / 2;
    let grain = (1..walk.rank()).find(|&axis| is_dense(axis) && fills_tiles(axis));
    let Some(grain) = grain.filter(|_| fills_tiles(0) && walk.stride(1, 0) != 0) else {
        return false;
    };

    let kernel = Transposing(recipe.clone());
    if !lowering.may_use(&kernel) {
        return false;
    }
    let mut planes = walk.clone();
    planes.restep(0, 1, 0);
    planes.restep(grain, 1, 0);
    let tiles = walk.extent(0).div_ceil(TILE) * walk.extent(grain).div_ceil(TILE);
    let task = lowering.task(kernel, tiles * planes.len());
    task.effort(LANES, TILE * TILE / LANES * recipe.accesses());
    task.word(walk.extent(0)).word(walk.extent(grain));
    for (k, operand) in [output, input].into_iter().enumerate() {
        task.address(operand).signed(walk.stride(k, 0)).signed(walk.stride(k, grain));
    }
    task.walk(&planes);
    true
}

impl Kernel for Transposing {
    fn shader(cases: &[&Self]) -> Shader {
        let recipe = &cases[0].0;
        let (from, to) = (recipe.inputs[0], recipe.dtype(recipe.outputs[0]));
        Shader::new(include_str!("transpose.wgsl"), LANES, Stores::of(to))
            .with("$TILE", TILE)
            .with("$FROM", from.size())
            .with("$TO", to.size())
            .with("$RECIPE", recipe.function("recipe"))
    }
}
