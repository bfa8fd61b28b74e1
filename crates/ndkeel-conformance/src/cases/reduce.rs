//! Ops that work along axes: reductions, scans and sorts.

use std::cmp::Ordering::{self, Greater, Less};

use ndkeel::{DType, Op};

use super::Row;
use crate::draw::{Draw, Fill, SMALL};
use crate::reference::{Array, Num, Real};

pub(super) const ROWS: &[Row] = &[
    (Op::SUM, |d| reduce(d, widened(d.dtype), terms, &sum)),
    (Op::PROD, |d| reduce(d, widened(d.dtype), factors, &|x| x.iter().fold(ONE, times))),
    (Op::ALL, |d| reduce(d, DType::Bool, special, &|x| x.iter().all(|x| x.is_true()).into())),
    (Op::ANY, |d| reduce(d, DType::Bool, special, &|x| x.iter().any(|x| x.is_true()).into())),
    (Op::COUNT_NONZERO, |d| {
        reduce(d, DType::I64, special, &|x| x.iter().filter(|x| x.is_true()).count().into())
    }),
    (Op::MEAN, |d| statistic(d, &mean)),
    (Op::VAR, |d| spread(d, |variance| variance)),
    (Op::STD, |d| spread(d, Real::sqrt)),
    (Op::MAX, |d| extreme(d, Greater, false)),
    (Op::MIN, |d| extreme(d, Less, false)),
    (Op::ARGMAX, |d| extreme(d, Greater, true)),
    (Op::ARGMIN, |d| extreme(d, Less, true)),
    (Op::LOGSUMEXP, |d| reduce(d, d.dtype, exponents, &|x| logsumexp(&reals(x)).into())),
    (Op::VECTOR_NORM, norm),
    (Op::VECDOT, |d| pair(d, SMALL, |x| total(x, |a, b| a * b))),
    (Op::EUCLIDEAN_DISTANCE, |d| pair(d, SMALL, |x| total(x, |a, b| (a - b).square()).sqrt())),
    (Op::MANHATTAN_DISTANCE, |d| pair(d, SMALL, |x| total(x, |a, b| (a - b).abs()))),
    (Op::HAMMING_DISTANCE, |d| {
        let differ = |a: Real, b: Real| a.keep(|a| (a != b.value).into());
        pair(d, Fill::Special, |x| total(x, differ) / x.len() as f64)
    }),
    (Op::COSINE_SIMILARITY, |d| {
        pair(d, SMALL, |x| {
            let norms = (total(x, |a, _| a * a) * total(x, |_, b| b * b)).sqrt();
            if norms.value == 0.0 { norms } else { total(x, |a, b| a * b) / norms }
        })
    }),
    (Op::JACCARD_DISTANCE, |d| {
        pair(d, Fill::Between(0.0, 4.0), |x| {
            let union = total(x, Real::max);
            if union.value == 0.0 { union } else { -(total(x, Real::min) / union) + 1.0 }
        })
    }),
    (Op::CUMULATIVE_SUM, |d| scan(d, terms, plus)),
    (Op::CUMULATIVE_PROD, |d| scan(d, factors, times)),
    (Op::ARGSORT, |d| sort(d, true)),
    (Op::SORT, |d| sort(d, false)),
    (Op::ARG_TOP_K, |d| {
        let x = super::views::operand(d, 1);
        let axis = d.axis_or_last(x.shape.len());
        let most = d.pick(&[5, usize::MAX]).min(x.shape[axis]);
        let k = d.count(0..=most);
        let first = |lane: &[Num]| order(lane, true)[..k].iter().map(|&n| n.into()).collect();
        x.along(axis, DType::I64, d.arg("k", k), first)
    }),
];

const ONE: Num = Num::Int(1);

fn widened(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype,
        _ if dtype.is_signed() || dtype == DType::Bool => DType::I64,
        _ => DType::U64,
    }
}

pub(super) fn terms(d: &mut Draw) -> Fill {
    d.pick(&[SMALL, Fill::Between(0.0, 1.0), Fill::Special])
}

