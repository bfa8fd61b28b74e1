//! Products with quantised and half-precision weights, on each kernel that can run them, and what
//! is kept of their timing.

use ndkeel::DType::*;
use ndkeel::{BlockFormat, Conv, Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::limits::{Program, compare};
use crate::sums::reals;
use crate::{cost, numbers, open};

/// Seeded blocks whose weights are of a moderate size, `lead` bytes into their memory, and those weights.
fn blocks(
    rt: &Runtime,
    format: BlockFormat,
    [rows, depth]: [usize; 2],
    lead: usize,
) -> Result<(Tensor, Vec<f32>)> {
    let (mut state, mut bytes, mut weights) = (1u32, vec![0; lead], Vec::new());
    let (mut block, mut own) = (vec![0; format.bytes()], vec![0.0f32; format.elements()]);
    let mut kinds = Vec::new();
    while kinds.len() < 7 {
        block.fill_with(|| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 24) as u8
        });
        format.decode(&block, &mut own);
        if own.iter().all(|it| it.abs() < 4.0) && own.iter().any(|it| it.abs() > 0.05) {
            kinds.push((block.clone(), own.clone()));
        }
    }
    for n in 0..rows * depth / format.elements() {
        let (block, own) = &kinds[(n * n / 3 + n) % kinds.len()];
        bytes.extend(block);
        weights.extend(own);
    }
    let stored = rt.tensor(&bytes, [bytes.len()])?.at(lead..)?.reshape([rows as i64, -1])?;
    Ok((stored, weights))
}

/// Panics unless each sum is within `share` of the sum of its terms' sizes.
fn check(
    rt: &Runtime,
    format: BlockFormat,
    [rows, columns, depth]: [usize; 3],
    lead: usize,
    share: f64,
) -> Result<()> {
    let (stored, weights) = blocks(rt, format, [columns, depth], lead)?;
    // Each 32 have -127 among them, so rounding to bytes changes none. The rows are far beyond float16.
    let value = |n: usize| {
        let code = if n % 32 == 5 { -127 } else { (n * n / 7 % 253) as i32 - 126 };
        code as f32 * [1.0 / 64.0, 4096.0, 2f32.powi(-40)][n / depth % 3]
    };
    let x: Vec<_> = (0..rows * depth).map(value).collect();
    let arguments =
        [rt.tensor(&x, [rows, depth])?.into(), stored.into(), format.to_string().as_str().into()];
    let got = rt.call("quantized_linear", &arguments, &[])?.to_vec::<f32>()?;
    for (n, got) in got.into_iter().enumerate() {
        let pairs = x[n / columns * depth..].iter().zip(&weights[n % columns * depth..][..depth]);
        let terms = pairs.map(|(&x, &weight)| f64::from(x) * f64::from(weight));
        let (want, size) = terms.fold((0.0, 0.0), |sums, it| (sums.0 + it, sums.1 + it.abs()));
        assert!(
            (f64::from(got) - want).abs() <= share * size,
            "{format}: element {n} is {got}, not {want}"
        );
    }
    Ok(())
}

#[test]
fn a_few_rows_meet_every_format_as_bytes_and_as_floats() -> Result<()> {
    for options in [Options::new(), Options::new().default_limits()] {
        let Some(rt) = open(options) else { return Ok(()) };
        for &format in BlockFormat::ALL {
            check(&rt, format, [3, 20, 768], 0, 1e-6)?;
        }
        // Several stretches of `x`, and blocks at odd addresses with no vector stores.
        check(&rt, BlockFormat::Q4_K, [1, 68, 8448], 0, 1e-6)?;
        check(&rt, BlockFormat::Q4_K, [2, 7, 256], 3, 1e-6)?;
        check(&rt, BlockFormat::Q5_0, [1, 7, 96], 1, 1e-6)?;
    }
    Ok(())
}

/// A runtime whose cooperative matrices have passed their check, if its adapter has any.
fn with_matrices() -> Result<Option<Runtime>> {
    let Some(rt) = open(Options::new()) else { return Ok(None) };
    let gpu = rt.gpu_backend().expect("it was asked for");
    let offered = gpu.capabilities().cooperative_matrices.ok_or("the adapter has none");
    let Some(_) = ndkeel_testkit::present("matrices", offered) else { return Ok(None) };
    assert!(gpu.uses_cooperative_matrices()?);
    Ok(Some(rt))
}

