//! Ragged batches that are long enough for several passes, or that cross slabs.

use ndkeel::DType::{self, *};
use ndkeel::{ErrorKind, Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::limits::{Program, compare};
use crate::{numbers, open};

fn offsets(rt: &Runtime, ends: &[i32]) -> Result<Tensor> {
    rt.tensor(ends, [ends.len()])
}

fn attend(
    rt: &Runtime,
    shape: [usize; 4],
    dtype: DType,
    ends: &[i32],
    causal: bool,
) -> Result<Tensor> {
    let [heads, tokens, width, value_width] = shape;
    let query = numbers(rt, &[heads, tokens, width], dtype)?.subtract(50.0)?.multiply(0.0625)?;
    let key = numbers(rt, &[width, tokens], dtype)?.multiply(0.03125)?.t()?;
    let value = numbers(rt, &[tokens, value_width], dtype)?;
    query.segment_attention(&key, &value, &offsets(rt, ends)?, causal, Some(0.25))
}

const ENDS: [i32; 9] = [3, 3, 31, 64, 1025, 1056, 40_000, 299_999, 300_001];

const LONG: &[Program] = &[
    ("sums", |rt| numbers(rt, &[300_007], F32)?.segment_sum(&offsets(rt, &ENDS)?, 0)),
    ("means", |rt| numbers(rt, &[2, 1100], F16)?.segment_mean(&offsets(rt, &ENDS[..6])?, 1)),
    ("minima", |rt| {
        rt.arange(0, 600_014, 1, F32)?
            .reshape([-1, 2])?
            .flip(0)?
            .segment_min(&offsets(rt, &ENDS)?, 0)
    }),
    ("wide values", |rt| attend(rt, [2, 90, 5, 133], F16, &[2, 35, 35, 36, 88], true)),
];

/// With bindings of a kilobyte the keys come in parts of a few tokens.
const CROSSING: &[Program] = &[
    ("maxima", |rt| numbers(rt, &[60, 23], F32)?.segment_max(&offsets(rt, &[1, 9, 9, 60])?, 0)),
    ("tiles", |rt| attend(rt, [2, 75, 4, 5], F32, &[2, 9, 9, 50, 70], false)),
    ("causal tiles", |rt| attend(rt, [1, 75, 4, 5], F32, &[0, 1, 41, 75], true)),
    ("single queries", |rt| attend(rt, [1, 7, 40, 40], F32, &[1, 3, 7], true)),
];

#[test]
fn long_segments() -> Result<()> {
    compare(Options::new(), LONG)
}

#[test]
fn segments_across_tiny_bindings() -> Result<()> {
    compare(Options::new().default_limits().max_binding(1024).max_workgroups(2), CROSSING)
}

#[test]
fn a_nan_stays_in_its_segment() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = rt.ones([12, 1], F32)?;
    x.narrow(0, 4, 1)?.assign(f32::NAN)?;
    let y = x.segment_attention(&x, &x, &offsets(&rt, &[0, 4, 6, 11])?, false, None)?;
    let y: Vec<_> =
        y.to_vec::<f32>()?.into_iter().map(|it| if it.is_nan() { -1.0 } else { it }).collect();
    assert_eq!(y, [1.0, 1.0, 1.0, 1.0, -1.0, -1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn wild_offsets_are_an_error() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (x, wild) =
        (rt.ones([500, 2], F32)?, offsets(&rt, &[0, 500, 0, i32::MAX, -7, 499].repeat(5))?);
    for result in [x.segment_sum(&wild, 0)?, x.segment_attention(&x, &x, &wild, true, None)?] {
        let refusal = result.to_bytes().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::IndexOutOfRange);
        assert!(refusal.to_string().contains("met the offset"), "{refusal}");
    }
    Ok(())
}
