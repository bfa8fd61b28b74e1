use std::sync::Arc;

use ndkeel::ops::ArgsBuf;
use ndkeel::platform::{CustomOp, Helper, Invocation, Verdict};
use ndkeel::surface::Job;
use ndkeel::{Engine, Op};

use super::*;

/// Multiplies by a factor, in the place of `negative`, up to a length.
struct Scale(&'static str, f32, usize);

impl Helper for Scale {
    fn name(&self) -> &str {
        self.0
    }

    fn usable(&self, job: &Job<'_>) -> Verdict {
        if job.output().view().len() <= self.2 { Ok(()) } else { Err("too long".into()) }
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        assert!(!self.1.is_nan(), "no factor");
        let x = call.input::<f32>(0)?;
        call.output::<f32>(0)?.fill(x.iter().map(|x| x * self.1));
        Ok(())
    }
}

fn with_helpers(helpers: impl IntoIterator<Item = (i32, Scale)>) -> Result<Runtime> {
    let rt = Runtime::cpu()?;
    for (priority, helper) in helpers {
        rt.helpers().register(Op::NEGATIVE, Engine::Cpu, priority, Arc::new(helper));
    }
    Ok(rt)
}

/// The factor that whoever runs `negative` on `len` elements applies.
fn factor(rt: &Runtime, len: usize) -> f32 {
    values(&rt.ones([len], F32).and_then(|x| -x).unwrap())[0]
}

#[test]
fn helpers_are_asked_by_priority_and_the_built_in_kernel_is_last() -> Result<()> {
    let rt = with_helpers([(5, Scale("first", 2.0, 1)), (1, Scale("second", 3.0, 2))])?;
    assert_eq!([1, 2, 3].map(|len| factor(&rt, len)), [2.0, 3.0, -1.0]);
    let stats: Vec<_> =
        rt.helpers().stats().into_iter().map(|it| (it.name, it.ran, it.declined)).collect();
    assert_eq!(stats, [("first".into(), 1, 2), ("second".into(), 1, 1)]);

    for (settings, want) in [("-first", 3.0), ("off", -1.0), ("on", 3.0), ("-negative", -1.0)] {
        rt.helpers().configure(settings)?;
        assert_eq!(factor(&rt, 1), want, "{settings}");
    }
    assert_eq!(kind(rt.helpers().configure("of")), ErrorKind::Argument);
    Ok(())
}

#[test]
fn a_helper_takes_over_a_call_that_has_been_repeated() -> Result<()> {
    let rt = Runtime::cpu()?;
    assert_eq!([2; 4].map(|len| factor(&rt, len)), [-1.0; 4]);
    rt.helpers().register(Op::NEGATIVE, Engine::Cpu, 1, Arc::new(Scale("late", 2.0, 2)));
    assert_eq!(factor(&rt, 2), 2.0);
    Ok(())
}

#[test]
fn fusion_leaves_a_helper_its_op_and_the_choice_is_made_once() -> Result<()> {
    let rt = with_helpers([(5, Scale("picky", 9.0, 0)), (1, Scale("triple", 3.0, 9))])?;
    let x = counting(&rt, [2, 2])?;
    let (plan, y) = rt.record(|| (&x + 1)?.t()?.in_place().negative()?.square()? + 1)?;
    (0..3).try_for_each(|_| plan.launch())?;
    assert_eq!(values(&y), [10.0, 82.0, 37.0, 145.0]);
    let job = &plan.explain().jobs[1];
    assert_eq!((job.by_helper, &job.kernel[..]), (true, "triple"));
    assert_eq!(job.declined, [("picky".into(), "too long".into())]);
    assert_eq!(
        rt.helpers().stats().iter().map(|it| it.declined + it.ran).collect::<Vec<_>>(),
        [1, 3]
    );
    Ok(())
}

#[test]
fn a_refusal_still_shows_when_its_job_is_fused() -> Result<()> {
    let rt = with_helpers([(0, Scale("picky", 9.0, 0))])?;
    let x = counting(&rt, [2])?;
    let (plan, _y) = rt.record(|| x.exp()?.negative())?;
    let job = &plan.explain().jobs[0];
    assert_eq!(job.ops, [Op::EXP, Op::NEGATIVE]);
    assert_eq!(job.declined, [("picky".into(), "too long".into())]);
    Ok(())
}

#[test]
fn a_helper_is_asked_again_when_its_job_changes() -> Result<()> {
    let rt = with_helpers([(0, Scale("short", 5.0, 2))])?;
    let (x, len) = (rt.ones([4], F32)?, rt.integer(1..=4)?);
    let (plan, y) = rt.record(|| x.narrow(0, 0, &len)?.negative()?.sum(..))?;
    for (at, want) in [(2, 10.0), (3, -3.0), (1, 5.0)] {
        len.set(at)?;
        plan.launch()?;
        assert_eq!(y.item::<f32>()?, want);
    }
    Ok(())
}

#[test]
fn a_panic_is_an_error_that_names_the_helper() -> Result<()> {
    let rt = with_helpers([(0, Scale("broken", f32::NAN, 1))])?;
    let error = rt.ones([1], F32)?.negative().unwrap_err();
    assert_eq!(error.to_string(), "negative: helper broken: panicked: no factor: float32[1]");
    assert_eq!(
        (error.kind(), factor(&rt, 2), rt.helpers().stats()[0].failed),
        (ErrorKind::Helper, -1.0, 1)
    );
    Ok(())
}

#[test]
fn verify_mode_catches_a_wrong_helper_and_passes_a_right_one() -> Result<()> {
    let rt = with_helpers([(1, Scale("wrong", -1.01, 2)), (0, Scale("right", -1.0, 9))])?;
    rt.helpers().set_verify(true);
    let x = counting(&rt, [3, 2])?;
    x.at((.., 1))?.in_place().negative()?;
    assert_eq!(values(&x), [0.0, -1.0, 2.0, -3.0, 4.0, -5.0]);
    let error = x.at(0)?.negative().unwrap_err().to_string();
    assert!(error.contains("helper wrong: 1 of 2 elements differ"), "{error}");
    Ok(())
}

/// `x` times real 0, reversed.
fn reversal(name: &str) -> CustomOp {
    CustomOp::new(name, |inputs, _| Ok((F32, inputs[0].shape().into()))).cpu(|call| {
        let (x, factor) = (call.input::<f32>(0)?, call.job().args().real(0)? as f32);
        let x: Vec<_> = x.iter().collect();
        call.output::<f32>(0)?.fill(x.iter().rev().map(|x| x * factor));
        Ok(())
    })
}

#[test]
fn a_custom_op_batches_with_built_in_ones() -> Result<()> {
    on_each_device(|rt| {
        let wgsl = "fn element(i: u32) -> f32 { return in0(2u - i) * real(0); }";
        let op = rt.helpers().define(reversal("reverse").wgsl(wgsl))?;
        let (x, args) = (counting(rt, [3])?, ArgsBuf::new().real(2.0));
        let (plan, y) = rt.record(|| rt.apply(op, &[&(&x + 1)?], args.args())? + 1)?;
        plan.launch()?;
        assert_eq!((values(&y), rt.executor().fallbacks()), (vec![7.0, 5.0, 3.0], 0));
        rt.call_into(&x, "reverse", &[(&x).into(), 1.0.into()], &[])?;
        assert_eq!(values(&x), [2.0, 1.0, 0.0]);
        assert_eq!(kind(rt.call("reverse", &[], &[])), ErrorKind::Helper);
        assert_eq!(kind(rt.helpers().define(reversal("add"))), ErrorKind::Argument);
        Ok(())
    })
}

#[test]
fn a_host_fallback_shows_and_strict_mode_refuses_it() -> Result<()> {
    let Some(rt) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return Ok(()) };
    rt.helpers().define(reversal("reverse"))?;
    let x = counting(&rt, [2, 2])?;
    let (plan, ()) = rt.record(|| {
        rt.call_into(&x.at((.., 0))?, "reverse", &[(x.at(1)? + 1)?.into(), 2.0.into()], &[])
    })?;
    plan.launch()?;
    assert_eq!((values(&x), rt.executor().fallbacks()), (vec![8.0, 1.0, 6.0, 3.0], 1));
    assert!(plan.to_string().contains("host fallback"), "{plan}");

    let strict = Runtime::builder().device("gpu").strict(true).build()?;
    strict.helpers().define(reversal("reverse"))?;
    let call = strict.call("reverse", &[x.to(&strict)?.into(), 1.0.into()], &[]);
    assert_eq!(kind(call), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn a_mistake_in_wgsl_is_an_error_with_the_compilers_message() -> Result<()> {
    let Some(rt) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return Ok(()) };
    rt.helpers().define(reversal("typo").wgsl("fn element(i: u32) -> f32 { return nonesuch; }"))?;
    let x = counting(&rt, [2])?;
    let error = rt.call("typo", &[(&x).into()], &[]).unwrap_err();
    assert!(error.kind() == ErrorKind::Shader && error.to_string().contains("nonesuch"), "{error}");
    assert_eq!(values(&(x + 1)?), [1.0, 2.0]);
    Ok(())
}
