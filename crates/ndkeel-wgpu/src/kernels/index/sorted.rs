//! A long `index_add`, with a lane for each place that it adds to.
//!
//! A stable sort brings equal indices together and keeps their order. So each sum has the bits that
//! one lane would give by going through all the indices, and none needs an atomic.

use ndkeel_core::{DType, Result};

use super::{LANES, PASS, Scatter};
use crate::kernels::sort::sort;
use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores};

/// A lane goes through fewer indices than this in the time of the passes that would sort them.
const FEWEST: usize = 256;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Places(DType);

impl Kernel for Places {
    fn shader(cases: &[&Self]) -> Shader {
        Shader::new(include_str!("places.wgsl"), LANES, Stores::Words)
            .with_dtype("$INDEX", cases[0].0)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Runs {
    target: DType,
    value: DType,
}

impl Kernel for Runs {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { target, value } = *cases[0];
        Shader::new(include_str!("runs.wgsl"), LANES, Stores::of(target))
            .with_dtype("$TARGET", target)
            .with_dtype("$VALUE", value)
    }
}

/// Lowers the job if it is long and nothing has to be cut, and says whether it did. The indices have
/// the target's rank, and an extent of one off the `axis`.
pub(super) fn add(
    lowering: &mut Lowering<'_>,
    Scatter { target: wide, value, index, .. }: Scatter,
    target: &Operand,
    [indices, values]: [&Operand; 2],
    axis: usize,
) -> Result<bool> {
    let (count, extent, mut shape) =
        (indices.shape()[axis], target.shape()[axis], target.shape().clone());
    shape[axis] = count;
    let values = values.broadcast_to(&shape)?;
    shape[axis] = 1;
    let lines = Walk::unordered(&shape, 2, |k, axis| [target, &values][k].stride(axis));
    // A run is at most a row, which bounds a lane's loop.
    let (rows, len) = (count.div_ceil(PASS), count.min(PASS));
    let fits = [target, indices, &values].iter().all(|operand| operand.place().is_some())
        && (1..=lowering.capabilities().max_binding / size_of::<i64>()).contains(&(rows * len))
        && (1..1 << 31).contains(&lines.len().saturating_mul(len))
        && extent < u32::MAX as usize;
    if !lowering.prefers("sorted indices", count >= FEWEST) || !fits {
        return Ok(false);
    }

    let places = lowering.scratch(DType::U32, &[rows, len])?;
    let order = lowering.scratch(DType::I64, &[rows, len])?;
    let task = lowering.task(Places(index), (rows * len).div_ceil(LANES));
    task.effort(LANES, 4).checks_indices().word(count).word(rows * len);
    task.address(&places).address(indices).signed(indices.stride(axis)).word(extent);
    lowering.barrier();
    sort(lowering, &order, [&places], (1, false, true))?;
    for row in 0..rows {
        let len = len.min(count - row * len);
        let own = [values.narrow(axis, row * PASS, len)?, places.at(0, row)?, order.at(0, row)?];
        lowering.barrier();
        let task = lowering.task(Runs { target: wide, value }, (lines.len() * len).div_ceil(LANES));
        task.effort(LANES, 16).word(lines.len()).word(len).walk(&lines).address(target);
        own.iter().for_each(|operand| _ = task.address(operand));
        task.signed(target.stride(axis)).signed(values.stride(axis));
    }
    lowering.barrier();
    Ok(true)
}
