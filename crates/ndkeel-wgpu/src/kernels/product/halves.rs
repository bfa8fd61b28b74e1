//! The activations of a quantised product as float16, for cooperative matrices. Each row gets a unit
//! of its own, a power of two, so that none overflows or vanishes.

use ndkeel_core::{DType, Result};

use super::contraction::Sizes;
use super::cooperative;
use super::method::Method;
use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores};

const LANES: usize = 256;
/// The longest row, which keeps a lane's loops short.
const LONGEST: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Halving(DType);

impl Kernel for Halving {
    fn shader(cases: &[&Self]) -> Shader {
        Shader::new(include_str!("halves.wgsl"), LANES, Stores::Words).with_dtype("$IN", cases[0].0)
    }
}

/// If a product should run on cooperative matrices and `x` is not float16: `x` as that, and the unit
/// of each row.
pub(super) fn round(
    lowering: &mut Lowering<'_>,
    x: &Operand,
    (method, sizes): (Method, Sizes),
) -> Result<Option<[Operand; 2]>> {
    let fits = x.place().is_some()
        && (1..=LONGEST).contains(&sizes.terms)
        && x.view().len().saturating_mul(2) <= lowering.capabilities().max_binding;
    let is_tiled = lowering.prefers("halves", method == Method::Tiles);
    if x.dtype() == DType::F16
        || !is_tiled
        || !fits
        || cooperative::matrices(lowering, sizes)?.is_none()
    {
        return Ok(None);
    }
    let (mut shape, last) = (x.shape().clone(), x.shape().len() - 1);
    let mut halves = lowering.scratch(DType::F16, &shape)?;
    halves.freedom.misaligns = false;
    shape[last] = 1;
    let (units, rows) =
        (lowering.scratch(DType::F32, &shape)?, Walk::new(&shape, 1, |_, axis| x.stride(axis)));
    let task = lowering.task(Halving(x.dtype()), rows.len());
    task.effort(LANES, 3 * sizes.terms.div_ceil(LANES)).word(sizes.terms).signed(x.stride(last));
    task.walk(&rows).address(x).address(&halves).address(&units);
    lowering.barrier();
    // The pass has read `x`, so nothing is left to make it later.
    lowering.take_no_prologue();
    Ok(Some([halves, units]))
}
