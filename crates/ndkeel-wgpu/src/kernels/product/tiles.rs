//! The product of matrices, tiled in workgroup memory and again in registers.

use ndkeel_core::{BlockFormat, DType};

use super::contraction::{Contraction, OUTPUT, Role, Sizes};
use super::last_step;
use crate::kernels::quantized;
use crate::lower::{Effort, Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Recipe, Shader, Stores, name, slowness};

/// The most terms in one pass, which a lane adds up one after another.
pub(super) const LONGEST: usize = 8192;
/// In all but the largest tile.
pub(super) const OUTPUTS_PER_LANE: usize = 16;
/// A larger tile is worth having only while there are this many, to occupy a large GPU.
const ENOUGH_TILES: usize = 128;

/// A workgroup's share of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tile {
    /// The rows and columns, in elements and in lanes. A lane has four rows, and four or eight columns.
    sides: [usize; 2],
    grid: [usize; 2],
    /// The terms in one step, and the steps that workgroup memory holds.
    depth: usize,
    buffers: usize,
}

/// For large squares, for middling ones, and for small batches of rows. Each fits the 16 KiB of
/// workgroup memory that every adapter has, the last even in float64. On an H200 the first is a fifth
/// faster than 128 × 128 with two buffers.
const TILES: [Tile; 3] = [
    Tile { sides: [64, 128], grid: [16, 16], depth: 16, buffers: 1 },
    Tile { sides: [64, 64], grid: [16, 16], depth: 16, buffers: 2 },
    Tile { sides: [32, 32], grid: [8, 8], depth: 8, buffers: 2 },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Factor {
    dtype: DType,
    /// Whether a lane's four elements are neighbouring terms, rather than rows or columns.
    along: bool,
    /// Whether those lie side by side, and are aligned.
    packed: bool,
    /// Quantised weights are decoded four at a time, and are then as packed float32.
    format: Option<BlockFormat>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Tiled {
    tile: Tile,
    factors: [Factor; 2],
    /// Whether each four columns of the output lie side by side, and are aligned.
    packed: bool,
    /// Whether the terms lie along one axis.
    flat: bool,
    image: bool,
    recipe: Recipe,
}

impl Tile {
    fn count(self, sizes: Sizes) -> usize {
        sizes.rows.div_ceil(self.sides[0]) * sizes.columns.div_ceil(self.sides[1]) * sizes.batch
    }

    fn choose(sizes: Sizes, dtype: DType) -> Self {
        let [larger @ .., smallest] = TILES;
        let pays = |tile: &Self| {
            let mostly_full =
                4 * sizes.rows >= 3 * tile.sides[0] && 4 * sizes.columns >= 3 * tile.sides[1];
            dtype.size() <= 4 && mostly_full && tile.count(sizes) >= ENOUGH_TILES
        };
        larger.into_iter().find(pays).unwrap_or(smallest)
    }
}

pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    contraction: &Contraction<'_>,
    recipe: &Recipe,
    last: &[Operand],
) {
    let roles = [Role::Row, Role::Column, Role::Batch];
    let [rows, columns, batch] = roles.map(|role| contraction.output_walk(last, |it| it == role));
    let (terms, sizes, image) = (contraction.term_walk(), contraction.sizes(), contraction.image);
    let factors = [(0, &rows), (1, &columns)].map(|(k, side)| {
        if let format @ Some(_) = contraction.format.filter(|_| k == 1) {
            return Factor { dtype: DType::F32, along: true, packed: true, format };
        }
        let (operand, padded) = (contraction.factors[k], k == 1 && image.is_some());
        let along = !padded && terms.stride(k, 0).unsigned_abs() < side.stride(k, 0).unsigned_abs();
        let walks = if along { [&terms, side, &batch] } else { [side, &terms, &batch] };
        Factor {
            dtype: operand.dtype(),
            along,
            packed: !padded && is_packed(operand, k, walks),
            format: None,
        }
    });
    let tile = Tile::choose(sizes, recipe.inputs[0]);
    let packed = is_packed(&last[0], OUTPUT, [&columns, &rows, &batch]);
    let (flat, image, recipe) = (terms.rank() == 1, image.is_some(), recipe.clone());
    let task =
        lowering.task(Tiled { tile, factors, packed, flat, image, recipe }, tile.count(sizes));
    let (lanes, outputs) = (tile.grid[0] * tile.grid[1], tile.sides[0] * tile.sides[1]);
    let products = outputs / lanes * sizes.terms * slowness(last[0].dtype());
    task.effort(lanes, outputs / lanes + products / Effort::PRODUCTS);
    contraction.record(task, last).word(sizes.rows).word(sizes.columns).word(sizes.terms);
    task.walk(&rows).walk(&columns).walk(&batch).walk(&terms);
}

/// Whether the operand, which is the `k`-th of the walks, lies in aligned fours along the first.
fn is_packed(operand: &Operand, k: usize, walks: [&Walk; 3]) -> bool {
    let size = operand.dtype().size();
    let strides = walks.map(|walk| (0..walk.rank()).map(move |axis| walk.stride(k, axis)));
    let mut strides = strides.into_iter().flatten();
    size <= 4
        && walks[0].extent(0).is_multiple_of(4)
        && operand.is_aligned(4 * size)
        && strides.next() == Some(size as isize)
        && strides.all(|stride| stride.unsigned_abs().is_multiple_of(4 * size))
}

impl Factor {
    /// An expression for the words that hold each of the four elements at `address`.
    fn load_packed(self, stores: Stores) -> String {
        let word = |k: usize| format!("load_word(plus(address, {}u))", 4 * k);
        match (self.dtype.size(), stores) {
            _ if self.format.is_some() => {
                "bitcast<vec4<u32>>(four_weights(address, select(0u, term, term < count)))"
                    .to_owned()
            }
            _ if !self.packed => "vec4(0u)".to_owned(),
            (4, Stores::Quads) => "load_quad(address)".to_owned(),
            (4, _) => format!("vec4({}, {}, {}, {})", word(0), word(1), word(2), word(3)),
            _ => format!("vec2({}, {}).xxyy", word(0), word(1)),
        }
    }
}

impl Kernel for Tiled {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { tile, factors, packed, flat, image, recipe } = cases[0];
        let output = recipe.dtype(recipe.outputs[0]);
        let keep = "words = select(words, bits.xxxx, vec4(k) == vec4(0u, 1u, 2u, 3u));".to_owned();
        // A lane that owns whole words of a half-precision output needs no atomics.
        let (stores, one, four) = match (packed, output.size()) {
            (true, 4) => (Stores::Quads, keep, "store_quad(address, words);"),
            (true, _) => (
                Stores::Words,
                keep,
                "let pairs = (words.xz & vec2(0xffffu)) | (words.yw << vec2(16u)); \
                 store_bytes8(address, pairs);",
            ),
            (false, size) => {
                let store = format!("store_bytes{size}(plus(problem.last[0], offsets.x), bits);");
                (Stores::of(output), store, "")
            }
        };
        let mut source =
            concat!(include_str!("problem.wgsl"), include_str!("tiles.wgsl")).to_owned();
        for (k, (factor, letter)) in factors.iter().zip(["a", "b"]).enumerate() {
            source += &include_str!("factor.wgsl")
                .replace("$X", letter)
                .replace("$FACTOR", &k.to_string())
                .replace("$DTYPE", name(factor.dtype))
                .replace("$SIZE", &factor.dtype.size().to_string())
                .replace("$ALONG", &factor.along.to_string())
                .replace("$PACKED", &factor.packed.to_string())
                .replace("$IMAGE", &(*image && k == 1).to_string())
                .replace("$LOAD_PACKED", &factor.load_packed(stores));
            source.extend(factor.format.map(quantized::decoder));
        }
        Shader::new(
            source + &last_step::wgsl(recipe, "last_step"),
            tile.grid[0] * tile.grid[1],
            stores,
        )
        .with("$ROWS", tile.sides[0])
        .with("$COLUMNS", tile.sides[1])
        .with("$GRID_ROWS", tile.grid[0])
        .with("$GRID_COLUMNS", tile.grid[1])
        .with("$DEPTH", tile.depth)
        .with("$BUFFERS", tile.buffers)
        .with("$FLAT", flat)
        .with("$STORE_ONE", one)
        .with("$STORE_FOUR", four)
        .with_dtype("$SUM", recipe.inputs[0])
    }
}