/// Floats near one, so that no order of multiplying overflows.
fn factors(d: &mut Draw) -> Fill {
    let whole = d.pick(&[Fill::Between(1.0, 3.0), Fill::Special]);
    if d.dtype.is_float() { Fill::Between(0.98, 1.02) } else { whole }
}

fn special(d: &mut Draw) -> Fill {
    d.pick(&[Fill::Special, Fill::Special, Fill::Between(0.0, 0.0), Fill::Between(1.0, 2.0)])
}

pub(super) fn exponents(d: &mut Draw) -> Fill {
    d.pick(&[SMALL, Fill::Between(-20.0, 20.0), Fill::Between(900.0, 1000.0), Fill::Special])
}

/// Now and then with a mean so large that the mean of the squares says nothing of the variance.
pub(super) fn samples(d: &mut Draw) -> Fill {
    let far = if d.dtype.size() > 2 { 3000.0 } else { 100.0 };
    d.pick(&[SMALL, SMALL, Fill::Between(far - 3.0, far + 3.0)])
}

pub(super) fn reals(lane: &[Num]) -> Vec<Real> {
    lane.iter().map(|x| x.real()).collect()
}

pub(super) fn plus(a: Num, b: &Num) -> Num {
    match (a, *b) {
        (Num::Int(a), Num::Int(b)) => a.wrapping_add(b).into(),
        _ => (a.real() + b.real()).into(),
    }
}

pub(super) fn times(a: Num, b: &Num) -> Num {
    match (a, *b) {
        (Num::Int(a), Num::Int(b)) => a.wrapping_mul(b).into(),
        _ => (a.real() * b.real()).into(),
    }
}

pub(super) fn sum(lane: &[Num]) -> Num {
    match lane.first() {
        Some(Num::Real(_)) => Real::sum(reals(lane)).into(),
        _ => lane.iter().fold(Num::Int(0), plus),
    }
}

pub(super) fn mean(lane: &[Real]) -> Real {
    Real::sum(lane.iter().copied()) / lane.len() as f64
}

pub(super) fn variance(lane: &[Real], correction: f64) -> Real {
    let mean = mean(lane);
    Real::sum(lane.iter().map(|&x| (x - mean).square())) / (lane.len() as f64 - correction).max(0.0)
}

pub(super) fn peak(lane: &[Real]) -> Real {
    lane.iter().copied().fold(f64::NEG_INFINITY.into(), Real::max)
}

fn logsumexp(lane: &[Real]) -> Real {
    let peak = Some(peak(lane)).filter(|peak| peak.value.is_finite()).unwrap_or(0.0.into());
    Real::sum(lane.iter().map(|&x| (x - peak).exp())).ln() + peak
}

fn fold(d: &mut Draw, x: &Array, axes: &[usize], dtype: DType, f: &dyn Fn(&[Num]) -> Num) -> Array {
    let (lanes, mut shape) = x.lanes(axes);
    if d.option("keepdims", &[false, true]) {
        axes.iter().for_each(|&axis| shape.insert(axis, 1));
    }
    Array::list(dtype, &lanes.iter().map(|lane| f(lane)).collect::<Vec<_>>()).reshape(&shape)
}

fn reduce(
    d: &mut Draw,
    dtype: DType,
    fill: fn(&mut Draw) -> Fill,
    f: &dyn Fn(&[Num]) -> Num,
) -> Array {
    let (shape, fill) = (d.shape(0), fill(d));
    let (x, axes) = (d.tensor("x", &shape, fill), d.axes(shape.len()));
    fold(d, &x, &axes, dtype, f)
}

/// A reduction that takes integers as float32.
fn statistic(d: &mut Draw, f: &dyn Fn(&[Real]) -> Real) -> Array {
    let dtype = if d.dtype.is_float() { d.dtype } else { DType::F32 };
    let unit = d.precision.unit(dtype);
    let real = |x: &Num| Real::exact(x.value(), unit);
    reduce(d, dtype, samples, &|lane| f(&lane.iter().map(real).collect::<Vec<_>>()).into())
}

fn spread(d: &mut Draw, f: fn(Real) -> Real) -> Array {
    let correction = d.option("correction", &[0.0, 1.0]);
    statistic(d, &|lane| f(variance(lane, correction)))
}

