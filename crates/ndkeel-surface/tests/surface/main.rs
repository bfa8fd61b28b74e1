//! Packing, loading and planning, with no backend.

mod planning;
mod words;

use ndkeel_core::{DType, Layout, Result};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::{Args, Op};
use ndkeel_surface::{Array, Job, Surface};

/// A float32 view of a block.
type Operand = (Block, Layout);

fn fresh(context: &Context, shape: &[usize]) -> Operand {
    let layout = Layout::contiguous(shape).unwrap();
    (context.block(4 * layout.view().len()).unwrap(), layout)
}

fn part(whole: &Operand, axis: i64, start: usize, len: usize) -> Operand {
    (whole.0.clone(), whole.1.narrow(axis, start as i64, len as i64).unwrap())
}

fn array(operand: &Operand) -> Array<'_> {
    Array::new(&operand.0, DType::F32, operand.1.view()).unwrap()
}

fn push(surface: &mut Surface, op: Op, out: &Operand, inputs: &[&Operand]) -> Result<()> {
    let inputs: Vec<_> = inputs.iter().map(|input| array(input)).collect();
    surface.push(&Job::new(op, &[array(out)], &inputs, Args::NONE)?)
}

/// Pushes a job with a new output of its first input's shape.
fn call(surface: &mut Surface, op: Op, inputs: &[&Operand]) -> Operand {
    let out = fresh(surface.context(), inputs[0].1.shape());
    push(surface, op, &out, inputs).unwrap();
    out
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
