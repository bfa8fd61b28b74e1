//! No limit of the device reaches the user: the same programs give the CPU's answers with all the
//! adapter's features, with none, and with bindings and dispatches of a toy size.

use ndkeel::DType::{self, *};
use ndkeel::{Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::{assert_agree, numbers, open};

pub(crate) type Program = (&'static str, fn(&Runtime) -> Result<Tensor>);

/// Negative and repeated ones too.
fn indices(rt: &Runtime, shape: &[usize], extent: i64, dtype: DType) -> Result<Tensor> {
    numbers(rt, shape, dtype)?.multiply(37)?.remainder(2 * extent)?.subtract(extent)
}

const SMALL: &[Program] = &[
    ("broadcast", |rt| numbers(rt, &[37, 41], F32)?.add(numbers(rt, &[41], F32)?)),
    ("crossed views", |rt| {
        numbers(rt, &[37, 41], I16)?.t()?.multiply(numbers(rt, &[41, 37], I16)?.flip(..)?)
    }),
    ("bytes into a strided view", |rt| {
        let x = numbers(rt, &[5, 999], U8)?;
        x.slice(1, Some(1), None, 2)?.assign(numbers(rt, &[499], U8)?.negative()?)?;
        Ok(x)
    }),
    ("word pairs", |rt| {
        let x = numbers(rt, &[700], I64)?.subtract(50)?;
        x.multiply(0x1234_5678_9abc_def1_i64)?.floor_divide(x.multiply(1_000_003)?)
    }),
    ("float64 as bits", |rt| {
        numbers(rt, &[20, 30], F64)?.t()?.tril(2)?.pad(&[[1, 2], [0, 3]], 0.1)
    }),
    ("a chain over many blocks", |rt| {
        let terms = (0..17).map(|k| numbers(rt, &[250 - k], F32)?.narrow(0, 0, 230));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        terms[1..].iter().try_fold(terms[0].clone(), |sum, term| sum.add(term))
    }),
    ("concat", |rt| {
        Tensor::concat(&[numbers(rt, &[31, 17], F16)?, numbers(rt, &[40, 31], F16)?.t()?], 1)
    }),
    ("stack", |rt| {
        Tensor::stack(&[numbers(rt, &[31, 47], Bool)?, numbers(rt, &[47, 31], Bool)?.t()?], 1)
    }),
    ("triu", |rt| numbers(rt, &[3, 25, 30], BF16)?.triu(-2)),
    ("arange", |rt| rt.arange(-5, 3000, 3, I32)),
    ("linspace", |rt| rt.linspace(-1.0, 1.0, 1001, F32)),
    ("take rows", |rt| numbers(rt, &[90, 23], F32)?.take(&indices(rt, &[7, 9], 90, I64)?, 0)),
    ("take columns", |rt| numbers(rt, &[9, 700], U8)?.take(&indices(rt, &[300], 700, I32)?, 1)),
    ("take_along_axis", |rt| {
        numbers(rt, &[30, 40], I64)?.take_along_axis(&indices(rt, &[50, 40], 30, I32)?, 0)
    }),
    ("put_along_axis", |rt| {
        let values = numbers(rt, &[50, 40], I16)?.negative()?;
        numbers(rt, &[30, 40], I16)?.put_along_axis(&indices(rt, &[50, 40], 30, I64)?, values, 0)
    }),
    ("index_add", |rt| {
        let values = numbers(rt, &[5, 400], F16)?;
        numbers(rt, &[5, 150], F16)?.index_add(&indices(rt, &[400], 150, I32)?, values, 1)
    }),
    ("rope", |rt| {
        let angles = numbers(rt, &[19, 8], F32)?;
        numbers(rt, &[3, 19, 16], F32)?.rope(&angles.cos()?, &angles.sin()?, true)
    }),
    ("batch_norm", |rt| {
        let each = numbers(rt, &[7], F32)?.add(1.0)?;
        numbers(rt, &[4, 7, 33], F32)?.batch_norm(&each, &each, &each, &each, 1e-5)
    }),
    ("uniform, bit for bit", |rt| {
        rt.random_uniform([30, 31], 1.1, 1.9, F32)?.multiply(f64::from(1 << 23))?.astype(I32)
    }),
    ("normal", |rt| rt.random_normal([777], 1.0, 2.0, F32)),
    ("integers", |rt| rt.random_integers([500], -1 << 50, 1 << 61, I64)),
    ("bernoulli", |rt| rt.random_bernoulli([3001], 0.3, Bool)),
];

/// Past the size from which elementwise jobs get shaders of their own.
const LARGE: &[Program] = &[
    ("vectors with a tail", |rt| numbers(rt, &[40_003], F32)?.multiply(0.5)),
    ("vectors of halves", |rt| numbers(rt, &[300, 128], F16)?.add(numbers(rt, &[300, 1], F16)?)),
    ("wide to narrow", |rt| {
        numbers(rt, &[40_003], I64)?.less(numbers(rt, &[40_003], I64)?.flip(..)?)
    }),
    ("narrow to wide", |rt| numbers(rt, &[40_003], I16)?.astype(I64)),
    ("rows that do not align", |rt| numbers(rt, &[300, 131], U8)?.add(numbers(rt, &[131], U8)?)),
    ("transposed tiles", |rt| numbers(rt, &[3, 101, 131], F32)?.t()?.astype(F16)),
    ("transposed pairs", |rt| numbers(rt, &[201, 231], U64)?.flip(1)?.t()?.copy()),
    ("more indices than one pass takes", |rt| {
        rt.zeros([50], I32)?.index_add(&indices(rt, &[70_001], 50, I32)?, 1, 0)
    }),
];

pub(crate) fn compare(options: Options, programs: &[Program]) -> Result<()> {
    let Some(gpu) = open(options) else { return Ok(()) };
    let cpu = Runtime::cpu()?;
    for (name, program) in programs {
        let fresh = |rt: &Runtime| {
            rt.seed(7);
            program(rt).map_err(|error| error.context(name))
        };
        let want = fresh(&cpu)?;
        assert_agree(name, &fresh(&gpu)?, &want)?;
        let (plan, recorded) = gpu.record(|| program(&gpu)).map_err(|error| error.context(name))?;
        gpu.seed(7);
        plan.launch()?;
        assert_agree(&format!("{name}, recorded"), &recorded, &want)?;
    }
    Ok(())
}

#[test]
fn with_all_the_adapter_offers() -> Result<()> {
    compare(Options::new(), &[SMALL, LARGE].concat())
}

#[test]
fn with_small_bindings_and_no_features() -> Result<()> {
    compare(Options::new().default_limits().max_binding(128 << 10), LARGE)
}

#[test]
fn with_tiny_bindings_and_dispatches() -> Result<()> {
    compare(Options::new().default_limits().max_binding(1024).max_workgroups(2), SMALL)
}

#[test]
fn more_workgroups_than_one_dispatch_holds() -> Result<()> {
    let Some(rt) = open(Options::new().default_limits()) else { return Ok(()) };
    let len = 65_536 * 64 + 1;
    let ramp = rt.arange(0, len, 1, I32)?.to_vec::<i32>()?;
    assert!(ramp.into_iter().eq(0..len));
    Ok(())
}

#[test]
fn large_float64_values_are_rounded() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let values = [-4e9 - 0.5, 4e9 + 1.5, 3e15 + 0.5, -0.3, 2.5, 1e300, f64::INFINITY];
    // Without float64 on the adapter, this checks the host's answers instead.
    let native = rt.gpu_backend().is_some_and(|gpu| gpu.capabilities().float64);
    let x = if native { rt } else { Runtime::cpu()? }.tensor(&values, [values.len()])?;
    assert_eq!(x.floor()?.to_vec::<f64>()?, values.map(f64::floor));
    assert_eq!(x.ceil()?.to_vec::<f64>()?, values.map(f64::ceil));
    assert_eq!(x.trunc()?.to_vec::<f64>()?, values.map(f64::trunc));
    assert_eq!(x.round()?.to_vec::<f64>()?, values.map(f64::round_ties_even));
    assert_eq!(x.astype(I64)?.to_vec::<i64>()?, values.map(|value| value as i64));
    Ok(())
}

#[test]
fn float64_arithmetic_goes_to_the_host_without_the_feature() -> Result<()> {
    let Some(strict) = open(Options::new().default_limits()) else { return Ok(()) };
    let refusal = numbers(&strict, &[3], F64)?.exp().unwrap_err();
    assert!(refusal.to_string().contains("no float64"), "{refusal}");

    let lenient = Runtime::builder().gpu(Options::new().default_limits()).build()?;
    assert_eq!(lenient.tensor(&[4.0f64], [1])?.sqrt()?.item::<f64>()?, 2.0);
    assert_eq!(lenient.executor().fallbacks(), 1);
    Ok(())
}
