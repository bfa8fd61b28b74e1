//! The helper against a real library, and without one.

use ndkeel::DType::{F16, F32, F64};
use ndkeel::{Op, Result, Runtime, Tensor};
use ndkeel_blas::Blas;
use ndkeel_conformance::{Options, check};

fn runtime(blas: Blas) -> Result<Runtime> {
    let rt = Runtime::cpu()?;
    blas.register(rt.helpers());
    Ok(rt)
}

fn with_library() -> Option<Runtime> {
    let blas = Blas::load();
    ndkeel_testkit::present("blas", blas.library())?;
    Some(runtime(blas).unwrap())
}

/// Runs a plan, and gives its explanation.
fn explained(
    rt: &Runtime,
    ops: impl FnOnce() -> Result<Tensor> + Send,
) -> Result<(String, Tensor)> {
    let (plan, result) = rt.record(ops)?;
    plan.launch()?;
    Ok((plan.explain().to_string(), result))
}

#[test]
fn it_passes_the_conformance_suite() {
    let Some(rt) = with_library() else { return };
    let report =
        check(&rt, &Options::new().ops([Op::MATMUL, Op::LINEAR, Op::VECDOT]).dtypes([F32, F64]));
    assert!(report.is_ok(), "{report}");
    assert!(rt.helpers().stats().iter().all(|stats| stats.ran > 0));
}

#[test]
fn it_takes_leading_dimensions_and_transposes() -> Result<()> {
    let Some(rt) = with_library() else { return Ok(()) };
    rt.helpers().set_verify(true);
    for flips in 0..8 {
        let part = |bit: usize, [rows, columns]: [usize; 2]| {
            let whole = rt.random_normal([2, 90, 90], 0.0, 1.0, F32)?;
            let whole = if flips >> bit & 1 == 1 { whole.transpose(1, 2)? } else { whole };
            whole.narrow(1, 3, rows)?.narrow(2, 5, columns)
        };
        part(0, [40, 70])?.out(&part(1, [40, 50])?).matmul(&part(2, [70, 50])?)?;
    }
    assert_eq!(rt.helpers().stats().iter().map(|stats| stats.ran).sum::<u64>(), 8);
    Ok(())
}

#[test]
fn it_says_why_it_declines() -> Result<()> {
    let Some(rt) = with_library() else { return Ok(()) };
    let (half, reversed) = (rt.ones([3, 3], F16)?, rt.ones([3, 3], F32)?.flip(..)?);
    for (x, reason) in [(half, "only float32 and float64"), (reversed, "neither contiguous rows")] {
        let (explanation, _) = explained(&rt, || x.matmul(&x))?;
        assert!(explanation.contains(reason), "{explanation}");
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn without_a_library_the_built_in_kernel_runs() -> Result<()> {
    // SAFETY: there is no such library.
    let rt = runtime(unsafe { Blas::open("no-such-blas") })?;
    let x = rt.ones([2, 2], F32)?;
    let (explanation, product) = explained(&rt, || x.matmul(&x))?;
    assert!(explanation.contains("cannot load BLAS from no-such-blas"), "{explanation}");
    assert_eq!(product.to_vec::<f32>()?, [2.0; 4]);
    Ok(())
}
