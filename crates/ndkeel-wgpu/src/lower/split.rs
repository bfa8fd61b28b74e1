//! Runs a job whose operands exceed a binding, or lie in more slabs than a dispatch can bind.
//!
//! The job is cut along the axes that its kernel allows, at the places where an operand passes from
//! one slab to the next. What still straddles two slabs after that, such as one row of a matrix, is
//! gathered into scratch memory and, if it is an output, scattered back.

use std::cmp::Reverse;

use ndkeel_core::{DType, Result};
use smallvec::{SmallVec, smallvec};

use super::lowering::Lowering;
use super::operand::{Operand, VECTOR};

/// An operand that is no more than this share of a binding is cheaper to gather than to cut for.
const GATHER_SHARE: usize = 64;

/// The axes along which a job falls into pieces that can run at the same time.
#[derive(Clone, Copy)]
pub(crate) struct Cuts<'a> {
    /// How many of the operands, from the first, are written.
    pub(crate) outputs: usize,
    /// How many such axes the job has.
    pub(crate) axes: usize,
    /// Which of an operand's own axes one of them is, as `(axis, operand)`. An operand that lacks
    /// it, or has extent one there, goes whole to every piece.
    pub(crate) axis_of: &'a dyn Fn(usize, usize) -> Option<usize>,
    /// Whether these are all the axes of every operand. Then nothing is gathered for its size, and
    /// pieces may write different elements of one output.
    pub(crate) complete: bool,
}

/// Lowers one piece, given its operands and where it starts along each of the job's axes.
pub(crate) type Piece<'a> = dyn FnMut(&mut Lowering<'_>, &[Operand], &[usize]) -> Result<()> + 'a;

impl Lowering<'_> {
    /// Calls `piece` for parts of a job that together cover it, each with operands that lie in one
    /// slab apiece. Nearly always that is once, with the operands as they are.
    ///
    /// All pieces start at the present step, and a barrier afterwards waits for them all. Their
    /// operands may have other strides than the job's.
    pub(crate) fn split(
        &mut self,
        operands: &[Operand],
        cuts: Cuts<'_>,
        piece: &mut Piece<'_>,
    ) -> Result<()> {
        let origin: SmallVec<[usize; 8]> = smallvec![0; cuts.axes];
        self.split_from(operands, cuts, &origin, piece)
    }

    fn split_from(
        &mut self,
        operands: &[Operand],
        cuts: Cuts<'_>,
        origin: &[usize],
        piece: &mut Piece<'_>,
    ) -> Result<()> {
        let strays = self.strays(operands);
        if strays.is_empty() {
            return piece(self, operands, origin);
        }
        let max_binding = self.capabilities.max_binding;
        let mut gathered = 0;
        for &stray in &strays {
            gathered += packed_size(&operands[stray])?;
        }
        let crowded = gathered > max_binding;
        let at_seams = cuts.complete || gathered > max_binding / GATHER_SHARE;
        let possible = || strays.iter().filter_map(|&k| Cut::of(operands, k, cuts));
        let cut = possible().find(|cut| cut.separates && at_seams);
        let Some(Cut { stray, axis, own, separates }) = cut.or(possible().find(|_| crowded)) else {
            return self.gather(operands, &strays, gathered, cuts, origin, piece);
        };

        let (first_step, mut last_step) = (self.step, self.step);
        let (extent, mut start) = (operands[stray].shape()[own], 0);
        while start < extent {
            let len = match separates {
                true => run_in_one_slab(&operands[stray], own, start)?,
                false => extent.div_ceil(2).min(extent - start),
            };
            let narrowed = operands.iter().enumerate().map(|(k, operand)| {
                match (cuts.axis_of)(axis, k).filter(|&own| operand.shape()[own] != 1) {
                    Some(own) => operand.narrow(own, start, len),
                    None => Ok(operand.clone()),
                }
            });
            let mut origin = origin.to_vec();
            origin[axis] += start;
            self.step = first_step;
            self.split_from(&narrowed.collect::<Result<Vec<_>>>()?, cuts, &origin, piece)?;
            (last_step, start) = (last_step.max(self.step), start + len);
        }
        self.step = last_step;
        Ok(())
    }

    /// The operands that cannot stay where they are: those that straddle slabs, and then the
    /// smallest, until one dispatch can bind the rest.
    fn strays(&self, operands: &[Operand]) -> SmallVec<[usize; 4]> {
        let all = 0..operands.len();
        let mut strays: SmallVec<_> =
            all.clone().filter(|&k| operands[k].place().is_none()).collect();
        if operands.len() <= self.capabilities.slabs {
            return strays;
        }
        let mut by_size: Vec<_> = all.filter(|k| !strays.contains(k)).collect();
        by_size.sort_by_key(|&k| Reverse(packed_size(&operands[k]).unwrap_or(0)));
        let mut slabs = Vec::new();
        let numbers = by_size.iter().map(|&k| {
            let slab = operands[k].place().map(|place| (operands[k].mate, place.0.slab));
            slabs.iter().position(|other| *other == slab).unwrap_or_else(|| {
                slabs.push(slab);
                slabs.len() - 1
            })
        });
        let numbers: Vec<_> = numbers.collect();
        if slabs.len() + usize::from(!strays.is_empty()) > self.capabilities.slabs {
            // Scratch memory takes the last binding.
            let beyond = |(_, number): &(_, usize)| number + 1 >= self.capabilities.slabs;
            strays.extend(by_size.into_iter().zip(numbers).filter(beyond).map(|(k, _)| k));
        }
        strays
    }

    /// Runs a piece on copies of the strays. They share one block, and so one binding, if they can.
    fn gather(
        &mut self,
        operands: &[Operand],
        strays: &[usize],
        bytes: usize,
        cuts: Cuts<'_>,
        origin: &[usize],
        piece: &mut Piece<'_>,
    ) -> Result<()> {
        let max_binding = self.capabilities.max_binding;
        let shared =
            (bytes <= max_binding).then(|| self.scratch(DType::U8, &[bytes])).transpose()?;
        let (mut copies, mut next) = (Vec::new(), 0);
        for &k in strays {
            let once = operands[k].without_repeats()?;
            let size = packed_size(&once)?;
            let near = match &shared {
                Some(block) => block.retyped(once.dtype(), once.shape(), next)?,
                None if size <= max_binding && operands.len() <= self.capabilities.slabs => {
                    self.scratch(once.dtype(), once.shape())?
                }
                None => return Err(once.too_large(max_binding)),
            };
            copies.push((k, near));
            next += size;
        }

        let mut placed = operands.to_vec();
        let (first_step, mut last_step) = (self.step, self.step);
        // Outputs are gathered too, since a kernel may update them or leave parts alone.
        for (k, near) in &copies {
            self.step = first_step;
            (self.copy)(self, near, &operands[*k].without_repeats()?)?;
            last_step = last_step.max(self.step);
            placed[*k] = near.broadcast_to(operands[*k].shape())?;
        }
        self.step = last_step + 1;
        piece(self, &placed, origin)?;
        for (k, near) in copies.iter().filter(|(k, _)| *k < cuts.outputs) {
            self.barrier();
            (self.copy)(self, &operands[*k].without_repeats()?, near)?;
        }
        Ok(())
    }
}

