//! Tiles of float16 on cooperative matrices, with sums in float32.
//!
//! A product of two float16 numbers is exact in float32, so these round no more than the plain tiles.
//! Quantised weights are rounded to float16 as they are staged.

use std::fmt::Write;

use ndkeel_core::Result;

use super::contraction::{Contraction, Sizes};
use super::tiling::{self, Tiling};
use crate::kernels::quantized::{UNIT, Units};
use crate::lower::{Effort, Kernel, Lowering, Matrices, Operand, Tuned};
use crate::wgsl::{Shader, switch};

/// The matrices down and across that each quarter of a tile has, which is a subgroup's share.
pub(super) const QUARTERS: [[usize; 2]; 3] = [[4, 2], [4, 4], [2, 2]];
/// With fewer rows or columns, the plain tiles waste less.
const FEWEST: usize = 16;
/// The terms in one step: a unit of quantised weights.
const DEPTH: usize = UNIT;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Cooperative {
    matrices: Matrices,
    quarter: [usize; 2],
    units: Option<Units>,
    tiling: Tiling,
}

/// The adapter's cooperative matrices, if a product of this size should use them and they work.
pub(in crate::kernels) fn matrices(
    lowering: &mut Lowering<'_>,
    sizes: Sizes,
) -> Result<Option<Matrices>> {
    if !lowering.prefers("cooperative", sizes.rows.min(sizes.columns) >= FEWEST) {
        return Ok(None);
    }
    lowering.matrices()
}

pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    (contraction, last): (&Contraction<'_>, &[Operand]),
    tiling: Tiling,
    matrices: Matrices,
) {
    let (sizes, tuner) = (contraction.sizes(), lowering.tuner());
    let sides = |number: usize| QUARTERS[number].map(|count| 2 * count * matrices.side);
    let pays = |&number: &usize| sizes.repays(sides(number), lowering.capabilities().few_lanes);
    let fastest = (sizes.is_tuned() && pays(&0)).then(|| tuner.tile(Tuned::Cooperative));
    let natural = tuner.forced_tile().or(fastest.into_iter().chain([0]).find(pays));
    let number = lowering.settle("cooperative tile", natural.unwrap_or(QUARTERS.len() - 1));
    let units = contraction.format.map(|format| Units::of(contraction.factors[1], format));
    let kernel = Cooperative { matrices, quarter: QUARTERS[number], units, tiling };
    let (sides, lanes) = (sides(number), kernel.lanes());
    let accesses = sides[0] * sides[1] / lanes * (1 + sizes.terms / Effort::PRODUCTS);
    tiling::task(lowering, kernel, (contraction, last), (sides, lanes, accesses));
}

impl Cooperative {
    fn lanes(&self) -> usize {
        4 * self.matrices.subgroup
    }
}

impl Kernel for Cooperative {
    fn shader(cases: &[&Self]) -> Shader {
        let kernel @ Self {
            matrices: Matrices { side, .. },
            quarter: [down, across],
            units,
            tiling,
        } = cases[0];
        let cells = || (0..*down).flat_map(|row| (0..*across).map(move |column| (row, column)));
        // The first factor's rows are rows of a matrix if its terms lie along memory, and so are the
        // second's terms if they do not.
        let [a, b] = tiling.along();
        let load = |by_rows| if by_rows { "coopLoadT" } else { "coopLoad" };
        let mut step = String::new();
        for (letter, role, load, count, half) in
            [("a", "Left", load(a), down, "x"), ("b", "Right", load(!b), across, "y")]
        {
            for k in 0..*count {
                let at = format!("slot_{letter}(quarter.{half} + {}u, term)", k * side);
                let _ = writeln!(
                    step,
                    "let {letter}{k} = {load}<{role}>(&tile_{letter}[{at}], PITCH_{letter});"
                );
            }
        }
        for (row, column) in cells() {
            let _ = writeln!(
                step,
                "sums{row}_{column} = coopMultiplyAdd(a{row}, b{column}, sums{row}_{column});"
            );
        }
        let sums = cells().map(|(row, column)| format!("var sums{row}_{column} = Sums(); "));
        let stores = cells().map(|(row, column)| {
            format!("coopStoreT(sums{row}_{column}, &results[own * SIDE * SIDE], SIDE);")
        });

        let (stage, mut body) = (include_str!("stage.wgsl"), include_str!("tiles.wgsl").to_owned());
        body.extend(units.map(|units| include_str!("units.wgsl").to_owned() + &units.decoder("")));
        let sides = [down, across].map(|count| 2 * count * side);
        tiling
            .shader(
                &body,
                [Some(stage), units.is_none().then_some(stage)],
                (kernel.lanes(), sides, DEPTH),
            )
            .with("$MATRIX", format!("coop_mat{side}x{side}"))
            .with("$SIDE", side)
            .with("$DECLARATIONS", sums.collect::<String>())
            .with("$STEP", step.trim_end().replace('\n', "\n                "))
            .with("$RESULTS", switch("turn", stores.collect::<Vec<_>>().into_iter()))
    }
}
