//! Views, of operands that are views already.

use ndkeel::Op;

use super::Row;
use crate::draw::{Draw, Fill};
use crate::reference::{Array, with};

pub(super) const ROWS: &[Row] = &[
    (Op::RESHAPE, reshape),
    (Op::PERMUTE_DIMS, |d| {
        let x = operand(d, 0);
        let axes = d.permutation(x.shape.len());
        let spelled: Vec<_> = axes.iter().map(|&axis| d.spell(axis, axes.len())).collect();
        d.arg("axes", &spelled[..]);
        x.permute(&axes)
    }),
    (Op::MATRIX_TRANSPOSE, |d| {
        let x = operand(d, 2);
        let rank = x.shape.len();
        x.permute(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }),
    (Op::FLIP, |d| {
        let x = operand(d, 0);
        let flip = |x: Array, axis| x.pick(axis, &(0..x.shape[axis]).rev().collect::<Vec<_>>());
        d.axes(x.shape.len()).into_iter().fold(x, flip)
    }),
    (Op::BROADCAST_TO, |d| {
        let shape = d.shape(0);
        let source = d.narrower(&shape);
        d.tensor("x", &source, Fill::Special).broadcast_to(d.arg("shape", &shape[..]))
    }),
    (Op::EXPAND_DIMS, |d| {
        let x = operand(d, 0);
        let mut shape = x.shape.clone();
        shape.insert(d.axis(x.shape.len() + 1), 1);
        x.reshape(&shape)
    }),
    (Op::SQUEEZE, |d| {
        let shape = d.shape(1);
        let axis = d.axis(shape.len());
        d.tensor("x", &with(&shape, axis, &[1]), Fill::Special).reshape(&with(&shape, axis, &[]))
    }),
    (Op::SLICE, slice),
    (Op::NARROW, |d| {
        let x = operand(d, 1);
        let axis = d.axis(x.shape.len());
        let start = d.count(0..=x.shape[axis]);
        let length = d.count(0..=x.shape[axis] - start);
        let places = d.arg("start", start)..start + d.arg("length", length);
        x.pick(axis, &places.collect::<Vec<_>>())
    }),
];

pub(super) fn operand(d: &mut Draw, rank: usize) -> Array {
    let shape = d.shape(rank);
    d.tensor("x", &shape, Fill::Special)
}

fn reshape(d: &mut Draw) -> Array {
    let [a, b, c] = [(); 3].map(|()| d.count(1..=9));
    let shapes = [vec![a * b * c], vec![a * b, c], vec![a, b, c], vec![c, 1, a * b], vec![b, a, c]];
    let (from, to) = (d.pick(&shapes), d.pick(&shapes));
    let (x, unknown) = (d.tensor("x", &from, Fill::Special), d.below(2 * to.len()));
    let spell = |(axis, &extent): (usize, &usize)| if axis == unknown { -1 } else { extent as i64 };
    d.arg("shape", &to.iter().enumerate().map(spell).collect::<Vec<_>>()[..]);
    x.reshape(&to)
}

fn slice(d: &mut Draw) -> Array {
    let x = operand(d, 1);
    let (axis, step) = (d.axis(x.shape.len()), d.option("step", &[1i64, 2, 5, -1, -3]));
    let len = x.shape[axis] as i64;
    let (first, last) = if step > 0 { (0, len) } else { (len - 1, -1) };
    let [start, stop] = [("start", first), ("stop", last)].map(|(name, default)| {
        let bound = d.int(-len - 2..=len + 2);
        let counted =
            (bound + if bound < 0 { len } else { 0 }).clamp(first.min(last), first.max(last));
        d.flip().then(|| d.arg(name, bound)).map_or(default, |_| counted)
    });
    let places = (0..).map(|n| start + n * step).take_while(|place| (stop - place) * step > 0);
    x.pick(axis, &places.map(|place| place as usize).collect::<Vec<_>>())
}