/// The bytes that a gathered copy takes.
fn packed_size(operand: &Operand) -> Result<usize> {
    let elements = operand.without_repeats()?.view().len();
    Ok((elements * operand.dtype().size()).next_multiple_of(VECTOR))
}

/// A way to make one stray smaller.
struct Cut {
    stray: usize,
    /// The job's axis along which the stray takes its longest steps.
    axis: usize,
    /// The stray's own number for that axis.
    own: usize,
    /// Whether it straddles slabs, and takes no longer steps along an axis that cannot be cut.
    /// Otherwise each piece is as spread out as the whole, and cutting only makes room to gather.
    separates: bool,
}

impl Cut {
    fn of(operands: &[Operand], stray: usize, cuts: Cuts<'_>) -> Option<Self> {
        let operand = &operands[stray];
        let step = |own: usize| operand.stride(own).unsigned_abs();
        let axes = (0..cuts.axes).filter_map(|axis| Some((axis, (cuts.axis_of)(axis, stray)?)));
        let (axis, own) = axes.filter(|it| step(it.1) > 0).max_by_key(|it| step(it.1))?;
        let widest = (0..operand.shape().len()).all(|other| step(other) <= step(own));
        Some(Self { stray, axis, own, separates: widest && operand.place().is_none() })
    }
}

/// How many places from `start` along an axis lie in one slab, or one if not even that does.
pub(crate) fn run_in_one_slab(operand: &Operand, axis: usize, start: usize) -> Result<usize> {
    let extent = operand.shape()[axis];
    let fits = |start, len| operand.narrow(axis, start, len).map(|run| run.place().is_some());
    let (mut good, mut bad) = (1, extent - start + 1);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if fits(start, middle)? { good = middle } else { bad = middle }
    }
    Ok(good)
}
