//! Attention with no score matrix in memory.
//!
//! Lengths and widths are in a task's record, so jobs of differing lengths share a dispatch. Many
//! keys are cut into parts, each of which gives an output, its largest score and its total weight.
//! The parts' outputs are then averaged by their shares of the whole weight.

mod merge;

use std::ops::Range;

use ndkeel_core::{DType, Result, Shape, ensure};

use super::chunks::chunks;
use super::segments;
use super::teams::countable;
use crate::lower::{Cuts, Effort, Kernel, Lowering, Operand, VECTOR, Walk};
use crate::wgsl::{Shader, Stores, slowness};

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
/// Those parts, of which it takes more than two to repay the pass that joins them.
const SHORT_PART: usize = 256;
/// The widest head whose single query moves its keys and values as vectors.
const PACKED_WIDTH: usize = 512;
/// The loop iterations that a lane may take. Some drivers end a shader at 65,535.
const TURNS: usize = 48_000;
/// The widest query or value, at which one step of either kernel still keeps within that.
const WIDEST: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Attention {
    /// For the tiled kernel, the tiles of output columns that a workgroup keeps.
    panels: Option<usize>,
    /// The side of the cooperative matrices that the tiled kernel uses, if it does.
    cooperative: Option<usize>,
    /// Whether the kernel for single queries moves vectors.
    packed: bool,
    dtype: DType,
    /// That of the keys and values.
    cached: DType,
    mask: Option<DType>,
    /// Whether it sees only a part of the keys, and so stores wide values and their weight.
    partial: bool,
    segmented: bool,
}

/// A job's inputs under the output's leading axes, and the parts that its keys are cut into.
struct Heads {
    kernel: Attention,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Option<Operand>,
    parts: Vec<Range<usize>>,
    causal: bool,
    window: Option<usize>,
    scale: f64,
}

/// Parts of the keys that are one task.
#[derive(Clone, Copy)]
struct Series {
    count: usize,
    /// In each but the last.
    keys: usize,
    /// From one's results to the next's, and from its weights to the next's.
    steps: [isize; 2],
}

impl Heads {
    /// The inputs are the query, the key, the value and any mask.
    fn new(
        lowering: &mut Lowering<'_>,
        out: &Operand,
        inputs: &[Operand],
        (causal, window, scale): (bool, Option<usize>, f64),
        segmented: bool,
    ) -> Result<Self> {
        let (dtype, tokens) = (out.dtype(), out.shape().len() - 2);
        lowering.require(dtype)?;
        let last_two = |of: &Operand| [2, 1].map(|back| of.shape()[of.shape().len() - back]);
        let ([queries, width], [keys, value_width]) = (last_two(&inputs[0]), last_two(&inputs[2]));
        ensure!(width.max(value_width) <= WIDEST, Unsupported, "a head is wider than {WIDEST}");
        countable(2 * queries.saturating_add(keys))?;
        let spread = |of: &Operand, matrix: [usize; 2]| {
            of.broadcast_to(&out.shape()[..tokens].iter().copied().chain(matrix).collect::<Shape>())
        };
        let query = spread(&inputs[0], [queries, width])?;
        let (key, value) =
            (spread(&inputs[1], [keys, width])?, spread(&inputs[2], [keys, value_width])?);
        let mask = inputs.get(3).map(|mask| spread(mask, [queries, keys])).transpose()?;

        let tiled =
            lowering.prefers("tiled attention", queries >= FEW_QUERIES && dtype != DType::F64);
        let panels =
            tiled.then(|| lowering.settle("panels", value_width.div_ceil(SIDE).min(MOST_PANELS)));
        let longest = match panels {
            Some(panels) => {
                let (chunks, is_half) = (width.div_ceil(SIDE), dtype == DType::F16);
                // Cooperative matrices are staged an element at a time.
                let turns =
                    if is_half { 64 * chunks + 48 * panels } else { 16 * chunks + 24 * panels };
                SIDE * (TURNS / (turns + 24))
            }
            None => {
                let busy = out.view().len() / value_width >= BUSY_QUERIES;
                let turns = width.div_ceil(8) + 4 * value_width.div_ceil(32) + 12;
                let is_split = lowering.prefers("split cache", !busy && keys > 2 * SHORT_PART);
                (32 * (TURNS / turns)).min(if is_split { SHORT_PART } else { SINGLE_KEYS })
            }
        };
        let mut along = vec![(&key, tokens, width), (&value, tokens, value_width)];
        along.extend(mask.iter().map(|mask| (mask, tokens + 1, 1)));
        let mut parts = chunks(lowering, &along, longest)?;
        let window = window.filter(|&window| window < keys);
        parts.retain(|part| window.is_none_or(|window| part.end + queries + window > keys + 1));
        let partial = parts.len() > 1 && !segmented;
        let (cached, partial) =
            (key.dtype(), lowering.prefers("parts of keys", partial) || partial);
        let masked = mask.as_ref().map(Operand::dtype);
        let is_half = tiled && dtype == DType::F16 && cached == DType::F16;
        let cooperative = if is_half { lowering.matrices()?.map(|it| it.side) } else { None };
        let can_pack = !tiled && !segmented && width.max(value_width) <= PACKED_WIDTH;
        let packed = can_pack && [out, &key, &value].into_iter().all(has_vector_rows);
        let packed = lowering.holds("packed cache", packed);
        let kernel = Attention {
            panels,
            cooperative,
            packed,
            dtype,
            cached,
            mask: masked,
            partial,
            segmented,
        };
        Ok(Self { kernel, query, key, value, mask, parts, causal, window, scale })
    }

