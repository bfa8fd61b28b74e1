//! A project that packs a surface and runs it on the CPU, without the facade.

use std::sync::Arc;

use ndkeel_core::{DType, Layout};
use ndkeel_cpu::{CpuBackend, Options};
use ndkeel_ops::{Args, Op};
use ndkeel_platform::Executor;
use ndkeel_surface::{Array, Job, Surface};

fn main() -> ndkeel_core::Result<()> {
    let executor = Executor::new(Arc::new(CpuBackend::new(Options::default())?));
    let context = executor.backend().context();
    let (block, layout) = (context.adopt_vec(vec![1, 2, 3])?, Layout::contiguous([3])?);
    let x = [Array::new(&block, DType::I32, layout.view())?];

    let mut surface = Surface::new(context);
    surface.push(&Job::new(Op::SQUARE, &x, &x, Args::NONE)?)?;
    surface.push(&Job::new(Op::NEGATIVE, &x, &x, Args::NONE)?)?;
    executor.plan(surface, &[])?.launch()?;
    assert_eq!(block.to_vec::<i32>()?, [-1, -4, -9]);
    Ok(())
}
