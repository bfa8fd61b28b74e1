//! Measures each function's error against libm's float64, at every level of this machine.
//!
//! `NDKEEL_ULP_SAMPLES` sets the number of arguments, and `--nocapture` prints the worst errors.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};

use bytemuck::{cast_slice, cast_slice_mut};
use ndkeel_ops::Op;
use ndkeel_ops::formula::Formula;
use ndkeel_ops::random::Key;

use super::formulas::formula;
use crate::simd::{Level, Real};

/// An op, the most that it may be off in units of the last place, and the truth.
type Row = (Op, f64, fn(f64, f64) -> f64);

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn softplus(x: f64) -> f64 {
    if x > 0.0 { x + (-x).exp().ln_1p() } else { x.exp().ln_1p() }
}

const FUNCTIONS: &[Row] = &[
    (Op::EXP, 1.5, |x, _| libm::exp(x)),
    (Op::EXPM1, 4.0, |x, _| libm::expm1(x)),
    (Op::LOG, 4.0, |x, _| libm::log(x)),
    (Op::LOG1P, 4.0, |x, _| libm::log1p(x)),
    (Op::LOG2, 4.0, |x, _| libm::log2(x)),
    (Op::LOG10, 4.0, |x, _| libm::log10(x)),
    (Op::SIN, 4.0, |x, _| libm::sin(x)),
    (Op::COS, 4.0, |x, _| libm::cos(x)),
    (Op::TAN, 4.0, |x, _| libm::tan(x)),
    (Op::ASIN, 4.0, |x, _| libm::asin(x)),
    (Op::ACOS, 4.0, |x, _| libm::acos(x)),
    (Op::ATAN, 4.0, |x, _| libm::atan(x)),
    (Op::SINH, 4.0, |x, _| libm::sinh(x)),
    (Op::COSH, 4.0, |x, _| libm::cosh(x)),
    (Op::TANH, 4.0, |x, _| libm::tanh(x)),
    (Op::ASINH, 4.0, |x, _| libm::asinh(x)),
    (Op::ACOSH, 4.0, |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    (Op::ATANH, 4.0, |x, _| libm::atanh(x)),
    (Op::ERF, 4.0, |x, _| libm::erf(x)),
    (Op::ERFC, 4.0, |x, _| libm::erfc(x)),
    (Op::SIGMOID, 4.0, |x, _| sigmoid(x)),
    (Op::SOFTPLUS, 4.0, |x, _| softplus(x)),
    (Op::LOG_SIGMOID, 4.0, |x, _| -softplus(-x)),
    (Op::RSQRT, 1.5, |x, _| 1.0 / x.sqrt()),
    (Op::POW, 1.0, f64::powf),
    (Op::ATAN2, 4.0, libm::atan2),
    (Op::HYPOT, 4.0, libm::hypot),
    (Op::FMOD, 0.0, libm::fmod),
];

/// Products of `x` and a factor that is subnormal below some `x`, where it has few bits left.
const ACTIVATIONS: &[(Row, f64)] = &[
    ((Op::GELU, 8.0, |x, _| x * 0.5 * libm::erfc(-x * FRAC_1_SQRT_2)), -12.9),
    ((Op::SILU, 4.0, |x, _| x * sigmoid(x)), -87.0),
    ((Op::MISH, 6.0, |x, _| x * softplus(x).tanh()), -87.0),
];

/// Special values in every pairing; then any bits, moderate numbers, and points near the zeros of
/// the circular functions.
fn argument<T: Real>(index: usize, side: usize) -> T {
    const SPECIAL: [f64; 16] = [
        0.0,
        0.5,
        1.0,
        2.0,
        3.0,
        1e-45,
        1e-38,
        88.7,
        89.4,
        103.9,
        709.7,
        1e9,
        3e38,
        1e308,
        f64::INFINITY,
        f64::NAN,
    ];
    if index < 1024 {
        let choice = [index % 32, index / 32][side];
        return T::of(SPECIAL[choice / 2] * [1.0, -1.0][choice % 2]);
    }
    let words = Key::new(7, side as u64).block(index as u64);
    let unit = (u64::from(words[0]) << 32 | u64::from(words[1])) as i64 as f64 / i64::MAX as f64;
    match index % 8 {
        0..3 => bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<T>()]),
        3 => T::of((unit * 1e5).round() * FRAC_PI_2),
        _ => T::of(unit * f64::from(1 << (words[2] % 8))),
    }
}

/// The error in units of the last place of the true value. Zeros must have the right sign.
fn error<T: Real>(got: T, truth: f64) -> f64 {
    if truth.is_nan() || got.is_nan() || truth == 0.0 && got == T::ZERO {
        let alike = truth.is_nan() && got.is_nan() || got.to_f64().to_bits() == truth.to_bits();
        return if alike { 0.0 } else { f64::INFINITY };
    }
    let (least, most) = if T::SINGLE {
        (f32::MIN_POSITIVE.into(), f32::MAX.into())
    } else {
        (f64::MIN_POSITIVE, f64::MAX)
    };
    let binade = f64::from_bits(truth.abs().clamp(least, most).to_bits() & 0x7ff << 52);
    (got.to_f64().clamp(-most, most) - truth.clamp(-most, most)).abs() / binade
        * (1u64 << T::MANTISSA) as f64
}

/// Checks the rows from an argument up. `slack` allows for the reference's own error.
fn check<T: Real>(rows: impl Iterator<Item = (Row, f64)>, slack: f64) {
    let samples = std::env::var("NDKEEL_ULP_SAMPLES").map_or(100_000, |text| text.parse().unwrap());
    let [a, b] = [0, 1].map(|side| (0..samples).map(|n| argument(n, side)).collect::<Vec<T>>());
    let (mut out, mut failures) = (a.clone(), Vec::new());
    for ((op, bound, truth), from) in rows {
        let truths: Vec<_> = a.iter().zip(&b).map(|(a, b)| truth(a.to_f64(), b.to_f64())).collect();
        for level in Level::all() {
            let run = formula(level, Formula::of(op).unwrap(), T::DTYPE).unwrap();
            run.apply(cast_slice_mut(&mut out), [&a, &b, &b].map(|input| cast_slice(input)));
            let measured = (0..samples).filter(|&n| a[n].is_nan() || a[n].to_f64() >= from);
            let errors = measured.map(|n| (error(out[n], truths[n]), n));
            let (worst, n) = errors.max_by(|x, y| x.0.total_cmp(&y.0)).unwrap();
            let line = format!(
                "{op} {} {}: {worst:.2} at ({:?}, {:?})",
                T::DTYPE,
                level.isa(),
                a[n],
                b[n]
            );
            println!("{line}");
            failures.extend((worst > bound + slack).then_some(line));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn everywhere() -> impl Iterator<Item = (Row, f64)> {
    FUNCTIONS.iter().map(|&row| (row, f64::NEG_INFINITY))
}

#[test]
fn float32_functions_keep_their_bounds() {
    check::<f32>(everywhere().chain(ACTIVATIONS.iter().copied()), 0.0);
}

#[test]
fn float64_functions_stay_near_libm() {
    check::<f64>(everywhere(), 2.0);
}