    /// Adds the tasks for one part of the keys, or for a series. The outputs are the results and any weights.
    fn lower(
        &self,
        lowering: &mut Lowering<'_>,
        outputs: &[Operand],
        part: &Range<usize>,
        series: Option<Series>,
        offsets: Option<&Operand>,
    ) -> Result<()> {
        let (kernel, tokens, written) = (self.kernel, self.query.shape().len() - 2, outputs.len());
        let (all_queries, all_keys) = (self.query.shape()[tokens], self.key.shape()[tokens]);
        let narrowed = |of: &Operand, axis| of.narrow(axis, part.start, part.len());
        let mut operands = outputs.to_vec();
        operands.extend([
            self.query.clone(),
            narrowed(&self.key, tokens)?,
            narrowed(&self.value, tokens)?,
        ]);
        operands.extend(self.mask.as_ref().map(|mask| narrowed(mask, tokens + 1)).transpose()?);
        operands.extend(offsets.cloned());
        let horizon = if self.causal {
            all_keys as isize - all_queries as isize + 1
        } else {
            all_keys as isize
        };

        let axis_of = &|axis, k: usize| match k.checked_sub(written) {
            Some(1 | 2) => (axis < tokens).then_some(axis),
            Some(3) if kernel.segmented => None,
            _ => Some(axis),
        };
        let cuts = Cuts { outputs: written, axes: tokens + 1, axis_of, complete: false };
        lowering.split(&operands, cuts, &mut |lowering, operands, origin| {
            let (out, inputs) = (&operands[0], &operands[written..]);
            let (mask, weights) =
                (if kernel.mask.is_some() { &inputs[3] } else { out }, &operands[written - 1]);
            let matrices = [out, &inputs[0], &inputs[1], &inputs[2], mask, weights];
            let Series { count, keys, steps } =
                series.unwrap_or(Series { count: 1, keys: part.len(), steps: [0; 2] });
            let along_keys = |k: usize, axis| matrices[k].stride(axis).wrapping_mul(keys as isize);
            let stride = |k: usize, axis: usize| match (k, axis.checked_sub(1)) {
                (6, own) => {
                    if own.is_none() {
                        keys as isize
                    } else {
                        0
                    }
                }
                (_, Some(own)) => matrices[k].stride(own),
                (0, None) => steps[0],
                (1, None) => 0,
                (2 | 3, None) => along_keys(k, tokens),
                (4, None) => along_keys(k, tokens + 1),
                (_, None) => steps[1],
            };
            let shape: Shape = [count].iter().chain(&out.shape()[..tokens]).copied().collect();
            let heads = Walk::new(&shape, 7, stride);
            let [queries, value_width] = [out.shape()[tokens], out.shape()[tokens + 1]];
            let width = inputs[1].shape()[tokens + 1];
            let blocks = match offsets {
                // Each segment may end in a block that is not full, and so may the tokens around them.
                Some(offsets) => queries / kernel.side() + offsets.shape()[0] + 1,
                None => queries.div_ceil(kernel.side()),
            };
            let strips = kernel.strips(value_width);
            let task = lowering.task(kernel, countable(blocks * strips * heads.len())?);
            task.effort(kernel.lanes(), kernel.accesses(keys, [width, value_width]));
            task.word(blocks).word(strips).walk(&heads);
            for matrix in matrices {
                task.address(matrix)
                    .signed(matrix.stride(tokens))
                    .signed(matrix.stride(tokens + 1));
            }
            task.word(queries).word(part.len()).word(keys).word(width).word(value_width);
            task.signed(horizon - part.start as isize + origin[tokens] as isize);
            task.word(self.window.unwrap_or(u32::MAX as usize));
            let (early, real) =
                (self.scale.abs().log2().floor().clamp(-64.0, 0.0).exp2(), kernel.dtype.compute());
            task.number(early, real).number(self.scale / early, real);
            if kernel.segmented {
                segments::record(task.at_most(), &inputs[3], all_keys)
                    .word(origin[tokens])
                    .word(part.start);
            }
            Ok(())
        })
    }
}

