//! The product of matrices, tiled in workgroup memory and again in registers.

use ndkeel_core::{DType, Result};

use super::contraction::{Contraction, Sizes};
use super::cooperative;
use super::tiling::{self, Tiling};
use crate::lower::{Effort, Kernel, Lowering, Operand, Tuned};
use crate::wgsl::{Recipe, Shader, slowness};

/// The most terms in one pass, which a lane adds up one after another.
pub(super) const LONGEST: usize = 8192;
/// In all but the large tiles.
pub(super) const OUTPUTS_PER_LANE: usize = 16;

/// A workgroup's share of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tile {
    /// The rows and columns, in elements and in lanes. A lane has 4 × 4, 4 × 8 or 8 × 8 elements.
    sides: [usize; 2],
    grid: [usize; 2],
    /// The terms in one step, and the steps that workgroup memory holds.
    depth: usize,
    buffers: usize,
}

/// Each fits the 16 KiB of workgroup memory that every adapter has, the last even in float64. The
/// first few are for large products, which take the fastest on their device. The first is the best
/// of those that were tried on an H200.
const TILES: [Tile; LARGE + 1] = [
    Tile { sides: [64, 128], grid: [16, 16], depth: 16, buffers: 1 },
    Tile { sides: [128, 128], grid: [16, 16], depth: 16, buffers: 1 },
    Tile { sides: [64, 64], grid: [8, 8], depth: 16, buffers: 1 },
    Tile { sides: [64, 64], grid: [16, 16], depth: 16, buffers: 2 },
    Tile { sides: [32, 32], grid: [8, 8], depth: 8, buffers: 2 },
];
const LARGE: usize = 4;

/// The large tiles in words, by number.
pub(super) fn large() -> Vec<String> {
    TILES[..LARGE].iter().map(|tile| format!("{tile:?}")).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Tiled {
    tile: Tile,
    tiling: Tiling,
}

/// The number of the tile to use.
fn choose(lowering: &Lowering<'_>, sizes: Sizes, dtype: DType) -> usize {
    let few_lanes = lowering.capabilities().few_lanes;
    let pays = |&number: &usize| dtype.size() <= 4 && sizes.repays(TILES[number].sides, few_lanes);
    // Lanes that take turns gain most from many outputs each.
    let usual = if few_lanes { [1, 2] } else { [0, LARGE - 1] };
    let fastest = (sizes.is_tuned() && pays(&0)).then(|| lowering.tuner().tile(Tuned::Plain));
    lowering.tuner().forced_tile().or(fastest.into_iter().chain(usual).find(pays)).unwrap_or(LARGE)
}

pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    contraction: &Contraction<'_>,
    recipe: &Recipe,
    last: &[Operand],
) -> Result<()> {
    let (tiling, sizes) = (Tiling::new(lowering, contraction, (recipe, last)), contraction.sizes());
    if contraction.factors[0].dtype() == DType::F16
        && (contraction.format.is_some() || contraction.factors[1].dtype() == DType::F16)
        && let Some(matrices) = cooperative::matrices(lowering, sizes)?
    {
        cooperative::lower(lowering, (contraction, last), tiling, matrices);
        return Ok(());
    }
    let natural = choose(lowering, sizes, recipe.inputs[0]);
    let tile @ Tile { sides, grid, .. } = TILES[lowering.settle("tile", natural)];
    let (lanes, outputs) = (grid[0] * grid[1], sides[0] * sides[1]);
    let products = outputs / lanes * sizes.terms * slowness(last[0].dtype());
    let accesses = outputs / lanes + products / Effort::PRODUCTS;
    tiling::task(lowering, Tiled { tile, tiling }, (contraction, last), (sides, lanes, accesses));
    Ok(())
}

impl Kernel for Tiled {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { tile: Tile { sides, grid, depth, buffers }, tiling } = cases[0];
        let stages = [Some(include_str!("stage.wgsl")); 2];
        tiling
            .shader(include_str!("tiles.wgsl"), stages, (grid[0] * grid[1], *sides, *depth))
            .with("$GRID_ROWS", grid[0])
            .with("$GRID_COLUMNS", grid[1])
            .with("$BUFFERS", buffers)
    }
}
