//! A result that float32 can hold is right, however large or small the numbers on the way to it.
//! The reference is the same program in float64 on the CPU.

use ndkeel::DType::{F32, F64};
use ndkeel::{Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::{every_adapter, open};

type Program = (&'static str, fn(&Tensor) -> Result<Tensor>);

fn norm(x: &Tensor, order: f64) -> Result<Tensor> {
    x.runtime().call("vector_norm", &[x.into()], &[("axis", 1.into()), ("ord", order.into())])
}

fn like_a_row(x: &Tensor, value: f64) -> Result<Tensor> {
    x.runtime().full([x.shape()[1]], value, x.dtype())
}

const ROWS: &[Program] = &[
    ("mean", |x| x.abs()?.mean(1)),
    ("var", |x| x.var(1, 0.0)),
    ("std", |x| x.std(1, 0.0)),
    ("norm", |x| norm(x, 2.0)),
    ("norm of order 3", |x| norm(x, 3.0)),
    ("norm of order 7", |x| norm(x, 7.0)),
    ("norm of order -2", |x| norm(x, -2.0)),
    ("euclidean", |x| x.euclidean_distance(&x.multiply(0.5)?, 1)),
    ("cosine", |x| x.abs()?.cosine_similarity(&x.abs()?.flip(0)?, 1)),
    ("jaccard", |x| x.abs()?.jaccard_distance(&x.abs()?.multiply(0.25)?, 1)),
    ("layer_norm", |x| x.layer_norm(&like_a_row(x, 1.0)?, &like_a_row(x, 0.0)?, 1e-5)),
    ("layer_norm with no eps", |x| x.layer_norm(&like_a_row(x, 1.0)?, &like_a_row(x, 0.0)?, 0.0)),
    ("rms_norm", |x| x.rms_norm(&like_a_row(x, 1.0)?, 1e-5)),
];

/// Each row is held to the size of its largest result.
fn check(gpu: &Runtime, (name, program): Program, values: &[f32], rows: usize) -> Result<()> {
    let shape = [rows, values.len() / rows];
    let exact = program(&Runtime::cpu()?.tensor(values, shape)?.astype(F64)?)?;
    let want = exact.astype(F32)?.to_vec::<f32>()?;
    let got = program(&gpu.tensor(values, shape)?)?.to_vec::<f32>()?;
    let len = (want.len() / rows).max(1);
    for (row, (got, want)) in got.chunks(len).zip(want.chunks(len)).enumerate() {
        let size = want.iter().filter(|it| it.is_finite()).fold(0.0, |size, it| it.abs().max(size));
        for (k, (&got, &want)) in got.iter().zip(want).enumerate() {
            let near = (got - want).abs() <= 2e-5 * size + f32::MIN_POSITIVE;
            let same = got == want || got.is_nan() && want.is_nan();
            assert!(near || same, "{name} of {shape:?}: [{row}, {k}] is {got:e}, not {want:e}");
        }
    }
    Ok(())
}

#[test]
fn statistics_of_rows_at_every_magnitude() -> Result<()> {
    let Some(gpu) = open(Options::new()) else { return Ok(()) };
    // Each row's terms span a factor of 64, so some rows cross from one unit to the next.
    let term = |exponent: i32, k: usize| {
        let sign = if k % 3 == 1 { -1.0 } else { 1.0 };
        sign * (1.0 + (k * k % 61) as f32 / 64.0) * 2f32.powi(exponent - (k * 5 % 7) as i32)
    };
    let all: Vec<i32> = (-118..=127).collect();
    for (exponents, len) in [(&all[..], 7), (&[-100, -30, 34, 127], 66_000)] {
        let rows = exponents.iter().flat_map(|&exponent| (0..len).map(move |k| term(exponent, k)));
        let values: Vec<f32> = rows.collect();
        ROWS.iter().try_for_each(|&program| check(&gpu, program, &values, exponents.len()))?;
    }
    let odd = [
        [3e38; 3],
        [1e-30, 0.0, 1e30],
        [0.0; 3],
        [0.0, 1e-25, -1e-25],
        [0.0, 2.0, 1e-25],
        [1e-25, 0.0, 3.0],
        [1.0, f32::NAN, 1e30],
    ];
    ROWS.iter().try_for_each(|&program| check(&gpu, program, odd.as_flattened(), odd.len()))
}

#[test]
fn a_product_overflows_only_if_its_result_does() -> Result<()> {
    let Some(gpu) = open(Options::new()) else { return Ok(()) };
    let programs: [Program; 2] =
        [("prod", |x| x.prod(1)), ("cumulative_prod", |x| x.cumulative_prod(1))];
    let [large, small] = [100, -100].map(|exponent| 2f32.powi(exponent));
    let wave = [small, 1.0, -1.0, 1.0, large, large, small, small, large, large, small, 1.0];
    for program in programs {
        check(&gpu, program, &[1e30, 1e30, 1e-30, 1e-20, 1e-30, 1e-30, 1e30, 1e20], 2)?;
    }
    check(&gpu, programs[1], &[[0.0].as_slice(), &[10.0; 40_000]].concat(), 1)?;
    check(&gpu, programs[1], &wave.repeat(3000), 1)?;
    assert_eq!(gpu.tensor(&wave.repeat(3000), [36_000])?.prod(..)?.item::<f32>()?, 1.0);
    check(&gpu, ("norm of order 100", |x| norm(x, 100.0)), &[30.0, 40.0, 39.0], 1)
}

#[test]
fn attention_weighs_equal_logits_equally_at_any_magnitude() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    // Both kernels, with the keys in one part and in parts of unequal weight.
    for (queries, keys) in [(1, 2usize), (9, 40), (1, 1301), (9, 30_001)] {
        let (query, value) = (rt.ones([queries, 4], F32)?, rt.arange(0, keys as i64, 1, F32)?);
        let mask = value.greater_equal(keys as f64 / 3.0)?;
        let mean = (keys.div_ceil(3) + keys - 1) as f32 / 2.0;
        let attend = |key: f32, scale| {
            let (key, value) = (rt.full([keys, 4], key, F32)?, value.reshape([-1, 1])?);
            query.attention(&key, &value, Some(&mask), false, Some(scale))?.to_vec::<f32>()
        };
        for logit in [f32::MIN, -3e38, -1e9, 1e5, 3e38] {
            for got in attend(logit, 0.25)? {
                assert!(
                    (got / mean - 1.0).abs() < 1e-4,
                    "{logit:e}, {keys} keys: {got}, not {mean}"
                );
            }
        }
        assert!(
            attend(-3e38, 1.0)?.iter().all(|it| it.is_nan()),
            "a logit past float32 has no weight"
        );
    }
    Ok(())
}

#[test]
fn unsigned_division_uses_the_top_bit() -> Result<()> {
    let (a, b) = ([4_000_000_000, u32::MAX, 1 << 31, 7], [7, 3_000_000_000, 3, u32::MAX]);
    for rt in every_adapter() {
        let (x, y) = (rt.tensor(&a, [4])?, rt.tensor(&b, [4])?);
        assert_eq!(x.floor_divide(&y)?.to_vec::<u32>()?, [0, 1, 2, 3].map(|k| a[k] / b[k]));
        assert_eq!(x.remainder(&y)?.to_vec::<u32>()?, [0, 1, 2, 3].map(|k| a[k] % b[k]));
    }
    Ok(())
}
