//! Running sums and products.
//!
//! A long row is cut into parts. A fold finds each part's total, a scan of those totals gives each
//! part a seed, and then all parts are scanned at once as rows of their own. No workgroup waits for
//! another, which WebGPU does not promise to allow.

use ndkeel_core::{DType, Result, Shape};

use super::chunks::gathered_bytes;
use super::fold::{Fold, Kind};
use super::teams::Teams;
use crate::lower::{Cuts, Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores, cast, name};

const LANES: usize = 256;
/// The most terms that a lane takes from one row. It bounds both the rounding error that the carry
/// collects and the time for which few rows leave a GPU idle.
const DEPTH: usize = 64;

/// Holds a [split product](Kind::SplitProduct).
const SPLIT: DType = DType::U64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Scan {
    /// `Sum`, `Product` or `SplitProduct`. The terms of one part can overflow float32 though no
    /// running product does, so those products keep their exponents apart.
    kind: Kind,
    input: DType,
    output: DType,
}

pub(super) fn scan(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x]: [&Operand; 1],
    (product, axis): (bool, usize),
) -> Result<()> {
    lowering.require(x.dtype())?;
    let kind = match (product, out.dtype().compute()) {
        (false, _) => Kind::Sum,
        (true, DType::F32) => Kind::SplitProduct,
        (true, _) => Kind::Product,
    };
    scan_as(lowering, kind, out, x, axis)
}

fn scan_as(
    lowering: &mut Lowering<'_>,
    kind: Kind,
    out: &Operand,
    x: &Operand,
    axis: usize,
) -> Result<()> {
    let kernel = Scan { kind, input: x.dtype(), output: out.dtype() };
    let wide = if kind == Kind::SplitProduct { SPLIT } else { out.dtype().compute() };
    let extent = x.shape()[axis];
    let team = arrange(&[out.clone(), x.clone()], axis)?.0.size;
    let mut len = DEPTH * lowering.settle("scan's team", team);
    if x.place().is_none() || out.place().is_none() {
        len = len.min(gathered_bytes(lowering) / wide.size());
    }
    if extent <= len {
        return kernel.lower(lowering, &[out.clone(), x.clone()], axis);
    }

    // The last part, which may be short, seeds none.
    let seeding = (extent - 1) / len;
    let parts = |of: &Operand, first: usize, count: usize| {
        of.narrow(axis, first * len, count * len)?.unfold(axis, count)
    };
    let whole = parts(x, 0, seeding)?;
    let mut shape = whole.shape().clone();
    shape[axis + 1] = 1;
    let (totals, seeds) = (lowering.scratch(wide, &shape)?, lowering.scratch(wide, &shape)?);
    Fold::new(kind, 1 << (axis + 1)).lower(lowering, &totals, &[whole])?;
    lowering.barrier();
    let seeds = seeds.at(axis + 1, 0)?;
    scan_as(lowering, kind, &seeds, &totals.at(axis + 1, 0)?, axis)?;
    lowering.barrier();

    kernel.lower(lowering, &[out.narrow(axis, 0, len)?, x.narrow(axis, 0, len)?], axis)?;
    if let middle @ 1.. = seeding - 1 {
        let seeds = seeds.narrow(axis, 0, middle)?.expand_dims(axis + 1)?;
        kernel.lower(lowering, &[parts(out, 1, middle)?, parts(x, 1, middle)?, seeds], axis + 1)?;
    }
    let rest = |of: &Operand| of.narrow(axis, seeding * len, extent - seeding * len);
    kernel.lower(lowering, &[rest(out)?, rest(x)?, seeds.narrow(axis, seeding - 1, 1)?], axis)
}

/// The teams, and the walk of the rows through the input, the output and the seeds.
fn arrange(operands: &[Operand], axis: usize) -> Result<(Teams, Walk)> {
    let order = [&operands[1], &operands[0], &operands[operands.len() - 1]];
    let mut shape: Shape = order[0].shape().clone();
    let terms = Walk::new(&[shape[axis]], 1, |_, _| order[0].stride(axis));
    shape[axis] = 1;
    let rows = Walk::unordered(&shape, 3, |k, axis| order[k].stride(axis));
    Ok((Teams::new(LANES, &rows, &terms, 0)?, rows))
}

impl Scan {
    /// Scans whole rows. The operands are the output, the input, and any seeds.
    fn lower(self, lowering: &mut Lowering<'_>, operands: &[Operand], axis: usize) -> Result<()> {
        let axis_of = &|other, _| (other != axis).then_some(other);
        let cuts = Cuts { outputs: 1, axes: operands[0].shape().len(), axis_of, complete: false };
        lowering.split(operands, cuts, &mut |lowering, operands, _| {
            let (teams, rows) = arrange(operands, axis)?;
            let teams = teams.grown_to_depth(DEPTH);
            let (out, x, seeds) = (&operands[0], &operands[1], operands.get(2));
            let task = teams.record(lowering.task(self, teams.groups()));
            task.effort(LANES, 8 * teams.depth());
            task.address(x).address(out).address(seeds.unwrap_or(x)).word(seeds.is_some().into());
            task.signed(x.stride(axis)).signed(out.stride(axis)).walk(&rows);
            Ok(())
        })
    }
}

impl Kernel for Scan {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { kind, input, output } = *cases[0];
        let (sum, widened, narrowed) = match kind {
            Kind::SplitProduct => (
                "split",
                if input == SPLIT { "x" } else { "split_from(factor_float32(x, 0))" }.to_owned(),
                if output == SPLIT { "value" } else { "product_float32(state_from(value))" },
            ),
            _ => (name(output.compute()), cast("x", input, output.compute()), "value"),
        };
        let splits = if kind == Kind::SplitProduct { include_str!("split.wgsl") } else { "" };
        Shader::new([include_str!("scan.wgsl"), splits].concat(), LANES, Stores::of(output))
            .with("$NEUTRAL", if kind == Kind::Sum { "zero" } else { "one" })
            .with("$APPLY", if kind == Kind::Sum { "add" } else { "multiply" })
            .with("$WIDENED", widened)
            .with("$NARROWED", narrowed)
            .with("$SUM", sum)
            .with_dtype("$IN", input)
            .with_dtype("$OUT", output)
    }
}
