//! Sixteen bytes of each output to a lane, with vector loads where an input allows them. A lane
//! owns whole words, so narrow dtypes need no atomics.

use std::fmt::Write;

use ndkeel_core::Result;
use smallvec::SmallVec;

use super::{operand_dtypes, scalar};
use crate::kernels::teams::BUSY_GROUPS;
use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Recipe, Shader, Stores};

const LANES: usize = 256;
const QUAD: usize = 16;
/// A lane takes up to this many runs, which share its reading of the record, as long as the job
/// still has the workgroups to fill a large GPU.
const MOST_TURNS: usize = 8;
/// Those workgroups and runs where lanes take turns, and so each one's start costs in full.
const ON_FEW_LANES: (usize, usize) = (64, 16);

/// How an operand's elements lie along a lane's run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::kernels) enum Lie {
    /// Side by side, and aligned.
    Packed,
    /// In one place.
    Repeated,
    Strided,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Vectorised {
    pub(super) recipe: Recipe,
    pub(super) operands: SmallVec<[Lie; 8]>,
    /// Whether the runs lie along one axis.
    pub(super) flat: bool,
}

/// The elements in a lane's run: a quad of the narrowest output.
fn run_length(recipe: &Recipe) -> usize {
    let sizes = operand_dtypes(recipe).take(recipe.outputs.len()).map(|dtype| dtype.size());
    QUAD / sizes.min().unwrap_or(QUAD)
}

/// Lowers the job unless its outputs rule it out, and says whether it did.
pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    recipe: &Recipe,
    operands: &[Operand],
    walk: &Walk,
) -> Result<bool> {
    let run = run_length(recipe);
    let lies = operands.iter().enumerate().map(|(k, operand)| {
        let size = operand.dtype().size();
        let alignment = (run * size).clamp(4, QUAD);
        let rows_align =
            (1..walk.rank()).all(|axis| walk.stride(k, axis) % alignment as isize == 0);
        let aligned = run * size >= 4 && rows_align && operand.is_aligned(alignment);
        match walk.stride(k, 0) {
            0 => Lie::Repeated,
            stride if stride == size as isize && aligned => Lie::Packed,
            _ => Lie::Strided,
        }
    });
    let lies: SmallVec<_> = lies.collect();
    let (runs, left_over) = (walk.extent(0) / run, walk.extent(0) % run);
    if runs == 0 || lies[..recipe.outputs.len()].iter().any(|&lie| lie != Lie::Packed) {
        return Ok(false);
    }

    let mut body = walk.clone();
    body.restep(0, runs, run);
    let (groups, most) =
        if lowering.capabilities().few_lanes { ON_FEW_LANES } else { (BUSY_GROUPS, MOST_TURNS) };
    let share = LANES * (body.len() / LANES / groups).clamp(1, most);
    let may_part = operands.iter().any(|operand| operand.freedom.parts);
    let flat = lowering.holds("flat runs", body.rank() == 1 && !may_part);
    let kernel = Vectorised { recipe: recipe.clone(), operands: lies, flat };
    if !lowering.may_use(&kernel) {
        return Ok(false);
    }
    let task = lowering.task(kernel, body.len().div_ceil(share));
    task.effort(LANES, share / LANES * run * recipe.accesses());
    task.word(body.len()).word(share).walk(&body);
    for (k, operand) in operands.iter().enumerate() {
        task.address(operand).signed(walk.stride(k, 0));
    }

    if left_over > 0 {
        let mut ends = walk.clone();
        ends.restep(0, left_over, 1);
        let starts = operands.iter().enumerate().map(|(k, operand)| {
            let step = walk.stride(k, 0) / operand.dtype().size() as isize;
            operand.restride(&[], &[], step * (runs * run) as isize)
        });
        scalar::lower(lowering, recipe, &starts.collect::<Result<Vec<_>>>()?, &ends, true);
    }
    Ok(true)
}

