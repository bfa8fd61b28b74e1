//! Ops that make a tensor from numbers.

use ndkeel::{DType, Op};

use super::Row;
use crate::draw::{Draw, SMALL, plain};
use crate::operand::Arg;
use crate::reference::{Array, Num};

pub(super) const ROWS: &[Row] = &[
    (Op::ASARRAY, asarray),
    (Op::ZEROS, |d| filled(d, Num::Int(0))),
    (Op::ONES, |d| filled(d, Num::Int(1))),
    (Op::FULL, |d| {
        let value = d.number("fill_value", d.dtype);
        filled(d, value.data[0])
    }),
    (Op::EYE, |d| {
        let n = d.count(0..=40);
        d.arg("n", n);
        Array::build(dtype(d, DType::F32), &[n, n], |index| index[0] == index[1])
    }),
    (Op::ARANGE, arange),
    (Op::LINSPACE, linspace),
];

/// The argument `dtype`, which is left out when it is the default.
pub(super) fn dtype(d: &mut Draw, default: DType) -> DType {
    if d.dtype == default { default } else { d.arg("dtype", d.dtype) }
}

fn filled(d: &mut Draw, value: Num) -> Array {
    let shape = d.shape(0);
    d.arg("shape", &shape[..]);
    Array::build(dtype(d, DType::F32), &shape, |_| value)
}

fn asarray(d: &mut Draw) -> Array {
    fn nested(data: &[Num], shape: &[usize], dtype: DType) -> Arg {
        let [len, rest @ ..] = shape else { return plain(data[0], dtype) };
        Arg::List(data.chunks(data.len() / len).map(|part| nested(part, rest, dtype)).collect())
    }
    let (shape, dtype) = (d.batch(), dtype(d, DType::F32));
    let values = d.values(dtype, &shape, SMALL);
    d.args.push(("values", nested(&values.data, &shape, dtype)));
    values
}

fn arange(d: &mut Draw) -> Array {
    let dtype = dtype(d, DType::F32);
    if dtype.is_float() && d.flip() {
        // Eighths are exact, so the length does not hang on a rounding.
        let [start, stop, step] = [-80..=80, -80..=400, 1..=7].map(|it| d.int(it) as f64 / 8.0);
        let len = ((d.arg("stop", stop) - d.arg("start", start)) / d.arg("step", step)).ceil();
        return Array::build(dtype, &[len as usize], |index| start + index[0] as f64 * step);
    }
    let (start, stop) = (d.int(-40..=300), d.int(-40..=300));
    let (start, stop) = (d.arg("start", start), d.arg("stop", stop));
    let step = d.option("step", &[1i64, 1, 3, -1, -7]);
    let inside = |x: &i64| if step > 0 { *x < stop } else { *x > stop };
    let values: Vec<_> =
        (0..).map(|n| start + n * step).take_while(inside).map(i128::from).collect();
    Array::list(dtype, &values)
}

fn linspace(d: &mut Draw) -> Array {
    let (start, stop, num) =
        (d.real(-9.0, 9.0), d.real(-9.0, 9.0), d.pick(&[0, 1, 2, 7, 50, 1025]));
    let dtype = dtype(d, DType::F32);
    let [start, stop] = [("start", start), ("stop", stop)].map(|(name, value)| {
        d.arg(name, value);
        d.exact(value, dtype).rounded()
    });
    let steps = d.arg::<usize>("num", num).max(2) - 1;
    Array::build(dtype, &[num], |index| start + (stop - start) * (index[0] as f64 / steps as f64))
}
