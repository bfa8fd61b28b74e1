//! Ops that move elements: joins, gathers, scatters, triangles and padding.

use ndkeel::Op;

use super::Row;
use super::reduce::plus;
use crate::draw::{Draw, Fill, SMALL};
use crate::operand::Arg;
use crate::reference::{Array, Num, indices, with};

pub(super) const ROWS: &[Row] = &[
    (Op::CONCAT, |d| join(d, false)),
    (Op::STACK, |d| join(d, true)),
    (Op::TAKE, take),
    (Op::TAKE_ALONG_AXIS, take_along),
    (Op::INDEX_ADD, index_add),
    (Op::PUT_ALONG_AXIS, put_along),
    (Op::TRIL, |d| triangle(d, |diagonal, k| diagonal <= k)),
    (Op::TRIU, |d| triangle(d, |diagonal, k| diagonal >= k)),
    (Op::PAD, pad),
];

fn join(d: &mut Draw, stack: bool) -> Array {
    // More operands than a GPU has bindings, if they are small.
    let (shape, many) = (d.shape(usize::from(!stack)), d.pick(&[1, 2, 3, 11]));
    let count = if shape.iter().product::<usize>() > 4096 { many.min(2) } else { many };
    let axis = if d.chance(0.3) { 0 } else { d.axis(shape.len() + usize::from(stack)) };
    let (mut operands, mut slices) = (Vec::new(), Vec::new());
    for n in 0..count {
        let own = if stack || n == 0 { shape.clone() } else { with(&shape, axis, &[d.below(4)]) };
        let values = d.values(d.dtype, &own, Fill::Special);
        let operand = d.hide(&values, true);
        slices.extend((0..if stack { 1 } else { own[axis] }).map(|place| (n, place)));
        operands.push(operand);
    }
    let parts: Vec<_> = operands.iter().map(|operand| operand.values()).collect();
    d.args.push(("arrays", Arg::List(operands.into_iter().map(Arg::Tensor).collect())));
    let joined = [&shape[..axis], &[slices.len()], &shape[axis + usize::from(!stack)..]].concat();
    Array::build(d.dtype, &joined, |index| {
        let (part, place) = slices[index[axis]];
        parts[part].at(&with(index, axis, &[place][usize::from(stack)..]))
    })
}

/// How many indices to draw: few when the other axes are long.
fn index_count(d: &mut Draw, shape: &[usize], axis: usize) -> usize {
    let others: usize = with(shape, axis, &[]).iter().product();
    d.pick(&[0, 1, 2, 5, 17, 33, 300]).min((20_000 / others).max(2))
}

fn take(d: &mut Draw) -> Array {
    let shape = d.full_shape(1);
    let (x, axis) = (d.tensor("x", &shape, Fill::Special), d.axis(shape.len()));
    let count = index_count(d, &shape, axis);
    let taken = d.pick(&[vec![], vec![count], vec![count], vec![2, count]]);
    let places: Vec<_> =
        d.indices(&taken, shape[axis]).data.iter().map(|n| n.int() as usize).collect();
    x.pick(axis, &places).reshape(&with(&shape, axis, &taken))
}

fn take_along(d: &mut Draw) -> Array {
    let shape = d.full_shape(1);
    let (x, axis) = (d.tensor("x", &shape, Fill::Special), d.axis_or_last(shape.len()));
    let count = index_count(d, &shape, axis);
    let own: Vec<_> = shape.iter().map(|&extent| if d.chance(0.2) { 1 } else { extent }).collect();
    let places = d.indices(&with(&own, axis, &[count]), shape[axis]);
    Array::build(d.dtype, &with(&shape, axis, &[count]), |index| {
        x.at(&with(index, axis, &[places.at(index).int() as usize]))
    })
}

fn index_add(d: &mut Draw) -> Array {
    let shape = d.full_shape(1);
    let (mut x, axis) = (d.updated("x", &shape, SMALL), d.axis(shape.len()));
    let count = index_count(d, &shape, axis);
    let (places, added) = (d.indices(&[count], shape[axis]), with(&shape, axis, &[count]));
    let values = d.operand("values", d.dtype, &added, Fill::Special);
    indices(&added, |index| {
        let target = with(index, axis, &[places.data[index[axis]].int() as usize]);
        x.set(&target, plus(x.at(&target), &values.at(index)));
    });
    x
}

fn put_along(d: &mut Draw) -> Array {
    let shape = d.full_shape(1);
    let (mut x, axis) = (d.updated("x", &shape, Fill::Special), d.axis_or_last(shape.len()));
    let put = with(&shape, axis, &[index_count(d, &shape, axis)]);
    let places = d.indices(&put, shape[axis]);
    let values = d.operand("values", d.dtype, &put, Fill::Special);
    indices(&put, |index| {
        x.set(&with(index, axis, &[places.at(index).int() as usize]), values.at(index));
    });
    x
}

fn triangle(d: &mut Draw, keeps: fn(i64, i64) -> bool) -> Array {
    let x = super::views::operand(d, 2);
    let (k, rank) = (d.option("k", &[0i64, 1, -1, 3, -4, 1 << 40, i64::MIN]), x.shape.len());
    Array::build(d.dtype, &x.shape, |index| {
        let diagonal = index[rank - 1] as i64 - index[rank - 2] as i64;
        if keeps(diagonal, k) { x.at(index) } else { Num::Int(0) }
    })
}

fn pad(d: &mut Draw) -> Array {
    let x = super::views::operand(d, 1);
    let most = if x.shape.iter().any(|&extent| extent > 300) { 1 } else { 3 };
    let widths: Vec<_> = x.shape.iter().map(|_| [d.count(0..=most), d.below(most)]).collect();
    d.args.push(("widths", Arg::List(widths.iter().map(|pair| pair[..].into()).collect())));
    let value = if d.flip() { d.number("value", d.dtype).data[0] } else { Num::Int(0) };
    let shape: Vec<_> = x.shape.iter().zip(&widths).map(|(n, [a, b])| a + n + b).collect();
    Array::build(d.dtype, &shape, |index| {
        let source: Vec<_> = index.iter().zip(&widths).map(|(i, w)| i.wrapping_sub(w[0])).collect();
        if source.iter().zip(&x.shape).all(|(i, n)| i < n) { x.at(&source) } else { value }
    })
}