fn extreme(d: &mut Draw, side: Ordering, position: bool) -> Array {
    let (shape, fill) = (d.full_shape(0), d.pick(&[Fill::Special, SMALL]));
    let x = d.tensor("x", &shape, fill);
    let axes = match shape.len() {
        rank if !position => d.axes(rank),
        rank if rank > 0 && d.chance(0.7) => vec![d.axis(rank)],
        rank => (0..rank).collect(),
    };
    fold(d, &x, &axes, if position { DType::I64 } else { d.dtype }, &|lane| {
        let better = |best: usize, n: usize| {
            if lane[n].compare(lane[best]) == Some(side) { n } else { best }
        };
        let nan = lane.iter().position(|x| x.value().is_nan());
        let best = nan.unwrap_or_else(|| (0..lane.len()).fold(0, better));
        if position { best.into() } else { lane[best] }
    })
}

fn norm(d: &mut Draw) -> Array {
    let ord = d.option("ord", &[2.0, 2.0, 1.0, 3.0, 0.5, f64::INFINITY]);
    let unit = d.precision.unit(d.dtype);
    // A power may be taken as exp(p · log x), and p may be rounded.
    let power = |x: Real, p: f64| (x.ln() * Real::exact(p, unit).rounded()).exp();
    reduce(d, d.dtype, terms, &|lane| {
        let sizes = lane.iter().map(|x| x.real().abs());
        Num::Real(match ord {
            f64::INFINITY => sizes.fold(0.0.into(), Real::max),
            1.0 => Real::sum(sizes),
            2.0 => Real::sum(sizes.map(Real::square)).sqrt(),
            _ => power(Real::sum(sizes.map(|x| power(x, ord))), 1.0 / ord),
        })
    })
}

fn total(pairs: &[(Real, Real)], term: impl Fn(Real, Real) -> Real) -> Real {
    Real::sum(pairs.iter().map(|&(a, b)| term(a, b)))
}

fn pair(d: &mut Draw, fill: Fill, f: impl Fn(&[(Real, Real)]) -> Real) -> Array {
    let shape = d.shape(1);
    let (other, axis) = (d.narrower(&shape), d.axis_or_last(shape.len()));
    let (a, rest) = d.tensor("x1", &shape, fill).lanes(&[axis]);
    let (b, _) = d.tensor("x2", &other, fill).broadcast_to(&shape).lanes(&[axis]);
    let pairs =
        |(a, b): (&Vec<Num>, &Vec<Num>)| reals(a).into_iter().zip(reals(b)).collect::<Vec<_>>();
    let results: Vec<_> = a.iter().zip(&b).map(|lanes| f(&pairs(lanes))).collect();
    Array::list(d.dtype, &results).reshape(&rest)
}

fn scan(d: &mut Draw, fill: fn(&mut Draw) -> Fill, step: fn(Num, &Num) -> Num) -> Array {
    let (shape, fill) = (d.shape(1), fill(d));
    let (x, axis) = (d.tensor("x", &shape, fill), d.axis(shape.len()));
    x.along(axis, widened(d.dtype), shape[axis], |lane| {
        let mut totals = lane.to_vec();
        (1..lane.len()).for_each(|n| totals[n] = step(totals[n - 1], &lane[n]));
        totals
    })
}

/// The positions that sort a lane. Equal elements keep their order in both directions.
fn order(lane: &[Num], descending: bool) -> Vec<usize> {
    let mut order: Vec<_> = (0..lane.len()).collect();
    order.sort_by(|&a, &b| if descending { lane[b].rank(lane[a]) } else { lane[a].rank(lane[b]) });
    order
}

fn sort(d: &mut Draw, positions: bool) -> Array {
    let x = super::views::operand(d, 1);
    let (axis, descending) =
        (d.axis_or_last(x.shape.len()), d.option("descending", &[false, true]));
    x.along(axis, if positions { DType::I64 } else { d.dtype }, x.shape[axis], |lane| {
        let entry = |n: usize| if positions { n.into() } else { lane[n] };
        order(lane, descending).into_iter().map(entry).collect()
    })
}
