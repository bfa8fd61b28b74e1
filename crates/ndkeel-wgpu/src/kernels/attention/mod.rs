//! Attention with no score matrix in memory.
//!
//! Lengths and widths are in a task's record, so jobs of differing lengths share a dispatch. Many
//! keys are cut into parts, each of which gives an output, its largest score and its total weight.
//! The parts' outputs are then averaged by their shares of the whole weight.

use ndkeel_core::{DType, Result, Shape, ensure};
use ndkeel_ops::PairReduction;

use super::chunks::chunks;
use super::fold::{Fold, Kind};
use super::teams::countable;
use crate::lower::{Cuts, Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores};

/// The queries, keys or columns along the side of a tile.
const SIDE: usize = 32;
/// With fewer queries than this, tiles would be mostly empty.
const FEW_QUERIES: usize = 8;
/// The most tiles of output columns that a lane keeps in registers. Wider values score again.
const MOST_PANELS: usize = 4;
/// The most keys whose float64 scores leave room in every adapter's workgroup memory.
const SINGLE_KEYS: usize = 1024;
/// Below this many queries in all, decoding takes keys in shorter parts to occupy a GPU.
const BUSY_QUERIES: usize = 64;
/// The loop iterations that a lane may take. Some drivers end a shader at 65,535.
const TURNS: usize = 48_000;
/// The widest query or value, at which one step of either kernel still keeps within that.
const WIDEST: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Attention {
    /// For the tiled kernel, the tiles of output columns that a workgroup keeps.
    panels: Option<usize>,
    dtype: DType,
    masked: bool,
    /// Whether it sees only a part of the keys, and so stores wide values and their weight.
    partial: bool,
}

pub(super) fn attention(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    (causal, scale): (bool, f64),
) -> Result<()> {
    let (dtype, rank) = (out.dtype(), out.shape().len());
    lowering.require(dtype)?;
    let (heads, tokens) = (&out.shape()[..rank - 2], rank - 2);
    let last_two = |of: &Operand| [2, 1].map(|back| of.shape()[of.shape().len() - back]);
    let ([queries, width], [keys, value_width]) = (last_two(&inputs[0]), last_two(&inputs[2]));
    ensure!(width.max(value_width) <= WIDEST, Unsupported, "a head is wider than {WIDEST}");
    countable(2 * queries.saturating_add(keys))?;
    let spread = |of: &Operand, matrix: [usize; 2]| {
        of.broadcast_to(&heads.iter().copied().chain(matrix).collect::<Shape>())
    };
    let query = spread(&inputs[0], [queries, width])?;
    let (key, value) =
        (spread(&inputs[1], [keys, width])?, spread(&inputs[2], [keys, value_width])?);
    let mask = inputs.get(3).map(|mask| spread(mask, [queries, keys])).transpose()?;

    let tiled = queries >= FEW_QUERIES && dtype != DType::F64;
    let panels = tiled.then(|| value_width.div_ceil(SIDE).min(MOST_PANELS));
    let longest = match panels {
        Some(panels) => SIDE * (TURNS / (16 * width.div_ceil(SIDE) + 24 * panels + 24)),
        None => {
            let busy = out.view().len() / value_width >= BUSY_QUERIES;
            let turns = width.div_ceil(8) + 4 * value_width.div_ceil(32) + 12;
            (32 * (TURNS / turns)).min(if busy { SINGLE_KEYS } else { SINGLE_KEYS / 2 })
        }
    };
    let mut along = vec![(&key, tokens, width), (&value, tokens, value_width)];
    along.extend(mask.iter().map(|mask| (mask, tokens + 1, 1)));
    let parts = chunks(lowering, &along, longest)?;
    let kernel = Attention { panels, dtype, masked: mask.is_some(), partial: parts.len() > 1 };

    let mut shape: Shape = [parts.len()].iter().chain(out.shape().iter()).copied().collect();
    let partial = kernel.partial.then(|| lowering.scratch(dtype.compute(), &shape)).transpose()?;
    shape[rank] = 2;
    let weights = kernel.partial.then(|| lowering.scratch(dtype.compute(), &shape)).transpose()?;
    for (number, part) in parts.iter().enumerate() {
        let own = |all: &Option<Operand>| all.as_ref().map(|all| all.at(0, number)).transpose();
        let narrowed = |of: &Operand, axis| of.narrow(axis, part.start, part.len());
        let mut operands = vec![own(&partial)?.unwrap_or_else(|| out.clone())];
        operands.extend(own(&weights)?);
        operands.extend([query.clone(), narrowed(&key, tokens)?, narrowed(&value, tokens)?]);
        operands.extend(mask.as_ref().map(|mask| narrowed(mask, tokens + 1)).transpose()?);
        let horizon = if causal { keys as isize - queries as isize + 1 } else { keys as isize };
        kernel.lower(lowering, &operands, horizon - part.start as isize, scale)?;
    }

    let (Some(partial), Some(weights)) = (partial, weights) else { return Ok(()) };
    shape[rank] = 1;
    let shares = lowering.scratch(dtype.compute(), &shape)?;
    lowering.barrier();
    let peaks_and_totals = [weights.narrow(rank, 0, 1)?, weights.narrow(rank, 1, 1)?];
    Fold::new(Kind::Shares, 1).lower(lowering, &shares, &peaks_and_totals)?;
    lowering.barrier();
    let factors = [partial.clone(), shares.broadcast_to(partial.shape())?];
    Fold::new(Kind::Pair(PairReduction::Dot), 1).lower(lowering, &out.expand_dims(0)?, &factors)
}

