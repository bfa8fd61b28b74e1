//! The word2vec aggregates.
//!
//! A workgroup takes the steps of a run of words one after another, with each lane owning some
//! columns of every row, so only the dot products cross lanes. The runs of a relaxed job share a
//! dispatch. Those of an ordered job wait for each other, which leaves most of a GPU idle.

use ndkeel_core::{Result, ensure};
use ndkeel_ops::aggregate::{Aggregate, Model, SATURATION};

use crate::lower::{Kernel, Lowering, Work};
use crate::wgsl::{Shader, Stores};

const LANES: usize = 32;
/// The columns that one lane can keep in private memory.
const MOST_COLUMNS: usize = 128;
/// The loop turns of one lane in one dispatch, well within Mesa's limit.
const TURNS: usize = 40_000;
/// The turns for one output row beside those over its columns: Philox, and the sum across lanes.
const TURNS_FOR_A_ROW: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Word2vec {
    /// At least as many as one lane owns.
    columns: usize,
    relaxed: bool,
}

impl Kernel for Word2vec {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { columns, relaxed } = *cases[0];
        // Workgroups that share rows would race unless every access were atomic.
        Shader::new(
            include_str!("word2vec.wgsl"),
            LANES,
            if relaxed { Stores::Bytes } else { Stores::Words },
        )
        .with("$COLUMNS", columns)
        .with("$SATURATION", format_args!("{SATURATION:?}"))
    }
}

pub(super) fn lower(lowering: &mut Lowering<'_>, work: &Work, settings: Aggregate) -> Result<()> {
    let inputs = work.inputs();
    let (count, width) = (inputs[2].shape()[0], inputs[0].shape()[1]);
    let given = |input: Option<u8>| input.map(|n| &inputs[usize::from(n)]);
    let paths = given(settings.paths).filter(|paths| paths.shape()[1] > 0);
    let noise = given(settings.noise).filter(|noise| noise.shape()[0] > 0);
    let targets = given(settings.targets).unwrap_or(&inputs[2]);
    let grids = [Some(&inputs[0]), Some(&inputs[1]), Some(&inputs[2]), Some(targets), paths, noise];
    if count == 0 {
        return Ok(());
    }
    let mut operands = grids.into_iter().flatten().chain([&inputs[5]]);
    ensure!(operands.all(|it| it.place().is_some()), Unsupported, "a table spans several bindings");
    let columns = width.div_ceil(LANES).next_power_of_two().max(4);
    ensure!(columns <= MOST_COLUMNS, Unsupported, "rows are wider than {}", LANES * MOST_COLUMNS);

    // Loops that end count their last test as a turn too.
    let (pass, neighbours) = (width.div_ceil(LANES) + 1, 2 * usize::from(settings.window) + 1);
    let rows = paths.map_or(0, |it| it.shape()[1]) + 1 + usize::from(settings.negative);
    let steps = if settings.model == Model::SkipGram { neighbours } else { 1 };
    let turns = steps * (rows + 2) * (2 * pass + TURNS_FOR_A_ROW) + 2 * neighbours * (pass + 1);
    ensure!(turns <= TURNS, Unsupported, "one word is more work than a dispatch may do");
    let run = TURNS / turns;

    let (whole, mut start) = ([count as i64], 0);
    for &length in work.args.integers.as_deref().unwrap_or(&whole) {
        let end = start + length as usize;
        let piece = if settings.relaxed { count } else { run };
        for first in (start..end).step_by(piece) {
            let last = end.min(first + piece);
            let kernel = Word2vec { columns, relaxed: settings.relaxed };
            let task = lowering.task(kernel, (last - first).div_ceil(run)).checks_indices();
            task.effort(LANES, turns * run.min(last - first));
            task.word(first).word(last).word(run).word(start).word(end);
            task.word(usize::from(settings.model != Model::Pairs))
                .word(usize::from(settings.model == Model::Cbow))
                .word(settings.window.into())
                .word(settings.shrink.into())
                .word(settings.negative.into())
                .word(settings.infer.into());
            task.key().address(&inputs[5]);
            for grid in grids {
                task.address(grid.unwrap_or(&inputs[5]));
                for axis in 0..2 {
                    let own = grid.filter(|grid| axis < grid.shape().len());
                    task.word(own.map_or(0, |grid| grid.shape()[axis]));
                    task.signed(own.map_or(0, |grid| grid.stride(axis)));
                }
            }
            if !settings.relaxed {
                lowering.barrier();
            }
        }
        start = end;
    }
    Ok(())
}