impl Kernel for Vectorised {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { recipe, operands, flat } = cases[0];
        let (run, outputs) = (run_length(recipe), recipe.outputs.len());
        let sizes: Vec<_> = operand_dtypes(recipe).map(|dtype| dtype.size()).collect();
        let (mut record, mut body) = (String::new(), String::new());
        for (k, (&lie, &size)) in operands.iter().zip(&sizes).enumerate() {
            let (quad, part) = (k / 4, k % 4);
            if part == 0 {
                let offsets = match flat {
                    true => format!("index * steps{quad}"),
                    false => format!("walk_offsets(walk, {k}u, index)"),
                };
                let _ =
                    writeln!(record, "    let steps{quad} = four_words(walk.last + {}u);", k + 1);
                let _ = writeln!(body, "    let offsets{quad} = {offsets};");
            }
            let _ = writeln!(record, "    let start{k} = read_address(&at);");
            let _ = writeln!(record, "    let stride{k} = read_word(&at);");
            let _ = writeln!(body, "    let at{k} = plus(start{k}, offsets{quad}[{part}]);");
            if k >= outputs {
                load(&mut body, k, lie, size, run);
            }
        }
        for element in 0..run {
            let inputs: Vec<_> =
                (outputs..sizes.len()).map(|k| format!("in{k}_{element}")).collect();
            let _ = writeln!(body, "    let out{element} = recipe({});", inputs.join(", "));
        }
        for (k, &size) in sizes[..outputs].iter().enumerate() {
            store(&mut body, k, size, run);
        }
        Shader::new(include_str!("vector.wgsl"), LANES, Stores::Quads)
            .with("$RECORD", record)
            .with("$BODY", body)
            .with("$RECIPE", recipe.function("recipe"))
    }
}

/// Defines `in{k}_{element}` as the bits of each element of operand `k`'s run.
fn load(body: &mut String, k: usize, lie: Lie, size: usize, run: usize) {
    let bytes = run * size;
    if lie == Lie::Packed && bytes >= QUAD {
        for quad in 0..bytes / QUAD {
            let _ = writeln!(
                body,
                "    let quad{k}_{quad} = load_quad(plus(at{k}, {}u));",
                quad * QUAD
            );
        }
    }
    let word = |number: usize| match bytes >= QUAD {
        true => format!("quad{k}_{}[{}]", number / 4, number % 4),
        false => format!("load_word(plus(at{k}, {}u))", 4 * number),
    };
    for element in 0..run {
        let byte = element * size;
        let bits = match lie {
            Lie::Repeated if element > 0 => format!("in{k}_0"),
            Lie::Packed if size == 8 => format!("vec2({}, {})", word(byte / 4), word(byte / 4 + 1)),
            Lie::Packed => format!("vec2({} >> {}u, 0u)", word(byte / 4), byte % 4 * 8),
            _ => format!("load_bytes{size}(plus(at{k}, {element}u * stride{k}))"),
        };
        let _ = writeln!(body, "    let in{k}_{element} = {bits};");
    }
}

/// Stores output `k` of every element of the run.
fn store(body: &mut String, k: usize, size: usize, run: usize) {
    let word = |number: usize| match size {
        8 => format!("out{}[{k}][{}]", number / 2, number % 2),
        _ => {
            let mask = u32::MAX >> (32 - 8 * size);
            let parts = (0..4 / size).map(|part| {
                let element = number * 4 / size + part;
                format!("((out{element}[{k}].x & {mask:#x}u) << {}u)", 8 * size * part)
            });
            parts.collect::<Vec<_>>().join(" | ")
        }
    };
    for quad in 0..run * size / QUAD {
        let words = (4 * quad..4 * quad + 4).map(word).collect::<Vec<_>>().join(", ");
        let _ = writeln!(body, "    store_quad(plus(at{k}, {}u), vec4({words}));", quad * QUAD);
    }
}