impl Attention {
    /// The operands are the output, any weights, the query, key and value, and any mask.
    fn lower(
        self,
        lowering: &mut Lowering<'_>,
        operands: &[Operand],
        horizon: isize,
        scale: f64,
    ) -> Result<()> {
        let (tokens, outputs) = (operands[0].shape().len() - 2, 1 + usize::from(self.partial));
        let lacks_queries = |k: usize| k == outputs + 1 || k == outputs + 2;
        let axis_of = &|axis, k| (axis < tokens || !lacks_queries(k)).then_some(axis);
        let cuts = Cuts { outputs, axes: tokens + 1, axis_of, complete: false };
        lowering.split(operands, cuts, &mut |lowering, operands, origin| {
            let (out, inputs) = (&operands[0], &operands[outputs..]);
            let (mask, weights) = (inputs.get(3).unwrap_or(out), &operands[outputs - 1]);
            let matrices = [out, &inputs[0], &inputs[1], &inputs[2], mask, weights];
            let heads = Walk::new(&out.shape()[..tokens], 6, |k, axis| matrices[k].stride(axis));
            let [queries, value_width] = [out.shape()[tokens], out.shape()[tokens + 1]];
            let groups = match self.panels {
                Some(panels) => queries.div_ceil(SIDE) * value_width.div_ceil(panels * SIDE),
                None => queries,
            };
            let task = lowering.task(self, groups * heads.len()).word(groups).walk(&heads);
            for matrix in matrices {
                task.address(matrix)
                    .signed(matrix.stride(tokens))
                    .signed(matrix.stride(tokens + 1));
            }
            task.word(queries).word(inputs[1].shape()[tokens]).word(inputs[1].shape()[tokens + 1]);
            task.word(value_width).signed(horizon + origin[tokens] as isize);
            let early = scale.abs().log2().floor().clamp(-64.0, 0.0).exp2();
            task.number(early, self.dtype.compute()).number(scale / early, self.dtype.compute());
            Ok(())
        })
    }
}

impl Kernel for Attention {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { panels, dtype, masked, partial } = *cases[0];
        let (body, lanes) = match panels {
            Some(_) => (include_str!("tiled.wgsl"), 64),
            None => (include_str!("single.wgsl"), 256),
        };
        let output = if partial { dtype.compute() } else { dtype };
        Shader::new([include_str!("heads.wgsl"), body].concat(), lanes, Stores::of(output))
            .with("$PANELS", panels.unwrap_or(0))
            .with("$KEYS", SINGLE_KEYS)
            .with(
                "$LOWEST",
                if dtype == DType::F64 { "-0x1.fffffffffffffp1023" } else { "-0x1.fffffep127" },
            )
            .with("$MASKED", masked)
            .with("$PARTIAL", partial)
            .with_dtype("$REAL", dtype.compute())
            .with_dtype("$IN", dtype)
            .with_dtype("$OUT", output)
    }
}
