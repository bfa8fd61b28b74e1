//! Random ops, to the bit: one seed gives the same numbers on every device.

use std::f64::consts::TAU;

use ndkeel::{DType, Op};

use super::Row;
use super::creation::dtype;
use crate::draw::Draw;
use crate::reference::{Array, Num, Stream, limits, round};

pub(super) const ROWS: &[Row] = &[
    (Op::RANDOM_UNIFORM, uniform),
    (Op::RANDOM_NORMAL, normal),
    (Op::RANDOM_INTEGERS, integers),
    (Op::RANDOM_BERNOULLI, |d| {
        let (p, stream) = (d.pick(&[0.0, 0.1, 0.5, 0.75, 1.0]), d.stream);
        let threshold = (d.arg("p", p) * 2f64.powi(32)).round() as u64;
        elements(d, DType::Bool, |n| (stream.word(n) < threshold).into())
    }),
];

fn elements(d: &mut Draw, default: DType, element: impl Fn(usize) -> Num) -> Array {
    let shape = d.shape(0);
    let values: Vec<_> = (0..d.arg("shape", &shape[..]).iter().product()).map(element).collect();
    Array::list(dtype(d, default), &values).reshape(&shape)
}

/// The stream's `n`-th number in `[0, 1)`: 53 bits for float64, and 24 for the rest.
fn fraction(stream: Stream, n: usize, dtype: DType) -> f64 {
    match dtype {
        DType::F64 => libm::ldexp((stream.pair(n) >> 11) as f64, -53),
        _ => libm::ldexp((stream.word(n) >> 8) as f64, -24),
    }
}

fn uniform(d: &mut Draw) -> Array {
    let (dtype, stream) = (d.dtype, d.stream);
    let computed = if dtype == DType::F64 { dtype } else { DType::F32 };
    let low = round(d.option("low", &[0.0, -2.7, 0.1]), dtype);
    let high = round(d.option("high", &[1.0, 0.3, 1000.0]), dtype);
    let (span, top) = (round(high - low, computed), Num::from(high).to_bits(dtype) - 1);
    elements(d, DType::F32, |n| {
        let x = round(low + round(fraction(stream, n, dtype) * span, computed), computed);
        x.min(Num::from_bits(top, dtype).value()).into()
    })
}

fn normal(d: &mut Draw) -> Array {
    let (dtype, stream, one) = (d.dtype, d.stream, d.exact(1.0, d.dtype));
    let (mean, std) = (d.option("mean", &[0.0, -3.3]), d.option("std", &[1.0, 0.02, 7.0]));
    elements(d, DType::F32, |n| {
        let [u, v] = [2 * n, 2 * n + 1].map(|n| one.keep(|_| fraction(stream, n, dtype)));
        let radius = (u.keep(|u| 1.0 - u).ln() * -2.0).sqrt();
        (radius * (v * TAU).map(libm::cos) * std + one * mean).into()
    })
}

fn integers(d: &mut Draw) -> Array {
    let ((least, most), stream) = (limits(d.dtype), d.stream);
    let most = (most + 1).min(i64::MAX.into());
    let (low, high) = d.pick(&[(0, 1), (3, 10), (least, most), (least / 3, most / 3 * 2)]);
    d.arg("low", low as i64);
    d.arg("high", high as i64);
    elements(d, DType::I64, |n| {
        // The top 64 bits of 128 random bits times the count.
        let [lower, upper] =
            [2 * n, 2 * n + 1].map(|n| u128::from(stream.pair(n)) * (high - low) as u128);
        (low + ((upper + (lower >> 64)) >> 64) as i128).into()
    })
}
