//! Hand-written loops over large float32 arrays on all threads: the limit that memory sets.
#![allow(unsafe_code)]

use std::array::from_fn;

use anyhow::{Context, Result, bail, ensure};
use bench_protocol::{INPUT, sample};
use rayon::prelude::*;

use crate::{Peer, Row};

const LANES: usize = 16;

/// The ops of the `fused_chain` row, which [`chain`] does in one pass.
const CHAIN: [&str; 8] =
    ["multiply", "add", "abs", "subtract", "relu", "square", "minimum", "negative"];

/// Accumulators enough to hide the latency of an addition. Each reads a stream of its own, since
/// one core draws more from memory that way.
const ACCUMULATORS: usize = 4;

/// One cache line.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line([f32; LANES]);

enum Kernel {
    Add,
    Axpy(f32),
    Cast,
    Chain([f32; 4]),
    Copy,
    Max,
    Sum,
}

struct Stream {
    kernel: Kernel,
    inputs: Vec<Vec<Line>>,
    out: Vec<Line>,
    total: Option<f32>,
    non_temporal: bool,
}

pub(crate) fn prepare(name: &str, row: &Row) -> Result<Box<dyn Peer>> {
    let nodes = &row.work.nodes;
    let steps: Vec<_> = nodes.iter().filter(|node| !node.setup).collect();
    let ops: Vec<_> = steps.iter().map(|node| &*node.op).collect();
    let numbers = steps.iter().filter_map(|node| node.number(0).or(node.number(1)));
    let numbers: Vec<_> = numbers.map(|number| number as f32).collect();
    let kernel = match ops[..] {
        _ if name == "copy" => Kernel::Copy,
        ["add"] => Kernel::Add,
        ["axpy"] => Kernel::Axpy(numbers[0]),
        ["astype"] if nodes[0].dtype == "int32" => Kernel::Cast,
        ["max"] => Kernel::Max,
        ["sum"] => Kernel::Sum,
        _ if ops == CHAIN => Kernel::Chain(numbers.try_into().ok().context("the chain differs")?),
        _ => bail!("there is no streaming loop for {ops:?}"),
    };
    ensure!(nodes[0].elements().is_multiple_of(LANES), "the input must fill whole cache lines");
    let lines = |n| -> Result<Vec<_>> {
        Ok(row.values::<f32>(n)?.as_chunks().0.iter().map(|&lanes| Line(lanes)).collect())
    };
    let inputs = (0..nodes.len()).filter(|&n| nodes[n].op == INPUT).map(lines);
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    // axpy updates its last input.
    let out = inputs[if matches!(kernel, Kernel::Axpy(_)) { 1 } else { 0 }].clone();
    Ok(Box::new(Stream { kernel, inputs, out, total: None, non_temporal: name == "stream-nt" }))
}

fn chain(x: f32, [scale, shift, floor, cap]: [f32; 4]) -> f32 {
    let y = greater((x * scale + shift).abs() - floor, 0.0);
    -(if y * y < cap { y * y } else { cap })
}

fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

impl Stream {
    /// Sets each output to `f` of the first input, the last input, and its own old value.
    fn map(&mut self, f: impl Fn(f32, f32, f32) -> f32 + Sync) {
        let share = self.out.len().div_ceil(rayon::current_num_threads());
        let x = &self.inputs[0];
        let y = self.inputs.last().filter(|y| y.len() == x.len()).unwrap_or(x);
        let non_temporal = self.non_temporal;
        let parts = (self.out.par_chunks_mut(share), x.par_chunks(share), y.par_chunks(share));
        parts.into_par_iter().for_each(|(out, x, y)| {
            for ((out, x), y) in out.iter_mut().zip(x).zip(y) {
                let line = Line(from_fn(|n| f(x.0[n], y.0[n], out.0[n])));
                if non_temporal { store_past_cache(out, &line) } else { *out = line }
            }
            finish_stores();
        });
    }

    fn reduce(&mut self, start: f32, f: impl Fn(f32, f32) -> f32 + Sync) {
        let share = self.out.len().div_ceil(rayon::current_num_threads());
        let part = |lines: &[Line]| {
            let mut totals = [[start; LANES]; ACCUMULATORS];
            let (each, rest) = (lines.len() / ACCUMULATORS, lines.as_chunks::<ACCUMULATORS>().1);
            let streams: [_; ACCUMULATORS] = from_fn(|n| &lines[n * each..][..each]);
            for at in 0..each {
                for (total, stream) in totals.iter_mut().zip(streams) {
                    *total = from_fn(|n| f(total[n], stream[at].0[n]));
                }
            }
            totals.into_iter().chain(rest.iter().map(|line| line.0)).flatten().fold(start, &f)
        };
        self.total = Some(self.inputs[0].par_chunks(share).map(part).reduce(|| start, &f));
    }
}

#[inline(always)]
fn store_past_cache(to: &mut Line, line: &Line) {
    #[cfg(all(target_arch = "x86_64", target_feature = "avx"))]
    for half in [0, LANES / 2] {
        use std::arch::x86_64::{_mm256_load_ps, _mm256_stream_ps};
        // SAFETY: each half of a line is 32 aligned bytes, and `finish_stores` comes before any
        // other use of them.
        unsafe {
            _mm256_stream_ps(to.0.as_mut_ptr().add(half), _mm256_load_ps(line.0.as_ptr().add(half)))
        };
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "avx")))]
    to.clone_from(line);
}

fn finish_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

impl Peer for Stream {
    fn call(&mut self) -> Result<()> {
        match self.kernel {
            Kernel::Add => self.map(|x, y, _| x + y),
            Kernel::Axpy(alpha) => self.map(|x, _, old| old + alpha * x),
            Kernel::Cast => self.map(|x, _, _| x.to_bits() as i32 as f32),
            Kernel::Chain(numbers) => self.map(|x, _, _| chain(x, numbers)),
            Kernel::Copy => self.map(|x, _, _| x),
            Kernel::Max => self.reduce(f32::NEG_INFINITY, greater),
            Kernel::Sum => self.reduce(0.0, |a, b| a + b),
        }
        Ok(())
    }

    fn checked_call(&mut self) -> Result<Vec<f64>> {
        self.call()?;
        let all = || self.out.iter().flat_map(|line| line.0).collect();
        Ok(sample(&self.total.map_or_else(all, |total| vec![total])).collect())
    }
}
