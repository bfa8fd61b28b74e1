//! Ops over the segments of a ragged batch.

use ndkeel::{DType, Op};

use super::Row;
use super::layers::{attend, batch_for};
use super::reduce::{mean, peak, reals, terms};
use crate::draw::{Draw, Fill};
use crate::reference::{Array, Real};

pub(super) const ROWS: &[Row] = &[
    (Op::SEGMENT_SUM, |d| reduce(d, |x| Real::sum(x.iter().copied()))),
    (Op::SEGMENT_MEAN, |d| reduce(d, mean)),
    (Op::SEGMENT_MAX, |d| reduce(d, peak)),
    (Op::SEGMENT_MIN, |d| reduce(d, |x| x.iter().copied().fold(f64::INFINITY.into(), Real::min))),
    (Op::SEGMENT_ATTENTION, attention),
];

/// The argument `offsets` into an axis of `len`. Segments may be empty, and may leave out its ends.
fn offsets(d: &mut Draw, len: usize) -> Vec<usize> {
    let segments = d.pick(&[0, 1, 1, 2, 3, 3, 5, 9, 40]);
    let mut offsets: Vec<_> = (0..=segments).map(|_| d.count(0..=len)).collect();
    offsets.sort_unstable();
    if d.chance(0.7) {
        (offsets[0], offsets[segments]) = (0, len);
    }
    let dtype = d.pick(&[DType::I32, DType::I64]);
    d.given("offsets", Array::list(dtype, &offsets));
    offsets
}

fn reduce(d: &mut Draw, f: fn(&[Real]) -> Real) -> Array {
    let (shape, fill) = (d.shape(1), terms(d));
    let x = d.tensor("x", &shape, fill);
    let axis = if d.chance(0.3) { 0 } else { d.axis(shape.len()) };
    let offsets = offsets(d, shape[axis]);
    x.along(axis, d.dtype, offsets.len() - 1, |lane| {
        offsets.windows(2).map(|ends| f(&reals(&lane[ends[0]..ends[1]])).into()).collect()
    })
}

fn attention(d: &mut Draw) -> Array {
    let tokens = if d.chance(0.25) { d.pick(&[0, 65, 130, 200]) } else { d.extent() };
    let (width, value_width) = (d.extent(), d.extent());
    let batch = batch_for(d, [tokens, tokens, width + value_width]);
    let shared = d.narrower(&batch);
    let operands =
        [("query", &batch, width), ("key", &shared, width), ("value", &shared, value_width)];
    let operands = operands.map(|(name, leading, width)| {
        d.tensor(name, &[leading, &[tokens, width][..]].concat(), Fill::Between(-2.0, 2.0))
    });
    let offsets = offsets(d, tokens);
    let segment = |token| offsets.windows(2).position(|ends| (ends[0]..ends[1]).contains(&token));
    let segments: Vec<_> = (0..tokens).map(segment).collect();
    let causal = d.option("causal", &[false, true]);
    attend(d, operands, causal, |index| {
        let [query, key] = [2, 1].map(|back| segments[index[index.len() - back]]);
        (query.is_some() && query == key).then_some(0.0)
    })
}
