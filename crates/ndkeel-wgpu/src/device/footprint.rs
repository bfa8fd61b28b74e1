//! The bytes that a job reads and writes, kept without keeping its blocks.

use std::ops::Range;

use ndkeel_memory::Block;
use ndkeel_ops::Op;
use ndkeel_surface::{Array, Job};
use smallvec::SmallVec;

use crate::lower::root_bytes;
use crate::wgsl::Recipe;

/// A view in more pieces than this counts as all that it spans, which bounds the cost of a fault.
const MOST_PIECES: usize = 1 << 20;

/// The bytes of one view.
#[derive(Clone, Debug)]
pub(super) struct Region {
    pub(super) root: u64,
    /// The lowest piece that has no gap.
    first: Range<usize>,
    /// The steps that lead from it to the others, each with its number of places.
    steps: Box<[(usize, usize)]>,
}

impl Region {
    pub(super) fn of_bytes(block: &Block, bytes: Range<usize>) -> Self {
        let (root, offset) = block.root();
        Self { root, first: offset + bytes.start..offset + bytes.end, steps: Box::default() }
    }

    fn of(array: Array<'_>) -> Self {
        let mut whole = Self::of_bytes(array.block(), array.bytes());
        let (view, size) = (array.view(), array.dtype().size());
        if view.is_contiguous() || view.is_empty() {
            return whole;
        }
        let mut steps: SmallVec<[_; 8]> =
            view.steps().map(|(places, stride)| (stride.unsigned_abs() * size, places)).collect();
        steps.sort_unstable();
        let (start, mut len, mut joined) = (root_bytes(array).start, size, 0);
        while let Some(&(step, places)) = steps.get(joined).filter(|it| it.0 <= len) {
            (len, joined) = (len + step * (places - 1), joined + 1);
        }
        (whole.first, whole.steps) = (start..start + len, steps[joined..].into());
        whole
    }

    pub(super) fn span(&self) -> Range<usize> {
        let reach: usize = self.steps.iter().map(|(step, places)| step * (places - 1)).sum();
        self.first.start..self.first.end + reach
    }

    fn count(&self) -> usize {
        self.steps.iter().map(|step| step.1).product()
    }

    /// Whether its [`pieces`](Self::pieces) hold no byte but its own.
    pub(super) fn is_exact(&self) -> bool {
        self.count() <= MOST_PIECES
    }

    /// Ranges that cover it, none of them empty.
    pub(super) fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        let (first, count) =
            if self.is_exact() { (self.first.clone(), self.count()) } else { (self.span(), 1) };
        let piece = move |mut number: usize| {
            let mut shift = 0;
            for (step, places) in &self.steps {
                (shift, number) = (shift + number % places * step, number / places);
            }
            first.start + shift..first.end + shift
        };
        (0..count).map(piece).filter(|piece| !piece.is_empty())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    pub(super) op: Op,
    /// The outputs and then the inputs.
    regions: SmallVec<[Region; 3]>,
    /// For each output, a bit for each input that it is made from. The last bit is for all the rest.
    sources: SmallVec<[u64; 2]>,
}

impl Footprint {
    pub(crate) fn of(job: &Job<'_>) -> Self {
        // An output of a fused chain depends on no more than it would unfused.
        let sources = match job.chain().filter(|_| job.outputs().len() > 1) {
            Some(chain) => {
                let mut values: Vec<u64> = (0..job.inputs().len()).map(bit).collect();
                for step in chain.steps() {
                    values.push(step.operands().fold(0, |bits, value| bits | values[value]));
                }
                chain.stores().map(|value| values[value]).collect()
            }
            None => SmallVec::from_elem(u64::MAX, job.outputs().len()),
        };
        Self { op: job.op(), regions: job.arrays().map(Region::of).collect(), sources }
    }

    /// The same for a recipe over these arrays, of which the outputs come first.
    pub(super) fn of_recipe<'a>(
        op: Op,
        recipe: &Recipe,
        arrays: impl Iterator<Item = Array<'a>>,
    ) -> Self {
        let mut values: Vec<u64> = (0..recipe.inputs.len()).map(bit).collect();
        for step in &recipe.steps {
            values.push(step.read().iter().fold(0, |bits, &it| bits | values[usize::from(it)]));
        }
        let sources = recipe.outputs.iter().map(|&it| values[usize::from(it)]).collect();
        Self { op, regions: arrays.map(Region::of).collect(), sources }
    }

    /// Each output, with the inputs that it is made from.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (&Region, impl Iterator<Item = &Region>)> {
        let (outputs, inputs) = self.regions.split_at(self.sources.len());
        outputs.iter().zip(&self.sources).map(move |(output, &bits)| {
            let used = inputs.iter().enumerate().filter(move |&(n, _)| bits & bit(n) != 0);
            (output, used.map(|(_, input)| input))
        })
    }
}

fn bit(input: usize) -> u64 {
    1 << input.min(63)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use ndkeel_core::{DType, Result, View};
    use ndkeel_memory::Context;

    use super::*;

    #[test]
    fn the_pieces_are_the_bytes_of_the_elements() -> Result<()> {
        let block = Context::host().block(1024)?.sub_block(64, 900)?;
        let strides = [-7, -1, 0, 1, 2, 3, 12];
        for (a, b, c) in (0..343).map(|n| (strides[n % 7], strides[n / 7 % 7], strides[n / 49])) {
            let strides = [a, b, c];
            let view = View::new(&[2, 3, 4], &strides, 100)?;
            let region = Region::of(Array::new(&block, DType::F16, view)?);
            let bytes = view.offsets().flat_map(|at| [64 + 2 * at, 65 + 2 * at]);
            assert_eq!(region.pieces().flatten().collect::<BTreeSet<_>>(), bytes.collect());
        }
        Ok(())
    }
}
