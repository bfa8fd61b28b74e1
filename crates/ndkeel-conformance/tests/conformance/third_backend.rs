//! A backend from outside the workspace, as small as one can be.

use std::sync::Arc;

use ndkeel::constants::ConstantCache;
use ndkeel::memory::Context;
use ndkeel::ops::Action;
use ndkeel::platform::{Backend, Invocation, Verdict};
use ndkeel::surface::Job;
use ndkeel::{DType, Layout, Op, Result, Runtime};
use ndkeel_conformance::{Options, check};

/// Copies, adds and multiplies float32 in plain loops.
#[derive(Debug)]
struct Loops {
    context: Context,
    constants: ConstantCache,
}

impl Backend for Loops {
    fn context(&self) -> &Context {
        &self.context
    }

    fn constants(&self) -> &ConstantCache {
        &self.constants
    }

    fn description(&self) -> String {
        "plain loops".into()
    }

    fn supports(&self, job: &Job<'_>) -> Verdict {
        let known = job.action() == Action::Cast || [Op::ADD, Op::MULTIPLY].contains(&job.op());
        let float32 = job.arrays().all(|array| array.dtype() == DType::F32);
        if known && float32 { Ok(()) } else { Err("it has no such loop".into()) }
    }

    fn run(&self, call: &mut Invocation<'_>) -> Result<()> {
        let job = call.job();
        let read = |n: usize| -> Result<Vec<f32>> {
            let input = call.input::<f32>(n.min(job.inputs().len() - 1))?;
            let layout = Layout::from(input.view()).broadcast_to(job.output().shape())?;
            Ok(layout.view().offsets().map(|at| input.span()[at]).collect())
        };
        let pairs = read(0)?.into_iter().zip(read(1)?);
        call.output::<f32>(0)?.fill(pairs.map(|(a, b)| match job.op() {
            Op::ADD => a + b,
            Op::MULTIPLY => a * b,
            _ => a,
        }));
        Ok(())
    }
}

#[test]
fn it_passes_for_what_it_has_and_fails_for_what_it_lacks() {
    let context = Context::host();
    let backend = Loops { constants: ConstantCache::new(&context), context };
    let rt = Runtime::builder().backend(Arc::new(backend)).build().unwrap();
    let float32 = Options::new().dtypes([DType::F32]);

    let report = check(&rt, &float32.clone().ops([Op::COPY, Op::ONES, Op::ADD, Op::MULTIPLY]));
    assert!(report.is_ok() && report.to_string().contains("plain loops"), "{report}");

    let report = check(&rt, &float32.ops([Op::EXP]));
    assert!(!report.is_ok() && report.to_string().contains("it has no such loop"), "{report}");
}
