//! No cliffs: every op of the catalogue beside PyTorch, eagerly, from one element to 16 M, and from
//! tall to wide where the shape matters. An op whose arguments this file cannot guess fails its
//! rows, so none goes unnoticed.

use bench_protocol::Arg;
use ndkeel::DType::{Bool, F32, F64, I32, I64};
use ndkeel::Op;
use ndkeel::ops::Family;

use super::{Rows, SWEEP};
use crate::work::{Mode, Work, args};

/// Squares, so that each is also a matrix.
const SIZES: [usize; 6] = [1, 1 << 6, 1 << 12, 1 << 16, 1 << 20, 1 << 24];

/// The short side of a tall or wide matrix.
const NARROW: usize = 4;

pub(super) fn add(rows: &mut Rows, quick: bool) {
    use Family::*;
    // `asarray` reads a list of the caller's, PyTorch has no aggregates, and a row's seeded inputs
    // cannot be offsets in order.
    for op in Op::all()
        .filter(|op| *op != Op::ASARRAY && !matches!(op.family(), Aggregate | Segment | Quantized))
    {
        let along = matches!(op.family(), Reduce | IndexReduce | PairReduce | Scan | Softmax)
            || matches!(op.family(), Sort | Join | Index);
        let shaped = along || matches!(op.family(), Triangle | Pad | Matmul | Layer);
        for len in SIZES.into_iter().filter(|&len| !quick || len <= 1 << 20) {
            let mut shapes = vec![[len.isqrt(); 2]];
            if shaped && len > SIZES[1] {
                shapes.extend([[len / NARROW, NARROW], [NARROW, len / NARROW]]);
            }
            for shape @ [height, width] in shapes {
                for axis in 0..=usize::from(along && len > 1) {
                    let along = if along { format!("/axis{axis}") } else { String::new() };
                    let name = format!("{SWEEP}/{}/{height}x{width}{along}", op.name());
                    rows.add(name, Mode::Eager, &[("pytorch", 0.8)], move |w| {
                        // The sides draw different numbers, so only their count is compared.
                        w.slack = if op.family() == Random { f64::INFINITY } else { 0.0 };
                        let args = arguments(w, op, shape, axis);
                        w.keep(op.name(), args);
                    });
                }
            }
        }
    }
}

/// Arguments whose largest operand or result has about the size of `shape`.
fn arguments(w: &mut Work, op: Op, shape @ [height, width]: [usize; 2], axis: usize) -> Vec<Arg> {
    let (len, extent) = (height * width, shape[axis]);
    let dtype = [F32, I32, Bool].into_iter().find(|&it| op.dtypes().contains(it)).unwrap_or(F32);
    let range = match (op.name(), dtype) {
        (_, Bool) => 0.0..2.0,
        (_, I32) => 0.0..16.0,
        ("acosh", _) => 1.0..4.0,
        // Products of millions must neither vanish nor depend on their order.
        ("prod" | "cumulative_prod", _) => 1.0..1.0,
        _ if op.family() == Family::Sort => 0.0..1.0,
        _ if op.family() == Family::Activation => -4.0..4.0,
        _ => 0.05..0.95,
    };
    let x = |w: &mut Work| w.input(dtype, shape, range.clone());
    let vector = |w: &mut Work| w.input(F32, [width], 0.5..1.5);
    let indices = |w: &mut Work, shape: &[usize]| w.input(I64, shape, 0.0..extent as f64);
    // Products keep one side short, or the largest would take minutes.
    let (few, channels) = (height.min(width).min(64), height.min(4));
    let image = [1, channels, height / channels, width];
    match op.name() {
        "zeros" | "ones" | "random_uniform" | "random_normal" => args![shape],
        "full" | "random_bernoulli" => args![shape, 0.5],
        "random_integers" => args![shape, 0, 1000],
        "eye" => args![height],
        "arange" => args![0, len],
        "linspace" => args![0, 1, len],
        "reshape" => args![x(w), [len]],
        "permute_dims" => args![x(w), [1, 0]],
        "flip" => args![x(w), [0]],
        "broadcast_to" => args![vector(w), shape],
        "expand_dims" => args![x(w), 0],
        "slice" | "narrow" => args![x(w), 0, 0, height.div_ceil(2)],
        "where" => args![x(w), w.floats(shape), w.floats(shape)],
        "clip" => args![x(w), 0.25, 0.75],
        "axpy" => args![0.5, x(w), x(w)],
        "astype" => args![x(w), F64],
        "arg_top_k" => args![x(w), extent.div_ceil(4).min(50), axis],
        "take" => args![x(w), indices(w, &[extent]), axis],
        "take_along_axis" => args![x(w), indices(w, &shape), axis],
        "index_add" => args![x(w), indices(w, &[extent]), x(w), axis],
        // One value, since PyTorch does not say which of two for the same place wins.
        "put_along_axis" => args![x(w), indices(w, &shape), w.input(F32, shape, 2.0..2.0), axis],
        "pad" => args![x(w), [[1, 2], [3, 4]]],
        "matmul" => args![x(w), w.floats([width, few])],
        "linear" => args![x(w), w.floats([few, width])],
        "layer_norm" => args![x(w), vector(w), vector(w)],
        "rms_norm" => args![x(w), vector(w)],
        "batch_norm" => args![x(w), vector(w), vector(w), vector(w), vector(w)],
        "attention" => {
            let tokens = height.min(128);
            let heads = [1, height * width.div_ceil(64) / tokens, tokens, width.min(64)];
            args![w.floats(heads), w.floats(heads), w.floats(heads), (), false]
        }
        "conv2d" => args![w.floats(image), w.floats([channels, channels, 3, 3]), (), 1, 1],
        "max_pool2d" | "avg_pool2d" => args![w.floats(image), 3, 2, 1],
        "rope" => {
            let half = [height, width.div_ceil(2)];
            args![w.floats([height, 2 * half[1]]), w.floats(half), w.floats(half)]
        }
        _ => match op.family() {
            Family::Binary => args![x(w), x(w)],
            Family::PairReduce => args![x(w), x(w), axis],
            Family::Join => args![[x(w), x(w)], axis],
            Family::Reduce
            | Family::IndexReduce
            | Family::Scan
            | Family::Sort
            | Family::Softmax => {
                args![x(w), axis]
            }
            _ => args![x(w)],
        },
    }
}
