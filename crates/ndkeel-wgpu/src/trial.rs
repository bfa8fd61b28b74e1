//! A product that is run only to see whether a kernel is right, or how fast it is.

use std::time::{Duration, Instant};

use ndkeel_core::{DType, Layout, Result, Scalar};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::random::Key;
use ndkeel_ops::{Args, Op};
use ndkeel_surface::{Array, Job};

use crate::device::{Gpu, Scratch, place};
use crate::lower::Untuned;
use crate::lowerings::Lowerings;

/// The bytes of a result that are compared.
const SAMPLE: usize = 16 << 10;
/// The factors repeat after this many elements, a prime, which makes them quick to fill.
const PERIOD: usize = 1009;

/// What a trial runs on.
#[derive(Clone, Copy)]
pub(crate) struct Bench<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) context: &'a Context,
    pub(crate) lowerings: &'a Lowerings,
}

pub(crate) struct Trial<'a> {
    bench: Bench<'a>,
    dtype: DType,
    /// The factors' elements are whole numbers from -15 to 15 times this.
    unit: f64,
    /// The result and the two factors.
    arrays: [(Block, Layout); 3],
}

fn element(position: usize, factor: usize, unit: f64) -> f64 {
    let n = position % PERIOD;
    unit * (((n * n / 7 + (3 + 2 * factor) * n) % 31) as f64 - 15.0)
}

impl<'a> Trial<'a> {
    /// The factors lie by columns if they are `transposed`.
    pub(crate) fn new(
        bench: Bench<'a>,
        (dtype, unit): (DType, f64),
        [rows, columns, terms]: [usize; 3],
        transposed: bool,
    ) -> Result<Self> {
        let matrix = |number: usize, [height, width]: [usize; 2]| {
            let bits = (0..PERIOD).map(|n| Scalar::from(element(n, number, unit)).to_bits(dtype));
            let period: Vec<u8> =
                bits.flat_map(|it| it.to_le_bytes().into_iter().take(dtype.size())).collect();
            let bytes = period.repeat((height * width).div_ceil(PERIOD));
            let block = bench.context.block_from_bytes(&bytes[..height * width * dtype.size()])?;
            Result::Ok(match transposed && number > 0 {
                true => (block, Layout::contiguous([width, height])?.permute(&[1, 0])?),
                false => (block, Layout::contiguous([height, width])?),
            })
        };
        let arrays =
            [matrix(0, [rows, columns])?, matrix(1, [rows, terms])?, matrix(2, [terms, columns])?];
        Ok(Self { bench, dtype, unit, arrays })
    }

    /// Runs it, and gives the time from its submission to its end.
    pub(crate) fn run(&self, kernel: Untuned) -> Result<Duration> {
        let Bench { gpu, context, lowerings } = self.bench;
        let array = |k: usize| Array::new(&self.arrays[k].0, self.dtype, self.arrays[k].1.view());
        let arrays = [array(0)?, array(1)?, array(2)?];
        let job = Job::new(Op::MATMUL, &arrays[..1], &arrays[1..], Args::NONE)?;
        let (lowered, mut scratch) = (lowerings.for_trial(&job, &kernel)?, Scratch::default());
        let tasks =
            place(&lowered, job.arrays(), Key::default(), |it| scratch.take(context, (0, 0), it))?;
        // Compiled now, a driver's refusal ends this trial and not the queue.
        gpu.pipelines.compile_alone(tasks.iter().map(|it| (&it.task.kernel, it.slabs.len())))?;
        gpu.driver.counters.add(|counters| &counters.trials, 1);
        // A kernel that stores nothing must not pass for the one before it.
        self.arrays[0].0.copy_from_host(0, &vec![0xff; SAMPLE.min(self.arrays[0].0.len())])?;
        gpu.wait()?;
        let start = Instant::now();
        gpu.stream.enqueue(&job, tasks, scratch.into_blocks().collect())?;
        gpu.wait().map(|()| start.elapsed())
    }

    /// The first bytes of the result.
    pub(crate) fn sample(&self) -> Result<Vec<u8>> {
        let result = &self.arrays[0].0;
        result.sub_block(0, SAMPLE.min(result.len()))?.to_vec()
    }

    /// What those must be, if the factors are whole numbers and so no sum is rounded before its end.
    pub(crate) fn expected(&self) -> Vec<u8> {
        let [result, a, b] = self.arrays.each_ref().map(|array| array.1.view());
        let (columns, terms) = (result.shape()[1], a.shape()[1]);
        let sum = |n: usize| {
            let term = |k: usize| {
                element(a.position(n / columns * terms + k), 1, self.unit)
                    * element(b.position(k * columns + n % columns), 2, self.unit)
            };
            Scalar::from((0..terms).map(term).fold(0.0, |sum, it| sum + it))
                .to_bits(self.dtype)
                .to_le_bytes()
        };
        (0..result.len())
            .flat_map(|n| sum(n).into_iter().take(self.dtype.size()))
            .take(SAMPLE)
            .collect()
    }
}
