//! A small elementwise kernel that is lowered once, and then moved from blocks to blocks.
#![allow(unsafe_code)]

use ndkeel_core::{DType, Layout};
use ndkeel_platform::{Borrowed, Lowered};
use ndkeel_surface::Job;

use super::{Direct, Tiled};
use crate::kernels::kernel::{Kernel, Parts, Slot};
use crate::memory::operand::{Ptr, start_of};
use crate::memory::scratch::Buffer;
use crate::pool::WORTH_SHARING;
use crate::simd::Level;

/// Each kernel keeps its own working memory, so one that needs more than this is not kept.
const MOST_SCRATCH: usize = 8 << 10;

pub(crate) struct Cached {
    kernel: Form,
    /// The inputs and then the output.
    operands: Vec<Place>,
}

enum Form {
    Direct(Direct),
    Tiled(Box<Tiled>, Buffer),
}

struct Place {
    dtype: DType,
    layout: Layout,
    /// The bytes of a block before the element whose indices are all zero, and up to its last.
    skipped: usize,
    end: usize,
    /// The bits that an address may not have.
    misaligned: usize,
}

impl Cached {
    /// The kernel of an op that one thread does alone, and whose output is new and row-major.
    pub(crate) fn of(level: Level, job: &Job<'_>) -> Option<Self> {
        let (output, chain) = (job.output(), job.chain()?);
        let is_new = output.view().is_contiguous() && output.view().offset() == 0;
        let apart = job.inputs().iter().all(|input| !input.may_overlap(output));
        if job.is_empty() || chain.stores().len() > 1 || job.inputs().len() > 3 || !is_new || !apart
        {
            return None;
        }
        let (cost, kernel) = match Direct::of(level, job) {
            Some(direct) => (direct.cost(), Form::Direct(direct)),
            None => {
                let (mut tiled, mut scratch) = (Box::<Tiled>::default(), Buffer::default());
                super::tile(level, job, false, &mut tiled).ok()?;
                let bytes = Some(tiled.needs().scratch).filter(|&bytes| bytes <= MOST_SCRATCH)?;
                scratch.reserve(bytes, output.block().context()).ok()?;
                (tiled.cost, Form::Tiled(tiled, scratch))
            }
        };
        let operands = job.inputs().iter().chain([&output]).map(|array| {
            let (dtype, layout) = (array.dtype(), array.view().into());
            Place {
                dtype,
                layout,
                skipped: array.view().offset() * dtype.size(),
                misaligned: dtype.size() - 1,
                end: array.bytes().end,
            }
        });
        (cost < WORTH_SHARING as f32).then(|| Self { kernel, operands: operands.collect() })
    }

    /// Puts a copy in `slot`, if the job has the operands that this was lowered for.
    pub(crate) fn copy_for(&self, job: &Job<'_>, slot: &mut Slot) -> Option<()> {
        let Form::Tiled(tiled, _) = &self.kernel else { return None };
        let (arrays, output) = (job.inputs().iter().chain(job.outputs()), job.output());
        let operands = self.operands.iter().map(|place| (place.dtype, place.layout.view()));
        let alike = operands.eq(arrays.clone().map(|array| (array.dtype(), array.view())));
        if !alike || job.inputs().iter().any(|input| input.may_overlap(output)) {
            return None;
        }
        let mut starts = [start_of(output)?; 4];
        starts
            .iter_mut()
            .zip(arrays)
            .try_for_each(|(start, array)| start_of(*array).map(|it| *start = it))?;
        let mut copy = Tiled::clone(tiled);
        copy.move_to(&starts);
        slot.put(copy);
        Some(())
    }
}

impl Lowered for Cached {
    fn run(&mut self, blocks: &Borrowed<'_>) -> Option<()> {
        let ((output, inputs), out) = (self.operands.split_last()?, blocks.output());
        let (mut starts, mut misfit) = ([Ptr(out.cast().as_ptr()); 4], out.len() != output.end);
        misfit |=
            out.addr().get() & output.misaligned != 0 || inputs.len() != blocks.inputs().len();
        for ((start, place), block) in starts.iter_mut().zip(inputs).zip(blocks.inputs()) {
            let first = block.host_ptr()?.as_ptr();
            misfit |= first.addr() & place.misaligned != 0 || place.end > block.len();
            *start = Ptr(first.wrapping_add(place.skipped));
        }
        if misfit {
            return None;
        }
        // SAFETY: the blocks are borrowed, and hold the layouts that the kernel was lowered for. The
        // output is new, so it overlaps nothing.
        unsafe {
            match &mut self.kernel {
                Form::Direct(direct) => direct.moved_to(starts).run_whole(),
                Form::Tiled(tiled, scratch) => {
                    tiled.move_to(&starts);
                    tiled.run(0, Parts::new(0..tiled.phase(0).parts), scratch.scratch()).ok()?;
                }
            }
        }
        Some(())
    }
}
