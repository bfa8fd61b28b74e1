//! Ten thousand small jobs of mixed kinds, and one alone.

use ndkeel::DType::{self, F32, F64, I32};

use super::{COMPILED, Rows};
use crate::work::{Mode, Value, Work, args};

const JOBS: usize = 10_000;

/// Each job but the first of a chain reads the one before.
const DEPTH: usize = 4;

/// One job in so many has a strided operand.
const STRIDED: usize = 5;

const BINARY: &[&str] = &["add", "subtract", "multiply", "maximum", "minimum"];
const FLOAT_BINARY: &[&str] = &["divide", "matmul"];
const UNARY: &[&str] = &["negative", "abs", "square", "relu", "tanh", "sigmoid"];
/// These read only inputs. Later in a chain they could overflow, meet a negative number, or turn a
/// difference in the last place into a whole one.
const FIRST: &[&str] = &["sqrt", "exp", "floor", "ceil"];
/// These end a chain, since a job over their one element would be too small.
const LAST: &[&str] = &["sum", "max", "min"];

pub(super) fn add(rows: &mut Rows) {
    let targets = &[("pytorch", 20.0), ("candle", 4.0), ("loop", 1.0)];
    rows.add("small_ops", Mode::Replay, targets, write).all_threads_only = true;
    let row = rows.add("small_ops/400", Mode::Replay, &[(COMPILED, 1.0)], |w| first(w, 400));
    row.all_threads_only = true;
    rows.add("small_ops_once", Mode::Once, &[("candle", 1.0)], write);
    rows.add("eager_op", Mode::Eager, &[("candle", 1.3), ("ndarray", 1.3)], |w| {
        let (a, b) = (w.floats([64]), w.floats([64]));
        w.keep("add", args![a, b]);
    });
}

pub(super) fn write(w: &mut Work) {
    first(w, JOBS);
}

/// 21 kinds of op over three dtypes, on matrices of 16 to 1,024 elements. Every result is kept.
fn first(w: &mut Work, jobs: usize) {
    // A reduction's one element may be what is left after nearly equal terms cancel. It has at most
    // 1,024 of them, and each may carry one rounding of a number up to 1.5, the greatest input.
    w.slack = 1024.0 * 1.5 * f64::from(f32::EPSILON) / 2.0;
    for _ in 0..jobs / DEPTH {
        let dtype = [F32, F32, F64, I32][w.draw(4)];
        let len = w.draw_size(16, 1024);
        let shape = [len / len.isqrt(), len.isqrt()];
        let mut previous = None;
        for depth in 0..DEPTH {
            let strided = w.draw(STRIDED) == 0;
            let kinds = kinds(dtype, depth, strided);
            let op = kinds[w.draw(kinds.len())];
            let x = previous.unwrap_or_else(|| operand(w, dtype, shape, strided));
            let mut args = args![x];
            if BINARY.contains(&op) || FLOAT_BINARY.contains(&op) {
                let shape = if op == "matmul" { [shape[1]; 2] } else { shape };
                args.extend(args![operand(w, dtype, shape, strided && depth > 0)]);
            }
            previous = Some(w.keep(op, args));
        }
    }
}

/// The ops that fit one place of a chain. After the first, only a second operand can be strided.
fn kinds(dtype: DType, depth: usize, strided: bool) -> Vec<&'static str> {
    let (float, last) = (dtype.is_float(), depth == DEPTH - 1 && !strided);
    let groups = [
        (BINARY, true),
        (FLOAT_BINARY, float),
        (UNARY, float && (depth == 0 || !strided)),
        (FIRST, float && depth == 0),
        (LAST, last),
        (&["mean"], float && last),
    ];
    groups.iter().filter(|group| group.1).flat_map(|group| group.0).copied().collect()
}

/// A new input: contiguous, or else transposed or every other element of a wider one.
fn operand(w: &mut Work, dtype: DType, [rows, columns]: [usize; 2], strided: bool) -> Value {
    let range = if dtype.is_float() { 0.5..1.5 } else { -4.0..5.0 };
    if !strided {
        w.input(dtype, [rows, columns], range)
    } else if w.draw(2) == 0 {
        let stored = w.input(dtype, [columns, rows], range);
        w.view("matrix_transpose", args![stored])
    } else {
        let pairs = w.input(dtype, [rows, columns, 2], range);
        let firsts = w.view("narrow", args![pairs, 2, 0, 1]);
        w.view("squeeze", args![firsts, 2])
    }
}