/// Whether its last axis is a run of aligned vectors, whose elements are computed as float32.
fn has_vector_rows(of: &Operand) -> bool {
    let (last, size) = (of.shape().len() - 1, of.dtype().size());
    let mut steps = (0..last).filter(|&axis| of.shape()[axis] > 1).map(|axis| of.stride(axis));
    of.dtype().compute() == DType::F32
        && of.stays_aligned(VECTOR)
        && of.stride(last) == size as isize
        && of.shape()[last] > 0
        && (of.shape()[last] * size).is_multiple_of(VECTOR)
        && steps.all(|step| step.unsigned_abs().is_multiple_of(VECTOR))
}

/// The output and the inputs, with the heads as groups that each share one head of the keys.
fn in_groups(out: &Operand, inputs: &[Operand]) -> Result<(Operand, Vec<Operand>)> {
    let axis = |of: &Operand| of.shape().len().checked_sub(3);
    let heads = |of: &Operand| axis(of).map_or(1, |axis| of.shape()[axis]);
    let groups = heads(&inputs[1]).max(heads(&inputs[2]));
    let grouped = |of: &Operand| match axis(of) {
        Some(axis) if groups > 1 && groups < heads(out) => of.unfold(axis, groups.min(heads(of))),
        _ => Ok(of.clone()),
    };
    Ok((grouped(out)?, inputs.iter().map(grouped).collect::<Result<_>>()?))
}

pub(super) fn attention(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    settings: (bool, Option<usize>, f64),
) -> Result<()> {
    let (out, inputs) = &in_groups(out, inputs)?;
    let heads = Heads::new(lowering, out, inputs, settings, false)?;
    if !heads.kernel.partial {
        return heads.lower(lowering, std::slice::from_ref(out), &heads.parts[0], None, None);
    }
    let (real, rank) = (out.dtype().compute(), out.shape().len());
    let mut shape: Shape = [heads.parts.len()].iter().chain(out.shape().iter()).copied().collect();
    let partial = lowering.scratch(real, &shape)?;
    // A peak and a total, in the room of a vector.
    shape[rank] = 4;
    let weights = lowering.scratch(real, &shape)?;
    let outputs = |number| Result::Ok([partial.at(0, number)?, weights.at(0, number)?]);
    if inputs.iter().chain([&partial, &weights]).all(|operand| operand.place().is_some()) {
        // Then all parts but the last are equally long.
        let (first, last) = (&heads.parts[0], &heads.parts[heads.parts.len() - 1]);
        let series = Series {
            count: heads.parts.len(),
            keys: first.len(),
            steps: [partial.stride(0), weights.stride(0)],
        };
        heads.lower(lowering, &outputs(0)?, &(first.start..last.end), Some(series), None)?;
    } else {
        for (number, part) in heads.parts.iter().enumerate() {
            heads.lower(lowering, &outputs(number)?, part, None, None)?;
        }
    }
    lowering.barrier();
    merge::merge(lowering, out, [&partial, &weights])
}