#[test]
fn many_rows_meet_every_format_on_cooperative_matrices() -> Result<()> {
    let Some(rt) = with_matrices()? else { return Ok(()) };
    for &format in BlockFormat::ALL {
        check(&rt, format, [19, 41, 256], 0, 2f64.powi(-11))?;
    }
    check(&rt, BlockFormat::Q8_0, [70, 68, 2080], 1, 2f64.powi(-11))
}

const HALVES: &[Program] = &[
    ("ragged", |rt| reals(rt, &[67, 75], F16)?.matmul(&reals(rt, &[75, 69], F16)?)),
    ("transposed", |rt| {
        reals(rt, &[3, 76, 36], F16)?.t()?.matmul(&reals(rt, &[3, 40, 76], F16)?.t()?)
    }),
    ("an epilogue", |rt| {
        let (weight, bias) = (reals(rt, &[72, 76], F16)?, reals(rt, &[72], F16)?);
        reals(rt, &[54, 76], F16)?.linear(&weight, Some(&bias))?.relu()
    }),
    ("large tiles", |rt| {
        reals(rt, &[33, 256, 8], F16)?.matmul(&reals(rt, &[33, 8, 128], F16)?)?.max(1)
    }),
    ("conv2d", |rt| {
        let conv = Conv::new().stride([1, 2]).padding(1);
        reals(rt, &[4, 5, 9, 17], F16)?.conv2d(&reals(rt, &[20, 5, 3, 3], F16)?, None, conv)
    }),
    ("attention", |rt| {
        let (query, key) = (reals(rt, &[2, 45, 40], F16)?, reals(rt, &[1, 70, 40], F16)?);
        query.attention(&key, &reals(rt, &[1, 70, 36], F16)?, None, true, Some(0.03))
    }),
];

#[test]
fn float16_runs_on_cooperative_matrices_and_float32_does_not() -> Result<()> {
    let Some(rt) = with_matrices()? else { return Ok(()) };
    for (name, program) in HALVES {
        let (plan, _kept) = rt.record(|| program(&rt))?;
        assert!(plan.to_string().contains("cooperative"), "{name}: {plan}");
    }
    let (x, half) = (reals(&rt, &[70, 70], F32)?, reals(&rt, &[70, 70], F16)?);
    let (plan, _kept) = rt.record(|| Ok([x.matmul(&x)?, x.linear(&half, None)?]))?;
    assert!(!plan.to_string().contains("cooperative"), "{plan}");
    compare(Options::new(), HALVES)
}

#[test]
fn a_long_index_add_gives_the_bits_of_adding_in_order() -> Result<()> {
    let work = |rt: &Runtime, shape: &[usize], count: usize| {
        let indices = numbers(rt, &[count], I64)?.subtract(50)?;
        let values = reals(rt, &[&[count], &shape[1..]].concat(), F32)?.multiply(0.1)?;
        reals(rt, shape, F32)?.index_add(&indices, &values, 0)?.to_bytes()
    };
    let Some(rt) = open(Options::new().default_limits()) else { return Ok(()) };
    for (shape, count) in [(&[60][..], 40_001), (&[51, 3, 5], 700)] {
        assert!(work(&rt, shape, count)? == work(&Runtime::cpu()?, shape, count)?, "{shape:?}");
    }
    assert!(work(&rt, &[50], 700).is_err(), "50 is out of range");
    Ok(())
}

#[test]
fn tiles_are_timed_once_and_a_damaged_cache_is_ignored() -> Result<()> {
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    let run = || {
        let Some(rt) = open(Options::new().cache(Some(folder.path().into()))) else {
            return Ok(None);
        };
        let thirds = |shape| reals(&rt, shape, F32)?.divide(3.0);
        let (a, b, mut bytes) = (thirds(&[1024, 512])?, thirds(&[512, 1024])?, Vec::new());
        let spent = cost(&rt, || a.matmul(&b)?.at(..8)?.to_bytes().map(|it| bytes = it))?;
        Result::Ok(Some((spent.trials > 0, bytes)))
    };
    let Some((true, first)) = run()? else {
        assert!(ndkeel_wgpu::adapters().is_empty(), "nothing was timed");
        return Ok(());
    };
    assert!(run()? == Some((false, first.clone())));
    for file in std::fs::read_dir(folder.path()).expect("it exists") {
        let path = file.expect("it is listed").path();
        let mut bytes = std::fs::read(&path).expect("it was written");
        *bytes.last_mut().expect("it has contents") ^= 1;
        std::fs::write(path, bytes).expect("it is ours");
    }
    assert!(run()? == Some((true, first)));
    Ok(())
}
