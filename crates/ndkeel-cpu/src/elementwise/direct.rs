//! The commonest job: one op whose operands are all contiguous or single elements.

use std::mem::MaybeUninit;
use std::ops::Range;

use ndkeel_core::Result;
use ndkeel_ops::Action;
use ndkeel_surface::Job;

use crate::isa::Level;
use crate::kernel::{Kernel, NANOS_PER_BYTE, Phase, Ptr};
use crate::lanes::{self, Loop};
use crate::scratch::Scratch;
use crate::stream::UNCACHED;
use crate::walk::start_of;

/// The elements in a part: whole cache lines for any dtype.
const PART: usize = 1024;

pub(crate) struct Direct {
    run: Loop,
    out: Ptr,
    inputs: [Ptr; 3],
    len: usize,
    repeated: u8,
    in_place: bool,
    /// The nanoseconds for each element.
    each: f32,
}

impl Direct {
    #[inline(always)]
    pub(crate) fn of(level: Level, job: &Job<'_>) -> Option<Self> {
        let (output, arrays) = (job.output(), job.inputs());
        let dtype = arrays.last()?.dtype();
        let (run, weight) = match job.action() {
            Action::Map(formula) => {
                (lanes::formula(level, formula, dtype)?, lanes::weight(job.op(), dtype))
            }
            Action::Select => (lanes::selector(level, dtype.size()), 0.0),
            Action::Cast => (lanes::converter(level, dtype, output.dtype()), 0.0),
            _ => return None,
        };
        let (out, len) = (start_of(output)?, contiguous_len(output.view())?);
        let (mut inputs, mut repeated, mut bytes) = ([out; 3], 0, output.dtype().size());
        let mut in_place = false;
        for (n, (input, &array)) in inputs.iter_mut().zip(arrays).enumerate() {
            *input = start_of(array)?;
            in_place |= input.0 == out.0;
            // An input that broadcasts to as many elements as it has is not broadcast at all.
            match contiguous_len(array.view())? {
                own if own == len => bytes += array.dtype().size(),
                1 => repeated |= 1 << n,
                _ => return None,
            }
        }
        let each = weight + bytes as f32 * NANOS_PER_BYTE;
        Some(Self { run, out, inputs, len, repeated, in_place, each })
    }

    /// Whether the output is best written through the cache.
    pub(super) fn is_cached(&self) -> bool {
        self.in_place || self.len * self.run.sizes()[3] < UNCACHED
    }

    #[inline]
    pub(crate) fn cost(&self) -> f32 {
        self.each * self.len as f32
    }

    /// # Safety
    ///
    /// The job's blocks are borrowed.
    #[inline]
    pub(crate) unsafe fn run_whole(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.run_elements(0, self.len) }
    }

    #[inline(always)]
    unsafe fn run_elements(&self, start: usize, len: usize) {
        let (sizes, mut splats) = (self.run.sizes(), [MaybeUninit::uninit(); 3]);
        // SAFETY: a job's operands fit their blocks, and overlap only exactly.
        unsafe {
            let input = |n: usize| self.inputs[n].at((start * sizes[n]) as isize).cast_const();
            let mut from = [input(0), input(1), input(2)];
            if self.repeated != 0 {
                for n in (0..3).filter(|n| self.repeated >> n & 1 == 1) {
                    from[n] =
                        splats[n].write(lanes::splat(self.inputs[n].0, sizes[n])).as_ptr().cast();
                }
            }
            self.run.call(self.out.at((start * sizes[3]) as isize), from, len, self.repeated);
        }
    }
}

/// The number of elements, if they lie one after another.
#[inline(always)]
fn contiguous_len(view: ndkeel_core::View<'_>) -> Option<usize> {
    let mut axes = view.shape().iter().zip(view.strides()).rev();
    axes.try_fold(1, |len, (&extent, &stride)| {
        (extent == 1 || stride == len as isize).then(|| len * extent)
    })
}

impl Kernel for Direct {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.len.div_ceil(PART), cost: self.cost() }
    }

    unsafe fn run(&self, _: usize, parts: Range<usize>, _: Scratch<'_>) -> Result<()> {
        let start = parts.start * PART;
        // SAFETY: the caller's promise.
        unsafe { self.run_elements(start, self.len.min(parts.end * PART) - start) };
        Ok(())
    }
}