/// Most segments lie within one part of the keys. So the parts run in turn over one copy of the
/// output, and a workgroup whose segment has no key in a part ends at once.
pub(super) fn within_segments(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    (causal, scale): (bool, f64),
) -> Result<()> {
    let (out, inputs) = &in_groups(out, inputs)?;
    let heads = Heads::new(lowering, out, &inputs[..3], (causal, None, scale), true)?;
    let offsets = &inputs[3];
    let (mut shape, tokens) = (out.shape().clone(), out.shape().len() - 2);
    segments::check(lowering, offsets, shape[tokens])?;
    let mut outputs = vec![out.clone()];
    if heads.parts.len() > 1 {
        shape[tokens + 1] += 2 * heads.kernel.strips(shape[tokens + 1]);
        outputs.push(lowering.scratch(out.dtype().compute(), &shape)?);
    }
    for part in &heads.parts {
        heads.lower(lowering, &outputs, part, None, Some(offsets))?;
        lowering.barrier();
    }
    Ok(())
}

impl Attention {
    fn lanes(self) -> usize {
        if self.panels.is_some() { 64 } else { 256 }
    }

    /// The queries of a workgroup.
    fn side(self) -> usize {
        if self.panels.is_some() { SIDE } else { 1 }
    }

    /// How many workgroups share the columns of the output.
    fn strips(self, value_width: usize) -> usize {
        self.panels.map_or(1, |panels| value_width.div_ceil(panels * SIDE))
    }

    fn accesses(self, keys: usize, [width, value_width]: [usize; 2]) -> usize {
        let (columns, share) = match self.panels {
            Some(panels) => (panels * SIDE, Effort::PRODUCTS / 2),
            None => (value_width, 1),
        };
        let products = self.side() * keys * (width + columns) * slowness(self.dtype);
        products / self.lanes() / share + 32
    }
}

impl Kernel for Attention {
    fn name(&self) -> String {
        match (self.cooperative, self.packed) {
            (Some(_), _) => "cooperative attention",
            (_, true) => "packed attention",
            _ => "attention",
        }
        .into()
    }

    fn shader(cases: &[&Self]) -> Shader {
        let kernel @ Self { panels, cooperative, packed, dtype, cached, mask, partial, segmented } =
            *cases[0];
        let body = match (panels, cooperative) {
            (None, _) if packed => {
                concat!(include_str!("scores.wgsl"), include_str!("packed.wgsl"))
            }
            (None, _) => concat!(include_str!("scores.wgsl"), include_str!("single.wgsl")),
            (_, None) => concat!(include_str!("tiled.wgsl"), include_str!("plain.wgsl")),
            _ => concat!(include_str!("tiled.wgsl"), include_str!("cooperative.wgsl")),
        };
        let side = cooperative.unwrap_or(0);
        let output = if partial { dtype.compute() } else { dtype };
        let (stores, elements) = match packed {
            true => (Stores::Quads, ""),
            false => (Stores::of(output), include_str!("elements.wgsl")),
        };
        let source = [include_str!("heads.wgsl"), include_str!("segments.wgsl"), elements, body];
        Shader::new(source.concat(), kernel.lanes(), stores)
            .with("$PACKED_WIDTH", PACKED_WIDTH)
            .with("$MATRIX_SIDE", side)
            .with("$MATRIX", format!("coop_mat{side}x{side}"))
            .with("$PANELS", panels.unwrap_or(0))
            .with("$KEYS", SINGLE_KEYS)
            .with(
                "$LOWEST",
                if dtype == DType::F64 { "-0x1.fffffffffffffp1023" } else { "-0x1.fffffep127" },
            )
            .with("$MASKED", mask.is_some())
            .with_dtype("$BIAS_DTYPE", mask.filter(|it| it.is_float()).unwrap_or(dtype))
            .with("$BIASED", mask.is_some_and(DType::is_float))
            .with_dtype("$CACHED", cached)
            .with("$PARTIAL", partial)
            .with("$SEGMENTED", segmented)
            .with("$SIDE", kernel.side())
            .with_dtype("$REAL", dtype.compute())
            .with_dtype("$IN", dtype)
            .with_dtype("$OUT", output)
    }
}
