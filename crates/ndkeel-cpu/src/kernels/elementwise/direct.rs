//! The commonest job: one op whose operands are all contiguous or single elements.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use ndkeel_core::Result;
use ndkeel_ops::Action;
use ndkeel_surface::{Array, Job};

use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Parts, Phase};
use crate::loops::{self, Loop};
use crate::memory::operand::{Ptr, start_of};
use crate::memory::scratch::Scratch;
use crate::simd::Level;
use crate::simd::cache::{UNCACHED, fence};

/// The elements in a part: whole cache lines for any dtype.
const PART: usize = 1024;

pub(crate) struct Direct {
    run: Loop,
    out: Ptr,
    inputs: [Ptr; 3],
    len: usize,
    repeated: u8,
    /// Whether the output is written past the cache.
    streamed: bool,
    /// The nanoseconds for each element.
    each: f32,
}

impl Direct {
    #[inline(always)]
    pub(crate) fn of(level: Level, job: &Job<'_>) -> Option<Self> {
        let (output, arrays) = (&job.outputs()[0], job.inputs());
        let dtype = arrays.last()?.dtype();
        let (run, weight) = match job.action() {
            Action::Map(formula) => {
                (loops::formula(level, formula, dtype)?, loops::weight(job.op(), dtype))
            }
            Action::Select => (loops::selector(level, dtype.size()), 0.0),
            Action::Cast => (loops::converter(level, dtype, output.dtype()), 0.0),
            _ => return None,
        };
        let run_of = |array: &Array<'_>| {
            Some((start_of(*array)?, array.view().is_contiguous().then(|| array.view().len())?))
        };
        let (out, len) = run_of(output)?;
        let (mut inputs, mut repeated, mut bytes) = ([out; 3], 0, output.dtype().size());
        let mut in_place = false;
        // A fixed number of turns keeps the addresses in registers.
        for (n, input) in inputs.iter_mut().enumerate() {
            let Some(array) = arrays.get(n) else { continue };
            let (start, own) = run_of(array)?;
            (*input, in_place) = (start, in_place | (start.0 == out.0));
            // An input that broadcasts to as many elements as it has is not broadcast at all.
            match own {
                _ if own == len => bytes += array.dtype().size(),
                1 => repeated |= 1 << n,
                _ => return None,
            }
        }
        let each = weight + bytes as f32 * NANOS_PER_BYTE;
        let streamed = !in_place && len * output.dtype().size() >= UNCACHED;
        Some(Self { run, out, inputs, len, repeated, streamed, each })
    }

    /// The same kernel over other operands: the inputs, and the output in all the places left.
    #[inline(always)]
    pub(super) fn moved_to(&self, [a, b, c, out]: [Ptr; 4]) -> Self {
        Self { out, inputs: [a, b, c], ..*self }
    }

    #[inline]
    pub(crate) fn cost(&self) -> f32 {
        self.each * self.len as f32
    }

    /// # Safety
    ///
    /// The job's blocks are borrowed.
    #[inline(always)]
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
                        splats[n].write(loops::splat(self.inputs[n].0, sizes[n])).as_ptr().cast();
                }
            }
            let out = self.out.at((start * sizes[3]) as isize);
            if self.streamed {
                self.run.stream(out, from, len, self.repeated);
                return fence();
            }
            self.run.call(out, from, len, self.repeated);
        }
    }
}

impl Kernel for Direct {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.len.div_ceil(PART), cost: self.cost() }
    }

    fn run(&self, _: usize, parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let start = parts.start * PART;
        // SAFETY: the blocks are borrowed, and these elements are the parts' alone.
        unsafe { self.run_elements(start, self.len.min(parts.end * PART) - start) };
        Ok(())
    }
}
