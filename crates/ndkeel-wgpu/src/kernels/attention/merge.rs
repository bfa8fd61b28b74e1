//! Joins the outputs that attention gives for parts of the keys.

use ndkeel_core::{DType, Result};
use ndkeel_ops::PairReduction;

use crate::kernels::fold::{Fold, Kind};
use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores, slowness};

const LANES: usize = 64;
/// A lane goes through this many parts. More are folded as a tree.
const MOST_PARTS: usize = 512;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Merge(DType);

impl Kernel for Merge {
    fn shader(cases: &[&Self]) -> Shader {
        let dtype = cases[0].0;
        Shader::new(include_str!("merge.wgsl"), LANES, Stores::of(dtype))
            .with_dtype("$REAL", dtype.compute())
            .with_dtype("$OUT", dtype)
    }
}

/// The first axis of `partial` and of `weights` is that of the parts. A weight is a peak and a total.
pub(super) fn merge(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [partial, weights]: [&Operand; 2],
) -> Result<()> {
    let (parts, rank) = (partial.shape()[0], out.shape().len());
    let peaks = weights.narrow(rank, 0, 1)?;
    let is_placed = [out, partial, weights].iter().all(|operand| operand.place().is_some());
    if lowering.holds("few parts of keys", is_placed && parts <= MOST_PARTS) {
        let operands = [out.clone(), partial.at(0, 0)?, peaks.at(0, 0)?];
        let walk = Walk::unordered(out.shape(), 3, |k, axis| operands[k].stride(axis));
        let task = lowering.task(Merge(out.dtype()), walk.len().div_ceil(LANES));
        task.effort(LANES, 8 * parts * slowness(out.dtype()))
            .word(walk.len())
            .word(parts)
            .walk(&walk);
        operands.iter().for_each(|operand| _ = task.address(operand));
        task.signed(partial.stride(0)).signed(weights.stride(0));
        return Ok(());
    }
    let shares = lowering.scratch(partial.dtype(), peaks.shape())?;
    Fold::new(Kind::Shares, 1).lower(lowering, &shares, &[peaks, weights.narrow(rank, 1, 1)?])?;
    lowering.barrier();
    let factors = [partial.clone(), shares.broadcast_to(partial.shape())?];
    Fold::new(Kind::Pair(PairReduction::Dot), 1).lower(lowering, &out.expand_dims(0)?, &factors)
}
