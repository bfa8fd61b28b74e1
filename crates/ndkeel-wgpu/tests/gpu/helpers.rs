//! Other people's code on the device.

use std::sync::Arc;

use ndkeel::DType::{F16, F32};
use ndkeel::platform::{CustomOp, Helper, Invocation, Verdict};
use ndkeel::surface::Job;
use ndkeel::{Engine, ErrorKind, Op, Result, Runtime};
use ndkeel_wgpu::{Options, wgpu};

use crate::{assert_agree, numbers, open};

fn define(rt: &Runtime, name: &str, source: &str) -> Result<Op> {
    let like_the_first =
        CustomOp::new(name, |inputs, _| Ok((inputs[0].dtype(), inputs[0].shape().into())));
    rt.helpers().define(like_the_first.wgsl(source))
}

#[test]
fn a_wgsl_op_runs_on_any_view_among_built_in_ops() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    // Its own names are ones that the library uses too.
    let source = "fn plus(a: f32, b: f32) -> f32 { return a + b; }
        const table = 1.0;
        fn element(i: u32) -> f32 { return plus(in0(i) * real(0), in1(i + u32(index(0)))) * table; }";
    define(&rt, "blend", source)?;
    let (x, y) = (numbers(&rt, &[7, 5], F16)?.t()?, numbers(&rt, &[34], F16)?);
    let blend =
        || rt.call("blend", &[x.negative()?.into(), (&y).into(), 0.5.into(), 1.into()], &[])?.abs();
    let shifted = y.narrow(0, 1, 33)?.pad(&[[0, 2]], 0.0)?.reshape([5, 7])?;
    let want = x.multiply(-0.5)?.add(shifted)?.abs()?;
    assert_agree("eager", &blend()?, &want)?;
    let (plan, recorded) = rt.record(blend)?;
    plan.launch()?;
    assert_agree("recorded", &recorded, &want)
}

#[test]
fn a_wgsl_mistake_is_an_error_with_the_compiler_s_message() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let queued = rt.tensor(&[1f32], [1])?.add(1.0)?;
    let deep = format!("fn element(i: u32) -> f32 {{ return {}1.0; }}", "(".repeat(100_000));
    let mistakes = [
        ("fn element(i: u32) -> f32 {\n return in0(i) + oops;\n}", "wgsl:2:18"),
        ("fn element(i: u32) -> f32 { return in0(i) + i; }", "in0(i) + i"),
        ("fn element(i: u32) -> f32 { return f32(table[0]); }", "table"),
        ("", "element"),
        (&deep, "compile"),
    ];
    for (k, (source, clue)) in mistakes.into_iter().enumerate() {
        define(&rt, &format!("wrong{k}"), source)?;
        let refusal = rt.call(&format!("wrong{k}"), &[(&queued).into()], &[]).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Shader);
        assert!(refusal.to_string().contains(clue), "{refusal}");
    }
    assert_eq!(queued.item::<f32>()?, 2.0);
    Ok(())
}

/// Stands in for `negative` by clearing the output, from this many bytes into it.
struct Clear(u64);

impl Helper for Clear {
    fn name(&self) -> &str {
        "clear"
    }

    fn usable(&self, _: &Job<'_>) -> Verdict {
        Ok(())
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        let (buffer, bytes) = call.buffer::<wgpu::Buffer>(call.job().output())?;
        let (buffer, start) = (buffer.clone(), bytes.start + self.0);
        call.encoder::<wgpu::CommandEncoder>()?.clear_buffer(
            &buffer,
            start,
            Some(bytes.end - start),
        );
        Ok(())
    }
}

#[test]
fn a_helper_s_commands_run_in_order_and_its_mistakes_stay_its_own() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    rt.helpers().register(Op::NEGATIVE, Engine::Gpu, 0, Arc::new(Clear(4)));
    let x = rt.ones([3], F32)?.add(1.0)?;
    x.in_place().negative()?;
    x.in_place().add(1.0)?;

    rt.helpers().register(Op::NEGATIVE, Engine::Gpu, 1, Arc::new(Clear(1)));
    let refusal = x.negative().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Shader, "{refusal}");
    assert_eq!(x.to_vec::<f32>()?, [3.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn a_helper_s_result_depends_on_its_inputs() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    rt.helpers().register(Op::NEGATIVE, Engine::Gpu, 0, Arc::new(Clear(0)));
    let bad = rt.ones([3], F32)?.take(&rt.tensor(&[3], [1])?, 0)?;
    assert_eq!(bad.negative()?.to_bytes().unwrap_err().kind(), ErrorKind::IndexOutOfRange);
    Ok(())
}
