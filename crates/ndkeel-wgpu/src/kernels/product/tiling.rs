//! What both kinds of tile share: how the factors are fetched, and how the sums are stored.

use ndkeel_core::{BlockFormat, DType};

use super::contraction::{Contraction, OUTPUT, Sizes, is_packed};
use super::last_step;
use crate::kernels::quantized;
use crate::lower::{Kernel, Lowering, Operand};
use crate::wgsl::{Recipe, Shader, Stores, name};

/// A larger tile is worth having only while there are this many, to occupy a large GPU.
const ENOUGH_TILES: usize = 128;
/// The same for a device with few lanes.
const ENOUGH_FOR_FEW: usize = 16;
/// From this many multiplications, a product is worth the moment that it takes to time the tiles.
const TUNED: usize = 1 << 29;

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
pub(super) struct Tiling {
    factors: [Factor; 2],
    /// Whether each four columns of the output lie side by side, and are aligned.
    packed: bool,
    /// Whether the terms lie along one axis.
    flat: bool,
    image: bool,
    recipe: Recipe,
}

impl Sizes {
    pub(super) fn tiles(self, sides: [usize; 2]) -> usize {
        self.rows.div_ceil(sides[0]) * self.columns.div_ceil(sides[1]) * self.batch
    }

    /// Whether tiles of these sides are mostly full, and enough.
    pub(super) fn repays(self, sides: [usize; 2], few_lanes: bool) -> bool {
        4 * self.rows >= 3 * sides[0]
            && 4 * self.columns >= 3 * sides[1]
            && self.tiles(sides) >= if few_lanes { ENOUGH_FOR_FEW } else { ENOUGH_TILES }
    }

    pub(super) fn is_tuned(self) -> bool {
        (self.rows * self.columns * self.batch).saturating_mul(self.terms) >= TUNED
    }
}

impl Tiling {
    pub(super) fn new(
        lowering: &mut Lowering<'_>,
        contraction: &Contraction<'_>,
        (recipe, last): (&Recipe, &[Operand]),
    ) -> Self {
        let ([rows, columns, batch], terms) =
            (contraction.output_walks(last), contraction.term_walk());
        let image = contraction.image.is_some();
        let factors = [(0, &rows), (1, &columns)].map(|(k, side)| {
            if let format @ Some(_) = contraction.format.filter(|_| k == 1) {
                return Factor { dtype: DType::F32, along: true, packed: true, format };
            }
            let (operand, padded) = (contraction.factors[k], k == 1 && image);
            let along = terms.stride(k, 0).unsigned_abs() < side.stride(k, 0).unsigned_abs();
            let along = lowering.prefers("fetched along", along) && !padded;
            let walks = if along { [&terms, side, &batch] } else { [side, &terms, &batch] };
            let packed = lowering.holds("packed factor", !padded && is_packed(operand, k, walks));
            Factor { dtype: operand.dtype(), along, packed, format: None }
        });
        let packed =
            lowering.holds("packed tile", is_packed(&last[0], OUTPUT, [&columns, &rows, &batch]));
        let flat = lowering.holds("flat terms", terms.rank() == 1);
        Self { factors, packed, flat, image, recipe: recipe.clone() }
    }

    /// `tile.wgsl` with the `body` of a kernel. Each factor that has a `stage` gets `fetch.wgsl` too.
    pub(super) fn shader(
        &self,
        body: &str,
        stages: [Option<&str>; 2],
        (lanes, sides, depth): (usize, [usize; 2], usize),
    ) -> Shader {
        let Self { factors, packed, flat, image, recipe } = self;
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
        let mut source = [include_str!("problem.wgsl"), include_str!("tile.wgsl"), body].concat();
        for (k, (factor, stage)) in factors.iter().zip(stages).enumerate() {
            let Some(stage) = stage else { continue };
            source += &[include_str!("fetch.wgsl"), stage]
                .concat()
                .replace("$X", ["a", "b"][k])
                .replace("$FACTOR", &k.to_string())
                .replace("$DTYPE", name(factor.dtype))
                .replace("$SIZE", &factor.dtype.size().to_string())
                .replace("$ALONG", &factor.along.to_string())
                .replace("$PACKED", &factor.packed.to_string())
                .replace("$IMAGE", &(*image && k == 1).to_string())
                .replace("$LOAD_PACKED", factor.load_packed());
            source.extend(factor.format.map(quantized::decoder));
        }
        Shader::new(source + &last_step::wgsl(recipe, "last_step"), lanes, stores)
            .with("$ROWS", sides[0])
            .with("$COLUMNS", sides[1])
            .with("$DEPTH", depth)
            .with("$FLAT", flat)
            .with("$STORE_ONE", one)
            .with("$STORE_FOUR", four)
            .with_dtype("$SUM", recipe.inputs[0])
    }

    /// Whether each factor's fours are neighbouring terms.
    pub(super) fn along(&self) -> [bool; 2] {
        self.factors.map(|factor| factor.along)
    }
}

impl Factor {
    /// An expression for the words that hold each of the four elements at `address`.
    fn load_packed(self) -> &'static str {
        match self.dtype.size() {
            _ if self.format.is_some() => {
                "bitcast<vec4<u32>>(four_weights(address, select(0u, term, term < count)))"
            }
            _ if !self.packed => "vec4(0u)",
            4 => "load_quad(address)",
            _ => "load_bytes8(address).xxyy",
        }
    }
}

/// Adds the task of a kernel with tiles of these `sides`, whose `lanes` each make so many `accesses`.
pub(super) fn task(
    lowering: &mut Lowering<'_>,
    kernel: impl Kernel,
    (contraction, last): (&Contraction<'_>, &[Operand]),
    (sides, lanes, accesses): ([usize; 2], usize, usize),
) {
    let (sizes, [rows, columns, batch]) = (contraction.sizes(), contraction.output_walks(last));
    let task = lowering.task(kernel, sizes.tiles(sides)).effort(lanes, accesses);
    contraction.record(task, last).word(sizes.rows).word(sizes.columns).word(sizes.terms);
    task.walk(&rows).walk(&columns).walk(&batch).walk(&contraction.term_walk());
}
