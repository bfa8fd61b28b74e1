//! Elementwise jobs that run inside other kernels, or with each other in the queue.

use ndkeel::DType::*;
use ndkeel::{BlockFormat, Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::sums::reals;
use crate::{assert_agree, cost, numbers, open};

/// The inputs are a matrix, one of its rows, and a weight of that width.
type Work = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// Each with the dispatches that it takes.
const FUSED: &[(&str, u64, Work)] = &[
    ("norm of a sum", 1, |x, row, _| x.add(row)?.layer_norm(row, row, 1e-5)),
    ("activated norm", 1, |x, row, _| x.rms_norm(row, 1e-5)?.relu()?.add(row)),
    ("scaled softmax", 1, |x, _, _| x.multiply(0.5)?.softmax(1)?.multiply(100.0)),
    ("masked softmax", 2, |x, row, _| row.less(2.0)?.select(x, -1e9)?.log_softmax(1)),
    ("columns", 1, |x, _, _| x.narrow(0, 0, 200)?.square()?.mean(0)?.sqrt()),
    ("converted terms", 2, |x, row, _| x.greater(row)?.astype(I32)?.max(1)?.add(1)),
    ("halves", 1, |x, _, _| x.astype(F16)?.abs()?.logsumexp(1)?.negative()),
    ("all of it", 2, |x, row, _| x.subtract(row)?.square()?.sum(..)?.sqrt()),
    ("normed product", 1, |x, row, w| x.at(3..4)?.rms_norm(row, 1e-5)?.linear(w, None)?.relu()),
    ("gated product", 1, |x, row, w| x.at(..2)?.silu()?.multiply(row)?.linear(w, None)),
    ("a norm that has another reader", 4, |x, row, w| {
        let normed = x.at(..1)?.rms_norm(row, 1e-5)?;
        normed
            .linear(w, None)?
            .add(normed.at((.., ..40))?.flip(1)?.cumulative_sum(1)?.at((.., ..1))?)
    }),
];

#[test]
fn chains_run_inside_folds_and_products() -> Result<()> {
    let inputs = |rt: &Runtime| {
        Result::Ok([
            reals(rt, &[520, 512], F32)?,
            reals(rt, &[512], F32)?,
            reals(rt, &[40, 512], F16)?,
        ])
    };
    let [x, row, weight] = inputs(&Runtime::cpu()?)?;
    for options in [Options::new(), Options::new().default_limits()] {
        let Some(rt) = open(options) else { return Ok(()) };
        let own = inputs(&rt)?;
        for (name, dispatches, work) in FUSED {
            let (plan, got) = rt.record(|| work(&own[0], &own[1], &own[2]))?;
            plan.launch()?;
            assert_agree(name, &got, &work(&x, &row, &weight)?)?;
            assert_eq!(cost(&rt, || plan.launch())?.dispatches, *dispatches, "{name}: {plan}");
        }
    }
    Ok(())
}

#[test]
fn projections_of_differing_formats_share_their_norm_and_one_dispatch() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (x, gain) = (reals(&rt, &[1, 64], F32)?, reals(&rt, &[64], F32)?);
    let weight = reals(&rt, &[64, 64], F32)?.multiply(0.1)?;
    let weights =
        [weight.quantize(BlockFormat::Q8_0)?, weight.quantize(BlockFormat::Q4_0)?, weight];
    let layer = |x: &Tensor| {
        let normed = x.rms_norm(&gain, 1e-5)?;
        weights.iter().map(|weight| normed.linear(weight, None)).collect::<Result<Vec<_>>>()
    };
    let two_layers = || layer(&x).and_then(|first| Ok([layer(&first[2])?, first].concat()));
    let (plan, got) = rt.record(two_layers)?;
    plan.launch()?;
    assert_eq!(cost(&rt, || plan.launch())?.dispatches, 2, "{plan}");
    got.iter()
        .zip(two_layers()?)
        .try_for_each(|(got, want)| assert_agree("a projection", got, &want))
}

#[test]
fn a_prologue_returns_to_its_place_when_its_input_is_bound_across_slabs() -> Result<()> {
    let Some(rt) = open(Options::new().max_binding(256 << 10)) else { return Ok(()) };
    let (x, long) = (reals(&rt, &[100, 400], F32)?, reals(&rt, &[200, 400], F32)?);
    let (plan, sums) = rt.record(|| x.square()?.sum(1))?;
    assert!(plan.to_string().contains("prologue"), "{plan}");
    let straddling = long.at(100..)?;
    plan.bind(&x, &straddling)?;
    plan.launch()?;
    assert!(!plan.to_string().contains("prologue"), "{plan}");
    assert_agree("the sums", &sums, &straddling.square()?.sum(1)?)
}

#[test]
fn large_eager_calls_fuse_and_every_result_that_is_held_can_be_read() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let work = |x: &Tensor, row: &Tensor| {
        let held = x.add(row)?;
        let mut y = held.multiply(0.5)?;
        for _ in 0..4 {
            y = y.abs()?.subtract(row)?;
        }
        y.in_place().add(&held)?;
        Result::Ok([held, y])
    };
    let inputs = |rt: &Runtime| Result::Ok([reals(rt, &[200, 256], F32)?, reals(rt, &[256], F32)?]);
    let ([x, row], mut got) = (inputs(&rt)?, Vec::new());
    rt.synchronize()?;
    let spent = cost(&rt, || {
        got.extend(work(&x, &row)?);
        rt.synchronize()
    })?;
    assert_eq!(spent.dispatches, 1);
    let [x, row] = inputs(&Runtime::cpu()?)?;
    got.iter().zip(work(&x, &row)?).try_for_each(|(got, want)| assert_agree("a result", got, &want))
}

#[test]
fn eager_calls_that_cross_each_other_keep_their_order() -> Result<()> {
    let work = |rt: &Runtime| {
        let (x, other) = (numbers(rt, &[200, 200], I32)?, numbers(rt, &[200, 200], I32)?);
        let sum = x.add(&other)?;
        let crossed = sum.add(sum.t()?)?;
        crossed.add(1)?.out(&x).multiply(&crossed)?;
        let late = x.add(&other)?;
        other.write(&vec![7; 40_000])?;
        other.in_place().add(&late)?;
        other.flip(0)?.out(&late).add(&x)?;
        Result::Ok([x, other, sum, crossed, late])
    };
    let Some(rt) = open(Options::new().default_limits()) else { return Ok(()) };
    let (got, want) = (work(&rt)?, work(&Runtime::cpu()?)?);
    got.iter().zip(&want).try_for_each(|(got, want)| assert_agree("a result", got, want))
}

#[test]
fn a_bad_index_spoils_only_the_results_of_an_eager_chain_that_depend_on_it() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = numbers(&rt, &[40_000], I32)?;
    let bad = x.take(&rt.tensor(&[40_000], [1])?, 0)?;
    let good = x.add(1)?;
    let spoilt = good.add(&bad)?;
    assert!(spoilt.to_vec::<i32>().is_err());
    assert_eq!(good.to_vec::<i32>()?[0], 1);
    Ok(())
}
